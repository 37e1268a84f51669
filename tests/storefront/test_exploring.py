"""Exploring slots, their propensities, and click rates from a log of impressions."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import bdecf
from bdecf.evaluation.off_policy import Estimated, estimate
from bdecf.model.engine import ModelEngine
from bdecf.model.storage import load_model
from bdecf.server.access import Token
from bdecf.server.app import make_app
from bdecf.server.live import LiveModel
from tests.storefront import shop

COLUMNS = shop.items().set_index("item")
USERS = [f"u{n}" for n in range(shop.USERS)]


@pytest.mark.parametrize(
    "rules", [{}, {"where": "in_stock=true", "cap": "aisle=2", "value": "price"}]
)
def test_a_propensity_is_how_often_the_item_is_shown_there_and_other_slots_stay(shop_model, rules):
    # Strangers have one list, and each id makes its own draw, as each seed does.
    strangers, plain = (
        [f"s{n}" for n in range(100 if rules else 1500)],
        shop_model.recommend("s", 6, **rules),
    )
    lists = shop_model.recommend(strangers, 6, explore=2, seed=3, **rules)
    kept, drawn = lists.query("rank <= 4"), lists.query("rank > 4")
    assert kept["item"].tolist() == plain["item"][:4].tolist() * len(strangers)
    assert (kept["propensity"] == 1).all() and not lists.duplicated(["user", "item"]).any()
    slots = drawn.groupby(["rank", "item"])["propensity"].agg(["first", "nunique", "size"])
    assert len(slots) > 4 and (slots["nunique"] == 1).all()
    expected = slots["first"] * len(strangers)
    assert ((slots["size"] - expected).abs() < 4 * np.sqrt(expected) + 1).all()
    if rules:
        columns = lists.join(COLUMNS, "item")
        assert columns["in_stock"].all() and columns.groupby(["user", "aisle"]).size().max() == 2


def test_draws_follow_the_seed_and_not_the_batch_and_are_fresh_without_one(shop_model):
    def items(users, **seed):
        return shop_model.recommend(users, explore=5, **seed)["item"].tolist()

    assert items(USERS[:9], seed=1)[-10:] == items(USERS[8], seed=1)
    assert items(USERS[:9], seed=1) != items(USERS[:9], seed=2)
    assert items(USERS[:9]) != items(USERS[:9])


def test_an_item_that_nobody_has_taken_gets_its_turn(model, run):
    members = ModelEngine(load_model(run)).model.ensemble.members
    new = set(load_model(run).items.take(np.flatnonzero(members.cold)).to_pylist())
    greedy, drawn = (
        set(model.recommend(k=3, **x)["item"]) & new for x in ({}, {"explore": 3, "seed": 0})
    )
    assert len(drawn) > len(greedy)


def test_short_lists_pins_and_withheld_lists_stay_as_they_are(shop_model):
    few = shop_model.recommend("u1", candidates=["p1", "p2", "p3"], explore=9, seed=0)
    assert sorted(few["item"]) == ["p1", "p2", "p3"]
    pinned = shop_model.recommend("u1", 3, pin=["p1", "p2"], explore=3, seed=0)
    assert pinned["item"][:2].tolist() == ["p1", "p2"]
    sold_out = shop_model.recommend(
        "u1", 2, pin=["p0", "p5"], where="in_stock=true", explore=2, seed=0
    )
    assert (sold_out["propensity"] < 1).any()
    assert shop_model.recommend("u1", explore=2, min_confidence=1).empty
    for arguments in ({"explore": 11}, {"explore": True}, {"seed": 1}):
        with pytest.raises(bdecf.InputError, match="explore"):
            shop_model.recommend("u1", **arguments)


def test_the_estimates_are_those_worked_out_by_hand():
    weights, clicks = np.array([2.0, 0, 4, 2]), np.array([1.0, 1, 0, 1])
    assert Estimated.of(weights, clicks, np.zeros(4), np.arange(4)).value == 4 / 8
    robust = Estimated.of(weights, clicks, np.array([0.5, 0.1, 0.2, 0.4]), np.arange(4))
    assert robust.value == pytest.approx(0.3 + (2 * 0.5 - 4 * 0.2 + 2 * 0.6) / 8)
    assert robust.effective == pytest.approx(64 / 24)
    wilson = Estimated.of(np.ones(100), np.arange(100) < 10, np.zeros(100), np.arange(100)).interval
    assert wilson == pytest.approx((0.1, 0.0552, 0.1744), abs=1e-4)


def test_intervals_cover_the_true_click_rate():
    rng, covered, rows = np.random.default_rng(0), 0, 3000
    users, chances = np.arange(rows) // 10, np.geomspace(1, 0.1, 8) / np.geomspace(1, 0.1, 8).sum()
    for _ in range(60):
        rates = rng.beta(1, 8, (rows // 10, 1)) * np.linspace(0.4, 1, 8)
        items, own = rng.choice(8, rows, p=chances), 4 + users % 4
        log = pd.DataFrame({"item": items, "own": own, "rank": 1, "group": users})
        log = log.assign(propensity=chances[items], click=rng.random(rows) < rates[users, items])
        found = estimate(log.assign(own_rank=np.where(items == own, 1, np.nan)))[0]
        true = np.linspace(0.4, 1, 8)[own].mean() / 9
        covered += found["problem"] is None and found["low"] <= true <= found["high"]
    assert covered >= 54


@pytest.fixture(scope="module")
def random_log(shop_model):
    """Any item in any of two slots. An item of the user's own country is clicked more."""
    rng, rows = np.random.default_rng(0), 40_000
    log = pd.DataFrame({"user": rng.choice(USERS, rows), "item": rng.choice(COLUMNS.index, rows)})
    log = log.assign(rank=rng.integers(1, 3, rows), propensity=1 / 80)
    return log.assign(click=(rng.random(rows) < rate(log)).astype(int))


