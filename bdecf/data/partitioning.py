"""Reading data that no one process could hold, into partitions by user. Each step is many tasks.

1. Each piece of the source is checked, and gives its items and a few of its users' ids.
2. It is read again, and its rows are written to the ranges of ids that those users mark off.
3. Each range is de-duplicated and sorted. A random share of its users goes to the sample.

The rules are those of `read_dataset`. Every task writes whole files under fixed names, so one that
is run again changes nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bdecf.data.dataset import Dataset, deduplicated, for_events, numbered_kinds, read_columns
from bdecf.data.events import Events
from bdecf.data.interactions import Interactions
from bdecf.data.merging import as_dataset
from bdecf.data.partitions import Partition, Partitions, UserRows, joined, range_of
from bdecf.data.seeds import derive_seed, hash_ids
from bdecf.data.tally import VALUES, Tally, decimal_id
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.files import replacing
from bdecf.io.reading.columns import RATINGS
from bdecf.io.reading.options import ReadOptions, Source
from bdecf.io.reading.parquet import Piece, open_parquet, parquet_files
from bdecf.io.reading.reader import Reader, Skipped
from bdecf.io.reading.values import encode_ids
from bdecf.io.remote import remove_folder

T = TypeVar("T")
MARKS = 64  # users' ids that are drawn for each partition, to find its range
NO_ROWS = np.empty(0, np.int64)


class Mapper(Protocol):
    def __call__(self, function: Callable[[Any], T], values: Sequence[Any], /) -> Iterable[T]:
        """As `map`, on any machines."""


class Partitioned(NamedTuple):
    sample: Dataset  # of whole users, with every item
    partitions: Partitions | None  # all other users
    summary: dict[str, Any]  # of all rows


class Checked(NamedTuple):
    """Of one piece."""

    label: str
    rows: int
    columns: dict[str, str]
    notes: list[str]
    skipped: list[Skipped]
    items: pa.Array
    kinds: pa.Array | None
    marks: list[str]


class Sorted(NamedTuple):
    """Of one range."""

    tally: Tally
    decimal_id: str | None
    sample: Partition | None
    rest: Partition | None


@dataclass(frozen=True, eq=False)
class Partitioner:
    folder: Path  # which every machine can reach
    size: int  # rows in a partition, and in the sample
    options: ReadOptions
    events: Events
    seed: int
    # Known after the first step.
    items: Vocabulary | None = None
    firsts: Sequence[str] = ()  # of each range

    def read(self, pieces: Sequence[Source | Piece], mapper: Mapper) -> Partitioned:
        whole = _combined(mapper(self._check, pieces))
        events = self.events
        if whole.kinds is not None:
            events = numbered_kinds(whole.kinds, events, whole.label)[0]
        firsts = sorted(set(sorted(whole.marks)[::MARKS]))
        known = replace(self, events=events, items=Vocabulary(whole.items), firsts=firsts)
        remove_folder(self.folder)
        list(mapper(known._scatter, list(enumerate(pieces))))
        ranges = list(mapper(known._sort, range(len(firsts))))
        (fingerprint,) = mapper(known._fingerprint, [[own.tally for own in ranges]])
        remove_folder(self.folder / "work")

        tally, decimals = reduce(add, (own.tally for own in ranges)), [x.decimal_id for x in ranges]
        decimal_ids = {
            "user": decimals[0] if all(decimals) else None,
            "item": decimal_id(whole.items),
        }
        summary = tally.summary(len(whole.items), whole.columns, events)
        summary["notes"] = whole.notes + tally.notes(whole.rows, decimal_ids)
        summary["fingerprint"] = fingerprint

        like = Interactions(NO_ROWS, NO_ROWS, NO_ROWS, None, None, len(whole.items), events=events)
        if not (drawn := [own.sample.read(like) for own in ranges if own.sample]):
            raise InputError("The users are too few for so small a sample. Raise partition_rows.")
        users, rows = joined(drawn)
        table = as_dataset(rows, users, Vocabulary(whole.items))
        # Sorted as a file's rows would be, since the order of a pair's events breaks ties.
        sample = deduplicated(users, table.items, _columns(table), events)
        sample = replace(sample, columns=whole.columns)
        rest = tuple(own.rest for own in ranges if own.rest)
        return Partitioned(
            sample, Partitions(rest, tally.users - len(users)) if rest else None, summary
        )

    def _open(self, piece: Source | Piece) -> Reader:
        options = for_events(self.options, self.events)
        return Reader(piece, RATINGS, options, may_be_empty=isinstance(piece, Piece))

    def _check(self, piece: Source | Piece) -> Checked:
        reader, items, kinds, marks = self._open(piece), pa.array([], pa.string()), None, []
        if reader.row_count:
            users, items, kinds, values = read_columns(reader)
            marks = users.take(values["user_nums"][:: max(1, self.size // MARKS)]).to_pylist()
        described = reader.label, reader.row_count, reader.columns, reader.notes, reader.skipped
        return Checked(*described, items, kinds, marks)

    def _scatter(self, numbered: tuple[int, Source | Piece]) -> None:
        number, reader = numbered[0], self._open(numbered[1])
        if not reader.row_count:
            return
        assert self.items is not None
        users, items, kinds, values = read_columns(reader)
        values["item_nums"] = self.items.nums(items)[values["item_nums"]]
        if kinds is not None:
            values["kinds"] = numbered_kinds(kinds, self.events, reader.label)[1][values["kinds"]]
        user_nums = values.pop("user_nums")
        ranges = range_of(list(self.firsts), users.to_pylist())[user_nums]
        order = ranges.argsort(kind="stable")
        columns = {name: column[order] for name, column in values.items() if column is not None}
        table = pa.table({"user": users.take(user_nums[order])} | columns)
        for own, first, count in zip(*np.unique(ranges[order], True, False, True), strict=True):
            _write(table.slice(first, count), self.folder / f"work/{own}/{number}.parquet")

    def _sort(self, number: int) -> Sorted:
        assert self.items is not None
        table = pa.concat_tables(map(_read, parquet_files(self.folder / f"work/{number}")))
        users, user_nums = encode_ids([table["user"].combine_chunks()], len(table))
        values = {name: table[name].to_numpy() for name in table.column_names[1:]}
        del table
        dataset = deduplicated(
            Vocabulary(users), self.items, values | {"user_nums": user_nums}, self.events
        )
        _write(pa.table(_columns(dataset)), self.folder / f"work/columns-{number}.parquet")
        _write(pa.table({"users": users}), self.folder / f"work/users-{number}.parquet")

        own = UserRows(dataset.users, Interactions.from_dataset(dataset, self.seed))
        is_drawn = hash_ids(own.users, derive_seed(self.seed, "sample")) % len(self.firsts) == 0

        def written(name: str, chosen: np.ndarray) -> Partition | None:
            if not chosen.any():
                return None
            part = own.select(np.flatnonzero(chosen))
            return Partition(
                part.write(self.folder / f"{name}-{number}.parquet"), part.users.ids[0].as_py()
            )

        parts = written("sample", is_drawn), written("rows", ~is_drawn)
        return Sorted(dataset.tally, decimal_id(users), *parts)

    def _fingerprint(self, tallies: list[Tally]) -> str:
        assert self.items is not None
        read = partial(_whole_column, self.folder / "work", [tally.users for tally in tallies])
        return reduce(add, tallies).fingerprint(self.items.ids, self.events, read)


def _combined(pieces: Iterable[Checked]) -> Checked:
    """As if the source had been one piece. Only one piece's items are held at a time."""
    whole, skipped = None, dict[str, Skipped]()
    for piece in pieces:
        for reason, rows, first in piece.skipped:
            earlier = skipped.setdefault(reason, Skipped(reason, 0, first))
            skipped[reason] = earlier._replace(rows=earlier.rows + rows)
        if whole is None or not whole.rows:
            whole = piece
        elif piece.rows:
            _check_alike(whole, piece)
            kinds = whole.kinds and pa.concat_arrays([whole.kinds, piece.kinds]).unique()
            items = pa.concat_arrays([whole.items, piece.items]).unique()
            whole.marks.extend(piece.marks)
            whole = whole._replace(rows=whole.rows + piece.rows, items=items, kinds=kinds)
    assert whole is not None
    notes = [
        *map(str, skipped.values()),
        *(x for x in whole.notes if x not in map(str, whole.skipped)),
    ]
    if not whole.rows:
        raise InputError(f"{whole.label} has no rows left. {' '.join(notes)}")
    return whole._replace(notes=notes, items=whole.items.sort())


