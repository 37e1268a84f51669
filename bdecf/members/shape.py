"""The size of the data, and the rough cost of a fit on it. Both are known before work starts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.data.population import Population
from bdecf.data.timeline import has_calendar

# Times count as an order if at least this share of ratings comes later than the one before.
ORDERED_SHARE = 0.05
# With fewer ratings than this for each item, an item's own weights only memorise them.
THIN_COLUMN = 10
FLOAT = 4
SPARSE_COPY = 8  # bytes for each rating


@dataclass(frozen=True)
class DataShape:
    """What a kind's defaults may depend on. Only users and items with a rating count."""

    users: int
    items: int
    ratings: int
    ordered: bool  # whether the times put a user's ratings in an order
    calendar: bool  # whether one user's times can be compared with another's
    sequences: bool = False  # whether a user may have several rows of one item
    dislikes: bool = False  # whether `min_rating` keeps some rows from being targets
    period: float | None = None  # the share of the rows in a period, if the log is replayed
    held: float = 1.0  # the share of the users whose rows a fit has in memory
    contexts: bool = False  # whether the rows have context columns or their users' features

    @classmethod
    def of(cls, rows: Interactions) -> "DataShape":
        sample = rows.select(slice(None, None, 1 + len(rows) // 1_000_000))
        users, places = sample.entries()
        ordered = False
        if rows.times is not None:
            later = (np.diff(rows.times[places]) > 0)[np.diff(users) == 0]
            # Baskets are in order however large they are.
            among = sample.n_users if rows.events.sequences else len(later)
            ordered = bool(later.sum() > ORDERED_SHARE * among)
        sizes = (int(np.count_nonzero(counts)) for counts in (rows.lengths, rows.item_counts))
        users_and_items, contexts = (next(sizes), next(sizes)), rows.contexts is not None
        traits = ordered, has_calendar(rows), rows.events.sequences
        return cls(*users_and_items, len(rows), *traits, contexts=contexts)

    @classmethod
    def of_all(cls, population: Population) -> "DataShape":
        items = int(np.count_nonzero(population.item_counts))
        shape, rows = cls.of(population.sample), len(population)
        held = shape.ratings / max(1, rows)
        return replace(shape, users=population.n_users, items=items, ratings=rows, held=held)

    @property
    def in_memory(self) -> float:
        """The rows that a fit holds."""
        return self.held * self.ratings

    @property
    def column_length(self) -> float:
        return self.ratings / self.items

    @property
    def density(self) -> float:
        return self.column_length / self.users


class Cost(NamedTuple):
    """It orders the jobs, and lets a run that cannot fit in memory be refused."""

    work: float  # multiplications, weighted by how slowly this kind does them
    memory: float  # bytes at the peak of the fit
    stored: float  # bytes of weights
    setting: str  # the one that most lowers the memory


def factor_cost(shape: DataShape, factors: int, epochs: int) -> Cost:
    """Of alternating least squares."""
    memory = 4 * FLOAT * factors * (shape.held * shape.users + shape.items)
    memory += 3 * SPARSE_COPY * shape.in_memory
    memory += 6 * FLOAT * factors**2  # the precision, and its factors
    work = 4 * epochs * shape.in_memory * factors**2
    return Cost(work, memory, FLOAT * factors * shape.items, "factors")
