"""What counting alone achieves: popularity, popularity that fades, and a user's own favourites.

Age is counted in rows: a half-life of 0.01 is the time in which the latest 1% of the rows came.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import methodcaller

import numpy as np

from bdecf.data.clock import Clock, faded_sums, fades
from bdecf.data.interactions import Interactions
from bdecf.data.population import Population
from bdecf.data.splits import Cases, hide_where
from bdecf.data.timeline import Timeline, has_calendar
from bdecf.evaluation.list_metrics import accuracy, target_ranks

POPULARITY, RECENT, FAVOURITES = BASELINES = ("popularity", "recent popularity", "own favourites")
HALF_LIVES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)  # a tie goes to the first
# The half-life is the one that best foretells this last share of the rows, from those before. For a
# model that knows how long its lists live, it is tried on a few periods of that length instead.
LATE_SHARE, TRIAL_PERIODS = 0.05, 4
TRIAL_USERS, TRIAL_LENGTH, SAMPLE_RATINGS = 1000, 10, 2_000_000


@dataclass(frozen=True, eq=False)
class Popularity:
    """Counts of the rows that came before the targets."""

    counts: np.ndarray  # (items,) rows
    n_users: int
    scores: dict[str, np.ndarray]  # (items,) for each baseline
    half_life: float | None = None

    @classmethod
    def of(
        cls,
        population: Population,
        min_rating: float | None,
        timeline: Timeline | None = None,
        half_life: float | None = None,
    ) -> "Popularity":
        """The `half_life` is chosen on the sample, unless it is given."""
        successes = population.where(methodcaller("successes", min_rating))
        scores = {POPULARITY: population.success_counts(min_rating).astype(float)}
        if len(successes.sample) and has_calendar(successes.sample):
            size = timeline.period_rows if timeline else None
            period = size and size / len(population)
            half_life = half_life or best_half_life(successes.sample, period)
            (scores[RECENT],) = faded_counts(successes, [half_life])
        return cls(population.item_counts, population.n_users, scores, half_life)


def ranked_lists(
    scores: np.ndarray, listable: np.ndarray, seen: Interactions, length: int
) -> np.ndarray:
    """For each user, the highest of the (items,) scores that they may take next."""
    order, seen = np.argsort(-scores, kind="stable"), seen.unlistable()
    order, free = order[listable[order]], np.ones(len(scores), bool)
    lists = np.full((seen.n_users, length), -1, np.int32)
    for user, (start, stop) in enumerate(zip(seen.starts, seen.stops, strict=True)):
        own, top = seen.items[start:stop], order[: length + stop - start]
        free[own] = False
        top = top[free[top]][:length]
        lists[user, : len(top)], free[own] = top, True
    return lists


def favourite_lists(
    counts: np.ndarray, listable: np.ndarray, rows: Interactions, length: int
) -> np.ndarray:
    """By how often the user has had each item, plus the root of its count over the largest."""
    crowd = np.sqrt(counts / max(1, counts.max()))
    lists, blocked = ranked_lists(crowd, listable, rows, length), rows.unlistable()
    for user, popular in enumerate(lists):
        own = rows.items[rows.starts[user] : rows.stops[user]]
        items, times = np.unique(np.append(own, popular[popular >= 0]), return_counts=True)
        free = ~np.isin(items, blocked.items[blocked.starts[user] : blocked.stops[user]])
        scores = (times - np.isin(items, popular) + crowd[items])[free & listable[items]]
        top = items[free & listable[items]][np.argsort(-scores, kind="stable")[:length]]
        lists[user, : len(top)] = top
    return lists


def faded_counts(population: Population, half_lives: list[float]) -> np.ndarray:
    """(half-lives, items)."""
    clock = Clock.of(population.sample, len(population.sample))
    by_tick = fades(1 - clock.shares, np.array(half_lives))
    return population.partitions.total(partial(_faded, clock, by_tick)).T.astype(float)


def _faded(clock: Clock, by_tick: np.ndarray, rows: Interactions) -> np.ndarray:
    rows = rows.compact()
    assert rows.times is not None
    return faded_sums(
        rows.items, clock.ticks(rows.times), np.ones(len(rows)), by_tick, rows.n_items
    )


def best_half_life(rows: Interactions, period: float | None = None) -> float:
    """By NDCG after cuts within these rows. `period` is the share of them that each foretells."""
    rows = _sample(rows)
    assert rows.times is not None
    shares = np.arange(TRIAL_PERIODS + 1) * period if period else np.array([0, LATE_SHARE])
    cuts = np.quantile(rows.times, 1 - shares.clip(max=0.9))
    tried = [_tried(rows.keep(rows.times <= end), cut) for end, cut in pairwise(cuts)]
    return HALF_LIVES[int(np.argmax(np.sum(tried, 0)))]


def _tried(rows: Interactions, cut: float) -> list[float]:
    """Each half-life's NDCG, for the users who return after the cut, or else for any."""
    assert rows.times is not None
    holdout = hide_where(rows, rows.times > cut)
    cases = Cases.of(holdout)
    if not len(cases):
        return [0.0] * len(HALF_LIVES)
    if (returning := np.flatnonzero(cases.holdout.visible.lengths)).size:
        cases = cases.select(returning)
    judged = cases.holdout.select(slice(None, None, 1 + len(cases) // TRIAL_USERS))

    def ndcg(scores: np.ndarray) -> float:
        lists = ranked_lists(scores, holdout.visible.item_counts > 0, judged.visible, TRIAL_LENGTH)
        targets = judged.hidden.distinct()
        return accuracy(target_ranks(lists, targets), targets.lengths, TRIAL_LENGTH)["NDCG"].mean()

    return [ndcg(scores) for scores in faded_counts(Population(holdout.visible), list(HALF_LIVES))]


def _sample(rows: Interactions) -> Interactions:
    users = np.flatnonzero(rows.lengths)
    return rows.select(users[:: 1 + len(rows) // SAMPLE_RATINGS]).compact()
