"""The classical members against slow, obvious versions."""

import numpy as np
import pandas as pd
import pytest

from bdecf.members import neighbours
from bdecf.members.als import AlsSettings
from bdecf.members.ease import WEIGHT_PARTS, EaseSettings
from bdecf.members.kinds import make_scorer, make_trainer
from bdecf.members.lift import LiftSettings
from bdecf.members.neighbours import NeighbourSettings
from bdecf.members.protocol import Task
from bdecf.members.query import Query
from bdecf.members.tables import most_weights, unpack_csr
from bdecf.members.ties import row_budgets
from tests.support import ratings, rows_of


def fitted(settings, rows):
    trainer = make_trainer(settings, Task("member", rows, 0))
    for _ in range(trainer.epochs):
        trainer.train_epoch()
    scorer = make_scorer(settings, trainer.state(), "ranking")
    return trainer.state(), scorer.score(Query(rows)).scores.among(slice(None))


@pytest.mark.parametrize("users", [200, 40], ids=["primal", "dual"])
def test_ease_matches_its_closed_form(users):
    rows = rows_of(ratings()).select(slice(users))
    x = rows.to_csr().toarray().astype(float)
    precision = np.linalg.inv(x.T @ x + 20 * np.eye(x.shape[1]))
    _, scores = fitted(EaseSettings(l2=20), rows)
    np.testing.assert_allclose(scores, x - x @ precision / precision.diagonal(), atol=1e-4)


@pytest.mark.parametrize("users", [200, 40], ids=["primal", "dual"])
def test_a_sparse_ease_keeps_each_rows_largest_numbers(users):
    rows = rows_of(ratings()).select(slice(users))
    x = rows.to_csr().toarray().astype(float)
    rated = x.any(0)
    x = x[:, rated]

    def largest(table):
        return table * (np.argsort(np.argsort(-np.abs(table), 1), 1) < 12)

    precision = np.linalg.inv(x.T @ x + 20 * np.eye(x.shape[1]))
    table = np.eye(len(precision)) - precision / precision.diagonal()
    state, scores = fitted(EaseSettings(l2=20, ties=12), rows)
    kept = unpack_csr(state, WEIGHT_PARTS).to_scipy(rows.n_items).toarray()[rated][:, rated]
    # Equal weights may be kept in either order.
    np.testing.assert_allclose(np.sort(np.abs(kept)), np.sort(np.abs(largest(table))), atol=1e-5)
    coefficients = table * (kept != 0)
    np.testing.assert_allclose(scores[:, rated], x @ coefficients, atol=1e-3)


def test_ease_keeps_the_most_rated_items_past_its_limit():
    rows = rows_of(ratings())
    knows = fitted(EaseSettings(max_side=30), rows)[0]["knows"]
    assert knows.sum() == 30
    assert rows.item_counts[knows].min() >= rows.item_counts[~knows].max()


def test_als_solves_the_weighted_regression_for_a_user():
    rows = rows_of(ratings())
    state, scores = fitted(AlsSettings(factors=6, l2=3, confidence=4), rows)
    items, x = state["item_factors"].astype(float), rows.to_csr().toarray()[7]
    weighted = items.T * (1 + 4 * x)
    user = np.linalg.solve(weighted @ items + 3 * np.eye(6), weighted @ x)
    np.testing.assert_allclose(scores[7], items @ user, atol=1e-4)


def test_als_ends_where_each_item_solves_its_weighted_regression():
    rows = rows_of(ratings())
    state, scores = fitted(AlsSettings(factors=4, l2=3, confidence=4, epochs=60), rows)
    items, x = state["item_factors"].astype(float), rows.to_csr().toarray()
    users = scores @ np.linalg.pinv(items.T)
    for item in (0, 7, rows.item_counts.argmin()):
        weighted = users.T * (1 + 4 * x[:, item])
        solved = np.linalg.solve(weighted @ users + 3 * np.eye(4), weighted @ x[:, item])
        np.testing.assert_allclose(items[item], solved, atol=0.01)


@pytest.mark.parametrize("power", [1, 4])
def test_neighbours_match_their_formula(power):
    rows = rows_of(ratings())
    x = rows.to_csr().toarray().astype(float)
    weights = x.sum(1) ** -0.5 / np.average(x.sum(1) ** -0.5, weights=x.sum(1))
    ties = (x.T * weights) @ x / np.outer((x.sum(0) + 3) ** 0.75, (x.sum(0) + 3) ** 0.5)
    np.fill_diagonal(ties, 0)
    _, scores = fitted(NeighbourSettings(power=power), rows)
    np.testing.assert_allclose(scores, np.log((x @ ties**power) ** (1 / power) + 0.02), atol=1e-4)


def test_a_crawlers_row_is_cut_short_for_neighbours(monkeypatch):
    monkeypatch.setattr(neighbours, "LONGEST_ROW", 5)
    frame = pd.DataFrame({"user": 0, "item": range(100, 150), "time": range(50)})
    trainer = make_trainer(NeighbourSettings(), Task("crawled", rows_of(frame), 0))
    assert trainer.train_epoch() == {"weights": 5 * 4}


def test_lift_matches_a_count_over_users():
    rows = rows_of(ratings())
    trainer = make_trainer(LiftSettings(hits=4, shrinkage=2), Task("lift", rows, 0))
    trainer.train_epoch()
    users = [set(rows.items[a:b]) for a, b in zip(rows.starts, rows.stops, strict=True)]
    item, hit = 3, int(trainer.state()["hits"][0])
    together = sum(item in own and hit in own for own in users)
    others = sum(len(own) - 1 for own in users if item in own)
    expected = others * sum(hit in own for own in users) / len(rows)
    assert trainer.state()["lifts"][item, 0] == pytest.approx(
        np.log((together + 2) / (expected + 2))
    )


def test_a_row_does_not_fade_for_a_later_visit():
    rows = rows_of(ratings()).select(slice(2))
    faded = Query(rows, returning=np.array([False, True])).history(3).to_scipy(rows.n_items)
    assert faded[[0]].data.min() < 0.5 and (faded[[1]].data == 1).all()


@pytest.mark.parametrize("users", [200, 40], ids=["primal", "dual"])
def test_a_large_ease_is_stored_in_bytes_and_scores_nearly_the_same(users, monkeypatch):
    rows, settings = rows_of(ratings()).select(slice(users)), EaseSettings(l2=20, damping=0.5)
    _, exact = fitted(settings, rows)
    monkeypatch.setattr("bdecf.trainers.ease.SMALL_TABLE", 0)
    monkeypatch.setattr("bdecf.trainers.ease.BLOCK", 50)
    state, scores = fitted(settings, rows)
    assert state["table"].dtype == np.int8
    assert 0 < (scores - exact).std() < 0.02 * exact.std()


def test_on_a_wide_catalogue_rare_items_keep_fewer_neighbours():
    counts = 100_000 // np.arange(10, 50_010)
    budgets = row_budgets(counts, 200)
    assert 0.8 < budgets.sum() / most_weights(counts.sum()) <= 1
    assert budgets[0] == 200 > budgets[-1] > 0
    assert (row_budgets(counts[:5000], 200) == 200).all()
