"""A source's columns by role, with every failure told in terms of the user's file."""

import logging
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from python_calamine import CalamineError

from bdecf.errors import BadValue, InputError
from bdecf.io.reading.by_values import clock_column
from bdecf.io.reading.circumstances import Circumstances
from bdecf.io.reading.columns import HISTORY, ITEMS, SHOWN, USERS, Shape, choose_columns, listing
from bdecf.io.reading.doubts import check_id_columns
from bdecf.io.reading.formats import open_table
from bdecf.io.reading.labels import check_no_rival, label_column
from bdecf.io.reading.missing_ids import advice_on_missing, lacks_id, placeholders
from bdecf.io.reading.names import QUANTITIES, plain_name
from bdecf.io.reading.options import MAX_ROWS, NONE, ReadOptions, Source
from bdecf.io.reading.parquet import Piece
from bdecf.io.reading.questions import Questions
from bdecf.io.reading.raw import Chunk, RawTable, counted, listed, shown
from bdecf.io.reading.stray_times import NO_TIME, Period, Times, are_few, possible_period
from bdecf.io.reading.times import Parsed, parse_times, require_all, with_clock
from bdecf.io.reading.tokens import to_tokens
from bdecf.io.reading.values import (
    MissingValue,
    encode_ids,
    to_kinds,
    to_likes,
    to_ratings,
    to_text,
    to_weights,
    whole_column,
)

log = logging.getLogger("bdecf")
T = TypeVar("T")
BAD_TIME = "with a blank or stray time"
SKIP_BAD_TIMES = " To leave out such rows, pass --bad-times skip."
_OF_THE_FILE = (
    *("encoding", "layout", "context_columns"),
    *("rating_column", "time_column", "label_column", "order_column"),
)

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


class Columns(NamedTuple):
    """A table of interactions. Its ids and kinds are distinct, with each row's number."""

    users: tuple[pa.Array, NDArray[np.int32]] | None
    items: tuple[pa.Array, NDArray[np.int32]]
    ratings: NDArray[np.float32] | None
    times: Times | None
    kinds: tuple[pa.Array, NDArray[np.int32]] | None
    weights: NDArray[np.float32] | None
    contexts: NDArray[np.uint32] | None
    orders: NDArray[np.uint32] | None


