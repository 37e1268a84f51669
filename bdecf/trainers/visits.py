"""Fitting `Visits` to examples that the stack did not learn from."""

from copy import deepcopy

import numpy as np
import torch
from scipy.optimize import minimize, minimize_scalar

from bdecf.data.moments import Situation
from bdecf.model.calibration import Temperature
from bdecf.model.examples import IN_VISIT, HeldOut
from bdecf.model.visits import Visits, no_later_hit, terms
from bdecf.trainers.calibration import CARRIED_PRECISION, LIST_LENGTH
from bdecf.trainers.losses import places_taken

PSEUDO_ROWS, PRECISION, TINY = 0.5, 3.0, 1e-9
CARRIED_DISPERSION = 25.0  # the precision of its logarithm


def fit_visits(
    held_out: dict[Situation, HeldOut], calibrator: Temperature, start: Visits | None
) -> Visits:
    """A situation in which no visit had a second item keeps `start`'s values."""
    fitted = Visits.unfitted() if start is None else deepcopy(start)
    for situation, own in held_out.items():
        examples, scores, _ = own
        in_visit = examples.outcomes == IN_VISIT
        if not in_visit[:, 1:].any():
            continue
        chances = calibrator.softmax(scores, examples.weights, examples.traits)(scores)
        listed = places_taken(
            torch.tensor(scores), torch.tensor(examples.weights), LIST_LENGTH
        ).numpy()
        kept, weights = listed > 0, listed * examples.recency[:, None]
        described = terms(chances, examples.habits, PSEUDO_ROWS)[kept].astype(float)
        fitted.pseudo_rows[situation] = PSEUDO_ROWS
        fitted.coefficients[situation] = _coefficients(
            *(described, chances[kept], in_visit[kept], weights[kept]),
            fitted.coefficients[situation].astype(float),
            PRECISION if start is None else CARRIED_PRECISION,
        )
        rates = fitted.rates(chances, examples.habits, np.full(len(scores), int(situation)))
        firsts, rates = ((x * listed).sum(1) for x in (chances, rates))
        hits = (in_visit & kept).any(1)
        fitted.dispersion[situation] = _dispersion(
            *(firsts.clip(max=1), rates, hits, examples.recency),
            float(fitted.dispersion[situation]),
            1 if start is None else CARRIED_DISPERSION,
        )
    return fitted


def _coefficients(
    described: np.ndarray,
    chances: np.ndarray,
    taken: np.ndarray,
    weights: np.ndarray,
    prior: np.ndarray,
    precision: float,
) -> np.ndarray:
    """The most probable, given whether each listed item was taken in the visit."""

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        rates = np.exp((described @ coefficients).clip(-30, 5))
        missed = (1 - chances) * np.exp(-rates)
        surprise = np.where(taken, -np.log(1 - missed + TINY), rates)
        slopes = rates * np.where(taken, -missed / (1 - missed + TINY), 1)
        away = coefficients - prior
        total = weights @ surprise + precision / 2 * away @ away
        return total, (weights * slopes) @ described + precision * away

    return minimize(loss, prior, jac=True, method="L-BFGS-B").x


def _dispersion(
    firsts: np.ndarray,
    rates: np.ndarray,
    hits: np.ndarray,
    weights: np.ndarray,
    prior: float,
    precision: float,
) -> float:
    """The most probable, given whether each list had any hit."""

    def loss(log: float) -> float:
        missed = (1 - firsts) * no_later_hit(rates, np.exp(log))
        surprise = -weights @ np.log(np.where(hits, 1 - missed, missed) + TINY)
        return surprise + precision * (log - np.log(prior)) ** 2 / 2

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x))
