"""All users' rows, in partitions by user. Small data is one partition.

The driver holds a sample of the users, which is all of them unless the data is large.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from bdecf.data.bursts import burst_limit, without_bursts
from bdecf.data.clock import Clock
from bdecf.data.interactions import Interactions
from bdecf.data.sums import Mapper, Partitioned, applied

Change = Callable[[Interactions], Interactions]
MOST_IN_ONE = 20_000_000  # rows, beyond which data is cut into partitions unasked


@dataclass(frozen=True, eq=False)
class Census:
    item_counts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    users: int = 0  # who have a row
    learnable: tuple[int, ...] = ()  # for each partition, its users with two rows or more
    times: tuple[int, ...] = ()  # among which are the first and the last

    @classmethod
    def of(cls, rows: Interactions) -> "Census":
        filled, times = rows.select(np.flatnonzero(rows.lengths)), tuple[int, ...]()
        if rows.times is not None and filled.n_users:
            times = int(rows.times[filled.starts].min()), int(rows.times[filled.stops - 1].max())
        return cls(rows.item_counts, filled.n_users, (int((rows.lengths > 1).sum()),), times)

    def __add__(self, other: "Census") -> "Census":
        return Census(
            self.item_counts + other.item_counts,
            self.users + other.users,
            self.learnable + other.learnable,
            self.times + other.times,
        )


@dataclass(frozen=True, eq=False)
class Rest:
    """The users outside a sample, and how to go through everyone."""

    loaders: tuple[Callable[[], Interactions], ...] = ()  # one for each partition
    size: int = MOST_IN_ONE  # the rows of one, to which the sample is cut too
    mapper: Mapper = map

    def where(self, change: Change) -> "Rest":
        return replace(self, loaders=tuple(partial(applied, change, x) for x in self.loaders))

    @cached_property
    def census(self) -> Census:
        """It travels with this object, so workers need not count again."""
        return sum(Partitioned((), self.loaders, self.mapper).map(Census.of), Census())


NO_REST = Rest()


@dataclass(frozen=True, eq=False)
class Population:
    sample: Interactions
    rest: Rest = NO_REST

    def where(self, change: Change) -> "Population":
        """`change` must treat each user on their own."""
        return Population(change(self.sample), self.rest.where(change))

    @property
    def partitions(self) -> Partitioned[Interactions]:
        rows, rest = self.sample, self.rest
        held: tuple[Interactions, ...] = (rows,)
        if (count := round(len(rows) / rest.size)) > 1:
            held = tuple(map(rows.part, rows.blocks(-(-len(rows) // count))))
        return Partitioned(held, rest.loaders, rest.mapper)

    @cached_property
    def census(self) -> Census:
        return Census.of(self.sample) + self.rest.census

    @property
    def item_counts(self) -> np.ndarray:
        return self.census.item_counts

    @property
    def n_users(self) -> int:
        """Who have a row."""
        return self.census.users

    @property
    def n_items(self) -> int:
        return self.sample.n_items

    @property
    def start(self) -> int:
        return min(self.census.times)

    @property
    def end(self) -> int:
        return max(self.census.times)

    def __len__(self) -> int:
        return int(self.item_counts.sum())

    def success_counts(self, min_rating: float | None) -> np.ndarray:
        """(items,): the rows that lists should foretell."""
        if self.sample.is_success(min_rating) is None:
            return self.item_counts
        return self.partitions.total(partial(_success_counts, min_rating))

    def crowd(self) -> tuple[Partitioned[Interactions], Clock]:
        """The rows without any one user's bursts, and the clock that they keep."""
        steady = self.where(partial(without_bursts, most=burst_limit(len(self))))
        size = len(self) * len(steady.sample) / max(1, len(self.sample))
        return steady.partitions, Clock.of(steady.sample, size)


def _success_counts(min_rating: float | None, rows: Interactions) -> np.ndarray:
    return rows.successes(min_rating).item_counts
