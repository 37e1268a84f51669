import pickle

import numpy as np
import pandas as pd
import pytest

import bdecf
from bdecf.serving.request import read_request
from tests.support import ITEMS, ratings, train_briefly, visits

USERS = [f"u{n}" for n in range(12)]
FIGURES = ["score", "uncertainty", "weight_uncertainty", "probability"]
PAIR = ["user", "item"]
NUMS = np.arange(ITEMS + 8)
SHOP = pd.DataFrame(
    {"item": [f"i{n}" for n in NUMS], "brand": NUMS % 8, "stock": NUMS % 3 > 0, "price": NUMS}
)
VISIT = pd.DataFrame({"item": ["i3", "i11", "i19"]})


def items_by_user(lists):
    return lists.groupby("user", sort=False)["item"].agg(list).to_dict()


@pytest.fixture(scope="module")
def everything(model):
    return model.recommend(USERS, k=1000, seen="include")


@pytest.fixture(scope="module")
def shop_model():
    """With repeats and item columns, and without times."""
    log = ratings()[PAIR]
    settings = {"repeats": True, "members": {"als": {"kind": "als", "factors": 8, "epochs": 2}}}
    return train_briefly(pd.concat([log, log[::2]]), settings=settings, items=SHOP)


@pytest.mark.parametrize("seed", range(8))
def test_rules_are_kept_and_fill_the_list_and_change_no_figure(model, everything, seed):
    rng = np.random.default_rng(seed)
    wanted, unwanted = (everything.sample(frac=f, random_state=rng)[PAIR] for f in (0.7, 0.2))
    price, most = int(rng.integers(40, ITEMS)), int(rng.integers(1, 4))
    seen = ("exclude", "include", "only")[seed % 3]
    rules = {"candidates": wanted, "exclude": unwanted, "seen": seen, "items": SHOP}
    rules |= {"where": {"stock": True, "price": f"<{price}"}, "cap": {"brand": most}}
    lists = model.recommend(USERS, 12, **rules)

    pairs = pd.MultiIndex.from_frame(everything[PAIR])
    is_own, is_wanted, is_unwanted = (
        pairs.isin(pd.MultiIndex.from_frame(table[PAIR])) for table in (ratings(), wanted, unwanted)
    )
    fits_seen = {"exclude": ~is_own, "include": True, "only": is_own}[seen]
    passing = everything[is_wanted & ~is_unwanted & fits_seen]
    passing = passing.merge(SHOP.query(f"stock and price < {price}"))
    same = lists[PAIR].merge(passing)
    assert len(same) == len(lists) > 0
    np.testing.assert_allclose(lists[FIGURES], same[FIGURES], rtol=1e-3, atol=1e-5)
    assert same.groupby(["user", "brand"]).size().max() <= most
    room = passing.groupby(["user", "brand"]).size().clip(upper=most).groupby("user").sum()
    assert lists.groupby("user").size().to_dict() == room.clip(upper=12).to_dict()
    start = lists.query("rank <= 3").reset_index(drop=True)
    pd.testing.assert_frame_equal(model.recommend(USERS, 3, **rules), start, atol=1e-5)


def test_a_rated_item_keeps_its_score_and_has_no_chance_of_coming_next(model, everything):
    own = model.recommend(USERS, k=1000, seen="only")
    assert len(own.merge(ratings())) == len(own) == ratings()["user"].isin(USERS).sum()
    assert (own["probability"] == 0).all()
    np.testing.assert_allclose(own["score"], model.predict(own)["score"], atol=1e-4)
    usual = model.recommend(USERS)
    same = usual[PAIR].merge(everything)
    np.testing.assert_allclose(same[FIGURES], usual[FIGURES], rtol=1e-3, atol=1e-5)


def test_with_repeats_a_list_may_ask_for_either(shop_model):
    both, own, new = (
        shop_model.recommend(USERS, k=1000, seen=seen) for seen in (None, "Only", "exclude")
    )
    assert len(own.merge(ratings())) == len(own) > 0 == len(new.merge(ratings()))
    parts = both[PAIR].merge(pd.concat([own, new]))
    np.testing.assert_allclose(parts["probability"], both["probability"], rtol=1e-3)
    assert (own["probability"] > 0).all()


def test_the_models_own_columns_count_until_a_fresh_table_overrides_them(shop_model):
    today = SHOP.assign(stock=~SHOP["stock"])[["item", "stock"]]
    for items, stocked in ((None, True), (today, False)):
        lists = shop_model.recommend(USERS, 8, where="stock=yes", cap="brand=1", items=items)
        lists = lists.merge(SHOP)
        assert (lists["stock"] == stocked).all()
        assert (lists.groupby("user")["brand"].nunique() == 8).all()


def test_a_table_with_users_holds_for_each_user_alone(model, tmp_path, caplog):
    usual = items_by_user(model.recommend(USERS[:3]))
    own = {"u0": usual["u0"][:2], "u1": usual["u2"][:1]}
    table = pd.Series(own).explode().rename_axis("Customer ID").reset_index(name="SKU")
    table.to_csv(tmp_path / "own.csv", sep=";", index=False)
    for given in (own, table, tmp_path / "own.csv"):
        found = items_by_user(model.recommend(USERS[:3], exclude=given))
        assert (found["u0"][0], found["u2"][0]) == (usual["u0"][2], usual["u2"][0])
        found = items_by_user(model.recommend(["u2", "u0"], candidates=given))
        assert found == {"u0": own["u0"]}
    assert "no item for 1 user" in caplog.text


