import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bdecf.data.interactions import Interactions
from bdecf.data.population import Population
from bdecf.evaluation.baselines import HALF_LIVES, Popularity, faded_counts, ranked_lists
from bdecf.evaluation.bootstrap import Estimate
from bdecf.evaluation.list_metrics import accuracy, reach, target_ranks
from bdecf.evaluation.list_summary import standing
from tests.support import rows_of

# From benchmarks/peers/rectools_metrics.py. The file names the version of RecTools.
RECTOOLS = json.loads(Path(__file__).with_name("rectools.json").read_text())


def as_rows(lists, n_items):
    lengths = np.array([len(own) for own in lists])
    items = np.concatenate(lists).astype(np.int32)
    return Interactions(lengths.cumsum() - lengths, lengths.cumsum(), items, None, None, n_items)


@pytest.mark.parametrize("k", [1, 5, 10, 20])
def test_every_metric_is_what_rectools_gives(k):
    history, targets = (as_rows(RECTOOLS[key], RECTOOLS["items"]) for key in ("history", "targets"))
    lists = np.array([own + [-1] * (20 - len(own)) for own in RECTOOLS["lists"]])
    by_user = accuracy(target_ranks(lists, targets), targets.lengths, k)
    found = {name: own.mean() for name, own in by_user.items()}
    found |= reach(lists[:, :k], history.item_counts, history.n_users, RECTOOLS["items"])
    expected = {n.split("@")[0]: x for n, x in RECTOOLS["metrics"].items() if n.endswith(f"@{k}")}
    expected["PopularityBias"] = expected.pop("ARP") / history.n_users
    assert found == pytest.approx(expected, abs=1e-12)


def test_a_baseline_lists_neither_a_seen_item_nor_one_that_cannot_be_listed():
    scores, listable = np.array([5.0, 9, 1, 7, 5]), np.array([1, 1, 1, 0, 1], bool)
    lists = ranked_lists(scores, listable, as_rows([[1], [], [4, 0, 1]], 5), 3)
    assert lists.tolist() == [[0, 4, 2], [1, 0, 4], [2, -1, -1]]


def test_a_row_counts_half_after_a_half_life_of_other_rows():
    rows = rows_of(
        pd.DataFrame({"user": range(1000), "item": range(1000, 2000), "time": range(1000)})
    )
    (counts,) = faded_counts(Population(rows), [0.1])
    assert counts[[999, 899, 799]] == pytest.approx([1, 0.5, 0.25], rel=0.01)


@pytest.mark.parametrize("fashions", [True, False])
def test_the_half_life_is_short_only_where_fashions_change(fashions):
    rng, n = np.random.default_rng(0), 20_000
    items = rng.geometric(0.05, n) + (np.arange(n) // 100 if fashions else 0)
    frame = pd.DataFrame({"user": rng.integers(2000, size=n), "item": items, "time": np.arange(n)})
    assert (Popularity.of(Population(rows_of(frame)), None).half_life < HALF_LIVES[2]) == fashions


@pytest.mark.parametrize(
    ("lead", "words"),
    [
        ((0.02, 0.01, 0.03), "It beats the best baseline, recent popularity, by 0.020"),
        ((0.02, -0.01, 0.03), "recent popularity, is within the noise"),
        ((-0.02, -0.03, 0.01), "A baseline is ahead, within the noise: recent popularity"),
        ((-0.02, -0.03, -0.01), "wins: recent popularity beats the ensemble by 0.020 (0.010 to"),
    ],
)
def test_the_verdict_says_plainly_when_a_baseline_wins(lead, words):
    far = Estimate(0.2, 0.1, 0.3)
    leads = {"mean": far, "ease": far, "popularity": far, "recent popularity": Estimate(*lead)}
    assert words in standing("NDCG@10", far, leads)