def rate(rows):
    is_american = shop.log().groupby("user")["country"].first()[rows["user"]] == "US"
    return np.where((shop.numbers(rows["item"]) >= 40) == is_american, 0.4, 0.02) / rows["rank"]


def test_a_click_rate_comes_from_a_file_whoever_wrote_it(
    shop_run, shop_model, random_log, cli, tmp_path
):
    names = {"rank": "Position", "click": "Clicked"}
    random_log.rename(columns=names).to_csv(tmp_path / "log.csv", sep=";", index=False)
    flags = "--impressions", tmp_path / "log.csv", "--against", shop_run
    figures = json.loads(cli("evaluate", shop_run, *flags, "--json").out)
    found, true = figures["impressions"], rate(shop_model.recommend(USERS, 2)).mean()
    assert found["logged_click_rate"] < found["low"] < true < found["high"] < true + 0.1
    assert found["self_normalised"]["estimate"] == pytest.approx(found["estimate"], abs=0.01)
    assert figures["against"]["difference"] == {"estimate": 0, "low": 0, "high": 0}
    assert "doubly robust" in cli("evaluate", shop_run, *flags).out


def test_a_logs_context_is_read_and_unknown_users_are_named(shop_run, random_log):
    countries = shop.log().groupby("user")["country"].first()[random_log["user"]].to_numpy()
    log = random_log.assign(
        user="x" + random_log["user"], click=random_log["click"].replace(0, None)
    )
    blind, told = (
        bdecf.evaluate(shop_run, impressions=x) for x in (log, log.assign(Country=countries))
    )
    assert blind["impressions"]["high"] < told["impressions"]["low"]
    assert "does not know the users of 100%" in told["notes"][0]


def test_a_difference_without_clicks_is_as_unsure_as_its_sides():
    first, second = (
        Estimated.of(np.arange(200) % 2 == side, np.zeros(200), np.zeros(200), np.arange(200))
        for side in (0, 1)
    )
    assert first.less(second) == pytest.approx((0, -0.037, 0.037), abs=1e-3)


def test_a_log_that_cannot_support_an_estimate_gets_none(shop_run, shop_model, random_log):
    own = shop_model.recommend(USERS, 2)[["user", "rank", "item"]].assign(propensity=1.0, click=0)
    for log, problem in (
        (random_log[:1000], "effective sample size"),
        (own.assign(item=own["item"].where(own["rank"] == 1, "other")), "At least 50%"),
        (own.assign(propensity=0.5), "propensities"),
        (pd.concat([random_log[:9000], own[:500].assign(rank=3, item="p0")]), "had no chance"),
    ):
        found = bdecf.evaluate(shop_run, impressions=log)["impressions"]
        assert (found["estimate"], found["low"]) == (None, None) and problem in found["problem"]
    assert bdecf.evaluate(shop_run, impressions=own)["impressions"]["estimate"] < 0.002


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rank": 0}, "row 1, column 'rank'"),
        ({"propensity": 0}, "above 0"),
        ({"click": 3}, "1 and 0"),
    ],
)
def test_a_log_with_a_bad_value_is_refused(shop_run, random_log, change, message):
    with pytest.raises(bdecf.InputError, match=message):
        bdecf.evaluate(shop_run, impressions=random_log[:9].assign(**change))


def test_a_server_logs_what_it_shows_only_if_asked_and_a_click_names_its_list(shop_run, tmp_path):
    def client(**flags):
        live = LiveModel(shop_run, tmp_path / "store", **flags)
        return live, TestClient(make_app(live, Token("t")), headers={"Authorization": "Bearer t"})

    assert "request" not in client()[1].post("/recommend", json={"user": "u1"}).json()
    assert not (tmp_path / "store").exists()
    (live, server), clicks, shown = client(impressions=True), [], Counter()
    for user in [*USERS[:40], None]:
        body = {"user": user, "k": 4, "explore": 1, "where": "in_stock=true"}
        reply = server.post("/recommend", json=body).json()
        shown.update((x["item"], x["rank"], x["propensity"]) for x in reply["items"])
        clicks.append(
            {"user": user or "x", "item": reply["items"][0]["item"], "request": reply["request"]}
        )
    server.post("/events", json={"events": [x | {"event": "view"} for x in clicks]})
    log = live.impressions.impressions()
    assert server.post("/recommend", json={"explore": 1, "seed": 1}).json()["field"] == "seed"
    # The stored model would give the first no list, and would refuse the second.
    server.post("/items", json={"items": [{"item": "p0", "in_stock": True}]})
    server.post("/recommend", json={"candidates": ["p0"], "where": "in_stock=true"})
    server.post(
        "/events", json={"events": [{"user": x, "item": "new", "event": "view"} for x in USERS[:9]]}
    )
    assert server.post("/recommend", json={"pin": ["new"], "k": 1}).is_success
    assert Counter(zip(log["item"], log["rank"], log["propensity"], strict=True)) == shown
    assert (log["click"] == (log["rank"] == 1)).all()
    found = bdecf.evaluate(shop_run, impressions=tmp_path / "store", k=3)["impressions"]
    assert (found["matched"], found["self_normalised"]["estimate"]) == (123, pytest.approx(1 / 3))
