"""Time as a log counts it: by the rows that have come, so that a quiet night forgets nothing."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bdecf.data.interactions import Interactions

SAMPLE_ROWS, MARKS = 1 << 21, 4096
MOST_HALVINGS = 60  # beyond which products would be denormal, and very slow


class Clock(NamedTuple):
    """Rows that share a time share a tick, or their order would count for something."""

    marks: np.ndarray  # the first time of each tick
    shares: np.ndarray  # (marks + 1,): of the log, that came up to the end of each tick
    rows: float  # in the whole log

    @classmethod
    def of(cls, sample: Interactions, rows: float) -> "Clock":
        """The ticks are closest at the end, where the shortest half-lives matter."""
        assert sample.times is not None
        places = sample.select(slice(None, None, 1 + len(sample) // SAMPLE_ROWS)).entries()[1]
        times, count = np.sort(sample.times[places]), max(1, len(places))
        back = np.append(np.geomspace(1, count, MARKS), np.linspace(1, count, MARKS))
        marks = np.unique(times[-back.round().astype(int)[: 2 * MARKS * len(times)]])
        return cls(marks, np.append(times.searchsorted(marks), count) / count, rows)

    def ticks(self, times: np.ndarray) -> np.ndarray:
        """Places in `shares`."""
        return self.marks.searchsorted(times, "right")


def fades(ages: np.ndarray, half_lives: np.ndarray) -> np.ndarray:
    """(ages, half-lives)."""
    return np.exp2(-(ages[:, None] / half_lives).clip(0, MOST_HALVINGS), dtype=np.float32)


def faded_sums(
    cells: np.ndarray, ticks: np.ndarray, weights: np.ndarray, by_tick: np.ndarray, size: int
) -> np.ndarray:
    """(size, half-lives): each row adds its weight times its tick's `fades` to its cell."""
    entries = weights.astype(np.float32), (cells, ticks)
    return (sparse.coo_array(entries, (size, len(by_tick))) @ by_tick).reshape(size, -1)
