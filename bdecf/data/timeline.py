"""The data's own time scales. Times and gaps are in microseconds."""

from dataclasses import dataclass

import numpy as np

from bdecf.data.interactions import Interactions

SAMPLE_RATINGS = 1_000_000
# Gaps fall into two kinds, within a visit and between visits, if their means are this far apart.
BIMODAL_RATIO = 100
# Times before 1973 may be mere counts. If this share of the users also starts at one and the same
# count, they are places in each user's own sequence.
FIRST_DATE, COMMON_START = 10**14, 0.5
DAY = 86_400 * 10**6
VISIT_PAUSE = 30 * 60 * 10**6  # a longer one ends a visit, as `visit_probability` counts them


@dataclass(frozen=True)
class Timeline:
    """What a model knows of time."""

    start: int  # of the training rows
    end: int
    session_gap: float  # a longer pause starts a new visit
    delay: float  # from the end to a typical user's next visit
    # If the log was replayed: how long lists live, and the rows that came in an average period.
    horizon: float | None = None
    period_rows: float | None = None


@dataclass(frozen=True, eq=False)
class Context:
    """When and where some users' lists are shown, and where their rows came from."""

    times: np.ndarray | None = None  # (users,), NaN where the time is unknown
    # Each list is for the user's next visit after the data ends, whether or not its time is known.
    later: bool = False
    # The rows are histories that were passed in. Such users have only reached that length, while
    # a known user with a short row has stopped there, and is easier to predict.
    newcomers: bool = False
    values: np.ndarray | None = None  # (users, columns) tokens; the rows fill in any blanks

    def select(self, users: np.ndarray | slice) -> "Context":
        if self.times is None and self.values is None:
            return self
        times, values = (None if x is None else x[users] for x in (self.times, self.values))
        return Context(times, self.later, self.newcomers, values)


NEXT = Context()


def has_calendar(rows: Interactions) -> bool:
    """Whether different users' times can be compared, as dates can and places in a list cannot."""
    if rows.times is None:
        return False
    filled = rows.lengths > 0
    firsts, lasts = rows.times[rows.starts[filled]], rows.times[rows.stops[filled] - 1]
    if firsts.min() == lasts.max():
        return False
    return bool(np.median(lasts) > FIRST_DATE or (firsts == firsts.min()).mean() < COMMON_START)


def positive_gaps(rows: Interactions) -> np.ndarray:
    """Between one row of a user's and their next, for a sample of the users."""
    assert rows.times is not None
    users, places = rows.select(slice(None, None, 1 + len(rows) // SAMPLE_RATINGS)).entries()
    gaps = np.diff(rows.times[places])[np.diff(users) == 0]
    return gaps[gaps > 0].astype(float)


def session_gap(gaps: np.ndarray) -> float:
    """The pause that best parts short gaps from long ones: Otsu's threshold on their logarithms.

    If they are all of one kind, as with dates that have no time of day, any gap starts a visit.

    >>> round(session_gap(np.array([5.0, 10, 20, 50_000, 90_000])))
    1000
    >>> session_gap(np.array([1.0, 2, 7, 30]))
    0.0
    """
    logs = np.sort(np.log(gaps))
    if len(logs) < 2:
        return 0.0
    below = np.arange(1, len(logs))
    short = logs.cumsum()[:-1] / below
    long = (logs.sum() - short * below) / below[::-1]
    best = np.argmax(below * below[::-1] * (long - short) ** 2)
    if long[best] - short[best] < np.log(BIMODAL_RATIO):
        return 0.0
    return float(np.exp(logs[best : best + 2].mean()))


def last_times(rows: Interactions) -> np.ndarray:
    """Of each user's latest row; NaN for a row that is empty or has no times."""
    if rows.times is None or not len(rows.times):
        return np.full(rows.n_users, np.nan)
    return np.where(rows.lengths > 0, rows.times[rows.stops - 1], np.nan)


def visit_starts(rows: Interactions, by_basket: np.ndarray | bool = False) -> np.ndarray:
    """For every row in row order, whether a visit starts with it, or `by_basket` a basket."""
    assert rows.times is not None
    users, places = rows.entries()
    starts = np.diff(rows.times[places], prepend=0) > np.where(by_basket, 0, VISIT_PAUSE)
    return starts | (np.diff(users, prepend=-1) > 0)


def in_first_visit(rows: Interactions) -> np.ndarray:
    """For every row in row order. Without times, a user's rows are all one visit."""
    if rows.times is None:
        return np.ones(len(rows), bool)
    visits, users = visit_starts(rows).cumsum(), rows.entries()[0]
    return visits == visits[users.searchsorted(users)]


def shown_time(time: int) -> str:
    """
    >>> shown_time(86_400 * 10**6)
    '1970-01-02T00:00:00Z'
    """
    return str(np.datetime_as_string(np.datetime64(int(time), "us"), "s", "UTC"))
