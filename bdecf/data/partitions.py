"""Users' rows in files, of which a process holds only one or two.

A partition is a Parquet file with a line for each user, sorted by id, and a list in each other
column. Its row groups are small, so one user's row is fetched without the rest. It has the users of
one range of keys. A key is a hash of the id, and in format 2 the id itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bdecf.data.interactions import Interactions
from bdecf.data.population import Rest
from bdecf.data.seeds import hash_ids
from bdecf.data.tally import COLUMNS
from bdecf.data.vocabulary import Vocabulary
from bdecf.io.files import replacing
from bdecf.io.parts import Stored, checksum
from bdecf.io.reading.parquet import open_parquet
from bdecf.io.reading.reader import readable

GROUP_ROWS = 1 << 16


def user_lots(users: Vocabulary) -> np.ndarray:
    """A number in [0, 1) for each. Samples and partitions go by it, so both last as data grows."""
    return (hash_ids(users, 0) >> np.uint64(32)) / 2**32


def _hashed_keys(users: Vocabulary) -> list[str]:
    return [f"{key:016x}" for key in hash_ids(users, 0).tolist()]


def to_arrow(column: np.ndarray) -> pa.Array:
    if column.ndim == 1:
        return pa.array(column)
    return pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1])


def from_arrow(column: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(column.type):
        return column.flatten().to_numpy().reshape(-1, column.type.list_size)
    return column.to_numpy()


class UserRows(NamedTuple):
    users: Vocabulary
    rows: Interactions

    def select(self, nums: np.ndarray) -> "UserRows":
        return UserRows(Vocabulary(self.users.take(nums)), self.rows.select(nums).compact())


def joined(parts: list[UserRows]) -> UserRows:
    """The parts have different users."""
    rows = Interactions.stacked([part.rows for part in parts])
    return UserRows(Vocabulary(pa.concat_arrays([part.users.ids for part in parts])), rows)


@dataclass(frozen=True)
class Partition:
    stored: Stored
    first: str  # its lowest key

    @classmethod
    def written(cls, given: UserRows, path: Path) -> "Partition":
        order = pc.sort_indices(given.users.ids).to_numpy().astype(np.int64)
        users, rows = given.select(order[given.rows.lengths[order] > 0])
        bounds, arrays = np.append(0, rows.stops), rows.to_arrays()
        lists = {
            name: pa.LargeListArray.from_arrays(bounds, to_arrow(arrays[name]))
            for name in ("items", *COLUMNS)
            if name in arrays
        }
        table = pa.table({"user": users.ids} | lists)
        group = max(1, GROUP_ROWS * rows.n_users // len(rows))
        with replacing(path) as partial_file:
            pq.write_table(
                table, partial_file, group, use_dictionary=False, write_page_checksum=True
            )
            return cls(Stored(path, checksum(partial_file)), min(_hashed_keys(users)))

    def beyond(self, held: UserRows) -> UserRows:
        """Its users who are not held."""
        found = self.read(held.rows)
        return found.select(np.flatnonzero(held.users.nums(found.users.ids) < 0))

    def read(self, like: Interactions, ids: list[str] | None = None) -> UserRows:
        """All its users, or those that it has of `ids`. `like` gives the catalogue and events."""
        with readable(self.stored.file), open_parquet(self.stored.file) as file:
            groups = list(range(file.num_row_groups))
            if ids is not None:
                firsts = [file.metadata.row_group(n).column(0).statistics.min for n in groups]
                groups = np.unique(range_of(firsts, ids)).tolist()
            table = file.read_row_groups(groups, use_threads=False)
        users = Vocabulary(table["user"])
        lists = {name: table[name].combine_chunks() for name in table.column_names[1:]}
        bounds = lists["items"].offsets.to_numpy()
        arrays = {name: from_arrow(own.values) for name, own in lists.items()}
        arrays |= {"starts": bounds[:-1], "stops": bounds[1:]}
        found = UserRows(users, Interactions.from_arrays(arrays, like.n_items, like.events))
        return found if ids is None else found.select((nums := users.nums(ids))[nums >= 0])


def range_of(firsts: list[str], ids: list[str]) -> np.ndarray:
    """For each id, the last range that starts at or before it; or else the first.

    >>> range_of(["b", "d"], ["a", "b", "c", "d"]).tolist()
    [0, 0, 0, 1]
    """
    return np.searchsorted(np.array(firsts[1:], object), np.array(ids, object), "right")


@dataclass(frozen=True)
class Partitions:
    """The users that a model does not hold. If it has come to hold one too, its own row counts."""

    parts: tuple[Partition, ...]
    n_users: int  # that only these have
    by_hash: bool = False

    def fetch(self, held: UserRows, ids: pa.Array) -> list[UserRows]:
        """Those of these users that are not held, and are here."""
        distinct = ids.unique()
        wanted = distinct.filter(held.users.nums(distinct) < 0)
        keys = _hashed_keys(Vocabulary(wanted)) if self.by_hash else wanted.to_pylist()
        numbers = range_of([part.first for part in self.parts], keys)
        return [
            self.parts[number].read(held.rows, wanted.filter(numbers == number).to_pylist())
            for number in np.unique(numbers)
        ]

    def each(self, held: UserRows) -> Iterator[UserRows]:
        return (part.beyond(held) for part in self.parts)

    def rest(self, held: UserRows) -> Rest:
        like = UserRows(held.users, held.rows.emptied())
        return Rest(tuple(partial(_rows_beyond, part, like) for part in self.parts))

    def less(self, users: int) -> "Partitions":
        return replace(self, n_users=self.n_users - users)


def _rows_beyond(part: Partition, held: UserRows) -> Interactions:
    return part.beyond(held).rows
