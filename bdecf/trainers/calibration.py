"""Fitting a calibrator to examples that the stack did not learn from."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from bdecf.data.interactions import Interactions
from bdecf.data.moments import Situation
from bdecf.model.calibration import Intervals, Temperature, terms
from bdecf.model.examples import Examples, HeldOut
from bdecf.model.objectives import Objective
from bdecf.trainers.losses import places_taken

COVERAGE = 0.9  # of a rating's interval
# The precision of a Gaussian prior on the coefficients, for a first fit and for a later one.
PRECISION, CARRIED_PRECISION = 10.0, 300.0
ANSWERED_HALF_LIFE = 800  # in examples
CARRIED_ROWS = 100  # the hidden rows that an earlier fit's `in_catalogue` counts for
# Users read the sum over a list. A likelihood over all items leaves that sum a little off.
LIST_LENGTH, LIST_WEIGHT = 10, 10.0


def fit_intervals(objective: Objective, held_out: HeldOut, train: Interactions) -> Intervals:
    assert train.ratings is not None
    examples, scores, scales = held_out
    errors = np.abs(objective.labels(examples.ratings) - scores[:, 0]) / scales[:, 0]
    limits = np.array([np.nanmin(train.ratings), np.nanmax(train.ratings)], np.float32)
    return Intervals(np.array(conformal_bound(errors), np.float32), limits, objective)


def conformal_bound(errors: np.ndarray) -> float:
    """The ⌈(n + 1)·0.9⌉-th smallest, which a fresh case stays under nine times in ten."""
    return float(np.sort(errors)[min(len(errors), int(np.ceil((len(errors) + 1) * COVERAGE))) - 1])


def fit_temperature(held_out: dict[Situation, HeldOut], start: Temperature | None) -> Temperature:
    """A situation without examples keeps `start`'s values, or else takes the first that has any."""
    fitted = Temperature.neutral() if start is None else deepcopy(start)
    precision = PRECISION if start is None else CARRIED_PRECISION
    for situation, own in sorted(held_out.items()):
        traits = own.examples.traits
        rows = slice(None) if start is None and situation == min(held_out) else int(situation)
        if start is not None:
            traits = np.vstack([traits, start.lowest[None, rows], start.highest[None, rows]])
        fitted.lowest[rows], fitted.highest[rows] = traits.min(0), traits.max(0)
        asked = len(own.scores)
        answered = _answered(own.examples)
        weight = 1.0 if start is None else asked / (asked + CARRIED_ROWS)
        fitted.in_catalogue[rows] = (1 - weight) * fitted.in_catalogue[rows] + weight * answered
        known = own.select(own.examples.answerable)
        fitted.coefficients[rows] = _coefficients(known, fitted.coefficients[situation], precision)
    return fitted


def _answered(examples: Examples) -> float:
    """The share that could have been listed. New items come in waves, so the latest count most."""
    _, periods, sizes = np.unique(examples.periods, return_inverse=True, return_counts=True)
    weights = np.exp2((sizes.cumsum() - len(examples)) / ANSWERED_HALF_LIFE)[periods]
    return float(np.average(examples.answerable, weights=weights))


def _coefficients(held_out: HeldOut, start: np.ndarray, precision: float) -> np.ndarray:
    """The most probable, given each example's first hidden item and whether a top 10 holds it."""
    examples, scores = held_out.examples, torch.tensor(held_out.scores).double()
    own, prior = torch.tensor(terms(examples.traits)).double(), torch.tensor(start).double()
    weights = torch.tensor(examples.weights).double()
    listed, log_weights = places_taken(scores, weights, LIST_LENGTH), weights.log()
    hits, recency = listed[:, 0], torch.tensor(examples.recency)

    coefficients = prior.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([coefficients], max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = scores * (-own @ coefficients).clamp(-3, 5).exp()[:, None]
        log_chances = logits - (logits + log_weights).logsumexp(1, keepdim=True)
        promised = (log_chances.clamp(max=0).exp() * listed).sum(1).clamp(1e-6, 1 - 1e-6)
        of_lists = hits * promised.log() + (1 - hits) * (1 - promised).log()
        away = precision / 2 * (coefficients - prior).square().sum()
        total = (away - (recency * (log_chances[:, 0] + LIST_WEIGHT * of_lists)).sum()) / len(
            scores
        )
        total.backward()
        return total

    optimiser.step(loss)
    return coefficients.detach().float().numpy()
