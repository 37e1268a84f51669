"""What users are asked about at a cut of the replay: the rows of the period that follows it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.data.keys import pair_keys
from bdecf.data.splits import Cases, Holdout, basket_around
from bdecf.data.timeline import Context, Timeline, last_times
from bdecf.model.objectives import objective_of

TOLD = 4  # one example in so many is told when its user comes
LONGEST_BROUGHT = 30  # rows of a known user's, where they stand for a history that is passed in


@dataclass(frozen=True, eq=False)
class Questions:
    config: Config
    before: Interactions  # all rows up to the cut
    whole: Interactions  # up to the period's end
    is_asked: np.ndarray  # over `whole`'s arrays: a row of the period that a list could have held

    @classmethod
    def of(
        cls, config: Config, before: Interactions, whole: Interactions, is_new: np.ndarray
    ) -> "Questions":
        """`whole` is compact, and `is_new` marks its rows of the period."""
        users, places = whole.entries()
        active = np.flatnonzero(np.bincount(users[is_new], minlength=whole.n_users))
        blocked = before.select(active).unlistable()
        owners, held = blocked.entries()
        had = pair_keys(active[owners], blocked.items[held])
        is_asked = is_new.copy()
        is_asked[is_new] = ~np.isin(pair_keys(users[is_new], whole.items[places[is_new]]), had)
        return cls(config, before, whole, is_asked)

    def everyone(self, rng: np.random.Generator) -> Cases:
        """Each user who has a target in the period, with all their rows of it. In no order."""
        hidden = self.whole.keep(self.is_asked)
        users = rng.permutation(np.flatnonzero(hidden.successes(self.config.min_rating).lengths))
        return Cases(users, Holdout(self.before, hidden).select(users), Context(later=True))

    def returns(self, count: int, rng: np.random.Generator) -> Cases:
        """Known users, with their rows up to the cut."""
        cases = self.everyone(rng)
        cases = cases.select(np.flatnonzero(cases.holdout.visible.lengths)[:count])
        cases = self._with_targets(cases.user_nums, cases.holdout.visible, cases.holdout.hidden)
        times = np.where(np.arange(len(cases)) % TOLD, np.nan, cases.first_times())
        return replace(cases, context=Context(times, later=True))

    def next_rows(self, count: int, rng: np.random.Generator) -> Cases:
        """Known users at some moment of the period, with their rows up to that moment."""
        users = self._active(rng)
        cases = self._at_a_moment(users[self.before.lengths[users] > 0][:count], rng, early=False)
        return cases.select(np.flatnonzero(cases.holdout.visible.lengths))

    def newcomers(self, count: int, rng: np.random.Generator) -> Cases:
        """New users after their first few rows. If they are few, known users' latest rows serve."""
        users = self._active(rng)
        users = users[np.argsort(self.before.lengths[users] > 0, kind="stable")[:count]]
        cases = self._at_a_moment(users, rng, early=True)
        rows, is_known = cases.holdout.visible, self.before.lengths[users] > 0
        lengths = np.exp(rng.uniform(0, np.log(LONGEST_BROUGHT + 1), len(users))).astype(int) - 1
        starts = np.where(is_known, np.maximum(rows.starts, rows.stops - lengths), rows.starts)
        holdout = Holdout(rows.between(starts, rows.stops), cases.holdout.hidden)
        return Cases(users, holdout).as_newcomers()

    def _active(self, rng: np.random.Generator) -> np.ndarray:
        owners = self.whole.stops.searchsorted(self._targets, "right")
        return rng.permutation(np.unique(owners))

    @cached_property
    def _targets(self) -> np.ndarray:
        is_success = self.whole.is_success(self.config.min_rating)
        return np.flatnonzero(self.is_asked if is_success is None else self.is_asked & is_success)

    def _at_a_moment(self, users: np.ndarray, rng: np.random.Generator, early: bool) -> Cases:
        """Any of a user's rows may be next, and not only a target, or a cart would give it away.

        The answer is the first basket from there on that has a target.
        """
        rows, targets, asked = self.whole.select(users), self._targets, self.is_asked.nonzero()[0]
        firsts = asked.searchsorted(rows.starts)
        counts = asked.searchsorted(targets[targets.searchsorted(rows.stops) - 1]) + 1 - firsts
        lots = rng.random(len(users))
        moments = asked[firsts + ((counts + 1) ** lots - 1 if early else counts * lots).astype(int)]
        stops = basket_around(rows, moments)[0]
        basket = basket_around(rows, targets[targets.searchsorted(stops)])
        return self._with_targets(users, rows.between(rows.starts, stops), rows.between(*basket))

    def _with_targets(self, users: np.ndarray, rows: Interactions, hidden: Interactions) -> Cases:
        return Cases(users, Holdout(rows, objective_of(self.config).targets(hidden.compact())))


def told_the_time(cases: Cases, timeline: Timeline) -> Cases:
    """Some of those whose next row comes within the same visit. The others would be returns."""
    times = cases.first_times()
    is_return = times - last_times(cases.holdout.visible) > timeline.session_gap
    is_told = (np.arange(len(cases)) % TOLD == 0) & ~is_return
    return replace(cases, context=replace(cases.context, times=np.where(is_told, times, np.nan)))
