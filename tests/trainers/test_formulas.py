"""The stack's losses and the intervals of ratings, against sums worked out in plain loops."""

from dataclasses import replace
from math import exp, log, log2
from statistics import fmean

import numpy as np
import pytest
import torch

from bdecf.evaluation.validation import tuning_score
from bdecf.model.examples import HeldOut
from bdecf.model.objectives import objective_of
from bdecf.trainers.calibration import fit_intervals
from bdecf.trainers.losses import Batch, stack_loss
from tests.support import examples_with, ratings, rows_of, tiny_config

# Each row is a hidden item and then its negatives. A weight is how many items a candidate stands
# for, and 0 is padding. The last user has no negatives.
SCORES = [[0.5, 1.0, -2.0, 0.25], [-1.0, 0.0, 3.0, -0.5], [2.0, 1.5, 0.75, 9.0], [0.1, 4, 4, 4]]
WEIGHTS = [[1, 1, 3, 7], [1, 1, 0, 12], [1, 2, 2, 0], [1, 0, 0, 0]]
RATINGS = [4.0, 1.0, 2.5, 3.0]


def objective(name, kind="listwise"):
    return objective_of(tiny_config({"objective": name, "stack.loss": kind}))


def loss(objective, scores, scales=None, unit=1.0, targets=((1.0,),) * 4):
    weights = torch.tensor(WEIGHTS, dtype=torch.float32)[:, : scores.shape[1]]
    batch = Batch(
        None,
        None,
        weights,
        torch.tensor(objective.labels(np.float32(RATINGS))),
        torch.tensor(targets),
    )
    return stack_loss(objective.config, scores, scales, batch, torch.tensor(unit))


def negatives_written_out(scores, weights):
    return [x for x, count in zip(scores[1:], weights[1:], strict=True) for _ in range(count)]


def test_listwise_is_cross_entropy_over_the_catalogue_that_the_candidates_stand_for():
    losses = []
    for scores, weights in zip(SCORES, WEIGHTS, strict=True):
        catalogue = [scores[0], *negatives_written_out(scores, weights)]
        losses.append(-log(exp(scores[0]) / sum(map(exp, catalogue))))
    assert loss(objective("ranking"), torch.tensor(SCORES)).item() == pytest.approx(fmean(losses))


def test_listwise_shares_a_users_loss_among_their_hidden_items():
    targets, losses = [[0.5, 0.5], [0.25, 0.75], [1, 0], [1, 0]], []
    for scores, weights, shares in zip(SCORES, WEIGHTS, targets, strict=True):
        total = sum(map(exp, [scores[0], *negatives_written_out(scores, weights)]))
        losses.append(-sum(share * log(exp(scores[n]) / total) for n, share in enumerate(shares)))
    found = loss(objective("ranking"), torch.tensor(SCORES), targets=targets)
    assert found.item() == pytest.approx(fmean(losses))


def test_mse_is_squared_error_on_the_hidden_item_and_four_uniform_negatives():
    losses = []
    for scores, weights, rating in zip(SCORES, WEIGHTS, RATINGS, strict=True):
        squares = [score**2 for score in negatives_written_out(scores, weights)]
        losses.append((scores[0] - rating / max(RATINGS)) ** 2 + 4 * fmean(squares or [0]))
    found = loss(objective("ranking", "mse"), torch.tensor(SCORES))
    assert found.item() == pytest.approx(fmean(losses))


@pytest.mark.parametrize("other", [np.nan, 0, -1])
def test_mse_aims_at_one_unless_every_rating_is_positive(other):
    assert objective("ranking", "mse").labels(np.array([4.0, other])).tolist() == [1, 1]


def test_a_trial_is_scored_over_the_catalogue_or_against_negatives_drawn_from_it():
    config = tiny_config({"evaluation.negatives": 1})
    weights = np.float32(WEIGHTS)
    known = {"targets": weights[:, :1], "retrieved": weights == 1, "traits": 0 * weights}
    examples = examples_with(len(weights), weights=weights, **known)
    # Ahead of the hidden item are 1 of 11 others, all 13, and twice none.
    by_protocol = {
        "catalogue": [1 / log2(3), 0, 1, 1],
        "sampled": [10 / 11 + 1 / 11 / log2(3), 1 / log2(3), 1, 1],
    }
    for protocol, gains in by_protocol.items():
        found = tuning_score(config, examples, np.float32(SCORES), protocol)
        assert found == pytest.approx(fmean(gains))


def test_the_rating_loss_fits_the_score_by_squares_and_its_scale_by_a_laplace_likelihood():
    predicted, widths, unit = [3.5, 2.0, 2.5, 4.75], [0.5, 2.0, 0.1, 1.0], 1.25
    scores, scales = (torch.tensor(x)[:, None].requires_grad_() for x in (predicted, widths))
    found = loss(objective("rating"), scores, scales, unit)
    found.backward()

    losses = []
    for n, (score, scale, rating) in enumerate(zip(predicted, widths, RATINGS, strict=True)):
        error = score - rating
        density = exp(-abs(error) / scale) / (2 * scale)
        losses.append((error / unit) ** 2 - log(density) - log(2))
        # The likelihood must not pull the score from the mean towards the median.
        assert scores.grad[n].item() == pytest.approx(2 * error / unit**2 / len(RATINGS))
        slope = 1 / scale - abs(error) / scale**2
        assert scales.grad[n].item() == pytest.approx(slope / len(RATINGS))
    assert found.item() == pytest.approx(fmean(losses))


@pytest.fixture(scope="module")
def intervals():
    """Calibrates on some cases, and gives the intervals of others, on a scale from −50 to 50."""
    rating, train = objective("rating"), rows_of(ratings()).compact()
    train = replace(train, ratings=np.resize(np.float32([-50, 50, np.nan]), len(train)))

    def fit(truths, scores, scales):
        examples = examples_with(len(truths), ratings=np.float32(truths))
        columns = (np.float32(x)[:, None] for x in (scores, scales))
        calibrator = fit_intervals(rating, HeldOut(examples, *columns), train)

        def interval(score, scale):
            ends = calibrator.pair_columns(np.float32([score]), lambda: np.float32([scale]))
            return ends["low"].item(), ends["high"].item()

        return interval

    return fit


def some_cases(count):
    rng = np.random.default_rng(count)
    return rng.normal(3, 1, count), rng.normal(3, 1, count), rng.uniform(0.5, 2, count)


@pytest.mark.parametrize("count", [1, 8, 9, 10, 19, 29, 69, 100, 999])
def test_the_conformal_bound_is_the_least_that_covers_nine_tenths_of_one_more_case(
    intervals, count
):
    cases = some_cases(count)
    errors = [abs(truth - score) / scale for truth, score, scale in zip(*cases, strict=True)]
    enough = [e for e in errors if 10 * sum(other <= e for other in errors) >= 9 * (count + 1)]
    bound = min(enough, default=max(errors))  # fewer than nine cases cannot promise as much
    interval = intervals(*cases)
    assert interval(3, 2) == pytest.approx((3 - 2 * bound, 3 + 2 * bound), abs=1e-4)
    assert interval(3, 1e6) == (-50, 50)


def test_nine_in_ten_cases_lie_in_an_interval_that_was_calibrated_on_the_others(intervals):
    cases, covered = np.array(some_cases(50)), 0
    for left_out, (truth, score, scale) in enumerate(cases.T):
        low, high = intervals(*np.delete(cases, left_out, 1))(score, scale)
        covered += low <= truth <= high
    assert covered == 45