def _check_alike(first: Checked, other: Checked) -> None:
    """What a whole column would settle, each piece has settled for itself."""
    ways = [{note for note in x.notes if note.startswith("Read ")} for x in (first, other)]
    if unlike := ways[0] ^ ways[1]:
        raise InputError(
            f'{first.label} has times of two forms: "{min(unlike)}" holds for only a part of it. '
            "Give their form with --date-format."
        )
    if unlike_roles := first.columns.items() ^ other.columns.items():
        role, name = min(unlike_roles)
        raise InputError(f"Only a part of {first.label} has {name!r} as its {role}.")


def _columns(dataset: Dataset) -> dict[str, np.ndarray]:
    names = ("user_nums", "item_nums", *VALUES)
    return {name: column for name in names if (column := getattr(dataset, name)) is not None}


def _whole_column(folder: Path, users: list[int], name: str) -> Iterator[Any]:
    for number, before in enumerate(np.cumsum([0, *users[:-1]]).tolist()):
        file = folder / f"{'users' if name == 'users' else 'columns'}-{number}.parquet"
        column = _read(file, [name])[name].combine_chunks()
        if name != "users":
            column = column.to_numpy()
        yield column + before if name == "user_nums" else column


def _write(table: pa.Table, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial_file:
        pq.write_table(table, partial_file, use_dictionary=False, write_statistics=False)


def _read(path: Path, columns: list[str] | None = None) -> pa.Table:
    with open_parquet(path) as file:
        return file.read(columns, use_threads=False)
