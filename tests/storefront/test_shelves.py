"""Similar items, items bought together, promotions, and the users for an item."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bdecf
from bdecf.data.population import Population
from bdecf.members.together import SHRINKAGE, Together
from bdecf.model.storage import load_model
from tests.storefront import shop
from tests.support import rows_of

COLUMNS = shop.items().set_index("item")


def partners(frame, item):
    ids, rows = sorted(frame["item"].unique()), rows_of(frame)
    items, confidences = Together.of(Population(rows), None).partners(ids.index(item))
    return dict(zip((ids[x] for x in items), confidences.tolist(), strict=True))


def test_a_basket_is_an_order_or_else_a_visit():
    minutes, start = [0, 1, 2, 100, 101, 0], 1_700_000_000
    frame = pd.DataFrame({"user": list("uuuuuv"), "item": list("abcdea")})
    frame["time"] = start + 60 * np.array(minutes)
    in_a_visit = 2**-0.5 / (2**-0.5 + 1 + SHRINKAGE)
    assert partners(frame, "a") == pytest.approx({"b": in_a_visit, "c": in_a_visit})
    ordered = frame.assign(OrderNo=[1, 2, 3, 1, 3, 1])
    assert partners(ordered, "a") == pytest.approx({"d": 1 / (2 + SHRINKAGE)})
    numbered = frame.assign(transaction_id=range(6))
    assert partners(numbered, "a") == partners(frame, "a")


def test_together_finds_the_accessory_and_taste_is_another_list(shop_model):
    ids = COLUMNS.index.tolist()
    found = shop_model.similar_items(ids, 2, by="together", cart=False)
    pairs = set(zip(shop.numbers(found["item"]), shop.numbers(found["similar"]), strict=True))
    assert {(n, shop.accessory(n)) for n in range(shop.GOODS)} <= pairs
    assert not found["trending"].any()
    assert not found["similar"].equals(shop_model.similar_items(ids, 2)["similar"])


def test_a_cart_gets_one_list_which_names_the_reason_and_holds_none_of_it(shop_run, cli, tmp_path):
    flags = "--by", "together", "-k", 6, "--out", tmp_path / "cart.csv"
    assert cli("similar", shop_run, "p2", "p16", "p41", "gone", *flags).code == 0
    found = pd.read_csv(tmp_path / "cart.csv")
    assert found["rank"].tolist() == [1, 2, 3, 4, 5, 6]
    related = found[~found["trending"]].set_index("similar")["item"].to_dict()
    assert related == {"p28": "p2", "p30": "p16", "p55": "p41", "p67": "p41"}
    assert found["trending"].tolist() == [False] * 4 + [True] * 2


def test_a_model_that_stored_no_table_counts_one_from_its_rows(shop_run, shop_model):
    earlier = bdecf.Recommender(replace(load_model(shop_run), together=None))
    found, stored = (x.similar_items("p5", by="together") for x in (earlier, shop_model))
    pd.testing.assert_frame_equal(found, stored)


@pytest.mark.parametrize("by", ["taste", "together"])
def test_rules_hold_on_similar_and_its_lists_stay_full(shop_model, by):
    rules = {
        "where": "in_stock=true",
        "cap": {"aisle": 2},
        "exclude": ["p19"],
        "pin": ["p70", "p71"],
    }
    found = shop_model.similar_items(COLUMNS.index[:30], 12, by=by, cart=False, **rules)
    columns = found.join(COLUMNS, "similar")
    assert len(found) == 360 and columns["in_stock"].all() and "p19" not in set(found["similar"])
    assert columns.groupby(["item", "aisle"]).size().max() == 2
    assert set(found.query("rank == 1")["similar"]) == {"p71"}  # p70 is out of stock
    today = COLUMNS.assign(in_stock=COLUMNS.index == "p10").reset_index()
    only = shop_model.similar_items("p1", by=by, where="in_stock=true", item_table=today)
    assert only["similar"].tolist() == ["p10"]


def test_an_unknown_item_goes_by_its_features_or_else_by_the_trend(shop_model):
    trending = shop_model.recommend(unknown="trending")["item"].tolist()
    for by in ("taste", "together"):
        found = shop_model.similar_items("new", by=by)
        assert found["similar"].tolist() == trending and found["trending"].all()
    table = pd.DataFrame({"item": ["new", "other"], "aisle": ["a5", "a5"]})
    alike = shop_model.similar_items("new", 5, item_table=table)
    assert set(COLUMNS["aisle"][alike["similar"]]) == {"a5"} and not alike["trending"].any()
    bought = shop_model.similar_items("new", 5, by="together", item_table=table)
    aisle = range(50, 60)
    with_them = {n for n in range(80) if shop.accessory(n) in aisle} | {*map(shop.accessory, aisle)}
    assert set(shop.numbers(bought["similar"])) <= with_them
    with pytest.raises(bdecf.InputError, match="knows no item 'new'"):
        shop_model.similar_items("new", unknown="error")


@pytest.mark.parametrize("user", ["u1", "nobody"])
def test_value_and_boost_rank_by_the_chance_times_a_number_and_change_no_chance(shop_model, user):
    whole = shop_model.recommend(user, 80).join(COLUMNS, "item").set_index("item")
    factors = np.where(whole["aisle"] == "a2", 30, 1) * np.where(whole["price"] > 40, 0.1, 1)
    boost = ["aisle=a2:30", "price>40:0.1"]
    for rules, worth in (({"value": "price"}, whole["price"]), ({"boost": boost}, factors)):
        found = shop_model.recommend(user, 5, **rules).set_index("item")
        assert (
            found.index.tolist() == (whole["visit_probability"] * worth).nlargest(5).index.tolist()
        )
        assert found["probability"].to_numpy() == pytest.approx(
            whole["probability"][found.index], 1e-3
        )
    found = shop_model.recommend(user, value="Price").join(COLUMNS, "item")
    assert found["expected_value"].to_numpy() == pytest.approx(
        found["visit_probability"] * found["price"]
    )


def test_a_dear_item_is_found_beyond_the_candidates(timed_run, monkeypatch):
    for narrow in (10**6, 0):
        monkeypatch.setattr("bdecf.model.members.NARROW_CATALOGUE", narrow)
        monkeypatch.setattr("bdecf.model.pool.SAMPLE_ITEMS", 16)
        model = bdecf.load(timed_run)
        ranked = model.recommend("u1", 1000)["item"]
        prices = pd.DataFrame({"item": ranked, "price": [1] * (len(ranked) - 1) + [10**12]})
        assert (
            model.recommend("u1", 1, value="price", items=prices)["item"].item() == ranked.iloc[-1]
        )


def test_pins_come_first_where_the_rules_allow(shop_model, timed_model):
    plain = shop_model.recommend("u1", where="in_stock=true")["item"].tolist()
    pins = [plain[5], "p0", "p79"]
    found = shop_model.recommend("u1", where="in_stock=true", pin=pins)["item"].tolist()
    assert found == list(dict.fromkeys([plain[5], "p79", *plain]))[:10]
    owned = timed_model.recommend("u1", 1, seen="only")["item"].item()
    assert owned not in set(timed_model.recommend("u1", pin=owned)["item"])


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"value": "aisle"}, "no numbers"),
        ({"value": "margin"}, "--value names the unknown column"),
        ({"boost": "aisle=a1"}, "COLUMN=VALUE:FACTOR"),
        ({"boost": {"aisle=a1": 0}}, "COLUMN=VALUE:FACTOR"),
        ({"pin": "nothing"}, "knows no item"),
    ],
)
def test_a_promotion_that_cannot_work_is_refused(shop_model, rules, message):
    with pytest.raises(bdecf.InputError, match=message):
        shop_model.recommend("u1", **rules)


def test_the_users_for_an_item_are_likely_to_come_and_then_to_take_it(
    shop_model, shop_run, cli, tmp_path
):
    everyone = shop_model.users_for("p2", 1000).set_index("user")
    lists = shop_model.recommend(candidates=["p2"]).set_index("user")
    assert everyone["visit_probability"].to_dict() == pytest.approx(
        lists["visit_probability"].to_dict()
    )
    assert (everyone["visit_probability"] * everyone["expected_visits"]).is_monotonic_decreasing
    away = (shop.END - shop.log().groupby("user")["time"].max()).dt.days[everyone.index]
    visits = everyone["expected_visits"]
    assert visits[away < 5].mean() > 5 * visits[away > 20].mean()

    assert (
        cli("users-for", shop_run, "p2", "p41", "-k", 9, "--out", tmp_path / "mail.csv").code == 0
    )
    mailed = pd.read_csv(tmp_path / "mail.csv").groupby("item")["user"].agg(list)
    assert mailed["p2"] == everyone.index[:9].tolist()
    countries = shop.log().groupby("user")["country"].first()
    assert set(countries[mailed["p41"]]) == {"US"}
    buyers = set(shop.log().query("item == 'p2' and event == 'purchase'")["user"])
    assert set(shop_model.users_for("p2", 1000, seen="only")["user"]) == buyers
