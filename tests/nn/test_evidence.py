"""The posteriors that follow the evidence, against dense algebra and on a trained learner."""

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from bdecf.data.interactions import Interactions
from bdecf.members.learner.scorer import LearnerScorer
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.protocol import Task
from bdecf.members.query import Query
from bdecf.nn.evidence import Evidence
from bdecf.trainers.learner.trainer import LearnerTrainer
from tests.support import ratings, rows_of

ROWS = rows_of(ratings())


def trained(**settings):
    small = LearnerSettings(width=16, hidden=16, history=24, negatives=32, epochs=3, **settings)
    trainer = LearnerTrainer(small, Task("solo", ROWS, 0))
    for _ in range(trainer.epochs):
        trainer.train_epoch()
    return LearnerScorer(small, trainer.state(), "ranking")


@pytest.fixture(scope="module")
def scorer():
    return trained()


def mean_variance(scorer, histories):
    stops = np.cumsum([len(items) for items in histories])
    starts, items = np.append(0, stops[:-1]), np.concatenate(histories)
    query = Query(Interactions(starts, stops, items, None, None, ROWS.n_items))
    return scorer.score(query).encoded.variances.mean() + scorer.item_variances[0]


def test_the_variance_is_that_of_a_gaussian_posterior(scorer):
    draws = torch.Generator().manual_seed(0)
    users, items = torch.randn(2, 50, 4, generator=draws) @ torch.randn(2, 4, 4, generator=draws)
    evidence = Evidence.fit(users, items, items, torch.ones(50))
    of_users, of_items = (torch.cov(x.T.double(), correction=0) for x in (users, items))
    for count in (0, 3, 200):
        posterior = torch.linalg.inv(of_items.inverse() + count * of_users)
        changes = {
            "counts": np.full(ROWS.n_items, count),
            "evidence.spectrum": np.pad(evidence.spectrum, (0, 12)),
        }
        whole, of_the_layer = (
            LearnerScorer(scorer.settings, scorer.state | own, "ranking").item_variances[0]
            for own in (changes, {"evidence.spectrum": np.zeros(16, "f4")})
        )
        assert whole - of_the_layer == pytest.approx(
            torch.trace(of_users @ posterior).item(), rel=1e-3
        )


def test_an_item_with_more_ratings_is_surer(scorer):
    assert spearmanr(scorer.item_variances, ROWS.item_counts)[0] < -0.9


def test_a_long_and_coherent_history_is_surer_than_a_short_or_a_random_one(scorer):
    rng = np.random.default_rng(0)
    long = [ROWS.items[a:b] for a, b in zip(ROWS.starts, ROWS.stops, strict=True) if b - a > 12]
    random = [rng.choice(ROWS.n_items, len(items), replace=False) for items in long]
    surest = mean_variance(scorer, long)
    assert surest < 0.9 * mean_variance(scorer, [items[-2:] for items in long])
    assert surest < 0.9 * mean_variance(scorer, random)


def test_without_evidence_it_is_equation_14_alone(scorer):
    plain = trained(evidence=False)
    deviations = np.log1p(np.exp(plain.network["item_last.rho"][:, :-1]))
    expected = (plain.tower.inputs[:, None] ** 2 * deviations**2).sum(2).mean(1)
    np.testing.assert_allclose(plain.item_variances, expected, rtol=1e-3)
    assert np.array_equal(plain.item_vectors, scorer.item_vectors)


def test_a_historys_evidence_is_how_far_its_items_point_one_way(scorer):
    state, rows = scorer.state, ROWS.select(slice(1)).compact()
    inputs, towards_rare = scorer.tower.inputs[rows.items[-24:]], state["evidence.towards_rare"]
    directions = inputs / np.linalg.norm(inputs, axis=1)[:, None] - state["evidence.centre"]
    directions -= np.outer(directions @ towards_rare, towards_rare)
    worth, spectrum = (
        (directions.sum(0) ** 2).sum() / (directions**2).sum(),
        state["evidence.spectrum"],
    )
    encoded = scorer.score(Query(rows)).encoded
    expected = (spectrum / (1 + worth * spectrum)).sum() + encoded.hidden**2 @ scorer.tower.by_unit
    np.testing.assert_allclose(encoded.variances, expected, rtol=1e-3)
