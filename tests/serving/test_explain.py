"""Reasons for a recommendation, from a whole model and from its export."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bdecf
from bdecf.data.timeline import last_times
from bdecf.recommender import Recommender
from bdecf.serving import explain
from bdecf.serving.request import read_request
from tests import support

USER = "u1"
CLASSICAL = {"members": {"ease": {"kind": "ease", "l2": 20}, "als": support.TINY["members"]["als"]}}


@pytest.fixture(params=["timed_run", "exported"], scope="module")
def either(request):
    return bdecf.load(request.getfixturevalue(request.param))


def history_of(frame, user):
    return frame[frame["user"] == user].drop(columns="user").sort_values("timestamp")


def named(reasons):
    return reasons[reasons["kind"] == "history"]


def log_chance(model, history, item, removed):
    """By way of `recommend`, among the items that the user did not have before."""
    rest = history[~history["item"].isin(removed)]
    rest = rest.assign(
        timestamp=rest["timestamp"] + history["timestamp"].max() - rest["timestamp"].max()
    )
    chances = model.recommend(history=rest, candidates=[item, *removed], k=9)
    chances = chances.set_index("item")["probability"]
    return np.log(chances[item] / (1 - chances.drop(item).sum()))


def assert_shares_add_up(model, user, items=None, **arguments):
    known, reasons = model._engine.known, model.explain(user, items, **arguments)
    reference = explain.reference_items(known.rows.select(known.users.nums(user)))

    def scores(ids):
        return model.predict(pd.DataFrame({"user": user, "item": ids}), **arguments)["score"]

    sums = reasons[reasons["kind"] != "history"].groupby("item")["effect"].sum()
    leads = scores(sums.index) - scores(known.items.take(reference).to_pylist()).mean()
    np.testing.assert_allclose(sums, leads, atol=2e-3)
    return reasons


def test_removing_the_named_items_costs_more_than_removing_as_many_others(either):
    rows, rng, falls = support.visits(before=108), np.random.default_rng(0), []
    for user in rows["user"].value_counts().index[20:26]:
        history = history_of(rows, user)
        reasons = named(either.explain(history=history, k=3))
        item, because = reasons["item"][0], reasons["because"].tolist()
        others = history.loc[~history["item"].isin(because), "item"].to_numpy()
        removals = [], because, rng.choice(others, 3, replace=False), others[-3:]
        whole, *rest = (log_chance(either, history, item, list(x)) for x in removals)
        falls.append(whole - np.array(rest))
    of_named, of_random, of_latest = np.transpose(falls)
    # Single effects do not add up exactly, so a few users may be exceptions.
    for of_others in (of_random, of_latest):
        assert (of_named > of_others).mean() > 0.8
        assert of_named.mean() > of_others.mean() + 0.02


def test_an_effect_is_the_fall_in_the_log_of_the_probability(either):
    history = history_of(support.visits(before=108), USER)
    reasons = named(either.explain(history=history, k=3))
    item = reasons["item"][0]
    assert item == either.recommend(history=history, k=1)["item"][0]
    assert len(reasons) == 3
    assert reasons["effect"].is_monotonic_decreasing
    after = [log_chance(either, history, item, [because]) for because in reasons["because"]]
    falls = log_chance(either, history, item, []) - np.array(after)
    np.testing.assert_allclose(reasons["effect"], falls, atol=1e-3)


@pytest.mark.parametrize("when", ["next", "later"])
def test_shares_add_up_to_the_lead_over_the_reference_items(either, when):
    items = either.recommend(USER, 30)["item"][[0, 29]].tolist()
    reasons = assert_shares_add_up(either, USER, items, when=when)
    assert reasons.loc[reasons["kind"] == "trend", "item"].tolist() == items
    assert "gaussian" in set(reasons["member"])


def test_a_linear_stack_gives_each_member_its_weight_times_its_lead(timed_model):
    model = timed_model._tables.model
    base = model.ensemble.arrays["later.base"] + 0.1
    linear = model.ensemble.arrays | {"later.base": base, "later.share": np.zeros((), "f4")}
    ensemble = replace(model.ensemble, arrays=linear)
    timed_model = bdecf.Recommender(replace(model, ensemble=ensemble))
    known = timed_model._engine.known
    audience, _ = read_request(known, USER, when="later")
    reasons = timed_model.explain(USER, when="later").dropna(subset="member").set_index("member")
    trend = support.member_scores(ensemble.members, audience.rows, audience.context)[2, 0]
    lead = trend[known.items.nums(reasons["item"].iloc[0])[0]]
    lead -= trend[explain.reference_items(audience.rows)].mean()
    assert reasons["effect"]["trend"] == pytest.approx(base[2] * lead, abs=1e-4)


def test_without_a_trend_there_is_no_such_row_and_titles_are_given(model):
    reasons = assert_shares_add_up(model, USER, when="next")
    assert set(reasons["kind"]) == {"history", "member", "stack"}
    assert set(reasons["member"]) >= set(support.TINY["members"])
    titles = support.items_with_text().set_index("item")["title"]
    assert named(reasons)["because_title"].tolist() == titles[named(reasons)["because"]].tolist()
    assert reasons["because_title"].isna().equals(reasons["because"].isna())


def test_a_rating_is_explained_in_stars():
    rows = support.ratings()
    model = support.train_briefly(rows, None, CLASSICAL | {"objective": "rating"})
    item = model.recommend(USER, 60)["item"].iloc[-1]
    reason = assert_shares_add_up(model, USER, [item]).iloc[0]
    history = history_of(rows, USER)
    whole, less = (
        model.recommend(history=own, candidates=[item])["score"][0]
        for own in (history, history[history["item"] != reason["because"]])
    )
    assert reason["effect"] == pytest.approx(whole - less, abs=1e-4)


def test_a_variant_loses_all_of_a_pairs_rows_and_keeps_the_time(timed_model):
    user, _ = read_request(timed_model._engine.known, USER, when="next")
    rows = user.rows.compact()
    rows = replace(rows, items=np.where(np.arange(len(rows)) % 2 == len(rows) % 2, 3, 5))
    variants = explain.without(replace(user, rows=rows), np.array([[-1, -1], [5, -1], [3, 5]]))
    assert variants.rows.lengths.tolist() == [len(rows), len(rows) // 2, 0]
    times = np.fmax(last_times(variants.rows), variants.context.times)
    assert (times == rows.times[-1]).all()


def test_only_the_latest_items_of_a_long_history_are_tried(either, monkeypatch, caplog):
    monkeypatch.setattr(explain, "MOST_TRIED", 4)
    monkeypatch.setattr(explain, "VARIANTS_AT_A_TIME", 2)
    latest = history_of(support.visits(before=108), USER)["item"].tail(4)
    assert set() < set(named(either.explain(USER, k=9))["because"]) <= set(latest)
    assert "only the latest 4" in caplog.text


def test_short_and_empty_rows(either):
    one = history_of(support.visits(before=108), USER).tail(1)
    assert set(named(either.explain(history=one))["because"]) <= set(one["item"])
    reasons = either.explain("nobody", unknown="trending")
    assert reasons["kind"][0] == "trend"
    assert reasons["item"][0] == either.recommend("nobody", unknown="trending")["item"][0]
    assert either.explain([]).columns.equals(reasons.columns)


def test_bad_requests_name_their_cause(either):
    own = history_of(support.visits(before=108), USER)["item"].iloc[0]
    many = either._engine.known.items.ids.to_pylist()[:101]
    for arguments, cause in [
        ((), "needs users"),
        (("nobody",), "knows no user 'nobody'"),
        ((USER, "nothing"), "knows no item 'nothing'"),
        ((USER, own), f"already has the item '{own}'"),
        ((USER, many), "At most 100 items"),
        ((USER, None, 0), "k must be"),
    ]:
        with pytest.raises(bdecf.InputError, match=cause):
            either.explain(*arguments)


def test_integer_ids_come_back_as_integers(timed_model):
    model = timed_model._tables.model
    items = type(model.items)(pa.array([id[1:] for id in model.items.ids.to_pylist()]))
    reasons = Recommender(replace(model, items=items, text_ids=())).explain(USER)
    expected = named(timed_model.explain(USER))["because"].str[1:].astype(int)
    assert reasons["because"].dtype == "Int64"
    assert named(reasons)["because"].tolist() == expected.tolist()


def test_the_command_writes_what_the_method_returns(cli, exported, tmp_path):
    out, model = tmp_path / "reasons.parquet", bdecf.load(exported)
    item = model.recommend(USER)["item"][3]
    flags = "--user", USER, "--item", item, "-k", 2, "--when", "later"
    assert cli("explain", exported, *flags, "--out", out).code == 0
    pd.testing.assert_frame_equal(pd.read_parquet(out), model.explain(USER, item, 2, when="later"))
    assert "history" in cli("explain", exported, "--user", USER).out
    assert "--user, --history" in cli("explain", exported).err
