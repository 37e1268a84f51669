"""A first pass over a source's pieces, which settles what no piece can settle for itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bdecf.data.dataset import Dataset
from bdecf.data.events import Events
from bdecf.data.partitions import from_arrow, to_arrow, user_lots
from bdecf.data.reading import own_kinds, raw_log, with_kinds
from bdecf.data.sums import Mapper
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.reading.columns import RATINGS
from bdecf.io.reading.options import NONE, ReadOptions, Source
from bdecf.io.reading.parquet import Piece
from bdecf.io.reading.reader import BAD_TIME, SKIP_BAD_TIMES, Reader, Skipped
from bdecf.io.reading.stray_times import Period, are_few
from bdecf.io.reading.values import encode_ids

SAMPLE_ROWS = 2_000_000


@dataclass(frozen=True)
class Pieces:
    """A source's pieces, and the one way in which all of them are read."""

    sources: Sequence[Source | Piece]
    options: ReadOptions
    period: Period = field(default_factory=Period)

    def open(self, number: int) -> Reader:
        source = self.sources[number]
        return Reader(
            source,
            RATINGS,
            self.options,
            may_be_empty=isinstance(source, Piece),
            period=lambda _: self.period,
        )

    def read(self, number: int) -> Dataset | None:
        return raw_log(reader) if (reader := self.open(number)).row_count else None


class Survey(NamedTuple):
    pieces: Pieces
    items: pa.Array
    rows: int
    sample: Dataset  # a raw log of whole users, with the whole source's columns, notes and kinds
    share: float  # of the users, which the sample's `user_lots` are below


class Checked(NamedTuple):
    """Of one piece."""

    label: str
    rows: int
    options: ReadOptions
    notes: list[str]
    skipped: list[Skipped]
    items: pa.Array
    share: float
    ends: np.ndarray  # its first time and its last
    sample: Dataset | None


def survey(pieces: Pieces, period_of: Callable[[np.ndarray], Period], mapper: Mapper) -> Survey:
    """`period_of` says which times are not stray, as in `Reader`."""
    sizes = [source.rows if isinstance(source, Piece) else 0 for source in pieces.sources]
    (columns,) = mapper(partial(_columns, pieces), [int(np.argmax(sizes))])
    pieces = replace(pieces, options=columns)

    def checked(pieces: Pieces) -> tuple[Checked, Survey]:
        return _combined(pieces, mapper(partial(_check, pieces, sum(sizes)), range(len(sizes))))

    whole, found = checked(pieces)
    if found.sample.times is not None and pieces.options.bad_times != "keep":
        period = period_of(found.sample.times)
        if period.lacks(whole.ends).any():
            whole, found = checked(replace(pieces, period=period))
    for reason, rows, first in whole.skipped:
        is_few = pieces.options.bad_times == "skip" or are_few(rows, whole.rows + rows)
        if reason == BAD_TIME and not is_few:
            raise InputError(
                f"{whole.label} has {rows:,} rows {reason}, from {first} on.{SKIP_BAD_TIMES} If "
                "the stray times are true, pass --bad-times keep."
            )
    return found._replace(pieces=replace(found.pieces, options=whole.options))


def _columns(pieces: Pieces, number: int) -> ReadOptions:
    reader = pieces.open(number)
    flags = {"date_format": pieces.options.date_format}  # each piece finds it, for `_check_alike`
    for role in ("rating", "time"):  # which a model may remember, and this source lack
        if reader.settled.column(role) and role not in reader.columns:
            flags[f"{role}_column"] = NONE
    return reader.settled.model_copy(update=flags)


def _check(pieces: Pieces, all_rows: int, number: int) -> Checked:
    reader, ends = pieces.open(number), np.empty(0, np.int64)
    described = reader.label, reader.row_count, reader.settled, reader.notes, reader.skipped
    if not reader.row_count:
        return Checked(*described, pa.array([], pa.string()), 1.0, ends, None)
    log = raw_log(reader)
    if log.times is not None:
        ends = np.array([log.times.min(), log.times.max()])
    share = min(1.0, SAMPLE_ROWS / max(all_rows, len(log)))
    sample = log.take((user_lots(log.users) < share)[log.user_nums])
    (users, user_nums), (items, item_nums) = (
        np.unique(nums, return_inverse=True) for nums in (sample.user_nums, sample.item_nums)
    )
    sample = replace(
        sample,
        users=Vocabulary(log.users.take(users)),
        items=Vocabulary(log.items.take(items)),
        user_nums=user_nums.astype(np.int32),
        item_nums=item_nums.astype(np.int32),
    )
    return Checked(*described, log.items.ids, share, ends, sample)


def _combined(pieces: Pieces, checked: Iterable[Checked]) -> tuple[Checked, Survey]:
    """As if the source had been one piece. Only one piece's items are held at a time."""
    whole, skipped, samples = None, dict[str, Skipped](), []
    for piece in checked:
        for reason, rows, first in piece.skipped:
            earlier = skipped.setdefault(reason, Skipped(reason, 0, first))
            skipped[reason] = earlier._replace(rows=earlier.rows + rows)
        samples += [] if piece.sample is None else [piece.sample]
        if whole is None or not whole.rows:
            whole = piece
        elif piece.rows:
            _check_alike(whole, piece)
            items = pa.concat_arrays([whole.items, piece.items]).unique()
            ends = np.append(whole.ends, piece.ends)
            whole = whole._replace(rows=whole.rows + piece.rows, items=items, ends=ends)
    assert whole is not None
    notes = [
        *map(str, skipped.values()),
        *(x for x in whole.notes if x not in map(str, whole.skipped)),
    ]
    if not whole.rows:
        raise InputError(f"{whole.label} has no rows left. {' '.join(notes)}")

    items = Vocabulary(whole.items.sort())
    events = own_kinds([*{kind for log in samples for kind in log.events.kinds}], whole.label)
    tables = (
        as_table(
            replace(with_kinds(log, events), item_nums=items.nums(log.items.ids)[log.item_nums])
        )
        for log in samples
    )
    sample = from_table(pa.concat_tables(tables), items, events)
    sample = replace(sample, columns=samples[0].columns, notes=notes)
    return whole._replace(skipped=[*skipped.values()]), Survey(
        pieces, items.ids, whole.rows, sample, whole.share
    )


def _check_alike(first: Checked, other: Checked) -> None:
    """What a whole column would settle, each piece has settled for itself."""
    ways = [{note for note in x.notes if note.startswith("Read ")} for x in (first, other)]
    if unlike := ways[0] ^ ways[1]:
        raise InputError(
            f'{first.label} has times of two forms: "{min(unlike)}" holds for only a part of it. '
            "Give their form with --date-format."
        )


def as_table(log: Dataset) -> pa.Table:
    """With users by id, since each piece numbers its own."""
    arrays = log.arrays
    users = log.users.take(arrays.pop("user_nums"))
    return pa.table({"user": users} | {name: to_arrow(x) for name, x in arrays.items()})


def from_table(table: pa.Table, items: Vocabulary, events: Events) -> Dataset:
    users, user_nums = encode_ids([table["user"].combine_chunks()], len(table))
    values: dict[str, Any] = {
        name: from_arrow(table[name].combine_chunks()) for name in table.column_names[1:]
    }
    return Dataset(Vocabulary(users), items, user_nums, events=events, **values)
