"""What counting says of each item at a cut. The stack reads it beside the members' scores.

An item's rows fade by the rows that came after them, and not by the clock, so that a quiet night
forgets nothing. Half-lives are in periods, each of as many rows as an average one of the replay.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from bdecf.data.bursts import without_bursts
from bdecf.data.interactions import Interactions
from bdecf.data.relevance import row_weights
from bdecf.data.timeline import Timeline
from bdecf.members.forms import sorted_top
from bdecf.members.tables import Weights

HALF_LIVES = (1 / 64, 1 / 16, 1 / 4, 1, 4, 16, np.inf)
RETURNING_HALF_LIVES = HALF_LIVES[2:6]
# Of all rows, and of the targets of users who had been before.
SHARES = (
    *(f"share {life:g}" for life in HALF_LIVES),
    *(f"returning share {life:g}" for life in RETURNING_HALF_LIVES),
)
RISING = (*SHARES, "quality", "unowned")  # the more of these, the likelier an item is taken
RISES = tuple(f"rise {life:g}" for life in HALF_LIVES[:-2])
SIGNALS = (*RISING, *RISES, "age", "idle", "repeated")
HOT = [SIGNALS.index(name) for name in ("share 0.25", "returning share 1", "share 4")]
HOT_ITEMS = 64
SMOOTHING, PSEUDO_ROWS, SOON = 0.1, 5, 1 / 64
CLOCK_MARKS = 1 << 20  # times, by which a row's place in the log is told


@dataclass(frozen=True, eq=False)
class ItemSignals:
    """Each array has one more item than the catalogue had, which stands for any without rows."""

    table: np.ndarray  # (I + 1, SIGNALS), in half precision
    born: np.ndarray  # (I + 1,): the time of the item's first row, or the end

    @classmethod
    def of(cls, rows: Interactions, min_rating: float | None, timeline: Timeline) -> "ItemSignals":
        rows = without_bursts(rows)
        counts = _Counts(rows, min_rating, timeline)
        for block in rows.blocks():
            counts.add(rows.select(block).compact())
        return cls(counts.table().astype(np.float16), counts.born)

    @classmethod
    def from_arrays(cls, arrays: Weights) -> "ItemSignals":
        return cls(arrays["table"], arrays["born"])

    def to_arrays(self) -> Weights:
        return {"table": self.table, "born": self.born}

    def __reduce__(self) -> tuple[object, ...]:
        return ItemSignals, tuple(getattr(self, own.name) for own in fields(self))

    @cached_property
    def values(self) -> np.ndarray:
        """`table`, in a precision that NumPy is quick with."""
        return self.table.astype(np.float32)

    def places(self, items: np.ndarray) -> np.ndarray:
        """In the arrays. Items may have joined the catalogue since."""
        return np.minimum(items, len(self.born) - 1)

    def column(self, name: str, items: np.ndarray) -> np.ndarray:
        return self.values[self.places(items), SIGNALS.index(name)]

    @cached_property
    def hot(self) -> np.ndarray:
        """The items that are taken most of late, best first. They are every user's candidates."""
        ranked = sorted_top(np.ascontiguousarray(self.values[:-1, HOT].T), HOT_ITEMS).T.ravel()
        return ranked[np.sort(np.unique(ranked, return_index=True)[1])][:HOT_ITEMS]


class _Counts:
    """Sums over users, so that they can be taken a block at a time."""

    def __init__(self, rows: Interactions, min_rating: float | None, timeline: Timeline) -> None:
        assert rows.times is not None and timeline.horizon and timeline.period_rows
        self.min_rating, self.timeline, self.size = min_rating, timeline, rows.n_items + 1
        sample = rows.select(slice(None, None, 1 + len(rows) // CLOCK_MARKS))
        self.marks = np.sort(rows.times[sample.entries()[1]])
        self.periods = len(rows) / timeline.period_rows
        self.faded = np.zeros((len(SHARES), self.size))
        self.rows, self.rated, self.ratings, self.owners, self.repeats = np.zeros((5, self.size))
        self.squares = self.active = 0.0
        self.born, self.idle = np.full(self.size, timeline.end), np.full(self.size, self.periods)

    def add(self, rows: Interactions) -> None:
        assert rows.times is not None and self.timeline.horizon
        users, items, times = rows.entries()[0], rows.items, rows.times

        def total(weights: np.ndarray | None) -> np.ndarray:
            return np.bincount(items, weights, self.size)

        ages = self.periods * (1 - self.marks.searchsorted(times, "right") / len(self.marks))
        liked, success = (
            np.ones(len(items), bool) if mask is None else mask
            for mask in (rows.is_liked(self.min_rating), rows.is_success(self.min_rating))
        )
        returns = success & (times - times[rows.starts[users]] > self.timeline.session_gap)
        # One of many rows in a period adds less to its user's list than a lone one does.
        sizes = period_sizes(users, (self.timeline.end - times) // self.timeline.horizon, success)
        worth = returns * row_weights(sizes) * np.sqrt(10 / sizes.clip(10))
        fades = {life: np.exp2(-(ages / life).clip(max=100)) for life in HALF_LIVES}
        self.faded += [
            *(total(fades[life] * liked) for life in HALF_LIVES),
            *(total(fades[life] * worth) for life in RETURNING_HALF_LIVES),
        ]
        self.rows += total(success)
        np.minimum.at(self.born, items, times)
        np.minimum.at(self.idle, items, ages)
        if rows.ratings is not None:
            ratings = np.nan_to_num(rows.ratings).astype(float)
            self.rated += total(~np.isnan(rows.ratings))
            self.ratings += total(ratings)
            self.squares += float(ratings @ ratings)
        if rows.events.repeats:
            self.repeats += total(success) - np.append(rows.keep(success).distinct().item_counts, 0)
        else:  # what most of the active users have is taken less than it is wanted
            activity = np.sqrt(np.bincount(users, fades[1] * returns, rows.n_users))
            self.owners += total(activity[users] * success)
            self.active += activity.sum()

    def table(self) -> np.ndarray:
        assert self.timeline.horizon
        shares = np.log((self.faded + SMOOTHING) / self.faded.sum(1, keepdims=True).clip(1))
        count = max(1.0, self.rated.sum())
        mean = self.ratings.sum() / count
        spread = np.sqrt(max(self.squares / count - mean**2, 1e-6))
        columns = [
            *shares,
            (self.ratings - mean * self.rated) / spread / (self.rated + PSEUDO_ROWS),
            np.log((1 - self.owners / (self.active + 1)).clip(0.01)),
            *(shares[: len(RISES)] - shares[2 : len(HALF_LIVES)]),
            log_periods(self.timeline.end - self.born, self.timeline.horizon),
            np.log(self.idle + SOON),
            self.repeats / (self.rows + PSEUDO_ROWS),
        ]
        return np.stack(columns, 1)


def log_periods(length: np.ndarray, horizon: float) -> np.ndarray:
    return np.log(np.maximum(length, 0) / horizon + SOON)


def period_sizes(users: np.ndarray, periods: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For rows in the order of user and time: the `counted` rows of the same user and period."""
    groups = (np.diff(users, prepend=-1) != 0) | (np.diff(periods, prepend=-1) != 0)
    groups = groups.cumsum()
    return np.bincount(groups, counted).astype(int)[groups]
