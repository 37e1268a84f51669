"""Calibrators, which turn the stack's scores into the output columns that say how sure they are.

Shapes: B users, C items for each. `traits` are as in `MemberScores`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bdecf.data.moments import Situation
from bdecf.model.objectives import Objective

UNKNOWN_ITEM_SCORE = -1e4
TERMS, TYPICAL_LOG_LENGTH = 5, 3.0
Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Temperature:
    """probability = in_catalogue · softmax(score / temperature).

    Each `Situation` has a row in each array: its own share of next items that are in the catalogue,
    and a temperature whose logarithm is linear in a few terms of the history's length and the gap.
    """

    coefficients: np.ndarray
    in_catalogue: np.ndarray
    lowest: np.ndarray  # with `highest`, the range of the examples' traits, which holds every user
    highest: np.ndarray

    @classmethod
    def neutral(cls) -> "Temperature":
        coefficients, *limits = (np.zeros((len(Situation), n), np.float32) for n in (TERMS, 4, 4))
        return cls(coefficients, np.ones(len(Situation), np.float32), *limits)

    def output(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def pair_columns(self, scores: np.ndarray, scales: Callable[[], np.ndarray]) -> Columns:
        return {}

    def set_aside(self) -> dict[str, float] | None:
        """By situation, the probability that is kept for items which cannot be listed."""
        return {s.name.lower(): 1 - float(self.in_catalogue[s]) for s in Situation}

    def temperatures(self, traits: np.ndarray) -> np.ndarray:
        """(B, 1)."""
        situations = traits[:, 0].astype(int)
        within = np.minimum(np.maximum(traits, self.lowest[situations]), self.highest[situations])
        return np.exp(np.vecdot(terms(within), self.coefficients[situations]))[:, None]

    def softmax(
        self, scores: np.ndarray, weights: np.ndarray, traits: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Gives scores' probabilities, from (B, C) candidates that stand for a catalogue."""
        situations, sharpness = traits[:, 0].astype(int), 1 / self.temperatures(traits)
        logits = np.where(weights > 0, scores * sharpness, -1e30)
        peak = logits.max(1, keepdims=True)
        mass = np.vecdot(np.exp(np.maximum(logits - peak, -60)), weights)[:, None]
        log_total, share = (
            peak + np.log(np.maximum(mass, 1e-30)),
            self.in_catalogue[situations, None],
        )
        return lambda asked: share * np.exp(np.minimum(asked * sharpness - log_total, 0))

    def unknown_columns(self, baseline: np.ndarray, item_nums: np.ndarray) -> Columns:
        """For users or items (−1) that the model does not know."""
        log_shares = np.log((baseline[item_nums] + 1) / (baseline.sum() + len(baseline)))
        return {"score": np.where(item_nums >= 0, log_shares, UNKNOWN_ITEM_SCORE)}


def terms(traits: np.ndarray) -> np.ndarray:
    """(B, 4) → (B, TERMS)."""
    found = np.ones((len(traits), TERMS), np.float32)
    found[:, 1] = (traits[:, 1] - TYPICAL_LOG_LENGTH) / 2
    found[:, 2], found[:, 3], found[:, 4] = found[:, 1] ** 2, traits[:, 2], traits[:, 3] / 4
    return found


@dataclass(frozen=True, eq=False)
class Intervals:
    """An interval is the score ± `multiple` times its predicted scale, within the rating scale."""

    multiple: np.ndarray
    rating_range: np.ndarray
    objective: Objective

    def output(self, scores: np.ndarray) -> np.ndarray:
        return self.objective.from_members(scores).clip(*self.rating_range)

    def pair_columns(self, scores: np.ndarray, scales: Callable[[], np.ndarray]) -> Columns:
        """The columns that follow from a pair's `score` column."""
        scores, margins = self.objective.labels(scores), self.multiple * scales()
        return {"low": self.output(scores - margins), "high": self.output(scores + margins)}

    def set_aside(self) -> dict[str, float] | None:
        return None

    def unknown_columns(self, baseline: np.ndarray, item_nums: np.ndarray) -> Columns:
        low, high = (np.full(len(item_nums), end) for end in self.rating_range.tolist())
        scores = np.where(item_nums >= 0, baseline[item_nums], low)
        return {"score": scores, "low": low, "high": high}


def to_arrays(calibrator: object, part: str = "calibrator") -> Columns:
    own = vars(calibrator).items()
    return {f"{part}.{name}": x for name, x in own if isinstance(x, np.ndarray)}
