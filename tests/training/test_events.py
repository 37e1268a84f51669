"""Training on repeats, kinds of event, weights and dislikes, each with a planted pattern."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch

import bdecf
from bdecf.data.events import Events
from bdecf.data.interactions import Interactions
from bdecf.data.reading import read_dataset
from bdecf.data.synthetic import synthetic_shop
from bdecf.members.protocol import Task
from bdecf.members.query import Query
from bdecf.members.repeat import RepeatScorer, RepeatSettings
from bdecf.model.storage import load_model
from bdecf.trainers.learner.views import by_basket, next_item
from bdecf.trainers.repeat import RepeatTrainer, basket_loss
from bdecf.trainers.tensors import to_weights
from bdecf.training.folds import make_plan
from bdecf.training.read import prepare
from bdecf.training.sources import Sources
from tests.support import BRIEF, TINY, member_scores, ratings, tiny_config, train_briefly

LOG = synthetic_shop(150)
MEMBERS = BRIEF["members"] | {"repeat": {"kind": "repeat", "steps": 60}}
SHOP = {"repeats": True, "events": {"view": 1, "purchase": 3}, "targets": "purchase"}
CLASSICAL = {name: TINY["members"][name] for name in ("ease", "als", "nearest", "tfidf")}


@pytest.fixture(scope="module")
def shop_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop") / "run"
    return folder, train_briefly(LOG, folder, SHOP | {"members": MEMBERS}, test=True)


def returning(model):
    return model.metrics["test"]["lists"]["segments"]["returning"]


def test_staples_are_listed_again_and_reported_apart(shop_run):
    folder, model = shop_run
    repeats, first = (returning(model)["by_repeat"][x] for x in ("repeats", "first-time items"))
    purchases = LOG[LOG["event"] == "purchase"]
    cuts = [pd.Timestamp(cut).timestamp() for cut in returning(model)["by_period"]]
    expected = np.zeros(2, int)
    for cut, end in pairwise([*cuts, np.inf]):
        before, after = purchases["timestamp"] <= cut, purchases["timestamp"] <= end
        known = purchases["user"].isin(LOG["user"][LOG["timestamp"] <= cut])
        had, took = (
            purchases[x][["user", "item"]].drop_duplicates()
            for x in (before, after & ~before & known)
        )
        expected += len(took.merge(had)), len(took)
    assert [repeats["count"], repeats["count"] + first["count"]] == expected.tolist()
    assert repeats["models"]["ensemble"] > 0.8 > 3 * repeats["models"]["popularity"]
    figures = returning(model)["models"]
    assert figures["repeat"]["NDCG@10"] > figures["own favourites"]["NDCG@10"] > 0.4
    assert bdecf.evaluate(folder, workers=0)["lists"] == model.metrics["test"]["lists"]


def test_a_list_may_ask_for_repeats_or_for_first_time_items(shop_run):
    model, own = bdecf.load(shop_run[0]), LOG[(LOG["user"] == "u1") & (LOG["event"] == "purchase")]
    both, again, new = (model.recommend("u1", 160, seen=x) for x in (None, "only", "exclude"))
    assert set(again["item"]) == set(own["item"])
    assert set(new["item"]) == set(both["item"]) - set(own["item"])
    assert both["probability"].sum() == pytest.approx(
        1 - shop_run[1].metrics["set_aside"]["next"], abs=0.01
    )


def test_views_help_to_predict_first_purchases(shop_run):
    purchases = LOG[LOG["event"] == "purchase"].drop(columns="event")
    without = train_briefly(purchases, None, {"repeats": True, "members": MEMBERS}, test=True)
    with_views, blind = (
        returning(model)["by_repeat"]["first-time items"]["models"]
        for model in (shop_run[1], without)
    )
    assert with_views["ensemble"] > 1.5 * blind["ensemble"]
    assert with_views["gaussian"] > 1.2 * blind["gaussian"]


def test_learners_read_the_kind_and_no_order_within_a_basket(shop_run):
    fitted = load_model(shop_run[0]).ensemble.members

    def scores(items, kinds):
        times, bounds = np.array([1, 2, 2, 2]), np.array([[0], [4]])
        rows = Interactions(
            *bounds, np.array(items), None, times, 160, np.int8(kinds), None, fitted.config.log
        )
        return member_scores(fitted, rows)[0]

    plain = scores([3, 5, 8, 9], [0, 0, 0, 1])
    assert not np.allclose(plain, scores([3, 5, 8, 9], [0, 0, 1, 0]), atol=1e-3)
    scorer = fitted.fits[0].scorer
    assert np.abs(np.diff(scorer.network["kind_gates"], axis=0)).max() > 0.05
    # The scorer puts a basket in the items' order, so swap two items' numbers and vectors.
    inputs = scorer.tower.inputs
    inputs[[5, 9]] = inputs[[9, 5]]
    torch.testing.assert_close(scores([3, 9, 8, 5], [0, 0, 0, 1]), plain, atol=1e-4, rtol=0)


def test_a_history_names_an_unknown_kind_and_takes_rows_without_one_as_purchases(shop_run, caplog):
    model, history = shop_run[1], pd.DataFrame({"item": ["i1", "i2"], "timestamp": [1.8e9, 1.9e9]})
    bought, viewed = (
        model.recommend(history=history.assign(Event=x)) for x in ("Purchase", "view")
    )
    pd.testing.assert_frame_equal(model.recommend(history=history), bought)
    assert "every row counts as 'purchase'" in caplog.text
    assert not np.allclose(bought["score"], viewed["score"])
    with pytest.raises(bdecf.InputError, match="unknown kind of event: 'wish'"):
        model.recommend(history=history.assign(event="wish"))


def test_fresh_events_of_known_pairs_are_judged_and_learned(shop_run, tmp_path):
    folder, _ = shop_run
    later = LOG[LOG["event"] == "purchase"].drop_duplicates("user").assign(timestamp=1_720_000_000)
    figures = bdecf.evaluate(folder, on=pd.concat([LOG, later]), workers=0)["lists"]
    assert (figures["when"], figures["segments"]["returning"]["targets"]) == ("later", 150)
    arguments = {"from_": folder, "test": False, "workers": 0, "verbose": False}
    refreshed = bdecf.train(pd.concat([LOG, later]), **arguments)
    assert len(refreshed._tables.model.rows) == len(LOG) + 150


@pytest.mark.parametrize("folds", [1, 2])
def test_no_fit_holds_an_event_of_a_basket_that_it_is_asked_about(folds):
    plan = make_plan(
        prepare(Sources(LOG), tiny_config(SHOP | {"folds": folds, "split": "last-item"}))
    )
    assert len(plan.validations) == 3 + 2 * (folds > 1)
    for validation in plan.validations:
        cases = validation.cases
        visible, hidden = cases.holdout.visible, cases.holdout.hidden.compact()
        latest = np.where(visible.lengths > 0, visible.times[visible.stops - 1], 0)
        assert (hidden.times > latest.repeat(hidden.lengths)).all()
        assert hidden.events.is_target[hidden.kinds].all()
        for fold in validation.folds:
            assert not np.isin(hidden.keys(cases.user_nums), fold.rows.keys()).any()


def test_without_repeats_a_viewed_item_may_be_listed_and_a_bought_one_not():
    settings = {"targets": "purchase", "members": {"repeat": MEMBERS["repeat"]}, "stack.timed": 0}
    model = train_briefly(LOG, None, settings | {"repeats": False})
    listed = model.recommend(k=3).merge(LOG)
    assert set(listed["event"]) == {"view"}


def test_kinds_that_the_data_lacks_are_refused():
    with pytest.raises(bdecf.InputError, match="--event-column"):
        prepare(Sources(ratings()), tiny_config({"targets": "purchase"}))
    with pytest.raises(bdecf.InputError, match="'buy', but the kinds are 'purchase', 'view'"):
        prepare(Sources(LOG), tiny_config({"targets": "buy"}))


def test_a_view_ends_a_basket_and_predicts_the_next_one_with_a_target():
    baskets, wanted = (
        torch.tensor([[0, 1, 1, 2, 3, 3, 4]]),
        torch.tensor([[0, 1, 1, 0, 1, 1, 1]]) > 0,
    )
    views = by_basket(next_item(baskets > 0, 6, 0), baskets, wanted)
    assert views.targets[0].tolist() == [
        [0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0.5, 0.5, 0],
        [0, 0, 0, 0.5, 0.5, 0],
        [0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 1],
    ]


def test_the_repeat_members_sparse_loss_is_the_dense_softmax():
    rows = Interactions.from_dataset(read_dataset(LOG, events=Events(True)), 0)
    settings = RepeatSettings(steps=5)
    trainer = RepeatTrainer(settings, Task("repeat", rows, 0))
    trainer.train_epoch()
    state, targets = trainer.state(), rows.select(slice(20, 40)).distinct().to_csr()
    scores = RepeatScorer(settings, to_weights(state), "ranking").score(
        Query(rows.select(slice(20)))
    )
    scores = torch.tensor(scores.scores.among(slice(None)))
    dense = -(scores.log_softmax(1) * torch.tensor(targets.toarray())).sum() / targets.sum()
    loss = basket_loss(trainer.network, state["items"], rows.select(slice(20)), targets)
    assert loss.item() == pytest.approx(dense.item(), rel=1e-5)


def test_a_heavier_row_moves_every_member_more():
    options = bdecf.ReadOptions(weight_column="minutes")
    members = {name: TINY["members"][name] for name in ("gaussian", "ease", "als", "nearest")}
    settings = {"members": members, "stack.timed": 0}
    model = train_briefly(
        ratings().assign(minutes=5), None, settings, options=options
    )._tables.model
    items = model.items.nums([f"i{8 * n + genre}" for genre in (0, 1) for n in range(20)])

    def lead_of_first_genre(weights):
        own = items[[0, 2, 4, 20, 22, 24]]
        rows = Interactions(
            *np.array([[0], [6]]), own, None, np.ones(6, int), 160, None, np.repeat(weights, 3)
        )
        scores = member_scores(model.ensemble.members, rows)[:, 0, items[items >= 0]].T
        return scores[:20].mean(0) - scores[20:].mean(0)

    assert (lead_of_first_genre([9.0, 1.0]) > lead_of_first_genre([1.0, 9.0])).all()


def planted_tastes():
    """Each user likes one of four genres (i mod 4), and tries and hates another."""
    rng, rows = np.random.default_rng(0), []
    for user in range(240):
        for genre, stars in zip(rng.permutation(4), (5, 1), strict=False):
            rows += [
                (user, 4 * n + genre, stars, rng.integers(10**6)) for n in rng.permutation(20)[:7]
            ]
    return pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp"])


def test_exposure_joins_only_with_min_rating_and_reads_low_ratings_as_rows():
    members = {"members": {"ease": {"kind": "ease"}, "exposure": {"kind": "exposure"}}}
    without = tiny_config(members | {"min_rating": None})
    assert list(prepare(Sources(ratings()), without).config.members) == ["ease"]
    model = train_briefly(planted_tastes(), None, members | {"min_rating": 4, "stack.timed": 0})
    rows, fitted = model._tables.model.rows.select(slice(5)), model._tables.model.ensemble.members
    given, flipped = (
        member_scores(fitted, x) for x in (rows, replace(rows, ratings=6 - rows.ratings))
    )
    assert np.array_equal(given[1], flipped[1])
    assert not np.allclose(given[0], flipped[0], atol=0.1)


def test_a_low_rating_counts_against_similar_items_in_every_member():
    members = {"gaussian": TINY["members"]["gaussian"] | {"epochs": 8}, "lift": {"kind": "lift"}}
    items = pd.DataFrame({"item": range(80), "text": ["jazz", "punk", "folk", "soul"] * 20})
    settings = {"min_rating": 4, "members": members | CLASSICAL, "stack.timed": 0}
    settings["members.exposure.kind"] = "exposure"
    model = train_briefly(planted_tastes(), None, settings, items=items)
    fitted, genres = (
        model._tables.model.ensemble.members,
        np.array(model._tables.model.items.ids).astype(int) % 4,
    )

    def lead_of_rated_genre(stars):
        own = np.flatnonzero(genres == 0)[:6]
        rows = Interactions(*np.array([[0], [6]]), own, np.full(6, stars, "f4"), np.arange(6), 80)
        scores = member_scores(fitted, rows)[:, 0].T
        return scores[np.flatnonzero(genres == 0)[6:]].mean(0) - scores[genres != 0].mean(0)

    assert fitted.names[6:] == ["exposure"]
    assert (lead_of_rated_genre(5) > 0).all()
    assert (lead_of_rated_genre(1)[:6] < 0).all()
    history = pd.DataFrame({"item": range(0, 24, 4), "rating": 1, "timestamp": range(6)})
    assert (model.recommend(history=history)["item"].astype(int) % 4 != 0).all()


def test_without_times_a_test_files_events_stay_out_of_training():
    log = LOG[:2000].drop(columns=["timestamp", "event"])
    sources = Sources(log.assign(rating=2), test_file=log[:300].assign(rating=5))
    inputs = prepare(sources, tiny_config({"repeats": True}))
    assert inputs.train.ratings.tolist() == [2] * len(log)


def test_a_test_files_weaker_target_takes_its_pair_out_of_training():
    test = LOG[LOG["event"] == "purchase"].drop_duplicates("user").assign(event="cart")
    settings = {"events": {"view": 1, "cart": 2, "purchase": 3}, "targets": "cart,purchase"}
    inputs = prepare(Sources(LOG, test_file=test), tiny_config(settings))
    assert len(inputs.test_users.holdout.hidden) == len(test)
    assert "Kept 150 pairs out of training" in " ".join(inputs.summary["notes"])


def test_without_times_fresh_repeats_are_all_judged_and_a_refresh_is_refused(tmp_path):
    log = LOG[:1500].drop(columns=["timestamp", "event"])
    train_briefly(log, tmp_path, {"repeats": True, "members": {"ease": {"kind": "ease"}}})
    judged = bdecf.evaluate(tmp_path, on=log[:50], workers=0)["lists"]["segments"]["returning"]
    assert judged["by_repeat"]["repeats"]["count"] == len(log[:50].drop_duplicates())
    with pytest.raises(bdecf.InputError, match="cannot be refreshed"):
        bdecf.train(pd.concat([log, log[:50]]), from_=tmp_path, workers=0, verbose=False)
