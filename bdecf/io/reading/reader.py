"""A source's columns by role, with every failure told in terms of the user's file."""

import logging
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from python_calamine import CalamineError

from bdecf.errors import BadValue, InputError
from bdecf.io.reading.columns import (
    ITEMS,
    RATINGS,
    Shape,
    choose_columns,
    find_label,
    listed,
    listing,
    suggests_events,
)
from bdecf.io.reading.doubts import check_id_columns, note_dates
from bdecf.io.reading.formats import open_table
from bdecf.io.reading.options import MAX_ROWS, ReadOptions, Source
from bdecf.io.reading.parquet import Piece
from bdecf.io.reading.raw import Chunk, counted, shown
from bdecf.io.reading.times import to_times
from bdecf.io.reading.values import (
    MissingValue,
    encode_ids,
    lacks_id,
    to_kinds,
    to_likes,
    to_ratings,
    to_text,
    to_weights,
)

log = logging.getLogger("bdecf")
T = TypeVar("T")

_UNREADABLE = (
    OSError,
    EOFError,
    CalamineError,
    lzma.LZMAError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def readable(label: object) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(f"{label} does not fit in memory.") from None
    except _UNREADABLE as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{label} cannot be read: {reason}") from error


class Skipped(NamedTuple):
    reason: str
    rows: int
    first: str

    def __str__(self) -> str:
        return f"Skipped {counted(self.rows, 'row')} {self.reason}, from {self.first} on."


class Reader:
    """Opens a source, settles which column is which, and reads them one at a time."""

    def __init__(
        self,
        source: Source | Piece,
        shape: Shape,
        options: ReadOptions,
        *,
        may_be_empty: bool = False,
    ) -> None:
        named = source.file if isinstance(source, Piece) else source
        with readable(named if isinstance(named, str | Path) else "The table"):
            self._table = table = open_table(source, shape, options)
        self.label, self.notes, self._options = table.label, list(table.notes), options
        self.skipped: list[Skipped] = []
        if not (table.row_count or may_be_empty):
            raise InputError(f"{table.label} has no rows: there are no {shape.noun}.")
        if table.row_count > MAX_ROWS:
            raise InputError(
                f"{table.label} has {table.row_count:,} rows, over the limit of {MAX_ROWS:,}."
            )
        with readable(table.label):
            self._positions = choose_columns(table, shape, options)
            check_id_columns(table, self._positions, shape, options)
            if not table.has_header and table.row_count:
                self._note_positions()
            if options.skip_missing_ids:
                self._skip_missing_ids()
            self._keep_likes(shape)
            if shape is not ITEMS:  # whose other columns are read too
                self._note_ignored(shape)
        if not (self.row_count or may_be_empty):
            raise InputError(f"{table.label} has no rows left. {' '.join(self.notes)}")

    @property
    def row_count(self) -> int:
        return self._table.row_count

    @property
    def columns(self) -> dict[str, str]:
        """The name of the column taken for each role."""
        return {role: self._table.names[at] for role, at in self._positions.items()}

    @property
    def names(self) -> list[str]:
        """Every column's name or, without a header, its position."""
        return self._table.names

    @property
    def has_header(self) -> bool:
        return self._table.has_header

    @property
    def listing(self) -> str:
        """The columns, as a sentence."""
        return listing(self._table)

    def log_notes(self) -> None:
        """For inputs that have no summary in which to show them."""
        for note in self.notes:
            log.info("%s: %s", self.label, note)

    def _note_positions(self) -> None:
        columns = self.columns
        taken = ", ".join(
            f"{columns[role]} as the {role} ({listed(self._table.sample(at)[:1])})"
            for role, at in self._positions.items()
        )
        note = f"Found no header, and took column {taken}."
        if {"user", "item"} <= set(columns) and not self._options.user_column:
            note += (
                " If users and items are the other way round, pass "
                f"--user-column {columns['item']} --item-column {columns['user']}."
            )
        self.notes.append(note)

    def _skip_missing_ids(self) -> None:
        for role in ("user", "item"):
            if role in self.columns:
                with self._column(role) as chunks:
                    self._leave_out(lacks_id(chunks), f"with no {role}")

    def _keep_likes(self, shape: Shape) -> None:
        at = find_label(self._table.names, shape, self._options)
        if at is None or at in self._positions.values() or "rating" in self._positions:
            return
        self._positions["label"] = at
        with self._column("label") as chunks:
            likes = to_likes(chunks)
        if likes is None:
            del self._positions["label"]
        else:
            self._leave_out(~likes, f"that column {shown(self.columns['label'])} marks as no like")

    def _leave_out(self, rows: NDArray[np.bool_], reason: str) -> None:
        if count := int(rows.sum()):
            self.skipped.append(Skipped(reason, count, self._table.place(int(rows.argmax()))))
            self.notes.append(str(self.skipped[-1]))
            self._table = self._table.only(~rows)

    def _note_ignored(self, shape: Shape) -> None:
        names, taken = self._table.names, self.columns.values()
        if ignored := [at for at, name in enumerate(names) if name and name not in taken]:
            which = listed([names[at] for at in ignored])
            self.notes.append(f"Ignored {counted(len(ignored), 'column')}: {which}.")
        if "time" in shape.roles and self._options.time_column is None:
            self.notes += note_dates(self._table, ignored)
        if shape is RATINGS and self._options.event_column is None:
            self.notes += [
                f"Column {shown(names[at])} may hold kinds of event, such as views and purchases. "
                f"To tell them apart, pass --event-column {shown(names[at])}."
                for at in ignored
                if suggests_events(names[at])
            ]

    def encoded_ids(self, role: str) -> tuple[pa.Array, NDArray[np.int32]]:
        """The distinct ids in sorted order, and each row's number among them."""
        with self._column(role) as chunks:
            return encode_ids(chunks, self.row_count)

    def ids(self, role: str) -> pa.Array:
        """Each row's id."""
        distinct, nums = self.encoded_ids(role)
        return distinct.take(nums)

    def ratings(self) -> NDArray[np.float32] | None:
        if "rating" not in self.columns:
            return None
        with self._column("rating") as chunks:
            return to_ratings(chunks, self._options.unrated)

    def kinds(self) -> tuple[pa.Array, NDArray[np.int32]] | None:
        """The distinct kinds of event, and each row's number among them."""
        if "event" not in self.columns:
            return None
        with self._column("event") as chunks:
            return to_kinds(chunks)

    def weights(self) -> NDArray[np.float32] | None:
        if "weight" not in self.columns:
            return None
        with self._column("weight") as chunks:
            return to_weights(chunks)

    def times(self) -> NDArray[np.int64] | None:
        if "time" not in self.columns:
            return None
        with self._column("time") as chunks:
            dates = self._table.is_spreadsheet or "date" in self.columns["time"].lower()
            return to_times(chunks, self._options.date_format, self.notes, dates=dates)

    def text(self, role: str) -> pa.Array | None:
        if role not in self.columns:
            return None
        with self._column(role) as chunks:
            return to_text(chunks)

    def read(self, position: int, convert: Callable[[Iterable[Chunk]], T]) -> T:
        """A column that has no role."""
        column = f"column {shown(self.names[position])}"
        try:
            with readable(f"{self.label}: {column}"):
                return convert(self._table.chunks(position))
        except BadValue as error:
            place = self._table.place(error.index)
            raise InputError(f"{self.label}: {place}, {column}: {error.problem}") from None

    @contextmanager
    def _column(self, role: str) -> Iterator[Iterable[Chunk]]:
        try:
            with readable(f"{self.label}: column {shown(self.columns[role])}"):
                yield self._table.chunks(self._positions[role])
        except BadValue as error:
            place = f"{self.label}: {self._table.place(error.index)}"
            column = f"column {shown(self.columns[role])}"
            if isinstance(error, MissingValue):
                raise InputError(f"{place} has no {role} ({column}).{error.problem}") from None
            advice = ""
            if not (self._table.has_header or self._options.column(role)):
                advice = f" There is no header, so if this is not the {role}, pass --{role}-column."
            raise InputError(f"{place}, {column}: {error.problem}{advice}") from None
        finally:
            # Arrow would keep the column's memory for itself, while NumPy needs it next.
            pa.default_memory_pool().release_unused()
