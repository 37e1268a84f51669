"""Small data and settings that train in seconds."""

import subprocess
import sys
import time
from dataclasses import fields
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

import bdecf
from bdecf.config.loading import load_config
from bdecf.data.interactions import Interactions
from bdecf.data.reading import read_dataset
from bdecf.data.synthetic import FIRST_DAY, synthetic_items, synthetic_ratings, synthetic_visits
from bdecf.data.timeline import NEXT
from bdecf.model.examples import Examples
from bdecf.model.scores import MemberScores

ROOT = Path(__file__).parent.parent
ITEMS = 160
TINY = {
    "learner": {"width": 16, "hidden": 32, "history": 24, "negatives": 32, "epochs": 3},
    "members": {
        "gaussian": {"prior": "gaussian", "learning_rate": 0.02, "head": "product"},
        "laplace": {"prior": "laplace", "depth": 0, "learning_rate": 0.02},
        "ease": {"kind": "ease"},
        "als": {"kind": "als", "factors": 8, "l2": 5, "epochs": 2},
        "nearest": {"kind": "neighbours", "power": 4},
        "tfidf": {"kind": "tfidf"},
    },
    "stack": {"steps": 40, "retrieved": 8, "sampled": 16, "shortlist": 40, "periods": 2},
}
# Fewer members and steps still, for tests that train many times.
BRIEF = {
    "members": {
        "gaussian": TINY["members"]["gaussian"],
        "als": TINY["members"]["als"],
        "trend": {"kind": "trend", "checkpoints": 12},
    },
    "stack": {
        "steps": 20,
        "hidden": 8,
        "retrieved": 8,
        "sampled": 16,
        "shortlist": 40,
        "periods": 2,
    },
}
DAY = 86_400
# The papers' protocol, with the dislikes that a run would otherwise find.
LAST_ITEM = {"split": "last-item", "min_rating": 2}


@cache
def _ratings():
    return synthetic_ratings(users=200, items=ITEMS, mean_length=20)


def ratings():
    return _ratings().copy()


@cache
def _visits():
    return synthetic_visits()


def visits(before=200, since=0):
    """Ratings with a trend and moods, between two of their 120 days."""
    days = (_visits()["timestamp"] - FIRST_DAY) / DAY
    return _visits()[(since <= days) & (days < before)].copy()


def items_with_text():
    """The last eight have no rating."""
    items = synthetic_items(ITEMS + 8)
    return items.assign(text=items["title"].str.split().str[0] + " film")


def rows_of(frame):
    return Interactions.from_dataset(read_dataset(frame), seed=0)


def pairs_of(rows, user_nums=None):
    """As numbers. `user_nums` says whose rows they are, if not everyone's."""
    users, places = rows.entries()
    users = users if user_nums is None else user_nums[users]
    return set(zip(users.tolist(), rows.items[places].tolist(), strict=True))


def tiny_config(settings=None):
    return load_config(overrides=TINY | (settings or {}))


def train(data=None, out=None, settings=None, **arguments):
    data = ratings() if data is None else data
    arguments = {"workers": 0, "verbose": False} | arguments
    return bdecf.train(data, out, settings=TINY | (settings or {}), **arguments)


def train_briefly(data, out=None, settings=None, **arguments):
    """Without a test unless one is asked for, and without the report, which takes seconds."""
    with patch("bdecf.report.write_report"):
        return train(data, out, BRIEF | (settings or {}), **{"test": False} | arguments)


def stored(folder, pattern):
    arrays = [load_file(file) for file in sorted(folder.glob(pattern))]
    assert arrays, f"no {pattern} in {folder}"
    return arrays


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


def assert_same_lists(found, stored, tolerance, format_1=None):
    """Format 1's own probabilities did not sum to one, so those of its folders are 995bc71's."""
    if format_1 is not None:
        right = pd.read_csv(ROOT / "tests/released/format-1/probabilities.csv")
        right = right[right["folder"] == format_1].drop(columns="folder")
        stored = stored.drop(columns="probability").merge(right, "left")
    close = {"check_dtype": False, "rtol": tolerance, "atol": tolerance}
    pd.testing.assert_frame_equal(found[stored.columns], stored, **close)


def member_scores(members, rows, context=NEXT):
    """(members, users, items)."""
    items = np.tile(np.arange(members.n_items, dtype=np.int32), (rows.n_users, 1))
    return MemberScores(members, rows, context).at(items)


def examples_with(count, **given):
    """Examples of one period, with only the fields that a test gives."""
    blank = {field.name: np.zeros(count, int) for field in fields(Examples)}
    return Examples(**blank | {"users": np.arange(count)} | given)
