"""Features in the members, and from the items table to a list."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

import bdecf
from bdecf.config.loading import load_config
from bdecf.data.dislikes import Dislikes
from bdecf.data.synthetic import GENRES, synthetic_items
from bdecf.members.content.features import FeatureSettings
from bdecf.members.kinds import make_scorer, make_trainer
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.protocol import Task
from bdecf.members.query import Query
from bdecf.trainers.learner.features import FeatureProjection
from bdecf.trainers.tensors import to_state
from bdecf.training.read import prepare
from bdecf.training.refresh import refresh_config
from bdecf.training.sources import Sources
from tests.support import BRIEF, ITEMS, ratings, rows_of, train_briefly

MEMBERS = {"gaussian": BRIEF["members"]["gaussian"], "features": {"kind": "features"}}
COLD = [f"i{item}" for item in range(ITEMS, ITEMS + len(GENRES))]


def table():
    """Without text. The last eight, one of each genre, have no rating."""
    items = synthetic_items(ITEMS + len(GENRES))
    return items.assign(genre=items["title"].str.split().str[0], stock=3)


@pytest.fixture(scope="module")
def featured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("featured") / "run"
    settings = {"members": MEMBERS}
    train_briefly(ratings(), folder, settings, items=table(), item_features="genre")
    return folder


def fit(settings, task):
    trainer = make_trainer(settings, task)
    for _ in range(trainer.epochs):
        trainer.train_epoch()
    return trainer.state()


def random_features(n_items, n_features):
    rng = np.random.default_rng(0)
    kept = rng.random((n_items, n_features)) < np.linspace(0.02, 0.5, n_features)
    return sparse.csr_array(rng.normal(size=kept.shape) * kept, dtype=np.float32)


def test_the_member_is_a_ridge_regression():
    rows, settings = rows_of(ratings()), FeatureSettings(l2=5)
    features = random_features(rows.n_items, 30)
    scorer = make_scorer(settings, fit(settings, Task("m", rows, 0, features=features)), "ranking")
    dense, matrix = features.toarray(), rows.to_csr().toarray()
    targets = matrix / matrix.sum(1, keepdims=True) - 1 / rows.n_items
    weights = np.linalg.solve(dense.T @ dense + 5 * np.eye(30), dense.T @ targets.T)
    found = scorer.score(Query(rows)).scores.among(slice(None)) / 5
    np.testing.assert_allclose(found, (dense @ weights).T, atol=1e-5)


def test_a_dislike_counts_against_items_with_the_same_features():
    rows, settings = rows_of(ratings()), FeatureSettings()
    task = Task("m", rows, 0, features=random_features(rows.n_items, 30))
    scorer = make_scorer(settings, fit(settings, task), "ranking")
    dislikes = Dislikes(rows, np.ones(len(rows)))
    against = scorer.score(Query(rows.keep(np.zeros(len(rows), bool)), dislikes=dislikes))
    np.testing.assert_allclose(
        against.scores.among(slice(None)),
        -scorer.score(Query(rows)).scores.among(slice(None)),
        atol=1e-6,
    )


def test_the_projection_is_a_product_with_the_features():
    features = random_features(100, 30)
    projection, items = FeatureProjection(features, 4), torch.tensor([7, 3, 99, 7])
    weights, frequent = torch.randn(30, 4), (features != 0).sum(0) >= 10
    assert 0 < frequent.sum() < 30
    projection.load_state_dict({"frequent": weights[frequent], "rare": weights[~frequent]})
    expected = (features @ weights.numpy())[items]
    np.testing.assert_allclose(projection(items).detach(), expected, atol=1e-5)


@pytest.mark.parametrize("carried", [False, True])
def test_a_learner_folds_what_features_teach_into_its_item_vectors(carried):
    """Ratings never touch the last item, so only its feature can move it."""
    rows = rows_of(ratings())
    rows = replace(rows, n_items=rows.n_items + 1)
    settings = LearnerSettings(width=8, hidden=8, history=8, negatives=8, epochs=1)
    task = Task("m", rows, 0)
    task = replace(task, start=to_state(fit(settings, task)) if carried else None)
    features = sparse.csr_array(np.arange(rows.n_items)[::-1, None] % 2 == 0, dtype=np.float32)
    plain, taught = fit(settings, task), fit(settings, replace(task, features=features))
    assert plain.keys() == taught.keys()
    for part in ("items.inputs", "items.offsets"):
        assert not np.allclose(plain[part][-1], taught[part][-1])


def test_a_cold_item_without_text_goes_to_those_who_like_its_genre(featured):
    liked = ratings().merge(table()).groupby("user")["genre"].agg(lambda x: x.mode()[0])
    lists = bdecf.load(featured).recommend(list(liked.index), k=1, candidates=COLD)
    genres = lists.set_index("user")["title"].str.split().str[0]
    assert (genres == liked[genres.index]).mean() > 0.4, "chance is 1/8"
    assert list(featured.glob("fits/features-cold-*"))


def test_a_new_item_scores_as_a_cold_one_with_its_features(featured, tmp_path):
    novel = table().tail(1).assign(item="novel")
    bdecf.load(featured).with_items(novel).save(tmp_path / "model")
    model = bdecf.load(tmp_path / "model")
    scores = model.recommend(["u0"], candidates=["novel", COLD[-1]])["score"]
    np.testing.assert_allclose(scores[0], scores[1], atol=1e-4)
    assert model.similar_items(["novel"], k=1)["title"][0].startswith(GENRES[-1])


def test_new_items_that_nothing_describes_are_named(featured, caplog):
    novel, model = table().tail(1).assign(item="novel"), bdecf.load(featured)
    with pytest.raises(bdecf.InputError, match="have no 'genre'"):
        model.with_items(novel.drop(columns="genre"))
    with caplog.at_level(logging.WARNING, "bdecf"):
        model.with_items(novel.assign(genre="Noir"))
    assert "No known word or feature describes 1 new item" in caplog.text


def test_a_refresh_keeps_the_features_and_the_columns(featured):
    more = ratings()
    more.loc[more.groupby("user").tail(1).index, "item"] = "novel"
    config = refresh_config(featured, None, None, {})
    inputs = prepare(Sources(more, table().drop(columns="stock"), earlier=featured), config)
    assert inputs.features.shape == (len(inputs.items), len(GENRES))
    assert inputs.item_columns["stock"].to_pylist()[-2:] == ["3", ""]
    with pytest.raises(bdecf.InputError, match="reads item features, so this one needs --items"):
        prepare(Sources(more, earlier=featured), config)
    with pytest.raises(bdecf.InputError, match="which are genre:tags"):
        prepare(Sources(more, table(), earlier=featured, item_features=("stock",)), config)


def test_the_presets_member_joins_only_with_features_and_the_notes_say_what_is_used():
    config = load_config("quick")
    plain = prepare(Sources(ratings(), table()), config)
    inputs = prepare(Sources(ratings(), table(), item_features=("genre",)), config)
    assert set(inputs.config.members) - set(plain.config.members) == {"features"}
    notes = " ".join(inputs.summary["notes"])
    assert "Took the feature 'genre' as categories or tags, with 8 values" in notes
    assert "not as features: 'stock'. To learn from a column, name it in --item-features" in notes
    assert plain.fingerprint != inputs.fingerprint


def test_features_need_a_table_and_a_member_that_reads_them(cli, files, tmp_path):
    done = cli("train", files.ratings, "--item-features", "genre", "--out", tmp_path / "run")
    assert "columns of the --items table" in " ".join(done.err.split())
    config = load_config(overrides={"members": {"ease": {"kind": "ease"}}})
    with pytest.raises(bdecf.InputError, match="No member of this run reads"):
        prepare(Sources(ratings(), table(), item_features=("genre",)), config)


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["ranking", "rating"])
def test_a_run_with_text_and_features_can_be_refreshed(objective, tmp_path):
    items, last = table().assign(text=table()["title"]), ratings().groupby("user").tail(2).index
    settings = {"objective": objective, "members": MEMBERS | {"tfidf": {"kind": "tfidf"}}}
    train_briefly(ratings().drop(last), tmp_path, settings, items=items, item_features=["genre"])
    model = bdecf.train(ratings(), items=items, from_=tmp_path, workers=0, verbose=False)
    listed = model.recommend(["u0"], k=ITEMS)["item"]
    assert listed.isin(COLD).any() == (objective == "ranking")
