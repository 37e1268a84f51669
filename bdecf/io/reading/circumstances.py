"""A log's columns that tell of a row's circumstances: its context, and the order that it is in."""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from bdecf.errors import InputError
from bdecf.io.reading.columns import context_names, listing, positions_of
from bdecf.io.reading.names import ORDERS, plain_name
from bdecf.io.reading.options import ReadOptions
from bdecf.io.reading.raw import RawTable, shown
from bdecf.io.reading.tokens import to_tokens

MOST_CONTEXT_COLUMNS = 16


class Circumstances(NamedTuple):
    """Positions. A context column that a model remembers, and that this table lacks, has None."""

    contexts: dict[str, int | None]
    order: int | None

    @classmethod
    def of(cls, table: RawTable, options: ReadOptions, taken: Collection[int]) -> "Circumstances":
        """The columns that are `taken` have a role."""
        names = context_names(options)
        if not len({*map(plain_name, names)}) == len(names) <= MOST_CONTEXT_COLUMNS:
            raise InputError(
                f"--context-columns takes up to {MOST_CONTEXT_COLUMNS} columns, each of them once."
            )
        flag = "--context-columns" if options.context_columns else None
        contexts = {name: _position(table, name, taken, flag) for name in names}
        return cls(contexts, _order(table, options, taken))

    @property
    def positions(self) -> list[int]:
        return [at for at in (*self.contexts.values(), self.order) if at is not None]


def _order(table: RawTable, options: ReadOptions, taken: Collection[int]) -> int | None:
    if options.declines("order"):
        return None
    flag = "--order-column" if options.order_column else None
    if (named := _position(table, options.preferred("order") or "", taken, flag)) is not None:
        return named
    free = {at: plain_name(name) for at, name in enumerate(table.names) if at not in taken}
    found = (at for usual in ORDERS for at, name in free.items() if name in usual)
    return next((at for at in found if _holds_ids(table, at)), None)


def _holds_ids(table: RawTable, position: int) -> bool:
    """A column that nobody asked for, such as one of lists, must not stop the reading."""
    try:
        to_tokens(islice((table.head or table.chunks)(position), 1), "")
        return not any(value.startswith(("[", "{")) for value in table.sample(position))
    except (pa.ArrowException, OverflowError, ValueError):
        return False


def _position(table: RawTable, name: str, taken: Collection[int], flag: str | None) -> int | None:
    """Without a `flag` that names it, the column may be missing."""
    found = positions_of(name, table.names)
    if len(found) == 1 and found[0] not in taken:
        return found[0]
    if flag is None:
        return None
    if len(found) == 1:
        raise InputError(f"{table.label}: column {shown(name)} has another role than {flag}.")
    count = f"{len(found)} columns" if found else "no column"
    raise InputError(f"{table.label} has {count} {shown(name)} ({flag}). {listing(table)}")
