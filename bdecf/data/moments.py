"""What the stack and the calibrator know of the moment at which each list is shown."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.data.timeline import Context, Timeline, last_times


class Situation(IntEnum):
    """Each is calibrated on examples of its own."""

    NEXT = 0  # a known user's next row
    NEWCOMER = 1  # the next row after a history that was passed in
    LATER = 2  # a user's return after the data ends


class Moments(NamedTuple):
    """Every field has a value for each user."""

    times: np.ndarray | None  # NaN where it is unknown
    situations: np.ndarray
    told: np.ndarray  # 1 where the gap since the user's latest row is known
    log_gaps: np.ndarray


def moments(rows: Interactions, context: Context, timeline: Timeline | None) -> Moments:
    """Without a timeline, a model takes no notice of when a list is shown."""
    situation = Situation.NEWCOMER if context.newcomers else Situation.NEXT
    situations = np.full(rows.n_users, int(situation))
    if timeline is None or (context.times is None and not context.later):
        return Moments(None, situations, np.zeros(rows.n_users), np.zeros(rows.n_users))
    last = last_times(rows)
    times = np.full(rows.n_users, np.nan) if context.times is None else context.times
    if context.later:
        times = np.where(np.isnan(times), np.fmax(last, timeline.end) + timeline.delay, times)
    # No example has a gap longer than the data, so a longer one would only be guessed at.
    gaps = (times - last).clip(0, timeline.end - timeline.start)
    # Folds have examples of a long gap within the data. A replay has them only among its returns.
    is_after = (times > timeline.end) | (timeline.horizon is not None)
    returns = context.later | (is_after & (gaps > timeline.session_gap))
    situations[returns & (rows.lengths > 0)] = Situation.LATER
    log_gaps = np.log1p(np.nan_to_num(gaps) / (timeline.session_gap or timeline.delay))
    return Moments(times, situations, 1.0 - np.isnan(gaps), log_gaps)
