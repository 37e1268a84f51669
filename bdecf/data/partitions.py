"""Users' rows in files, each for a range of ids, of which a process holds only one or two.

A partition is a Parquet file with a line for each user, sorted by id, and a list in each other
column. Its row groups are small, so one user's row is fetched without the rest.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bdecf.data.interactions import Interactions
from bdecf.data.tally import VALUES
from bdecf.data.vocabulary import Vocabulary
from bdecf.io.files import replacing
from bdecf.io.parts import Stored, checksum
from bdecf.io.reading.parquet import open_parquet
from bdecf.io.reading.reader import readable

GROUP_ROWS = 1 << 16
COLUMNS = ("items", *VALUES)


class UserRows(NamedTuple):
    users: Vocabulary
    rows: Interactions

    def select(self, nums: np.ndarray) -> "UserRows":
        return UserRows(Vocabulary(self.users.take(nums)), self.rows.select(nums).compact())

    def write(self, path: Path) -> Stored:
        rows = self.rows.compact()
        bounds, arrays = np.append(0, rows.stops), rows.to_arrays()
        lists = {
            x: pa.LargeListArray.from_arrays(bounds, arrays[x]) for x in COLUMNS if x in arrays
        }
        table = pa.table({"user": self.users.ids} | lists)
        group = max(1, GROUP_ROWS * rows.n_users // max(1, len(rows)))
        with replacing(path) as partial:
            pq.write_table(table, partial, group, use_dictionary=False, write_page_checksum=True)
            return Stored(path, checksum(partial))


def joined(parts: list[UserRows]) -> UserRows:
    """The parts have different users."""
    compact = [part.rows.compact() for part in parts]
    arrays = [rows.to_arrays() for rows in compact]
    columns = {x: np.concatenate([own[x] for own in arrays]) for x in COLUMNS if x in arrays[0]}
    lengths = np.concatenate([rows.lengths for rows in compact])
    bounds = {"starts": lengths.cumsum() - lengths, "stops": lengths.cumsum()}
    rows = Interactions.from_arrays(columns | bounds, compact[0].n_items, compact[0].events)
    return UserRows(Vocabulary(pa.concat_arrays([part.users.ids for part in parts])), rows)


@dataclass(frozen=True)
class Partition:
    stored: Stored
    first_user: str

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
        arrays = {name: own.values.to_numpy() for name, own in lists.items()}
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

    def fetch(self, held: UserRows, ids: pa.Array) -> list[UserRows]:
        """Those of these users that are not held, and are here."""
        distinct = ids.unique()
        wanted = distinct.filter(held.users.nums(distinct) < 0)
        numbers = range_of([part.first_user for part in self.parts], wanted.to_pylist())
        return [
            self.parts[number].read(held.rows, wanted.filter(numbers == number).to_pylist())
            for number in np.unique(numbers)
        ]

    def each(self, held: UserRows) -> Iterator[UserRows]:
        for part in self.parts:
            found = part.read(held.rows)
            yield found.select(np.flatnonzero(held.users.nums(found.users.ids) < 0))

    def less(self, users: int) -> "Partitions":
        return replace(self, n_users=self.n_users - users)


@dataclass(frozen=True, eq=False)
class Stream:
    """Further rows that a fit may learn from, a partition at a time."""

    load: Callable[[int], Interactions]
    learnable: list[int]  # for each partition, its users with two rows or more
    item_counts: np.ndarray
    successes: np.ndarray  # (items,)
    n_users: int

    def without(self, items: np.ndarray) -> "Stream":
        """For counting only: with no count for the items of this mask."""
        return replace(self, item_counts=self.item_counts * ~items)


def all_counts(rows: Interactions, stream: Stream | None) -> np.ndarray:
    return rows.item_counts if stream is None else rows.item_counts + stream.item_counts
