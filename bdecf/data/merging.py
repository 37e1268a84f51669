"""Bringing ratings from another table into a numbering that already exists."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from bdecf.data.dataset import Dataset
from bdecf.data.interactions import Interactions
from bdecf.data.keys import hashed, pair_keys, row_keys
from bdecf.data.returns import undoing
from bdecf.data.tally import COLUMNS, TOKENS
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError

SECOND = 1_000_000


def keys_of(dataset: Dataset) -> np.ndarray:
    """As `Interactions.keys`."""
    return row_keys(dataset.user_nums, dataset.item_nums, dataset.arrays, dataset.events)


def renumbered(dataset: Dataset, users: Vocabulary, items: Vocabulary) -> Dataset:
    """The ratings under these vocabularies, less any whose user or item is not in them."""
    user_nums = users.nums(dataset.users.ids)[dataset.user_nums]
    item_nums = items.nums(dataset.items.ids)[dataset.item_nums]
    moved = replace(dataset, users=users, items=items, user_nums=user_nums, item_nums=item_nums)
    known = np.flatnonzero((user_nums >= 0) & (item_nums >= 0))
    pairs = pair_keys(user_nums[known], item_nums[known])
    return moved.take(known[np.argsort(pairs, kind="stable")])


def shaped_like(fresh: Dataset, base: Dataset | Interactions) -> Dataset:
    """Rows for a model that was trained on `base`: with kinds and weights if, and only if, it was.

    A row without a kind is of the strongest, and one without a weight has the median.
    """
    for name, flag in (("kinds", "--event-column"), ("weights", "--weight-column")):
        if getattr(fresh, name) is not None and getattr(base, name) is None:
            raise InputError(f"The model was trained without {flag}, so it cannot read one.")
    if base.kinds is not None and fresh.kinds is None:
        kind = base.events.strongest
        note = f"Found no event column, so every row counts as {list(base.events.kinds)[kind]!r}."
        notes = [*fresh.notes, note] if (base.events.weights > 0).sum() > 1 else fresh.notes
        fresh = replace(fresh, kinds=np.full(len(fresh), kind, np.int8), notes=notes)
    if base.weights is not None and fresh.weights is None:
        weights = np.full(len(fresh), _typical(base.weights), np.float32)
        note = "Found no weight column, so every row has the median weight."
        fresh = replace(fresh, weights=weights, notes=[*fresh.notes, note])
    return replace(fresh, events=base.events)


def merged(base: Dataset, fresh: Dataset) -> Dataset:
    """Both tables' rows, under `fresh`'s vocabularies, which must extend `base`'s.

    A row in both takes its fresh values, unless the other is of a stronger kind. The result has
    the columns that `base` has: fresh rows without times count as the latest, and those without
    ratings as seen but not rated.
    """
    fresh = completed(fresh, base)
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(fresh, name), own]) for name, own in base.arrays.items()
    }
    both = replace(base, users=fresh.users, items=fresh.items, **columns)
    if base.events.repeats and base.times is None:  # nothing shows that an event is a known one
        return both.settled()
    keys = np.append(keys_of(fresh), keys_of(base))
    if both.kinds is not None and not base.events.sequences:
        keys = np.column_stack([keys, both.kinds])
    firsts = np.unique(keys, return_index=True, axis=0 if keys.ndim > 1 else None)[1]
    return both.take(firsts).settled()


def appended(old: Dataset, new: Dataset) -> Dataset:
    """A raw log of both, which have the same columns. A row that is in both has its new values."""
    users = Vocabulary(pa.concat_arrays([old.users.ids, new.users.ids]).unique().sort())
    items = old.items.extended(new.items.ids)
    old, new = renumbered(old, users, items), renumbered(new, users, items)
    if new.times is not None and (is_return := undoing(new.arrays, new.events)).any():
        # Where the two overlap, a return has already taken its purchase back, and left no row.
        overlap = new.times <= new.times[np.isin(_events(new), _events(old))].max(initial=-(2**62))
        pairs = pair_keys(new.user_nums, new.item_nums)
        new = new.take(~(overlap & np.isin(pairs, pairs[overlap & is_return])))
    old = old.take(~np.isin(_events(old), _events(new)))
    old = with_tokens_of(old, new if new.orders is not None else old)
    new = with_tokens_of(new, old)
    columns: dict[str, Any] = {x: np.concatenate([y, new.arrays[x]]) for x, y in old.arrays.items()}
    return replace(new, **columns)


def _events(rows: Dataset) -> np.ndarray:
    """As `keys_of`, where even a pair that may have one row is another event at another time."""
    keys = keys_of(rows)
    return keys if rows.events.sequences else hashed(keys, rows.times, rows.kinds)


def completed(fresh: Dataset, base: Dataset) -> Dataset:
    """With the very columns that `base` has, as `merged` fills them."""
    ratings = times = None
    if base.ratings is not None:
        unrated = np.full(len(fresh), np.nan, np.float32)
        ratings = unrated if fresh.ratings is None else fresh.ratings
    if base.times is not None:
        latest = np.full(len(fresh), base.times.max(initial=0) + SECOND)
        times = latest if fresh.times is None else fresh.times
    return replace(with_tokens_of(shaped_like(fresh, base), base), ratings=ratings, times=times)


def with_tokens_of(fresh: Dataset, base: Dataset) -> Dataset:
    """With blanks for the context columns and orders that only `base` has, and with no others."""
    tokens: dict[str, Any] = dict.fromkeys(TOKENS)
    for name in TOKENS & base.arrays.keys():
        tokens[name] = np.zeros((len(fresh), *getattr(base, name).shape[1:]), np.uint32)
        if (own := getattr(fresh, name)) is not None:
            tokens[name][tuple(map(slice, own.shape))] = own
    return replace(fresh, **tokens)


def as_dataset(rows: Interactions, users: Vocabulary, items: Vocabulary) -> Dataset:
    """The same ratings as a table, sorted by user only."""
    rows = rows.keep()
    user_nums = np.repeat(np.arange(rows.n_users, dtype=np.int32), rows.lengths)
    values = {name: getattr(rows, name) for name in COLUMNS}
    return Dataset(users, items, user_nums, rows.items, events=rows.events, **values)


def _typical(weights: np.ndarray) -> float:
    return float(np.median(weights[:: 1 + len(weights) // 100_000])) if len(weights) else 1.0
