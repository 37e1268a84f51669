"""One user's burst, as of a crawler or an import, is not what the crowd is doing."""

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.data.keys import pair_keys
from bdecf.data.timeline import DAY

FEWEST_ROWS, MOST_SHARE = 100, 0.001


def burst_limit(rows: int) -> int:
    """What one user's day counts for, in a log of this many rows."""
    return max(FEWEST_ROWS, int(MOST_SHARE * rows))


def without_bursts(rows: Interactions, most: int) -> Interactions:
    """For counts and clocks. A user's day with too many rows keeps some, evenly spread."""
    assert rows.times is not None
    users, places = rows.select(np.flatnonzero(rows.lengths > most)).entries()
    days = rows.times[places] // DAY
    keys = pair_keys(users, days - days.min(initial=0))
    firsts = keys.searchsorted(keys)
    sizes = keys.searchsorted(keys, "right") - firsts
    if not (dropped := (np.arange(len(keys)) - firsts) * most % sizes >= most).any():
        return rows
    kept = np.ones(len(rows.times), bool)
    kept[places[dropped]] = False
    return rows.keep(kept)
