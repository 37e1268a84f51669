"""What impressions say of each item: how often it is taken when it is shown.

They narrow its `uncertainty`, and steer the exploring slots. Scores and probabilities stay as they
were tested.
"""

from dataclasses import dataclass

import numpy as np

RESPONSES = "responses"  # among an ensemble's arrays


@dataclass(frozen=True, eq=False)
class Responses:
    """In the units of a score. The last item stands for any that has joined the catalogue since."""

    shifts: np.ndarray  # (I + 1,): what the posterior's mean adds to an item's scores
    narrowing: np.ndarray  # (I + 1,): its standard deviation, over the prior's
    # The prior's variance is `weight` times the uncertainty's square, plus this (I + 1,) one.
    weight: np.ndarray
    variances: np.ndarray
    promising: np.ndarray  # the items whose rate may be highest

    def narrowed(self, deviations: np.ndarray, items: np.ndarray) -> np.ndarray:
        return deviations * self.narrowing.take(items, mode="clip")

    def posterior(
        self, items: np.ndarray, uncertainty: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The shifts and the standard deviations, from an `uncertainty` that is `narrowed`."""
        own = self.narrowed(np.sqrt(self.variances.take(items, mode="clip")), items)
        deviations = np.sqrt(self.weight * np.square(uncertainty) + np.square(own))
        return self.shifts.take(items, mode="clip"), deviations