@pytest.mark.parametrize("columns", [{"author": "Eco"}, {"name": "Heat", "members": 900}])
def test_a_catalogue_is_not_taken_for_a_table_of_users(model, columns):
    table = model.recommend("u0", k=2)[["item"]].assign(**columns)
    assert model.recommend("u0", candidates=table)["item"].tolist() == table["item"].tolist()


@pytest.mark.parametrize("when", ["next", "later"])
def test_a_known_user_and_a_visit_equal_a_model_with_those_ratings(timed_model, when):
    visit = timed_model.recommend("u5", k=3)[PAIR]
    fresh = timed_model.with_ratings(visit, options=bdecf.ReadOptions(time_column="none"))
    expected = fresh.recommend(["u5", "u1"], when=when)
    found = timed_model.recommend(["u5", "u1"], history=visit, when=when)
    pd.testing.assert_frame_equal(found, expected)
    alone = timed_model.recommend("u5", history=visit[["item"]], when=when)
    pd.testing.assert_frame_equal(alone, expected.head(10), atol=1e-4)
    assert not alone["item"].isin(visit["item"]).any()


def test_a_visit_may_be_empty_or_a_strangers(model):
    for visit, when in (
        (VISIT[:0], "later"),
        ([], "later"),
        (pd.DataFrame({"item": ["?"]}), "next"),
    ):
        expected = model.recommend("u0", when=when)
        pd.testing.assert_frame_equal(model.recommend("u0", history=visit), expected)
    found = model.recommend("guest", history=VISIT, unknown="trending")
    assert not found["trending"].any()
    just_now = VISIT.assign(time=ratings()["timestamp"].max())
    assert found["item"].tolist() == model.recommend(history=just_now)["item"].tolist()


def test_strangers_get_what_is_trending_and_others_their_own_lists(timed_model):
    lists = timed_model.recommend(["?", "u1", None, " ", "u2"], unknown="trending")
    found, marks = items_by_user(lists), lists.groupby("user", sort=False)["trending"].all()
    assert marks.to_dict() == {"?": True, "u1": False, "": True, "u2": False}
    assert list(found) == ["?", "u1", "", "u2"]
    own = lists[~lists.pop("trending")].reset_index(drop=True)
    pd.testing.assert_frame_equal(own, timed_model.recommend(["u1", "u2"], unknown="error"))

    to_come = visits(since=108, before=114)["item"]
    popular = visits(before=108)["item"].value_counts().index[:10]
    assert to_come.isin(found["?"]).sum() > 2 * to_come.isin(popular).sum()
    for history in (None, VISIT[:0], pd.DataFrame({"item": ["?"]})):
        lists = timed_model.recommend(history=history, unknown="trending", when="later")
        assert (lists["item"].tolist(), lists["trending"].all()) == (found["?"], True)


def test_without_a_trend_strangers_get_what_is_popular_and_rules_hold(model, shop_model):
    popular = ratings()["item"].value_counts().index[: ITEMS // 8]
    for recommender in (model, shop_model):
        assert recommender.recommend(unknown="trending")["item"].isin(popular).mean() > 0.5
    counts = ratings()["item"].value_counts()
    assert counts[model.recommend(unknown="trending")["item"]].sum() > 0.97 * counts[:10].sum()
    first = model.recommend("?", unknown="trending")["item"][0]
    rules = {"exclude": {"?": first}, "cap": "brand=1", "items": SHOP}
    lists = model.recommend(["u0", "?", "!"], 8, unknown="trending", **rules)
    assert lists.query("item == @first and trending")["user"].tolist() == ["!"]
    assert (lists.merge(SHOP).groupby("user")["brand"].nunique() == 8).all()
    assert "trending" in model.recommend([], unknown="trending")


def test_a_model_that_needs_a_row_gives_strangers_popularitys_order(shop_model):
    lists = shop_model.recommend(["?", "u0"], 8, unknown="trending", cap="brand=1")
    stored = shop_model._tables.model
    counts = SHOP.assign(count=stored.baseline[stored.items.nums(SHOP["item"])])[:ITEMS]
    expected = sorted(counts.groupby("brand")["count"].max(), reverse=True)
    assert lists.query("trending").merge(counts)["count"].tolist() == expected
    assert items_by_user(lists)["u0"][0] == shop_model.recommend("u0")["item"][0]


def test_rules_travel_and_cost_nothing_when_there_are_none(model):
    known = model._engine.known
    audience, request = read_request(known, USERS)
    assert request.rules.allowed(audience.rows) is None
    _, request = read_request(known, USERS, exclude={"u1": "i1"}, cap="brand=1", items=SHOP)
    allowed = pickle.loads(pickle.dumps(request)).rules.allowed(audience.rows)
    assert np.argwhere(~allowed).tolist() == [[1, known.items.nums("i1")[0]]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"users": USERS, "history": VISIT}, "no user column, so it can be for one user, not 12"),
        ({"users": "u0", "history": VISIT.assign(user="u1")}, "only for other users"),
        ({"users": [None], "unknown": "error"}, "id is missing"),
        ({"history": VISIT[:0], "unknown": "error"}, "no rows"),
        ({"history": [], "unknown": "error"}, "no items"),
        ({"seen": True}, "include, exclude or only"),
        ({"unknown": "popular"}, "error or trending"),
        ({"where": "stock=1"}, "Give a table of them with --items"),
        ({"items": SHOP}, "for --where, --cap"),
        ({"items": SHOP.assign(item=NUMS), "cap": "brand=1"}, "none of the items in --items"),
        ({"exclude": {"u0": {"i1": 1}}}, "not a dict"),
    ],
)
def test_a_bad_rule_is_refused(model, arguments, message):
    with pytest.raises(bdecf.InputError, match=message):
        model.recommend(**arguments)
