"""Rows as they stood at an earlier time, before later rows replaced some or took them back."""

import numpy as np

from bdecf.data.dataset import Dataset
from bdecf.data.interactions import Interactions


def revised(log: Dataset, settled: Dataset) -> Dataset | None:
    """Of a raw log, the rows of the users whose rows were changed by settling, if there are any."""
    if log.kinds is not None:  # even the order of a basket's rows depends on a pair's later ones
        return log
    before, after = (np.bincount(x.user_nums, minlength=len(log.users)) for x in (log, settled))
    return log.take((before != after)[log.user_nums]) if len(log) != len(settled) else None


def rows_up_to(time: int, rows: Interactions, raw: Dataset | None, seed: int) -> Interactions:
    """`raw` is `revised`, in the numbering of `rows`. Only users who go on are settled again."""
    assert rows.times is not None
    kept = rows.keep(rows.times <= time)
    if raw is None or raw.times is None or not (is_later := raw.times > time).any():
        return kept
    goes_on = np.bincount(raw.user_nums[is_later], minlength=rows.n_users) > 0
    again = Interactions.from_dataset(raw.take(goes_on[raw.user_nums] & ~is_later).settled(), seed)
    users = np.arange(rows.n_users)
    return Interactions.stacked([kept, again]).select(users + rows.n_users * goes_on).compact()
