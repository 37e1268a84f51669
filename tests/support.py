"""Small data and settings that train in seconds."""

import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import pandas as pd

import bdecf
from bdecf.config.loading import load_config
from bdecf.data.dataset import read_dataset
from bdecf.data.interactions import Interactions
from bdecf.data.synthetic import synthetic_items, synthetic_ratings

ROOT = Path(__file__).parent.parent
ITEMS = 160
TINY = {
    "learner": {"width": 16, "hidden": 32, "history": 24, "negatives": 32, "epochs": 3},
    "members": {
        "gaussian": {"prior": "gaussian", "learning_rate": 0.02},
        "laplace": {"prior": "laplace", "depth": 0, "learning_rate": 0.02},
        "ease": {"kind": "ease"},
        "als": {"kind": "als", "factors": 8, "l2": 5, "epochs": 2},
        "nearest": {"kind": "neighbours", "power": 4},
        "tfidf": {"kind": "tfidf"},
    },
    "stack": {"steps": 40, "retrieved": 8, "sampled": 16, "shortlist": 40},
}


@cache
def _ratings():
    return synthetic_ratings(users=200, items=ITEMS, mean_length=20)


def ratings():
    return _ratings().copy()


def items_with_text():
    """The last eight have no rating."""
    items = synthetic_items(ITEMS + 8)
    return items.assign(text=items["title"].str.split().str[0] + " film")


def rows_of(frame):
    return Interactions.from_dataset(read_dataset(frame), seed=0)


def tiny_config(settings=None):
    return load_config(overrides=TINY | (settings or {}))


def train(data=None, out=None, settings=None, **arguments):
    data = ratings() if data is None else data
    arguments = {"workers": 0, "verbose": False} | arguments
    return bdecf.train(data, out, settings=TINY | (settings or {}), **arguments)


def some_pairs():
    users, items = ratings()["user"].unique()[:20], ratings()["item"].unique()[:30]
    return pd.MultiIndex.from_product([users, items], names=["user", "item"]).to_frame(index=False)


def start(*arguments, **options):
    command = [sys.executable, "-m", "bdecf", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def wait_for(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)
