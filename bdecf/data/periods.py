"""The periods in which the end of a log is replayed. Times and lengths are in microseconds."""

from typing import NamedTuple

import numpy as np

from bdecf.data.bursts import burst_limit, without_bursts
from bdecf.data.interactions import Interactions
from bdecf.data.timeline import last_times, positive_gaps, session_gap

SAMPLE_ROWS = 2_000_000
FEWEST_USERS = 30  # in a period, which is otherwise joined with the time before it
FEWEST_PERIODS, FEWEST_LEARNERS = 6, 20
# Shares of the rows. The replay goes further back than usual only for want of users or periods.
USUAL_REPLAY, FAR_REPLAY, MOST_REPLAYED = 0.25, 0.33, 0.65
LEAST_PERIODS, ENOUGH_CUTS = 4, 12  # with which it stops once it is far back
# A period ends early once it holds a quarter more rows than the last, within these shares. Lists
# go stale sooner where the log was busier, and a short log would otherwise give too few periods.
USUAL_PERIOD, LARGEST_PERIOD = 0.025, 0.125
BACK_WITHIN = 0.75  # of returning users, for whom a chosen horizon is long enough
# A stack needs many cuts more than many users, so a long period has one for each such share.
CUT_EVERY = 0.02


class Period(NamedTuple):
    """The rows later than `cut`, up to and with `end`. Both are times of rows."""

    cut: int
    end: int
    inner: tuple[int, ...] = ()  # further cuts, within a long period

    @property
    def n_cuts(self) -> int:
        return 1 + len(self.inner)

    def windows(self, limit: int) -> list["Period"]:
        """From each of its cuts, one that is as long as itself unless it would pass `limit`."""
        return [Period(x, min(x + self.end - self.cut, limit)) for x in (self.cut, *self.inner)]


class Activity:
    """The rows of a sample of the users, in order of time."""

    def __init__(self, rows: Interactions, min_rating: float | None) -> None:
        self.stride, self.end = 1 + len(rows) // SAMPLE_ROWS, int(np.nanmax(last_times(rows)))
        steady = without_bursts(rows, burst_limit(len(rows)))
        self.rows = rows = steady.select(slice(None, None, self.stride)).compact()
        assert rows.times is not None
        order, is_success = np.argsort(rows.times, kind="stable"), rows.is_success(min_rating)
        self.times, self.users = rows.times[order], rows.entries()[0][order]
        self.items, self.joined = rows.items[order], rows.times[rows.starts[self.users]]
        self.is_target = np.ones(len(order), bool) if is_success is None else is_success[order]
        self.pause = session_gap(positive_gaps(rows))
        self.returns = self.is_target & (self.times - self.joined > self.pause)
        self.gaps = np.diff(rows.times, prepend=0)[order]  # since the user's row before

    def __len__(self) -> int:
        return len(self.times)

    def up_to(self, time: float) -> int:
        return int(self.times.searchsorted(time, "right"))

    def users_in(self, first: int, stop: int, returning: bool) -> int:
        """Those with a target among these rows; if `returning`, only those known before."""
        counted = self.is_target[first:stop]
        if returning:
            counted = self.returns[first:stop] & (self.joined[first:stop] < self.times[first])
        return self.stride * len(np.unique(self.users[first:stop][counted]))

    def share_of(self, periods: list[Period]) -> float:
        """Of the rows, in an average one."""
        return (1 - self.up_to(periods[0].cut) / len(self)) / len(periods)

    def natural_horizon(self) -> float:
        """A usual period's time, or that in which most return; less if items soon go stale."""
        first = int((1 - USUAL_PERIOD) * len(self))
        born = np.full(self.rows.n_items, self.times[-1])
        np.minimum.at(born, self.items, self.times)
        age = np.median(self.times[first:] - born[self.items[first:]])
        if age > (self.times[-1] - self.times[0]) / 2:  # such items may be older than the log
            age = np.inf
        returns = np.flatnonzero(self.returns & (self.gaps > self.pause))
        late = (returns >= int((1 - LARGEST_PERIOD) * len(self))).sum()  # early gaps are all short
        gaps = self.gaps[returns[-max(late, FEWEST_USERS) :]]
        away = np.quantile(gaps, BACK_WITHIN) if len(gaps) else 0
        tick = np.diff(np.unique(self.times)).min(initial=2**62)  # a day, if dates have no clock
        return float(max(min(max(self.times[-1] - self.times[first], away), age / 2), tick))

    def periods(self, horizon: int, count: int, users: int, since: int | None) -> list[Period]:
        """Oldest first: `count` of them, or up to three times as many if it takes that for `users`.

        With `since`, none starts before that time.
        """
        n, found, asked = len(self), list[Period](), 0
        floor = self._floor() if since is None else self.up_to(since)
        in_the_last = n - self.up_to(self.times[-1] - horizon)
        most = int(np.clip(1.25 * in_the_last, USUAL_PERIOD * n, LARGEST_PERIOD * n)) + 1
        # In a log of anonymous sessions nobody returns, and periods are for whoever comes.
        returning = self.users_in(int((1 - LARGEST_PERIOD) * n), n, True) >= FEWEST_USERS
        stop = n
        while stop > max(floor, 0) and len(found) < 3 * count:
            is_usual = len(found) < count and stop > (1 - USUAL_REPLAY) * n
            cuts = sum(period.n_cuts for period in found)
            is_far = (
                len(found) >= LEAST_PERIODS and cuts >= ENOUGH_CUTS and stop < (1 - FAR_REPLAY) * n
            )
            if is_far or (
                not is_usual and len(found) >= min(count, FEWEST_PERIODS) and asked >= users
            ):
                break
            end = self.times[stop - 1]
            first = self._start_of(max(self.up_to(end - horizon), stop - most))
            while first > floor and self.users_in(first, stop, returning) < FEWEST_USERS:
                first = self._start_of(max(0, first - 1 - (stop - first) // 2))
            if since is not None:
                first = max(first, floor)
            if first < max(floor, 1) or not self.is_target[first:stop].any():
                break
            asked += self.users_in(first, stop, returning)
            cut = since if since is not None and first == floor else int(self.times[first - 1])
            found.append(
                Period(
                    cut,
                    int(end) if found else self.end,
                    self._inner(first, stop, count // FEWEST_PERIODS),
                )
            )
            stop = first
        return found[::-1]

    def _inner(self, first: int, stop: int, most: int) -> tuple[int, ...]:
        count = min(most, round((stop - first) / (CUT_EVERY * len(self))))
        starts = {self._start_of(first + (stop - first) * n // count) for n in range(1, count)}
        return tuple(int(self.times[start - 1]) for start in sorted(starts - {first}))

    def _start_of(self, place: int) -> int:
        """No cut parts rows that share a time."""
        return int(self.times.searchsorted(self.times[place]))

    def _floor(self) -> int:
        """The fewest rows before a cut. Members need some users with several targets."""
        targets = np.flatnonzero(self.is_target)
        order = targets[np.argsort(self.users[targets], kind="stable")]
        users = self.users[order]
        is_second = np.arange(len(users)) - users.searchsorted(users) == 1
        seconds = np.sort(order[is_second])
        if len(seconds) < FEWEST_LEARNERS:
            return len(self)
        return max(int((1 - MOST_REPLAYED) * len(self)), int(seconds[FEWEST_LEARNERS - 1]) + 1)
