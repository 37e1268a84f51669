"""Training reads impressions: they narrow the uncertainty and steer exploring, and nothing else."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar

import bdecf
from bdecf.data.impressions import HALF_LIFE, totals_of
from bdecf.io.live_store import Event, LiveStore
from bdecf.model.storage import load_model
from bdecf.trainers.responses import SLOPE, fit_rates
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from tests.storefront import shop
from tests.support import LAST_ITEM, ratings, tiny_config

USERS, GOODS = [f"u{n}" for n in range(200)], shop.items()["item"]
NEXT_DAY = shop.log().tail(50).assign(time=shop.END + pd.Timedelta(hours=1))


def explored(model):
    """How often each item fills the last slot."""
    lists = model.recommend(USERS, 3, explore=1, seed=0)
    return lists.query("rank == 3")["item"].value_counts().reindex(GOODS, fill_value=0)


def totals(run):
    model = load_model(run)
    counts = {name: model.ensemble.arrays[f"impressions.{name}"] for name in ("shown", "taken")}
    return pd.DataFrame(counts, model.items.ids.to_pylist())


def test_exploring_leaves_what_is_ignored_for_what_is_taken(shop_model, tmp_path):
    before = explored(shop_model)
    ignored, liked = before.idxmax(), before.idxmin()
    shown = pd.DataFrame({"item": np.tile(GOODS, 300), "user": "anyone"})
    rates = shown["item"].map({ignored: 0, liked: 0.5}).fillna(0.05)
    shown["click"] = np.random.default_rng(0).random(len(shown)) < rates
    shop.train(tmp_path, impressions=shown)
    after = explored(model := bdecf.load(tmp_path))
    assert before[ignored] > 8 and after[ignored] == 0
    assert after[liked] > 8 * max(1, before[liked])

    pairs = pd.DataFrame({"user": "u1", "item": GOODS})
    old, new = (x.predict(pairs).set_index("item") for x in (shop_model, model))
    assert new.loc[ignored, "uncertainty"] < 0.9 * old.loc[ignored, "uncertainty"]
    columns = ["item", "score", "probability", "visit_probability"]
    pd.testing.assert_frame_equal(*(x.recommend(USERS)[columns] for x in (shop_model, model)))


def test_an_offset_is_the_posteriors_mode_and_an_unshown_item_keeps_its_prior():
    # So many impressions fix the level, and the first item's own hardly move it.
    shown, rate = np.array([200, 0, *[1e6] * 200]), 0.05
    taken = np.append([0, 0], shown[2:] * rate * np.exp(np.tile([-0.3, 0.3], 100)))
    rates = fit_rates(shown, taken, np.zeros(202), np.ones(202), np.zeros(202))
    variance = rates.weights[0] * SLOPE**2
    assert variance == pytest.approx(0.3**2, rel=0.05)
    mode = minimize_scalar(lambda x: 200 * rate * np.exp(x) + x**2 / variance / 2).x
    assert rates.offsets[:2] * SLOPE == pytest.approx([mode, 0], abs=0.01)
    narrowing = (1 + variance * 200 * rate * np.exp(mode)) ** -0.5
    assert rates.narrowing[:2] == pytest.approx([narrowing, 1], abs=0.01)


def test_a_new_item_is_judged_by_the_new_items_that_were_shown_and_not_by_its_score():
    shown, novelty = np.array([0, 0, *[500.0] * 100]), np.repeat([1.0, 0], [52, 50])
    scores = np.append([-20, -5], np.zeros(100))
    for rate in (0.01, 0.2):
        taken = shown * np.where(novelty, rate, 0.05)
        rates = fit_rates(shown, taken, scores, np.ones(102), novelty)
        assert SLOPE * (scores + rates.offsets)[:2] == pytest.approx(np.log(rate / 0.05), abs=0.1)


def test_a_slot_that_few_look_at_counts_for_less():
    rng, items = np.random.default_rng(0), np.repeat([0, 1], 20_000)
    ranks = 1 + (rng.random(len(items)) < np.where(items, 0.9, 0.1))
    clicks = rng.random(len(items)) < np.where(ranks == 1, 0.2, 0.05)
    found = totals_of(pd.DataFrame({"item": items, "rank": ranks, "click": clicks}), None, 2)
    assert found.taken[0] > 2.5 * found.taken[1]
    assert np.divide(*(found.taken / found.shown)) == pytest.approx(1, abs=0.1)


def test_old_impressions_fade_and_none_counts_twice(shop_run, tmp_path):
    days = pd.to_timedelta((np.arange(3) - 2) * 5 * HALF_LIFE, "D")
    log = pd.DataFrame({"user": "u1", "item": "p1", "click": [1, 0, 1], "time": shop.END + days})
    shop.train(tmp_path, from_=shop_run, impressions=log[:2])  # with no other change
    model = load_model(tmp_path)
    for given, sums in (
        *((x, [1.75, 1.25]) for x in (log, log[1:], log[2:])),
        (log[1:2], [1.5, 0.5]),
        (log[2:].drop(columns="time"), [1, 1]),
    ):
        tables = {"items": shop.items(), "users": shop.users(), "impressions": given}
        found = prepare(Sources(NEXT_DAY, earlier=tmp_path, **tables), model.config).impressions
        assert [found.shown.sum(), found.taken.sum()] == pytest.approx(sums)


def test_a_file_need_not_have_the_logs_columns_clock_or_clean_times():
    log = ratings().rename(columns={"user": "customer"})
    shown = log.query("rating > 2").rename(columns={"customer": "user"})[["user", "item"]]
    shown["time"] = pd.to_datetime(log["timestamp"], unit="s")
    log["bought"] = pd.to_datetime(log.pop("timestamp"), unit="s").dt.floor("D")
    strays = shown[:2].assign(time=[pd.Timestamp("2099-01-01"), pd.NaT])
    options = bdecf.ReadOptions(user_column="customer", time_column="bought")
    clean, stray, fewer = (
        prepare(Sources(log, options=options, impressions=x), tiny_config({"test": False}))
        for x in (shown, pd.concat([shown, strays]), shown[1:])
    )
    assert clean.impressions.taken.sum() == pytest.approx(clean.impressions.shown.sum())
    np.testing.assert_equal(stray.impressions, clean.impressions)
    assert stray.fingerprint == clean.fingerprint != fewer.fingerprint


def test_a_file_and_the_logs_own_rows_say_the_same(tmp_path):
    log = shop.log()
    followed = log.query("event == 'view'").drop_duplicates(["user", "item"])[:300]
    earlier = followed["time"] - pd.Timedelta(seconds=1)
    shown = pd.concat(
        [followed.assign(time=earlier, click=1), followed.assign(time=shop.END, click=0)]
    )
    names = {"click": "Clicked", "time": "Timestamp"}
    shown[["user", "item", *names]].rename(columns=names).to_csv(tmp_path / "shown.csv", sep=";")
    both = pd.concat([log, shown.drop(columns="click").assign(event="impression")])
    config = tiny_config({"repeats": True, "horizon": "5D"})
    from_a_file, from_the_log = (
        prepare(sources, config).impressions
        for sources in (Sources(log, impressions=tmp_path / "shown.csv"), Sources(both))
    )
    assert 0 < from_a_file.taken.sum() < from_a_file.shown.sum() / 2
    np.testing.assert_allclose(from_a_file[:2], from_the_log[:2])


def test_a_refresh_reads_a_stores_impressions_and_the_next_one_keeps_them(shop_run, tmp_path):
    store, time = LiveStore(tmp_path / "store"), shop.END.value // 1000
    for user in USERS[:20]:
        request = store.add_impressions("a model", user, "{}", [(1, "p1", 1), (1, "p2", 1)])
        store.add_events([Event(user, "p2", time, "purchase", request=request)])
    shop.train(tmp_path / "first", store.path, from_=shop_run)
    found = totals(tmp_path / "first")
    np.testing.assert_allclose(found.loc[["p1", "p2", "p3"]], [[20, 0], [20, 20], [0, 0]], 1e-3)
    shop.train(tmp_path / "second", NEXT_DAY, from_=tmp_path / "first")
    pd.testing.assert_frame_equal(totals(tmp_path / "second"), found)
    assert explored(bdecf.load(tmp_path / "second")).idxmax() == "p2"


def test_no_impression_tells_of_a_test_row():
    log, config = ratings(), tiny_config(LAST_ITEM | {"evaluation.catalogue_rows": 20})
    shown = log.assign(click=1)
    inputs = prepare(Sources(log, impressions=shown[["user", "item", "click"]]), config)
    assert inputs.impressions.taken.sum() == len(inputs.train) < len(log) - 100
    cut = pd.Timestamp(log["timestamp"].quantile(0.8), unit="s").floor("D")
    inputs = prepare(Sources(log, test_after=str(cut), impressions=shown.assign(user="x")), config)
    assert inputs.impressions.taken.sum() == (log["timestamp"] < cut.timestamp()).sum()


def test_impressions_that_cannot_be_used_are_refused(tmp_path):
    shown = pd.DataFrame({"user": "u1", "item": ["i1", "i2"], "click": [0, 1]})
    ratings()[["user", "item"]].assign(click=0).to_csv(
        tmp_path / "bare.csv", header=False, index=False
    )
    for given, settings, message in (
        (tmp_path / "bare.csv", {}, "needs a header"),
        (shown.assign(item=["a", "b"]), {}, "none of the impressions' items, such as 'a'"),
        (shown.assign(click=[0, 7]), {}, "1 and 0"),
        (shown, {"objective": "rating"}, "is for ranking"),
        (LiveStore(tmp_path / "store").path, {}, "has no impressions"),
    ):
        with pytest.raises(bdecf.InputError, match=message):
            prepare(Sources(ratings(), impressions=given), tiny_config(settings))
