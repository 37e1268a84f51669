"""Every way to say when a list is shown."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

import bdecf
from tests.support import ROOT, member_scores, train_briefly, visits

USERS = ["u0", "u1", "u2"]
DATE = "2024-03-09"  # a week after the data ends
PAIRS = pd.DataFrame(
    {"user": ["u2", "u0", "?", "u1", "u2"], "item": [f"i{n}" for n in range(200, 205)]}
)
RELEASED = ROOT / "tests" / "released" / "format-1"


def same(found, expected):
    found, expected = (table.reset_index(drop=True) for table in (found, expected))
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def times(users=USERS, time=DATE):
    return pd.DataFrame({"user": users, "time": time})


@pytest.fixture
def output(cli, timed_run, tmp_path):
    """What a command on the run, which must succeed, writes to --out."""

    def call(command, *arguments):
        out = tmp_path / "out.parquet"
        out.unlink(missing_ok=True)
        done = cli(command, timed_run, *arguments, "--out", out)
        assert done.code == 0, done.err
        return pd.read_parquet(out)

    return call


def test_later_is_the_default_and_each_other_time_gives_other_scores(timed_model):
    scores = [timed_model.predict(PAIRS, when=x)["score"] for x in ("next", "later", "now", DATE)]
    # Past the longest gaps in training, one time is like another.
    assert len({tuple(own) for own in scores}) >= 3
    assert not any(scores[0].equals(other) for other in scores[1:])
    assert timed_model.predict(PAIRS)["score"].equals(scores[1])
    assert timed_model.predict(PAIRS, when=" Later")["score"].equals(scores[1])


@pytest.mark.parametrize(
    "when",
    [
        date(2024, 3, 9),
        datetime(2024, 3, 9),
        datetime(2024, 3, 9, tzinfo=UTC),
        pd.Timestamp("2024-03-09 09:00", tz="Asia/Tokyo"),
        np.datetime64(DATE),
        np.datetime64(DATE, "ns"),
        "2024-03-09T00:00:00Z",
        "1709942400",
        times(),
        times(time=pd.Timestamp(DATE)),
        times([*USERS, "u0", "stranger"]),
    ],
    ids=lambda when: type(when).__name__,
)
def test_a_time_may_be_spelled_in_any_way(timed_model, when):
    same(timed_model.recommend(USERS, when=when), timed_model.recommend(USERS, when=DATE))


def test_now_is_the_clocks_time(timed_model, monkeypatch):
    expected = timed_model.recommend(USERS, when=DATE)
    monkeypatch.setattr("time.time", lambda: pd.Timestamp(DATE, tz="UTC").timestamp())
    same(timed_model.recommend(USERS, when="now"), expected)


def test_each_user_gets_their_own_time_and_the_missing_get_next(timed_model, caplog):
    own = {"u2": DATE, "u1": "next", "u0": "2024-06-01"}
    table = times(["u0", "u2"], [own["u0"], own["u2"]])
    lists = timed_model.recommend(list(own), when=table)
    assert "no time for 1 user" in caplog.text
    same(lists, pd.concat([timed_model.recommend([user], when=own[user]) for user in own]))
    backwards = lists[::-1].reset_index(drop=True)
    same(timed_model.predict(backwards, when=table)[["score"]], backwards[["score"]])


@pytest.mark.parametrize("when", ["later", DATE, times(["u0"])], ids=["later", "date", "table"])
def test_a_history_gets_the_later_list_of_the_user_who_has_it(timed_model, when):
    history = visits(before=108).query("user == 'u0'")
    same(timed_model.recommend(history=history, when=when), timed_model.recommend("u0", when=when))


def test_a_history_without_times_can_be_asked_about_later(timed_model):
    history = pd.DataFrame({"item": ["i3", "i11"]})
    lists = [timed_model.recommend(history=history, when=x) for x in ("next", "later", DATE)]
    assert not lists[0]["score"].equals(lists[1]["score"])
    assert all(0 < own["probability"].sum() < 1 for own in lists)


@pytest.mark.parametrize("when", ["later", DATE, "file"])
def test_the_commands_agree_with_python(output, timed_model, tmp_path, when):
    history, everyone = (
        visits(before=108).query("user == 'u1'"),
        visits(before=108)["user"].unique(),
    )
    if when == "file":
        when = tmp_path / "when.csv"
        days = pd.date_range(DATE, periods=len(everyone), freq="6h")
        times(everyone, days).to_csv(when, index=False)
    history.to_csv(tmp_path / "history.csv", index=False)
    PAIRS.to_csv(tmp_path / "pairs.csv", index=False)
    lists = timed_model.recommend(k=2, when=when)
    for arguments, expected in (
        (["--all"], lists),
        (["--all", "--workers", 0], lists),
        (["--user", "u98"], lists.query("user == 'u98'")),
        (["--history", tmp_path / "history.csv"], lists.query("user == 'u1'")),
    ):
        same(output("recommend", *arguments, "-k", 2, "--when", when), expected)
    found = output("predict", tmp_path / "pairs.csv", "--when", when)
    same(found, timed_model.predict(PAIRS, when=when))


@pytest.mark.parametrize(
    ("pairs", "when", "flags"),
    [
        ("who,item\nu0,i9", "at,who\n2024-03-09,u0", "--user-column who --time-column at"),
        ("i9,u0", "user,time\nu0,2024-03-09", "--user-column 2 --item-column 1"),
        ("user,item\nu0,i9", "user,time\nu0,09/03/2024", "--date-format %d/%m/%Y"),
    ],
)
def test_column_flags_hold_with_a_file_of_times(output, timed_model, tmp_path, pairs, when, flags):
    (tmp_path / "pairs.csv").write_text(pairs)
    (tmp_path / "when.csv").write_text(when)
    found = output(
        "predict", tmp_path / "pairs.csv", "--when", tmp_path / "when.csv", *flags.split()
    )
    same(found, timed_model.predict(pd.DataFrame({"user": ["u0"], "item": "i9"}), when=DATE))


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("tomorrow", "takes next, later, now, a date or a file"),
        ("missing.csv", "no file 'missing.csv'"),
        ("2024-02-30", "takes next, later"),
        ("", "takes next, later"),
        ("~nobody-by-this-name/when.csv", "takes next, later"),
        (3.5, "not as float"),
        (pd.NaT, "takes next, later"),
        (times(["u0", "u0"], [DATE, "2024-03-10"]), "more than one time for the user 'u0'"),
        (times(["stranger"]), "none of these users"),
        (times(time=[DATE, "soon", DATE]), "soon"),
        (times()[["user"]], "time"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_bad_time_is_refused(timed_model, when, message):
    with pytest.raises(bdecf.InputError, match=message):
        timed_model.recommend(USERS, when=when)


def test_a_time_before_a_users_latest_row_gets_a_warning(timed_model, caplog):
    assert np.isfinite(timed_model.recommend(USERS, when="2001-01-01")["probability"]).all()
    assert "For 3 users, --when is before their latest row" in caplog.text


def test_an_updated_model_still_knows_the_time(timed_model, tmp_path):
    twin = visits(before=108).query("user == 'u0'").assign(user="twin")
    timed_model.with_ratings(twin).pruned(0).save(tmp_path)
    found = bdecf.load(tmp_path).recommend("twin", when="later").drop(columns="user")
    same(found, timed_model.recommend("u0", when="later").drop(columns="user"))


def by_als(columns=("user", "item", "rating", "timestamp"), **settings):
    members = {"als": {"kind": "als", "factors": 4, "epochs": 1}}
    return train_briefly(visits()[list(columns)], settings={"members": members} | settings)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: by_als(["user", "item"]), "trained without times"),
        (lambda: by_als(objective="rating"), "objective=rating"),
        (lambda: by_als(**{"stack.timed": 0}), "stack.timed=0"),
        (lambda: bdecf.load(RELEASED / "folders" / "ranking"), "of format 1"),
    ],
    ids=["no times", "rating", "not timed", "released"],
)
def test_a_model_that_takes_no_notice_of_time_says_why(make, reason, caplog):
    model = make()
    expected = model.recommend(USERS)
    assert "--when" not in caplog.text
    for when in ("later", DATE, times()):
        caplog.clear()
        same(model.recommend(USERS, when=when), expected)
        assert "--when can change nothing" in caplog.text
        assert reason in caplog.text
    with pytest.raises(bdecf.InputError, match="takes next, later"):
        model.recommend(USERS, when="tomorrow")


def test_a_numpy_year_is_its_first_moment(timed_model):
    same(*(timed_model.recommend(USERS, when=x) for x in (np.datetime64("2030"), "2030-01-01")))


def test_a_date_for_a_history_without_times_gets_a_warning(timed_model, caplog):
    history = pd.DataFrame({"item": ["i3", "i11"]})
    for when in ("later", DATE):
        timed_model.recommend(history=history, when=when)
        assert ("how long its users have been away" in caplog.text) == (when == DATE)


def test_a_stranger_gets_the_list_of_the_trend_or_of_a_count(timed_model):
    """The learners have only ever seen a user with no rows start on what was popular back then."""
    model = timed_model._tables.model
    members, source = model.ensemble.members, model.ensemble.trending
    if source == "trend":
        scored = member_scores(members, model.rows.select_known(np.array([-1])))
        scores = scored[members.names.index("trend"), 0]
    else:
        scores = members.signals.column(source, np.arange(members.n_items))
    lists = timed_model.recommend(["a stranger"])
    assert lists["item"].tolist() == model.items.take(np.argsort(-scores)[:10]).to_pylist()
    assert lists["item"].str[1:].astype(int).min() > 160  # which came out in the last six weeks