class Reader:
    """Opens a source, settles which column is which, and reads them one at a time.

    Interactions outside the `period` of their times are set aside. Of a `Piece` any number may be,
    since only the whole source shows whether they are few.
    """

    def __init__(
        self,
        source: Source | Piece,
        shape: Shape,
        options: ReadOptions,
        *,
        may_be_empty: bool = False,
        period: Callable[[Times], Period] = possible_period,
    ) -> None:
        if options.bad_times not in (None, "skip", "keep"):
            raise InputError(f"--bad-times is skip or keep, not {shown(options.bad_times)}.")
        self._table = table = _opened(source, shape, options)
        self.label, self.notes, self._options = table.label, list(table.notes), options
        self.skipped: list[Skipped] = []
        self._times: Times | None = None
        self._date_format, self._circumstances = options.date_format, Circumstances({}, None)
        if not (table.row_count or may_be_empty):
            raise InputError(f"{table.label} has no rows: there are no {shape.noun}.")
        if table.row_count > MAX_ROWS:
            raise InputError(
                f"{table.label} has {table.row_count:,} rows, over the limit of {MAX_ROWS:,}."
            )
        questions = Questions()
        with readable(table.label):
            self._positions = choose_columns(table, shape, options, questions)
            check_id_columns(table, self._positions, shape, options)
            if not table.has_header and table.row_count and not questions.open:
                self._note_positions()
            if options.skip_missing_ids:
                self._skip_missing_ids()
            if "rating" in shape.roles and self.row_count:
                with questions.gathering():
                    self._keep_likes(shape)
                with questions.gathering():
                    self._set_strays_aside(period, shape, any_number=isinstance(source, Piece))
                if questions.open:
                    self._read_all(questions)
            questions.raise_any()
            if shape is SHOWN:
                self._set_strays_aside(period, shape, any_number=False)
            if "rating" in shape.roles:
                self._find_circumstances(shape)
            if shape is not ITEMS and shape is not USERS:  # whose other columns are read too
                self._note_ignored()
        if not (self.row_count or may_be_empty):
            raise InputError(f"{table.label} has no rows left. {' '.join(self.notes)}")

    @property
    def settled(self) -> ReadOptions:
        """Flags that read this table as it was read, and leave nothing to be found."""
        chosen = {"event": NONE, "weight": NONE} | self.columns
        flags = {f"{role}_column": name for role, name in chosen.items() if role != "clock"}
        earlier = self._options.remembered or self._options
        kept = {x: getattr(self._options, x) or getattr(earlier, x) for x in _OF_THE_FILE}
        kept["date_format"] = self._date_format or earlier.date_format
        return self._options.model_copy(update=kept | flags | {"remembered": None})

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
            rating = f" --rating-column {columns['rating']}" if "rating" in columns else ""
            note += (
                " If users and items are the other way round, pass "
                f"--user-column {columns['item']} --item-column {columns['user']}{rating}."
            )
        self.notes.append(note)

    def _skip_missing_ids(self) -> None:
        for role in ("user", "item"):
            if role in self.columns:
                with self._column(role) as chunks:
                    self._leave_out(lacks_id(chunks), f"with no {role}")

    def _keep_likes(self, shape: Shape) -> None:
        if (at := label_column(self._table, shape, self._options, self._positions)) is None:
            return
        self._positions["label"] = at
        with self._column("label") as chunks:
            likes = to_likes(chunks)
        name = shown(self.columns["label"])
        if likes is None and self._options.label_column:
            raise InputError(f"{self.label}: column {name} holds more than yes and no.")
        if likes is None:
            del self._positions["label"]
            return
        if not self._options.preferred("label"):
            check_no_rival(self._table, at, likes, self._positions)
        self._leave_out(~likes, f"that column {name} marks as no like")

    def _set_strays_aside(
        self, period: Callable[[Times], Period], shape: Shape, any_number: bool
    ) -> None:
        if "time" not in self.columns or not self.row_count:
            return
        choice = self._options.bad_times
        with self._column("time") as chunks:
            column = whole_column(chunks)
            parsed = self._parsed(column)
            bad = (Period() if choice == "keep" else period(parsed.times)).lacks(parsed.times)
            if shape is HISTORY and not are_few(int(bad.sum()), len(bad)):
                bad = parsed.times == NO_TIME  # one user's few rows have no period to stray from
            is_allowed = any_number or are_few(int(bad.sum()), len(bad))
            if choice != "skip" and (parsed.unreadable or not is_allowed):
                strays = bad & (parsed.times != NO_TIME)
                if parsed.unreadable or not strays.any():
                    advice = " To read no times, pass --time-column none." * bool(bad.mean() > 0.5)
                    require_all(column, parsed, advice or SKIP_BAD_TIMES)
                raise BadValue(
                    int(strays.argmax()),
                    f"{shown(column[strays.argmax()])} is far from the other times, and "
                    f"{bad.mean():.0%} of them are. They may be placeholders, or the times may mix "
                    f"units.{SKIP_BAD_TIMES} If they are true, pass --bad-times keep.",
                )
        self._leave_out(bad, BAD_TIME)
        self._times = parsed.times[~bad] if bad.any() else parsed.times

    def _parsed(self, column: pa.ChunkedArray, dates: bool = False) -> Parsed:
        dates = dates or self._table.is_spreadsheet or "dat" in self.columns["time"].lower()
        earlier = (self._options.remembered or self._options).date_format
        parsed = parse_times(column, self._options.date_format, dates=dates, remembered=earlier)
        self._date_format = self._options.date_format or parsed.form
        self.notes += [parsed.note] if parsed.note else []
        if (clock := clock_column(self._table, self._positions["time"])) is None:
            return parsed
        self._positions["clock"] = clock
        return with_clock(parsed, whole_column(self._table.chunks(clock)))

    def _leave_out(self, rows: NDArray[np.bool_], reason: str) -> None:
        if count := int(rows.sum()):
            self.skipped.append(Skipped(reason, count, self._table.place(int(rows.argmax()))))
            self.notes.append(str(self.skipped[-1]))
            self._table = self._table.only(~rows)

    def _find_circumstances(self, shape: Shape) -> None:
        found = Circumstances.of(self._table, self._options, self._positions.values())
        self._circumstances = found._replace(order=None) if shape is HISTORY else found
        if shape is HISTORY:
            return
        if lacking := [name for name, at in found.contexts.items() if at is None]:
            self.notes.append(f"Found no column {listed(lacking)}, so that context is blank.")
        if found.order is not None:
            self.notes.append(
                f"Took {shown(self.names[found.order])} for the order that a row is part of. To "
                "group rows by their times alone, pass --order-column none."
            )

    def _note_ignored(self) -> None:
        taken = {*self.columns.values(), *(self.names[at] for at in self._circumstances.positions)}
        if ignored := [name for name in self._table.names if name and name not in taken]:
            self.notes.append(f"Ignored {counted(len(ignored), 'column')}: {listed(ignored)}.")

    def interactions(self) -> Columns:
        questions = Questions()
        found = self._read_all(questions)
        questions.raise_any()
        contexts, order = self._circumstances
        columns = [self._tokens(name, at) for name, at in contexts.items()]
        return Columns(
            times=self._times,
            contexts=np.column_stack(columns) if columns else None,
            orders=None if order is None else self._tokens("order", order),
            **found,
        )

    def _tokens(self, name: str, position: int | None) -> NDArray[np.uint32]:
        if position is None:
            return np.zeros(self.row_count, np.uint32)
        return self.read(position, partial(to_tokens, column=name))

    def _read_all(self, questions: Questions) -> dict[str, Any]:
        reads: dict[str, Callable[[], Any]] = {
            "users": lambda: self._somebodys("user"),
            "items": lambda: self._somebodys("item"),
            "ratings": self._ratings,
            "kinds": self._kinds,
            "weights": self._weights,
        }
        found = {}
        for name, read in reads.items():
            with questions.gathering():
                found[name] = read()
        return found

    def _somebodys(self, role: str) -> tuple[pa.Array, NDArray[np.int32]] | None:
        """As `encoded_ids`, where a placeholder would pass for one very busy user or item."""
        if role not in self.columns:
            return None
        ids, nums = self.encoded_ids(role)
        if (nobody := placeholders(ids, nums)).any():
            rows = nobody[nums]
            raise InputError(
                f"{self.label}: {shown(ids[nums[rows.argmax()]])} stands for no {role} in "
                f"{rows.mean():.0%} of the rows (column {shown(self.columns[role])})."
                + advice_on_missing(self._table, role, self._positions[role])
            )
        return ids, nums

    def encoded_ids(self, role: str) -> tuple[pa.Array, NDArray[np.int32]]:
        """The distinct ids in sorted order, and each row's number among them."""
        with self._column(role) as chunks:
            try:
                return encode_ids(chunks, self.row_count)
            except MissingValue as error:
                advice = advice_on_missing(self._table, role, self._positions[role])
                raise MissingValue(error.index, advice) from None

    def ids(self, role: str) -> pa.Array:
        """Each row's id."""
        distinct, nums = self.encoded_ids(role)
        return distinct.take(nums)

    def _ratings(self) -> NDArray[np.float32] | None:
        if "rating" not in self.columns:
            return None
        unrated = self._options.unrated
        with self._column("rating") as chunks:
            # In a log of events, only some kinds have a rating.
            return to_ratings(
                chunks, "" if unrated is None and "event" in self.columns else unrated
            )

    def _kinds(self) -> tuple[pa.Array, NDArray[np.int32]] | None:
        if "event" not in self.columns:
            return None
        with self._column("event") as chunks:
            return to_kinds(chunks)

    def _weights(self) -> NDArray[np.float32] | None:
        if "weight" not in self.columns:
            return None
        is_count = plain_name(self.columns["weight"]) in QUANTITIES or "event" in self.columns
        with self._column("weight") as chunks:
            return to_weights(chunks, blank_is_one=is_count)

    @property
    def log_times(self) -> Times | None:
        """Of a log's rows, which are those that were not set aside."""
        return self._times

    def times(self) -> Times:
        """Every row's date, none of which may be missing."""
        with self._column("time") as chunks:
            column = whole_column(chunks)
            require_all(column, parsed := self._parsed(column, dates=True))
        return parsed.times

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


def _opened(source: Source | Piece, shape: Shape, options: ReadOptions) -> RawTable:
    named = source.file if isinstance(source, Piece) else source
    with readable(named if isinstance(named, str | Path) else "The table"):
        # A file may be as plain as a history is, or as the model's own data was.
        earlier = options.remembered or options
        alike = {"encoding": options.encoding or earlier.encoding}
        if "rating" in shape.roles:
            alike["layout"] = options.layout or earlier.layout
        as_before = options.model_copy(update=alike)
        if as_before != options:
            with suppress(InputError):
                table = open_table(source, shape, options)
                if table.has_header or as_before.layout == options.layout:
                    return table
        return open_table(source, shape, as_before)
