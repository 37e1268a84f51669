"""What counting says of each item at a cut. The stack reads it beside the members' scores.

An item's rows fade by the rows that came after them, and not by the clock, so that a quiet night
forgets nothing. Half-lives are in periods, each of as many rows as an average one of the replay.
"""

from dataclasses import dataclass, fields
from functools import cached_property, reduce
from operator import add

import numpy as np

from bdecf.data.clock import Clock, faded_sums, fades
from bdecf.data.interactions import Interactions
from bdecf.data.population import Population
from bdecf.data.relevance import row_weights
from bdecf.data.timeline import Timeline
from bdecf.members.forms import sorted_top
from bdecf.members.tables import Weights

HALF_LIVES: tuple[float, ...] = (1 / 64, 1 / 16, 1 / 4, 1, 4, 16, np.inf)
RETURNING = slice(2, 6)  # of them, for returning users
# Of all rows, and of the targets of users who had been before.
SHARES = (
    *(f"share {life:g}" for life in HALF_LIVES),
    *(f"returning share {life:g}" for life in HALF_LIVES[RETURNING]),
)
RISING = (*SHARES, "quality", "unowned")  # the more of these, the likelier an item is taken
RISES = tuple(f"rise {life:g}" for life in HALF_LIVES[:-2])
SIGNALS = (*RISING, *RISES, "age", "idle", "repeated")
HOT = [SIGNALS.index(name) for name in ("share 0.25", "returning share 1", "share 4")]
HOT_ITEMS = 64
SMOOTHING, PSEUDO_ROWS, SOON = 0.1, 5, 1 / 64


@dataclass(frozen=True, eq=False)
class ItemSignals:
    """Each array has one more item than the catalogue had, which stands for any without rows."""

    table: np.ndarray  # (I + 1, SIGNALS), in half precision
    born: np.ndarray  # (I + 1,): the time of the item's first row, or the end

    @classmethod
    def of(
        cls, population: Population, min_rating: float | None, timeline: Timeline
    ) -> "ItemSignals":
        crowd, clock = population.crowd()
        counter = _Counter(clock, min_rating, timeline)
        counts = crowd.total(counter.count)
        return cls(counter.table(counts).astype(np.float16), counts.born)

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


@dataclass(frozen=True, eq=False)
class _Counts:
    """Of some users, for each item."""

    faded: np.ndarray  # (I + 1, SHARES)
    sums: np.ndarray  # (5, I + 1): targets, ratings, their sum, owners and repeats
    totals: np.ndarray  # (2,): the ratings' squares, and the active users
    born: np.ndarray
    last: np.ndarray  # the latest row's tick

    def __add__(self, other: "_Counts") -> "_Counts":
        sums = self.faded + other.faded, self.sums + other.sums, self.totals + other.totals
        return _Counts(*sums, np.minimum(self.born, other.born), np.maximum(self.last, other.last))


@dataclass(frozen=True, eq=False)
class _Counter:
    clock: Clock
    min_rating: float | None
    timeline: Timeline

    @property
    def ages(self) -> np.ndarray:
        """Of each tick, in periods."""
        assert self.timeline.period_rows
        return (1 - self.clock.shares) * self.clock.rows / self.timeline.period_rows

    def count(self, rows: Interactions) -> _Counts:
        return reduce(add, (self._count(rows.part(x)) for x in rows.blocks()))

    def _count(self, rows: Interactions) -> _Counts:
        rows, timeline, size = (
            rows if rows.is_compact else rows.compact(),
            self.timeline,
            rows.n_items + 1,
        )
        assert rows.times is not None and timeline.horizon
        users, items, times = np.arange(rows.n_users).repeat(rows.lengths), rows.items, rows.times

        def total(weights: np.ndarray | None) -> np.ndarray:
            return np.bincount(items, weights, size)

        ticks, by_tick = self.clock.ticks(times), fades(self.ages, np.array(HALF_LIVES))
        liked, success = (
            np.ones(len(items), bool) if mask is None else mask
            for mask in (rows.is_liked(self.min_rating), rows.is_success(self.min_rating))
        )
        returns = success & (times - times[rows.starts[users]] > timeline.session_gap)
        # One of many rows in a period adds less to its user's list than a lone one does.
        sizes = period_sizes(users, (timeline.end - times) // int(timeline.horizon), success)
        by_size = np.arange(sizes.max(initial=0) + 1)
        worth = returns * (row_weights(by_size) * np.sqrt(10 / by_size.clip(10)))[sizes]
        faded = [
            faded_sums(items, ticks, liked, by_tick, size),
            faded_sums(items, ticks, worth, by_tick[:, RETURNING].copy(), size),
        ]
        sums, totals = np.zeros((5, size)), np.zeros(2)
        born, last = np.full(size, timeline.end), np.zeros(size, ticks.dtype)
        np.minimum.at(born, items, times)
        np.maximum.at(last, items, ticks)
        sums[0] = total(success)
        if rows.ratings is not None:
            ratings = np.nan_to_num(rows.ratings).astype(float)
            sums[1:3] = total(~np.isnan(rows.ratings)), total(ratings)
            totals[0] = np.square(ratings).sum()
        if rows.events.repeats:
            sums[4] = sums[0] - np.append(rows.keep(success).distinct().item_counts, 0)
        else:  # what most of the active users have is taken less than it is wanted
            lately = by_tick[:, HALF_LIVES.index(1)][ticks] * returns
            activity = np.sqrt(np.bincount(users, lately, rows.n_users))
            sums[3], totals[1] = total(activity[users] * success), activity.sum()
        return _Counts(np.hstack(faded, dtype=float), sums, totals, born, last)

    def table(self, counts: _Counts) -> np.ndarray:
        assert self.timeline.horizon
        (rows, rated, ratings, owners, repeats), (squares, active) = counts.sums, counts.totals
        shares, rises = log_shares(counts.faded)
        count = max(1.0, rated.sum())
        mean = ratings.sum() / count
        spread = np.sqrt(max(squares / count - mean**2, 1e-6))
        columns = [
            *shares,
            (ratings - mean * rated) / spread / (rated + PSEUDO_ROWS),
            np.log((1 - owners / (active + 1)).clip(0.01)),
            *rises,
            log_periods(self.timeline.end - counts.born, self.timeline.horizon),
            np.log(self.ages[counts.last] + SOON),
            repeats / (rows + PSEUDO_ROWS),
        ]
        return np.stack(columns, 1)


def log_shares(faded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(SHARES, I + 1) and (RISES, I + 1), from the faded counts."""
    shares = np.log((faded + SMOOTHING) / faded.sum(0).clip(1)).T
    return shares, shares[: len(RISES)] - shares[2 : len(HALF_LIVES)]


def log_periods(length: np.ndarray, horizon: float) -> np.ndarray:
    return np.log(np.maximum(length, 0) / horizon + SOON)


def period_sizes(users: np.ndarray, periods: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For rows in the order of user and time: the `counted` rows of the same user and period."""
    groups = (np.diff(users, prepend=-1) != 0) | (np.diff(periods, prepend=-1) != 0)
    groups = groups.cumsum()
    return np.bincount(groups, counted).astype(int)[groups]
