"""The form that every format is brought to before any value is interpreted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pyarrow as pa

# Python objects are for formats whose cells each have a type of their own, as in JSON or Excel.
Chunk: TypeAlias = pa.Array | list[Any]


@dataclass(frozen=True)
class RawTable:
    """Named columns, read one at a time so that the unused ones cost nothing."""

    label: str
    names: list[str]
    row_count: int
    chunks: Callable[[int], Iterable[Chunk]]
    """The values of the column at a position."""
    place: Callable[[int], str]
    """Where a person finds a row, such as "line 3"."""
    has_header: bool = True
    notes: list[str] = field(default_factory=list)


def positions(width: int) -> list[str]:
    """The names of columns that have no header."""
    return [str(position + 1) for position in range(width)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shown(value: object) -> str:
    """A value fit for a message: quoted, short, and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")
