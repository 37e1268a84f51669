"""What a column of scores adds to a linear blend of the stack's features.

The stack's log-likelihood is expanded to second order around the best blend of the members as they
stand. Every good ensemble scores nearly as that one does, so the expansion judges them all, and
adding a member takes one step of Gaussian elimination and no fit.

Shapes: N examples, C candidates for each, K columns, S stacks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from bdecf.config.run import Config
from bdecf.model.examples import Examples
from bdecf.model.objectives import objective_of
from bdecf.trainers.losses import FOR_A_SUM

RIDGE, FLOOR = 1e-4, 1e-6  # of a column's own curvature; for one that is the same for all items
NEWTON_STEPS, HALVINGS, CONVERGED = 25, 12, 1e-5
AT_ONCE = 128  # examples


class Quadratic(NamedTuple):
    """For each stack, weights w have the log-likelihood slopes·w − w·curvature·w/2, in nats."""

    slopes: np.ndarray  # (S, K)
    curvature: np.ndarray  # (S, K, K)

    def regularised(self) -> "Quadratic":
        ridge = RIDGE * self.curvature.diagonal(0, 1, 2) + FLOOR
        return self._replace(curvature=self.curvature + ridge[..., None] * np.eye(ridge.shape[1]))

    def gains(self) -> np.ndarray:
        """(S, K): each column's alone, with a minus where its weight would be below 0."""
        return self.slopes * np.abs(self.slopes) / (2 * self.curvature.diagonal(0, 1, 2) + 1e-12)

    def given(self, columns: Sequence[int]) -> "Quadratic":
        """What is left for the other columns, once these have their best weights."""
        across = self.curvature[:, list(columns)]
        shares = np.linalg.solve(across[..., list(columns)], across)
        taken = np.einsum("sc,sck->sk", self.slopes[:, list(columns)], shares)
        return Quadratic(self.slopes - taken, self.curvature - across.swapaxes(1, 2) @ shares)

    def best(self, columns: Sequence[int]) -> np.ndarray:
        """(S, K) weights, of which only these columns have any."""
        weights, own = np.zeros_like(self.slopes), list(columns)
        among = self.curvature[:, own][..., own]
        weights[:, own] = np.linalg.solve(among, self.slopes[:, own, None])[..., 0]
        return weights

    def at(self, weights: np.ndarray) -> float:
        return float(((self.slopes - self.towards(weights).slopes / 2) * weights).sum())

    def towards(self, weights: np.ndarray) -> "Quadratic":
        """With its peak at these weights."""
        return self._replace(slopes=np.einsum("sjk,sk->sj", self.curvature, weights))


class Term(NamedTuple):
    """One softmax of the loss, or its squared error, at some (N, C) scores."""

    log_likelihood: float
    gradient: np.ndarray
    curvature: np.ndarray
    chances: np.ndarray  # by which a score is compared with the example's others; 0 for ratings


@dataclass(frozen=True, eq=False)
class Expansion:
    """Of one stack's likelihood."""

    features: np.ndarray  # (N, C, F), with the members first
    scores: np.ndarray  # (N, C)
    terms: list[Term]

    @classmethod
    def of(cls, config: Config, examples: Examples) -> "Expansion":
        """Around the best blend, which Newton's method finds."""
        features = np.pad(examples.features, ((0, 0), (0, 0), (0, 1)), constant_values=1)

        def around(scores: np.ndarray) -> "Expansion":
            return cls(features, scores, _terms(config, examples, scores))

        found = around(np.zeros(examples.weights.shape, np.float32))
        for _ in range(NEWTON_STEPS):
            weights = found.quadratic().regularised().best(range(features.shape[2]))[0]
            step = features @ weights.astype(np.float32) - found.scores
            tried = (around(found.scores + step / 2**n) for n in range(HALVINGS))
            better = next((x for x in tried if x.value > found.value + CONVERGED), None)
            if better is None:
                break
            found = better
        return found

    @property
    def value(self) -> float:
        return sum(term.log_likelihood for term in self.terms)

    def quadratic(
        self, columns: Sequence[np.ndarray] = (), chosen: np.ndarray | None = None
    ) -> Quadratic:
        """Over the features and then these (N, C) columns, from the `chosen` examples' numbers."""
        chosen = np.arange(len(self.scores)) if chosen is None else chosen
        size = self.features.shape[2] + len(columns)
        slopes, products = np.zeros(size), np.zeros((size + 1, size + 1))
        for part in np.split(chosen, range(AT_ONCE, len(chosen), AT_ONCE)):
            planes = (x[part, :, None] for x in (*columns, self.scores))
            table = np.concatenate([self.features[part], *planes], 2, dtype=np.float32)
            for term in self.terms:
                centred = table - term.chances[part, None] @ table
                slopes += np.tensordot(term.gradient[part], centred, 2)[:-1]
                centred *= np.sqrt(term.curvature[part, :, None])
                products += (flat := centred.reshape(-1, size + 1)).T @ flat
        return Quadratic((slopes + products[-1, :-1])[None], products[None, :-1, :-1])


def case_likelihoods(examples: Examples, scores: np.ndarray) -> np.ndarray:
    """(N,): of each example's hidden items over the whole catalogue, at the best temperature."""
    weights, count = np.log(np.maximum(examples.weights, 1e-30)), examples.targets.shape[1]

    def at(sharpness: float) -> np.ndarray:
        return (examples.targets * log_softmax(sharpness * scores + weights, 1)[:, :count]).sum(1)

    return at(minimize_scalar(lambda x: -at(x).sum(), bounds=(0.1, 10), options={"xatol": 0.01}).x)


def stacked(parts: Iterable[tuple[float, Quadratic]]) -> Quadratic:
    """Each stack's, with its importance."""
    weighted = [[importance * x for x in own] for importance, own in parts]
    return Quadratic(*map(np.concatenate, zip(*weighted, strict=True)))


def _terms(config: Config, examples: Examples, scores: np.ndarray) -> list[Term]:
    """As `stack_loss`, for each hidden item."""
    objective, none = objective_of(config), np.zeros_like(scores)
    if not objective.ranks:
        errors = objective.labels(examples.ratings)[:, None] - scores
        variance = np.square(errors).mean() + 1e-9
        precision = none + 1 / (len(scores) * variance)
        return [Term(-float(np.log(variance)) / 2, errors * precision, precision, none)]
    targets = np.pad(examples.targets, ((0, 0), (0, scores.shape[1] - examples.targets.shape[1])))
    if not examples.are_later:
        return [_softmax(scores, examples.weights, targets, 1.0)]
    return [
        _softmax(scores, examples.weights, targets, 1 - FOR_A_SUM),
        _softmax(scores, examples.retrieved, examples.hits, FOR_A_SUM),
    ]


def _softmax(scores: np.ndarray, weights: np.ndarray, targets: np.ndarray, share: float) -> Term:
    targets = targets * np.float32(share / max(targets.sum(), 1e-9))
    logs = log_softmax(scores + np.log(np.maximum(weights, 1e-30, dtype=np.float32)), 1)
    chances = np.exp(logs.clip(-60)) * (weights > 0)  # denormal numbers would be very slow
    expected = chances * targets.sum(1, keepdims=True)
    return Term(float((targets * logs).sum()), targets - expected, expected, chances)
