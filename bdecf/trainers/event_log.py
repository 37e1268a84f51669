"""What the trend member counts at checkpoints in time. All of it adds up over partitions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bdecf.data.clock import Clock, faded_sums, fades
from bdecf.data.interactions import Interactions
from bdecf.data.relevance import row_weights

SMOOTHING = 0.1  # added to a faded count before its logarithm
PSEUDO_RATINGS = 10  # at the overall mean, in each item's mean
NEW_USER_WEIGHT = 0.05  # of a user who was unknown at the checkpoint
OWNED_ROWS = 200_000  # that are read at a checkpoint, to tell what share of users have an item


@dataclass(frozen=True, eq=False)
class Counts:
    """Each is by checkpoint, and then by item."""

    # Of the rows since the checkpoint before: at each half-life, then the same for returning users.
    faded: np.ndarray
    liking: np.ndarray  # of the same rows: their number, and the sum of their standard ratings
    taken: np.ndarray  # the weight of the rows that follow
    had: np.ndarray  # the part of that weight whose users could not take the item again
    born: np.ndarray  # (items,): the share of the log up to the item's first row

    def __add__(self, other: "Counts") -> "Counts":
        past = self.faded + other.faded, self.liking + other.liking
        future = self.taken + other.taken, self.had + other.had
        return Counts(*past, *future, np.minimum(self.born, other.born))


class Outcomes(NamedTuple):
    """What followed each checkpoint. Both fields are (checkpoints, items)."""

    taken: np.ndarray  # the weight of each item's rows
    exposure: np.ndarray  # the share of those users who could have taken the item


@dataclass(frozen=True, eq=False)
class Checkpoints:
    clock: Clock
    ticks: np.ndarray  # each checkpoint is the end of one of these
    half_lives: np.ndarray  # with `horizon`, as shares of the log
    horizon: float
    session_gap: float = 0.0
    rating: tuple[float, float] = (0.0, 1.0)  # the mean and the standard deviation

    @staticmethod
    def spaced(clock: Clock, count: int) -> np.ndarray:
        """Ticks at even shares of the log, which end with its last."""
        return np.unique(clock.shares.searchsorted(np.arange(1, count + 1) / count))

    def times(self, end: int) -> np.ndarray:
        """From which a checkpoint's counts are known, in a log with this `end`."""
        return np.append(self.clock.marks - 1, end)[self.ticks]

    def count(self, rows: Interactions) -> Counts:
        rows, shares, n_items = rows.compact(), self.clock.shares, rows.n_items
        assert rows.times is not None
        users, ticks = rows.entries()[0], self.clock.ticks(rows.times)
        # For each tick, its first checkpoint. Any after the last checkpoint go to a spare one.
        firsts, count = self.ticks.searchsorted(np.arange(len(shares))), len(self.ticks) + 1
        by_tick = fades(np.append(shares[self.ticks], 1)[firsts] - shares, self.half_lives)
        cells, size = firsts[ticks] * n_items + rows.items, count * n_items
        strengths = np.ones(len(users), "f4") if (own := rows.strengths()) is None else own
        returns = rows.times - rows.times[rows.starts[users]] > self.session_gap
        faded = [
            faded_sums(cells, ticks, x, by_tick, size) for x in (strengths, strengths * returns)
        ]
        stars = (
            0 * strengths
            if rows.ratings is None
            else (rows.ratings - self.rating[0]) / self.rating[1]
        )
        liking = [np.bincount(cells, x, size).astype("f4") for x in (None, np.nan_to_num(stars))]
        born = np.full(n_items, len(shares))
        np.minimum.at(born, rows.items, ticks)
        past = (np.hstack(faded), np.stack(liking, 1))
        by_life, liked = (x.reshape(count, n_items, -1)[:-1] for x in past)
        taken, had = self._following(rows, users, ticks)
        return Counts(by_life, liked, taken, had, np.append(shares, 2)[born])

    def _following(self, rows: Interactions, users: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        shares, is_target = self.clock.shares, rows.is_success(None)
        targets = np.arange(len(users)) if is_target is None else np.flatnonzero(is_target)
        targets = targets[np.argsort(ticks[targets].astype(np.uint16), kind="stable")]
        ends = shares.searchsorted(shares[self.ticks] + self.horizon)
        spans = ticks[targets].searchsorted([self.ticks, ends], "right").T
        found = np.zeros((2, len(spans), rows.n_items), np.float32)
        for tick, (first, stop), taken, had in zip(self.ticks, spans, *found, strict=True):
            after = targets[first:stop]
            owners = users[after]
            weights = np.where(ticks[rows.starts[owners]] <= tick, 1, NEW_USER_WEIGHT)
            weights *= row_weights(np.bincount(owners)[owners])
            taken[:] = np.bincount(rows.items[after], weights, rows.n_items)
            if not rows.events.repeats and len(after):
                by_user = np.bincount(owners, weights)
                active = np.flatnonzero(by_user)
                active = active[:: 1 + rows.lengths[active].sum() // OWNED_ROWS]
                own, places = rows.select(active).entries()
                counted = (ticks[places] <= tick) & (
                    True if is_target is None else is_target[places]
                )
                scale = by_user.sum() / by_user[active].sum()
                had[:] = np.bincount(
                    rows.items[places], by_user[active][own] * counted * scale, len(had)
                )
        return found

    def features(self, counts: Counts) -> np.ndarray:
        """(checkpoints, items, F), each from the rows up to its checkpoint alone.

        First come the log counts at each half-life, then the same for returning users, then the
        item's log age and its mean rating.
        """
        stops, rates = self.clock.shares[self.ticks], 2 * len(self.half_lives)
        tables = np.empty((*counts.taken.shape, rates + 2), np.float32)
        decays = fades(np.diff(stops, prepend=0), np.tile(self.half_lives, 2))
        faded, liking = np.zeros_like(counts.faded[0]), np.zeros_like(counts.liking[0])
        for number, table in enumerate(tables):
            faded = np.maximum(faded * decays[number], 1e-9) + counts.faded[number]
            liking += counts.liking[number]
            table[:, :rates] = np.log(faded + SMOOTHING)
            table[:, -2] = np.log((stops[number] - counts.born).clip(0) + self.half_lives.min())
            # The factor brings mean ratings to about the spread of the logarithms.
            table[:, -1] = 4 * liking[:, 1] / (liking[:, 0] + PSEUDO_RATINGS)
        return tables

    def outcomes(self, counts: Counts) -> Outcomes:
        exists = counts.born <= self.clock.shares[self.ticks, None]
        exposure = 1 - counts.had / (counts.taken.sum(1, keepdims=True) + 1)
        return Outcomes(counts.taken * exists, exposure.clip(1e-3) * exists)
