from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bdecf.data.clock import Clock
from bdecf.data.interactions import Interactions
from bdecf.data.reading import read_dataset
from bdecf.data.synthetic import FIRST_DAY
from bdecf.members.kinds import make_trainer
from bdecf.members.protocol import Task
from bdecf.members.query import Query
from bdecf.members.trend import TrendScorer, TrendSettings
from bdecf.trainers.event_log import SMOOTHING, Checkpoints
from bdecf.trainers.tensors import to_weights
from tests.support import DAY, rows_of, visits

SETTINGS = TrendSettings(checkpoints=24)


@pytest.fixture(scope="module")
def forecast():
    """Each item's score on a day, for the first user, from a fit to the first 108 days."""
    dataset = read_dataset(visits(before=108))
    rows = Interactions.from_dataset(dataset, seed=0)
    trainer = make_trainer(SETTINGS, Task("trend", rows, 0))
    trainer.train_epoch()
    scorer = TrendScorer(SETTINGS, to_weights(trainer.state()), "ranking")

    def on(day):
        query = Query(rows.select(slice(1)), np.array([(FIRST_DAY + day * DAY) * 1e6]))
        return pd.Series(
            scorer.score(query).scores.among(slice(None))[0], dataset.items.ids.to_pylist()
        )

    return on


@pytest.mark.parametrize("day", [50, 108])
def test_it_finds_what_is_rising_better_than_all_counts_and_recent_ones(forecast, day):
    coming = visits(day + 6, since=day)["item"]
    found = coming.isin(forecast(day).nlargest(30).index).mean()
    for since, margin in ((0, 2), (day - 20, 1.1)):
        popular = visits(day, since)["item"].value_counts().index[:30]
        assert found > margin * coming.isin(popular).mean()


def test_a_list_for_a_past_day_holds_no_item_that_came_out_later(forecast):
    assert set(forecast(50).nlargest(30).index) < set(visits(before=50)["item"])


def features(rows, stops, half_lives):
    """At the times of these rows, counted in order of time."""
    clock = Clock.of(rows, len(rows))
    ticks = clock.ticks(np.sort(rows.times)[stops - 1])
    checkpoints = Checkpoints(clock, ticks, np.array(half_lives), horizon=0.1)
    return checkpoints.features(checkpoints.count(rows))


def test_counts_fade_as_a_plain_loop_says():
    frame = visits(before=20).assign(timestamp=lambda rows: rows["timestamp"] // DAY * DAY)
    rows, half_life = rows_of(frame), 0.1
    stops = np.array([len(rows) // 5, len(rows) // 2])
    found = features(rows, stops, [half_life])

    users, places = rows.entries()
    events = list(zip(users, rows.items[places], rows.times[places], strict=True))
    for table, stop in zip(found, stops, strict=True):
        now, counts = sorted(rows.times)[stop - 1], np.zeros((rows.n_items, 2))
        for user, item, time in events:
            if time <= now:
                since = ((time < rows.times) & (rows.times <= now)).mean()
                weight = 0.5 ** (since / half_life)
                counts[item] += weight, weight * (time > rows.times[rows.starts[user]])
        np.testing.assert_allclose(table[:, :2], np.log(counts + SMOOTHING), atol=1e-5)


def test_no_row_after_a_checkpoint_reaches_its_counts_or_ages():
    rows = rows_of(visits(before=40))
    stops, cut = np.array([300, 700, 1100]), np.sort(rows.times)[699]
    other = replace(rows, items=np.where(rows.times > cut, rows.items[::-1], rows.items))
    found, expected = (features(x, stops, SETTINGS.half_lives) for x in (other, rows))
    assert np.array_equal(found[:2], expected[:2])
    assert not np.array_equal(found[2], expected[2])
