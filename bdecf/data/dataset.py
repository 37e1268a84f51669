"""Ratings in one canonical form, whatever file they came from."""

import hashlib
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bdecf.data.public import PUBLIC_SETS, is_public, public_ratings
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.reading.columns import HISTORY, RATINGS
from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions, Source
from bdecf.io.reading.raw import counted, shown
from bdecf.io.reading.reader import Reader

NEW_USER = "new"


@dataclass(frozen=True, eq=False)
class Dataset:
    """One row for each (user, item) pair, sorted by user number and then item number.

    Both vocabularies are sorted by id, so nothing here depends on the order of the input.
    """

    users: Vocabulary
    items: Vocabulary
    user_nums: NDArray[np.int32]
    item_nums: NDArray[np.int32]
    ratings: NDArray[np.float32] | None = None
    """NaN means "seen, not rated"."""
    times: NDArray[np.int64] | None = None
    """Microseconds since 1970, in UTC."""
    columns: dict[str, str] = field(default_factory=dict)
    """The column taken for each role: user, item, rating and time."""
    notes: list[str] = field(default_factory=list)
    """What was merged, skipped or assumed, as sentences for the user."""

    def __len__(self) -> int:
        return len(self.user_nums)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the ids, ratings and times, and of nothing else."""
        digest = hashlib.sha256()
        for ids in (self.users.ids, self.items.ids):
            digest.update(f"{len(ids)};".encode())
            digest.update(pc.binary_length(ids).to_numpy().tobytes())
            digest.update("".join(ids.to_pylist()).encode())
        for values in (self.user_nums, self.item_nums, self.ratings, self.times):
            digest.update(f"{None if values is None else len(values)};".encode())
            if values is not None:
                digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:16]

    def summary(self) -> dict[str, Any]:
        """What was read, ready for JSON. A range is None where there are no such values."""
        rating_range = time_range = None
        if self.ratings is not None and not np.isnan(self.ratings).all():
            # Going through text gives 0.1, where a cast gives 0.10000000149.
            rating_range = [float(str(end(self.ratings))) for end in (np.nanmin, np.nanmax)]
        if self.times is not None and len(self):
            ends = np.array([self.times.min(), self.times.max()], "datetime64[us]")
            time_range = np.datetime_as_string(ends, unit="s", timezone="UTC").tolist()
        return {
            "users": len(self.users),
            "items": len(self.items),
            "rows": len(self),
            "columns": dict(self.columns),
            "rating_range": rating_range,
            "time_range": time_range,
            "notes": list(self.notes),
            "fingerprint": self.fingerprint,
        }


def columns_taken(summary: dict[str, Any]) -> str:
    return ", ".join(f"{role} from {name!r}" for role, name in summary["columns"].items())


def read_dataset(source: Source, options: ReadOptions = DEFAULT_OPTIONS) -> Dataset:
    """Read ratings from a file, a folder of Parquet files, a frame, or a public set's name."""
    if is_public(source):
        source = public_ratings(str(source))
    elif isinstance(source, str) and source == Path(source).stem and not os.path.lexists(source):
        raise InputError(
            f"There is no file or public set {source!r}. "
            f"The public sets are {', '.join(PUBLIC_SETS)}."
        )
    return _assemble(Reader(source, RATINGS, options))


def read_history(source: Source, options: ReadOptions = DEFAULT_OPTIONS) -> Dataset:
    """Read ratings in which the user column is optional. Without it, the one user is "new"."""
    reader = Reader(source, HISTORY, options)
    history = _assemble(reader)
    reader.log_notes()
    return history


def _assemble(reader: Reader) -> Dataset:
    if "user" in reader.columns:
        user_ids, user_nums = reader.encoded_ids("user")
    else:
        user_ids, user_nums = pa.array([NEW_USER]), np.zeros(reader.row_count, np.int32)
    item_ids, item_nums = reader.encoded_ids("item")
    ratings, times = reader.ratings(), reader.times()

    rows = _rows_to_keep(user_nums, item_nums, ratings, times)
    # One at a time, so that only one column is ever held twice.
    user_nums = user_nums[rows]
    item_nums = item_nums[rows]
    ratings = None if ratings is None else ratings[rows]
    times = None if times is None else times[rows]

    notes = reader.notes
    if merged := reader.row_count - len(rows):
        rules = {"the latest": times, "the higher rating": ratings}
        rule = ", then ".join(rule for rule, values in rules.items() if values is not None)
        notes.append(f"Merged {counted(merged, 'repeated row')}, keeping {rule or 'one of each'}.")
    if ratings is not None and (unrated := int(np.isnan(ratings).sum())):
        notes.append(f'Took {counted(unrated, "row")} as "seen, not rated".')
    for role, ids in (("user", user_ids), ("item", item_ids)):
        if pc.all(pc.match_substring_regex(ids, r"^\d+\.0$")).as_py():
            notes.append(f"Ids are exact text, so {role}s such as {shown(ids[0])} keep their .0.")
    # Where many are negative, that is the scale.
    if ratings is not None and 0 < (negative := int((ratings < 0).sum())) < len(ratings) / 4:
        notes.append(
            f"Found {counted(negative, 'rating')} below 0. For returns or dislikes, pass "
            '--set min_rating=0, and for "not rated", --unrated.'
        )
    users, items = Vocabulary(user_ids), Vocabulary(item_ids)
    return Dataset(users, items, user_nums, item_nums, ratings, times, reader.columns, notes)


def _rows_to_keep(
    user_nums: NDArray[np.int32],
    item_nums: NDArray[np.int32],
    ratings: NDArray[np.float32] | None,
    times: NDArray[np.int64] | None,
) -> NDArray[np.intp]:
    """One row for each pair, in sorted order: the latest, and then the highest rated."""
    pairs = user_nums.astype(np.int64)
    pairs <<= 32
    pairs |= item_nums
    order = np.argsort(pairs)
    pairs.sort()
    is_last = np.append(pairs[1:] != pairs[:-1], True)
    if is_last.all():
        return order
    # Sorting by several keys is slow, so it is kept to the pairs that repeat.
    is_repeated = ~is_last | ~np.roll(is_last, 1)
    rows = order[is_repeated]
    keys: list[NDArray[Any]] = []
    if ratings is not None:
        keys.append(np.nan_to_num(ratings[rows], nan=-np.inf))
    if times is not None:
        keys.append(times[rows])
    order[is_repeated] = rows[np.lexsort([*keys, pairs[is_repeated]])]
    return order[is_last]
