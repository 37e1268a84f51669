"""A replay's periods, and that nothing after a cut reaches what is made at that cut."""

import re
from datetime import timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import bdecf
from bdecf.data.synthetic import FIRST_DAY, GENRES, synthetic_items, synthetic_shop
from bdecf.model.storage import load_model
from bdecf.training import run as stages
from bdecf.training.read import prepare
from bdecf.training.replay import first_tested
from bdecf.training.sources import Sources
from tests.support import BRIEF, DAY, ratings, stored, tiny_config, train_briefly, visits

LOG, MICROSECONDS = visits(before=108), 10**6


def periods_of(frame, **settings):
    inputs = prepare(Sources(frame), tiny_config(BRIEF | {"stack.periods": 24} | settings))
    return inputs.config.horizon, np.array(
        [own[:2] for own in inputs.replayed.periods]
    ) / MICROSECONDS


def test_periods_are_as_long_as_the_horizon_and_end_with_the_log():
    horizon, periods = periods_of(LOG, horizon="5 days")
    assert (horizon, periods[-1, 1]) == ("5D", LOG["timestamp"].max())
    assert (periods[1:, 0] == periods[:-1, 1]).all()
    assert np.diff(periods) / DAY == pytest.approx(5, abs=0.7)  # cuts lie on rows
    assert len(periods) >= 6


def test_short_periods_are_joined_until_enough_users_return():
    for cut, end in periods_of(LOG, horizon="10min")[1]:
        came = LOG["user"][LOG["timestamp"].between(cut, end, "right") & (LOG["rating"] > 1)]
        assert 30 <= came[came.isin(LOG["user"][LOG["timestamp"] <= cut])].nunique() < 60


def test_a_horizon_too_long_for_the_log_still_gives_periods():
    assert 4 <= len(periods_of(LOG, horizon="52W")[1]) <= 6


