"""Bringing ratings from another table into a numbering that already exists."""

from dataclasses import replace

import numpy as np

from bdecf.data.dataset import Dataset
from bdecf.data.interactions import Interactions
from bdecf.data.vocabulary import Vocabulary

SECOND = 1_000_000


def pair_keys(user_nums: np.ndarray, item_nums: np.ndarray) -> np.ndarray:
    return user_nums.astype(np.int64) << 32 | item_nums


def renumbered(dataset: Dataset, users: Vocabulary, items: Vocabulary) -> Dataset:
    """The ratings under these vocabularies, less any whose user or item is not in them."""
    user_nums = users.nums(dataset.users.ids)[dataset.user_nums]
    item_nums = items.nums(dataset.items.ids)[dataset.item_nums]
    moved = replace(dataset, users=users, items=items, user_nums=user_nums, item_nums=item_nums)
    known = np.flatnonzero((user_nums >= 0) & (item_nums >= 0))
    return _take(moved, known[np.argsort(pair_keys(user_nums, item_nums)[known])])


def merged(base: Dataset, fresh: Dataset) -> Dataset:
    """Both tables' ratings, under `fresh`'s vocabularies, which must extend `base`'s.

    A pair in both takes its fresh values. The result has the columns that `base` has: fresh
    rows without times count as the latest, and those without ratings as seen but not rated.
    """
    ratings = times = None
    if base.ratings is not None:
        unrated = np.full(len(fresh), np.nan, np.float32)
        ratings = np.append(unrated if fresh.ratings is None else fresh.ratings, base.ratings)
    if base.times is not None:
        latest = np.full(len(fresh), base.times.max() + SECOND)
        times = np.append(latest if fresh.times is None else fresh.times, base.times)
    user_nums = np.append(fresh.user_nums, base.user_nums)
    item_nums = np.append(fresh.item_nums, base.item_nums)
    both = Dataset(
        fresh.users, fresh.items, user_nums, item_nums, ratings, times, base.columns, base.notes
    )
    return _take(both, np.unique(pair_keys(user_nums, item_nums), return_index=True)[1])


def as_dataset(rows: Interactions, users: Vocabulary, items: Vocabulary) -> Dataset:
    """The same ratings as a table, sorted by user only."""
    rows = rows.keep()
    user_nums = np.repeat(np.arange(rows.n_users, dtype=np.int32), rows.lengths)
    return Dataset(users, items, user_nums, rows.items, rows.ratings, rows.times)


def _take(dataset: Dataset, rows: np.ndarray) -> Dataset:
    return replace(
        dataset,
        user_nums=dataset.user_nums[rows],
        item_nums=dataset.item_nums[rows],
        ratings=None if dataset.ratings is None else dataset.ratings[rows],
        times=None if dataset.times is None else dataset.times[rows],
    )
