"""The counts that the stack reads, against plain loops."""

import numpy as np
import pandas as pd
import pytest

from bdecf.data import interactions
from bdecf.data.population import Population
from bdecf.data.synthetic import FIRST_DAY
from bdecf.data.timeline import Timeline
from bdecf.model.item_signals import ItemSignals
from tests.support import DAY, rows_of, visits

LOG = visits(before=40).sort_values("timestamp").reset_index(drop=True)
END, HORIZON, PERIOD_ROWS = LOG["timestamp"].max(), 2 * DAY, 100
TIMELINE = Timeline(FIRST_DAY * 10**6, int(END) * 10**6, 3600e6, 0, HORIZON * 1e6, PERIOD_ROWS)


def column(name, min_rating=None):
    items = np.sort(LOG["item"].unique())
    signals = ItemSignals.of(Population(rows_of(LOG)), min_rating, TIMELINE)
    return pd.Series(signals.column(name, np.arange(len(items))), items)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected[found.index], atol=0.01)


@pytest.mark.parametrize("life", [0.25, 4])
def test_a_share_fades_by_the_rows_that_came_since_and_counts_no_dislike(life):
    since = len(LOG) - LOG["timestamp"].rank(method="max")
    weights = 0.5 ** (since / PERIOD_ROWS / life) * (LOG["rating"] >= 3)
    expected = np.log((weights.groupby(LOG["item"]).sum() + 0.1) / weights.sum())
    assert_close(column(f"share {life:g}", min_rating=3), expected)


def test_an_items_age_and_quality():
    by_item = LOG.groupby("item")
    assert_close(column("age"), np.log((END - by_item["timestamp"].min()) / HORIZON + 1 / 64))
    standard = (LOG["rating"] - LOG["rating"].mean()) / LOG["rating"].std(ddof=0)
    assert_close(column("quality"), standard.groupby(LOG["item"]).sum() / (by_item.size() + 5))


def test_counting_in_blocks_changes_nothing(monkeypatch):
    rows = rows_of(LOG)
    whole, blocks = (
        ItemSignals.of(Population(rows), None, TIMELINE),
        interactions.Interactions.blocks,
    )
    monkeypatch.setattr(interactions.Interactions, "blocks", lambda self, _=0: blocks(self, 200))
    np.testing.assert_allclose(
        ItemSignals.of(Population(rows), None, TIMELINE).table, whole.table, atol=0.01
    )


def test_an_item_that_joins_later_reads_as_one_without_rows():
    signals = ItemSignals.of(Population(rows := rows_of(LOG)), None, TIMELINE)
    known, added = (
        signals.column("share inf", x) for x in (np.arange(rows.n_items), np.array([999]))
    )
    assert added.item() == pytest.approx(np.log(0.1 / len(LOG)), abs=0.01)
    assert added.item() < known.min()
