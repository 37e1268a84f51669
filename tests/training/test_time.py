"""Lists for a later visit find what was planted, at any time scale, and never read the future."""

import numpy as np
import pandas as pd
import pytest

import bdecf
from bdecf.data.synthetic import FIRST_DAY, GENRES, synthetic_visits
from bdecf.training.run_folder import RunFolder
from tests.support import (
    DAY,
    LAST_ITEM,
    stored,
    train_briefly,
    visits,
)

PAST = visits(before=108)
FUTURE = visits(since=108).query("user in @PAST.user")
RETURNING = FUTURE["user"].unique()


def recall(lists):
    return len(lists.merge(FUTURE, on=["user", "item"])) / len(FUTURE)


def popular_lists():
    counts = PAST["item"].value_counts().index
    pairs = pd.MultiIndex.from_product([RETURNING, counts], names=["user", "item"])
    unseen = pairs[~pairs.isin(pd.MultiIndex.from_frame(PAST[["user", "item"]]))]
    return unseen.to_frame(index=False).groupby("user").head(10)


def genre(items):
    return items.str[1:].astype(int) % len(GENRES)


def with_other_rows(frame, changed):
    """These rows get other ratings and items. Each item stays in the data, and no pair repeats."""
    rng, frame = np.random.default_rng(0), frame.copy()
    changed = changed & frame.sort_values("timestamp")["item"].duplicated()
    catalogue = set(frame["item"])
    for user, own in frame[changed].groupby("user"):
        others = sorted(catalogue - set(frame["item"][frame["user"] == user]))
        frame.loc[own.index, "item"] = rng.choice(others, len(own), replace=False)
    frame.loc[changed & (frame["rating"] > 1), "rating"] = 7 - frame["rating"]  # likes stay likes
    return frame


def test_later_beats_next_and_popularity_after_a_cut(timed_model):
    later, following = (timed_model.recommend(RETURNING, when=when) for when in ("later", "next"))
    assert recall(later) > max(0.3, recall(following))
    assert recall(later) > 2 * recall(popular_lists())


def test_later_promises_the_hits_that_it_gets():
    """Over several logs, since one period's rate is off by .1 when a hit comes or goes."""
    errors = []
    for seed in range(4):
        log = synthetic_visits(seed=seed)
        is_past = log["timestamp"] < FIRST_DAY + 108 * DAY
        firsts = log[~is_past & log["user"].isin(log["user"][is_past])].groupby("user").head(1)
        lists = train_briefly(log[is_past], horizon="12D").recommend(firsts["user"], when="later")
        hits = len(lists.merge(firsts, on=["user", "item"]))
        errors.append((lists["probability"].sum() - hits) / len(firsts))
    assert np.mean(errors) == pytest.approx(0, abs=0.07)


@pytest.mark.parametrize(
    "rescaled",
    [
        pytest.param(lambda since: since / 10_000, id="a quarter of an hour"),
        pytest.param(lambda since: since * 50, id="fifteen years", marks=pytest.mark.slow),
        pytest.param(lambda since: since.dt.floor("D"), id="dates without a time of day"),
    ],
)
def test_time_scales_come_from_the_data(timed_model, rescaled):
    since = pd.to_timedelta(PAST["timestamp"] - FIRST_DAY, unit="s").dt.as_unit("us")
    model = train_briefly(PAST.assign(timestamp=pd.Timestamp("2005-01-01") + rescaled(since)))
    later = recall(model.recommend(RETURNING, when="later"))
    assert later == pytest.approx(recall(timed_model.recommend(RETURNING, when="later")), abs=0.04)
    assert later > 2 * recall(popular_lists())


def test_times_that_are_only_places_give_an_order_and_no_trend(tmp_path, caplog):
    model = train_briefly(PAST.assign(timestamp=PAST.groupby("user").cumcount() + 1), tmp_path)
    fits = {tuple(file.name.split("-")[:2]) for file in tmp_path.glob("fits/*")}
    assert fits == {("gaussian", "fold0"), ("als", "fold0")}
    lists = model.recommend(k=3)
    latest = PAST.groupby("user")["item"].last()
    assert np.mean(genre(lists["item"]) == genre(lists["user"].map(latest))) > 0.7
    pd.testing.assert_frame_equal(model.recommend(k=3, when="later"), lists)
    assert "only places" in caplog.text


def test_no_row_after_a_test_date_reaches_a_fit_a_count_or_the_stack(tmp_path):
    frame, cutoff = visits(before=60), FIRST_DAY + 50 * DAY
    after = frame["timestamp"] >= cutoff
    other = with_other_rows(frame, after).assign(timestamp=frame["timestamp"] + 9 * DAY * after)
    models = [
        train_briefly(data, tmp_path / name, test=True, test_after=str(cutoff))._tables.model
        for name, data in (("one", frame), ("other", other))
    ]
    for pattern in ("fits/*", "model/stack.*", "model/member-*"):
        np.testing.assert_equal(*(stored(tmp_path / name, pattern) for name in ("one", "other")))
    first, second = (model.ensemble.members for model in models)
    assert first.timeline == second.timeline
    assert first.timeline.end < cutoff * 10**6
    np.testing.assert_equal(first.item_counts, second.item_counts)


def test_next_never_reads_a_test_rows_time(tmp_path):
    frame = visits(before=50)
    latest = ~frame["user"].duplicated(keep="last") & (frame.groupby("user").cumcount() >= 2)
    delayed = frame.assign(timestamp=frame["timestamp"] + 400 * DAY * latest)
    for name, data in (("prompt", frame), ("delayed", delayed)):
        train_briefly(data, tmp_path / name, LAST_ITEM, test=True)
    for pattern in ("fits/*", "model/stack.*"):
        np.testing.assert_equal(*(stored(tmp_path / x, pattern) for x in ("prompt", "delayed")))
    outcomes = [pd.read_parquet(RunFolder(tmp_path / x).outcomes) for x in ("prompt", "delayed")]
    assert len(outcomes[0]) > 100
    pd.testing.assert_frame_equal(*outcomes, check_exact=True)


def test_there_is_no_replay_if_nothing_was_liked_until_the_end():
    late = PAST["timestamp"] > PAST["timestamp"].quantile(0.99)
    model = train_briefly(PAST.assign(rating=np.where(late, 5, 1)), settings={"min_rating": 4})
    assert model.metrics["later"] is None
    assert "too few users" in model.metrics["data"]["notes"][-1]
    assert np.isfinite(model.recommend("u0", when="later")["score"]).all()


def test_a_run_whose_every_success_would_be_hidden_is_refused():
    rows = PAST.groupby("user").filter(lambda own: len(own) > 2)
    latest = ~rows.sort_values("timestamp")["user"].duplicated(keep="last")
    with pytest.raises(bdecf.InputError, match="Lower min_rating"):
        train_briefly(rows.assign(rating=1 + 4 * latest), settings={"min_rating": 4})