def test_the_chosen_horizon_follows_the_pace_of_the_log_and_of_its_items():
    since = LOG["timestamp"] - FIRST_DAY
    assert periods_of(LOG)[0] == "5D"
    assert periods_of(LOG.assign(timestamp=FIRST_DAY + since // 20))[0] == "6h"
    assert periods_of(LOG.assign(timestamp=FIRST_DAY + since // DAY * DAY))[0] == "5D"
    news = LOG.assign(item=(since // (DAY // 2)).astype(str) + "-" + (LOG.index % 7).astype(str))
    assert periods_of(news)[0] in ("1h", "2h")


def test_inspect_and_train_say_what_was_chosen(timed_model):
    found = bdecf.inspect(LOG)
    assert (found["settings"]["split"], found["settings"]["horizon"]) == ("time", "5D")
    for notes in (found["notes"], timed_model.metrics["data"]["notes"]):
        assert any("Chose a horizon of 5D" in note and "--horizon" in note for note in notes)
    assert bdecf.inspect(LOG[["user", "item"]])["settings"]["split"] == "last-item"
    given = bdecf.inspect(LOG, settings={"horizon": timedelta(hours=36)})
    assert given["settings"]["horizon"] == "36h"


@pytest.mark.parametrize(
    ("data", "settings", "words"),
    [
        (LOG, {"horizon": 7}, "one of the units"),
        (LOG, {"horizon": "2m"}, "one of the units"),
        (LOG, {"horizon": "0h"}, "from a second"),
        (LOG, {"horizon": "7D", "split": "last-item"}, "since split=last-item"),
        (LOG, {"horizon": "7D", "objective": "rating"}, "since objective=rating"),
        (LOG[["user", "item"]], {"horizon": "7D"}, "--horizon cannot be used, since .* no dates"),
        (LOG.head(100), {"split": "time"}, "too few users"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_horizon_or_a_replay_that_cannot_be_had_is_refused(data, settings, words):
    with pytest.raises(bdecf.InputError, match=words):
        train_briefly(data, settings=settings)


def test_a_preset_with_folds_is_still_replayed():
    found = bdecf.inspect(LOG, settings={"folds": 3})
    assert (found["settings"]["split"], "no folds" in found["notes"][-1]) == ("time", True)
    assert prepare(Sources(LOG), tiny_config({"folds": 3})).config.folds == 1


def test_the_command_takes_a_horizon(cli, files, tmp_path):
    line = ("train", files.ratings, "--config", files.config, "--workers", 0, "--out", tmp_path)
    done = cli(*line, "--horizon", "1w")
    assert (done.code, load_model(tmp_path).config.horizon) == (0, "7D")
    assert done.out.lstrip().startswith("The test is the log after")
    page = (tmp_path / "report.html").read_text()
    titles = re.findall("<h2>(.*)</h2>", page)
    assert titles.index("Verdict") < titles.index("Single test rows") < titles.index("Members")


def test_the_saved_model_has_learned_from_every_row_with_or_without_a_test(timed_run, tmp_path):
    train_briefly(LOG, tmp_path, test=True)
    members = load_model(tmp_path).ensemble.members
    assert members.item_counts.sum() == len(LOG)
    assert members.timeline.end == LOG["timestamp"].max() * MICROSECONDS
    assert members.known_to_learners.all()
    for pattern in ("model/member-*", "model/stack.*", "model/signals.*"):
        np.testing.assert_equal(stored(tmp_path, pattern), stored(timed_run, pattern))


def replayed(frame, monkeypatch, **arguments):
    """Each turn of a run, its records, and the stack that its last periods were judged by."""
    turns, records, tested, judge, make = [], [], [], stages.Judge, stages.Replay.turns

    def watched(replay):
        for turn in make(replay):
            turns.append(turn)
            records.append(replay.records[-1])
            yield turn

    with monkeypatch.context() as patch:
        patch.setattr(stages.Replay, "turns", watched)
        patch.setattr(stages, "Judge", lambda *x: tested.append(x[1]) or judge(*x))
        train_briefly(frame, **arguments)
    return turns, [{name: vars(x) for name, x in own.items()} for own in records], tested[0].arrays


@pytest.mark.parametrize("events", [False, True], ids=["ratings", "events"])
def test_nothing_after_a_cut_reaches_a_member_a_count_or_a_feature(events, monkeypatch):
    """Later rows also repeat earlier pairs, which merges them, or take them back."""
    frame = synthetic_shop(users=200) if events else LOG
    members = BRIEF["members"] | {"near": {"kind": "neighbours"}, "repeat": {"kind": "repeat"}}
    settings = {"members": members, "horizon": "14D", "stack.periods": 12, "repeats": events}
    settings["events"] = {"purchase": 5, "view": 1, "return": -1} if events else {}
    members["trend"] = members["trend"] | {"horizon": 0.1, "half_lives": [0.1, 1]}
    inputs = prepare(Sources(frame), tiny_config(BRIEF | settings))
    monkeypatch.setattr(
        "bdecf.training.read.choose_protocol", lambda *_: (inputs.config, inputs.replayed, [])
    )
    first = first_tested(inputs)
    assert inputs.replayed.periods[first - 1].inner  # whose outcomes must stop at the test
    late = frame["timestamp"] * MICROSECONDS > inputs.replayed.periods[first].cut

    again = frame[~late].sample(150, random_state=0).assign(timestamp=frame["timestamp"].max())
    other = frame.copy()
    other.loc[late, "item"] = np.random.default_rng(0).permutation(frame["item"][late])
    other = pd.concat([other, again.assign(event="return") if events else again])
    (ours, records, stack), (theirs, other_records, other_stack) = (
        replayed(x, monkeypatch, settings=settings) for x in (frame, other)
    )

    np.testing.assert_equal([stack, records[:first]], [other_stack, other_records[:first]])
    for number, (own, changed) in enumerate(zip(ours, theirs, strict=True)):
        fits, counts = (
            [x.members.weights, x.members.item_counts, x.members.signals.to_arrays()]
            for x in (own, changed)
        )
        if number <= first:
            np.testing.assert_equal(fits, counts)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(fits, counts)


def test_a_period_asks_only_for_its_own_rows_and_shows_only_earlier_ones(monkeypatch):
    turns, *_ = replayed(synthetic_shop(users=200), monkeypatch, settings={"stack.periods": 2})
    rng = np.random.default_rng(0)
    for turn in turns:
        (cut, end, _), questions = turn.period, turn.questions
        assert questions.before.times.max() == cut
        for ask in (questions.returns, questions.next_rows, questions.newcomers):
            cases = ask(50, rng).compact()
            shown, asked = cases.holdout.visible, cases.holdout.hidden
            assert asked.lengths.min() > 0
            assert cut < asked.times.min() <= asked.times.max() <= end
            assert asked.is_success(None).all()
            assert (shown.times < cases.first_times().repeat(shown.lengths)).all()
            assert ask != questions.returns or shown.times.max() <= cut
    assert all(a.period.end == b.period.cut for a, b in pairwise(turns))


def test_where_nobody_returns_the_test_is_of_new_users():
    sessions = LOG.assign(user=LOG["user"] + "-" + (LOG["timestamp"] // (3 * DAY)).astype(str))
    visit = sessions.groupby("user")["timestamp"].transform(lambda own: own - own.min() < 3600)
    model = train_briefly(sessions[visit], test=True, settings={"stack.periods": 2})
    assert model.metrics["test"]["lists"]["segments"]["new"]["users"] > 30
    assert "later.base" not in model._tables.model.ensemble.arrays
    assert len(model.recommend(history=LOG.head(2))) == 10


def test_on_a_log_that_only_a_trend_explains_the_ensemble_keeps_up_with_counting():
    rng, count = np.random.default_rng(0), 9000
    hours = np.sort(rng.uniform(0, 240, count))
    items = (hours - rng.exponential(3, count)).clip(0).astype(int)
    news = pd.DataFrame({"user": rng.integers(600, size=count), "item": items})
    news["timestamp"] = FIRST_DAY + (3600 * hours).astype(int)
    segments = train_briefly(news, horizon="2h", test=True).metrics["test"]["lists"]["segments"]
    ndcg = {name: x["NDCG@10"] for name, x in segments["returning"]["models"].items()}
    assert ndcg["ensemble"] > 0.95 * ndcg["recent popularity"] > 3 * ndcg["popularity"]


def test_items_known_only_by_their_features_are_listed_for_a_later_visit():
    """Each week brings a new issue in every genre, and users take that of their favourite."""
    rng, genres = np.random.default_rng(0), len(GENRES)
    users, days = rng.integers(240, size=2500), rng.uniform(0, 140, 2500)
    log = pd.DataFrame({"user": users, "item": (days // 7 * genres + users % genres).astype(int)})
    log = log.assign(
        item="i" + log["item"].astype(str), timestamp=FIRST_DAY + (days * DAY).astype(int)
    )
    items = synthetic_items(21 * genres)
    items["genre"] = items["title"].str.split().str[0]
    settings = {
        "members": {"ease": {"kind": "ease"}, "features": {"kind": "features"}},
        "repeats": False,
    }
    model = train_briefly(log, settings=settings, horizon="7D", items=items, item_features="genre")
    lists = model.recommend(k=3, when="later")
    numbers = lists["item"].str[1:].astype(int)
    assert (numbers == 20 * genres + lists["user"] % genres).sum() > 0.8 * lists["user"].nunique()


def test_one_users_burst_at_the_end_sets_neither_the_horizon_nor_the_trend():
    log, rng = LOG.drop(columns="rating"), np.random.default_rng(0)
    times = log["timestamp"].max() + 10 * np.arange(1, 1301)
    burst = pd.DataFrame({"user": "bot", "item": rng.choice(log["item"].unique(), 1300)})
    future, recalls = visits(since=108).query("user in @log.user"), []
    for rows in (log, pd.concat([log, burst.assign(timestamp=times)])):
        model = train_briefly(rows, settings={"repeats": True})
        lists = model.recommend(future["user"].unique())
        recalls.append(len(lists.merge(future, on=["user", "item"])) / len(future))
        assert model._tables.model.config.horizon.endswith("D")
    assert recalls[1] > 0.85 * recalls[0]


def test_a_log_whose_items_all_live_for_one_date_is_refused_with_the_cause():
    rng = np.random.default_rng(0)
    days = rng.integers(60, size=3000)
    log = pd.DataFrame(
        {"user": rng.integers(200, size=3000), "item": 10 * days + rng.integers(10, size=3000)}
    )
    with pytest.raises(bdecf.InputError, match="was new in its period"):
        train_briefly(log.assign(timestamp=FIRST_DAY + days * DAY).drop_duplicates())


def test_a_tiny_log_is_not_replayed():
    model = train_briefly(ratings().query("user < 'u11'"), test=True)
    assert model.metrics["test"]["lists"]["when"] == "next"
