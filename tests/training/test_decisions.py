"""With no flag, a run tells from the rows what they mean."""

import json

import numpy as np
import pandas as pd
import pytest

import bdecf
from bdecf.io.reading import ReadOptions
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from tests.support import DAY, tiny_config, train_briefly

START = 1_714_521_600


def log(rows=2000):
    """No pair comes twice."""
    rng, numbers = np.random.default_rng(0), np.arange(rows)
    times = START + rng.integers(60 * DAY, size=rows)
    return pd.DataFrame({"user": numbers % 100, "item": numbers // 100, "time": times})


def decided(frame, settings=None):
    return bdecf.inspect(frame, settings=settings)["settings"]


def again(frame, share, after):
    return pd.concat(
        [frame, frame.sample(frac=share, random_state=0).eval(f"time = time + {after}")]
    )


@pytest.mark.parametrize(
    ("frame", "repeats"),
    [
        (again(log(), 0.2, DAY), True),
        (again(log(), 0.01, DAY), False),
        (again(log(), 0.5, 0), False),
        (again(log(), 0.5, 2), False),
        (again(log().assign(rating=4), 0.05, DAY), False),
        (pd.concat([log()] * 2).drop(columns="time"), False),
        (pd.concat([log(), *[log(200)] * 3]).drop(columns="time"), True),
        (pd.concat([log().assign(event=x, time=n) for n, x in enumerate(["view", "buy"])]), False),
    ],
    ids=["often", "seldom", "doubled", "sent twice", "re-rated", "whole", "undated", "a funnel"],
)
def test_repeats(frame, repeats):
    assert decided(frame)["repeats"] is repeats
    assert decided(frame, {"repeats": not repeats})["repeats"] is not repeats


@pytest.mark.parametrize(
    ("counts", "targets"),
    [
        ({"view_item": 1600, "add_to_cart": 300, "purchase": 100}, ["purchase"]),
        ({"pv": 1697, "cart": 300, "buy": 3}, ["buy", "cart"]),
        ({"impression": 1800, "Click": 200}, []),
        ({"zoom": 1000, "click": 900, "refund": 100}, ["click"]),
    ],
)
def test_the_deepest_kind_with_enough_rows_is_the_target(counts, targets):
    frame = log().assign(event=np.repeat(list(counts), list(counts.values())))
    assert decided(frame)["targets"] == targets


def test_kinds_that_are_not_set_get_their_usual_weights():
    frame = log().assign(event=["view", "zoom", "cart", "order", "return"] * 400)
    found = bdecf.inspect(frame, settings={"events.zoom": 0, "events.cart": -1})
    weights = {"cart": -1, "order": 5, "return": -2, "view": 1, "zoom": 0}
    assert (found["settings"]["events"], found["kinds"]["zoom"]) == (weights, 0)


@pytest.mark.parametrize(
    ("name", "values", "min_rating"),
    [
        ("rating", [1, 2, 3, 4, 5], 2),
        ("rating", [1, 5], 5),
        ("rating", list(range(1, 11)), 4),
        ("rating", [0, 0, 0, 1], 1),
        ("rating", [3, 4, 5, 5], None),
        ("rating", [-1, -1, 2, 5, 7, 8, 9, 10], 5),
        ("rating", [1] * 14 + [2, 2, 3, 5, 9, 400], None),
        ("plays", [1, 2, 3, 4, 5], None),
        ("score", np.arange(50) + 0.99, None),
    ],
)
def test_the_lowest_ratings_are_no_likes(name, values, min_rating):
    frame = log().assign(**{name: np.resize(values, 2000)})
    assert decided(frame)["min_rating"] == min_rating
    for otherwise in ({"split": "last-item"}, {"min_rating": None}, {"objective": "rating"}):
        assert decided(frame, otherwise)["min_rating"] is None


def test_a_huge_quantity_is_capped():
    assert decided(log().assign(quantity=np.resize([1, 1, 2, 30_000, 1], 2000)))["max_weight"] == 10


def test_inspect_gives_settings_that_decide_the_same(cli, tmp_path):
    orders().to_csv(tmp_path / "orders.csv", index=False)
    first = json.loads(cli("inspect", tmp_path / "orders.csv", "--json").out)
    flags = [f"--set={key}={json.dumps(value)}" for key, value in first["settings"].items()]
    second = json.loads(cli("inspect", tmp_path / "orders.csv", "--json", *flags).out)
    assert first["settings"]["repeats"]
    assert (second["settings"], second["fingerprint"]) == (first["settings"], first["fingerprint"])
    assert "--set repeats=false" in cli("inspect", tmp_path / "orders.csv").out


def orders():
    """Each customer buys three staples again and again, and sends back one other thing."""
    rng, rows = np.random.default_rng(0), []
    for customer in range(120):
        *staples, sent_back, kept = rng.choice(80, 5, replace=False)
        for day in np.sort(rng.choice(40, 6, replace=False)):
            rows += [(customer, item, 1, day, "staple") for item in rng.choice(staples, 2, False)]
        rows += [(customer, sent_back, 2, day, "sent back"), (customer, kept, 2, day, "kept")]
        rows += [(customer, sent_back, -2, day + 1, "sent back")]
    frame = pd.DataFrame(rows, columns=["customer_id", "sku", "quantity", "TXN_DT", "fate"])
    return frame.assign(TXN_DT=pd.to_datetime(START + DAY * frame["TXN_DT"], unit="s"))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    members = {"members.repeat.kind": "repeat", "members.repeat.steps": 60}
    train_briefly(orders(), run := tmp_path_factory.mktemp("shop"), members)
    return run


def test_returned_items_are_listed_far_less_than_kept_ones(shop):
    lists = bdecf.load(shop).recommend(k=5, ids="original")
    listed = lists.merge(orders(), left_on=["user", "item"], right_on=["customer_id", "sku"])
    counts = listed.drop_duplicates(["user", "item"])["fate"].value_counts()
    assert counts["staple"] > 0.8 * 3 * 120
    assert counts.get("sent back", 0) < counts["kept"] / 3


def test_a_refresh_keeps_its_runs_decisions(shop):
    """These rows alone would decide otherwise: nothing comes again, and nothing goes back."""
    rows = orders().query("quantity > 0").drop_duplicates(["customer_id", "sku"])
    model = bdecf.train(rows.assign(event="view"), from_=shop, workers=0, verbose=False)
    assert model.metrics["data"]["kinds"] == {"purchase": len(rows), "return": 0}
    own = rows.loc[rows["customer_id"] == 0, "sku"]
    assert set(own) <= set(model.recommend([0], 80, ids="original")["item"])


def test_an_unrated_row_is_a_like_under_the_default_and_not_under_a_given_minimum():
    frame = log().assign(rating=np.resize([1, 4, 5, np.nan], 2000))
    for settings, liked in (({}, 1500), ({"min_rating": 2}, 1000)):
        inputs = prepare(Sources(frame, options=ReadOptions(unrated="")), tiny_config(settings))
        assert len(inputs.rows.successes(inputs.config.min_rating)) == liked
