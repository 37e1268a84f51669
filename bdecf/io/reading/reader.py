"""A source's columns by role, with every failure told in terms of the user's file."""

import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from python_calamine import CalamineError

from bdecf.errors import BadValue, InputError
from bdecf.io.reading.columns import Shape, choose_columns, listed
from bdecf.io.reading.formats import open_table
from bdecf.io.reading.options import MAX_ROWS, ReadOptions, Source
from bdecf.io.reading.raw import Chunk, counted, shown
from bdecf.io.reading.times import to_times
from bdecf.io.reading.values import MissingValue, encode_ids, to_ratings, to_text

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
def _readable(label: object) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{label} cannot be read: {reason}") from error


class Reader:
    """Opens a source, settles which column is which, and reads them one at a time."""

    def __init__(
        self, source: Source, shape: Shape, options: ReadOptions, *, may_be_empty: bool = False
    ) -> None:
        with _readable(source):
            self._table = table = open_table(source, shape, options)
        self.label, self.row_count = table.label, table.row_count
        if not (table.row_count or may_be_empty):
            raise InputError(f"{table.label} has no rows: there are no {shape.noun}.")
        if table.row_count > MAX_ROWS:
            raise InputError(
                f"{table.label} has {table.row_count:,} rows, over the limit of {MAX_ROWS:,}."
            )
        self._options = options
        self._positions = choose_columns(table, shape, options)
        self.columns = {role: table.names[at] for role, at in self._positions.items()}
        self.notes = list(table.notes)
        if not table.has_header:
            taken = ", ".join(f"{name} as the {role}" for role, name in self.columns.items())
            self.notes.append(f"Found no header, and took column {taken}.")
        if ignored := [name for name in table.names if name and name not in self.columns.values()]:
            self.notes.append(f"Ignored {counted(len(ignored), 'column')}: {listed(ignored)}.")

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

    def times(self) -> NDArray[np.int64] | None:
        if "time" not in self.columns:
            return None
        with self._column("time") as chunks:
            return to_times(chunks, self._options.date_format, self.notes)

    def text(self, role: str) -> pa.Array | None:
        if role not in self.columns:
            return None
        with self._column(role) as chunks:
            return to_text(chunks)

    @contextmanager
    def _column(self, role: str) -> Iterator[Iterable[Chunk]]:
        try:
            with _readable(f"{self.label}: column {shown(self.columns[role])}"):
                yield self._table.chunks(self._positions[role])
        except BadValue as error:
            place = f"{self.label}: {self._table.place(error.index)}"
            column = f"column {shown(self.columns[role])}"
            if isinstance(error, MissingValue):
                raise InputError(f"{place} has no {role} ({column}).{error.problem}") from None
            raise InputError(f"{place}, {column}: {error.problem}") from None
        finally:
            # Arrow would keep the column's memory for itself, while NumPy needs it next.
            pa.default_memory_pool().release_unused()
