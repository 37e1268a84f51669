"""95% intervals by the bootstrap. Users are drawn whole, since one user's cases are alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

RESAMPLES = 1000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        """
        >>> f"{Estimate(0.02, -0.01, 0.05):+.2f}"
        '+0.02 (-0.01 to +0.05)'
        """
        spec = spec or ".3f"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


class Bootstrap:
    """Means of each column, over the same draws of users, so that differences are paired.

    NaN marks a case that a column leaves out.
    """

    def __init__(self, values: pd.DataFrame, users: Any) -> None:
        groups = values.groupby(np.asarray(users))
        sums, counts = groups.sum().to_numpy(float), groups.count().to_numpy(float)
        rng, n = np.random.default_rng(0), len(sums)
        draws = (np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(RESAMPLES))
        with np.errstate(invalid="ignore"):
            means = [times @ sums / (times @ counts) for times in draws]
        self.means, self.resampled = values.mean(), pd.DataFrame(means, columns=values.columns)

    def of(self, statistic: Callable[[Any], Any]) -> Estimate:
        """`statistic` takes the means by column name."""
        with np.errstate(all="ignore"):
            low, high = statistic(self.resampled).quantile([0.025, 0.975])
            return Estimate(float(statistic(self.means)), low, high)

    def mean(self, column: str) -> Estimate:
        return self.of(lambda means: means[column])

    def difference(self, first: str, second: str) -> Estimate:
        return self.of(lambda means: means[first] - means[second])

    def ratio(self, first: str, second: str) -> Estimate:
        return self.of(lambda means: means[first] / means[second])
