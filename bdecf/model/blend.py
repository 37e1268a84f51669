"""The weighted sum of members and counts by which candidates are picked for the stack."""

from dataclasses import dataclass

import numpy as np

from bdecf.data.moments import Situation
from bdecf.members.forms import ItemScores, Priors
from bdecf.model.members import Members


@dataclass(frozen=True, eq=False)
class Blend:
    """Each array has a row for each `Situation`, and perhaps one for users with no history."""

    weights: np.ndarray  # (rows, M)
    priors: np.ndarray | None  # (rows, I): the counts' part

    @classmethod
    def of(cls, members: Members, weights: np.ndarray) -> "Blend":
        """From (rows, any) weights of the `blended` features."""
        weights, of_signals = np.split(weights, [len(members.names)], 1)
        if (signals := members.signals) is None:
            return cls(weights, None)
        priors = of_signals @ signals.values[:, : of_signals.shape[1]].T
        return cls(weights, priors.take(signals.places(np.arange(members.n_items)), 1))

    def __call__(self, traits: np.ndarray) -> tuple[np.ndarray, ItemScores | None]:
        """For users with these traits: each member's (M, B) weight, and any prior to add."""
        rows = traits[:, 0].astype(int)
        if len(self.weights) > len(Situation):
            rows[traits[:, 1] == 0] = len(Situation)
        return self.weights[rows].T, None if self.priors is None else Priors(self.priors, rows)
