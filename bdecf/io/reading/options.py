"""What a caller gives the reader, and the reader's limits."""

from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel, ConfigDict


@runtime_checkable
class ArrowStream(Protocol):
    """A table of any library that has Arrow's PyCapsule interface, such as a polars frame."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Source: TypeAlias = str | Path | pd.DataFrame | pa.Table | ArrowStream

MAX_ID_LENGTH = 1_000
MAX_LINE_LENGTH = 1_000_000
MAX_ROWS = 1_000_000_000
MAX_TEXT_BYTES = 4 * 2**30
MAX_CELLS = 20_000_000
# Ratings pack to a tenth or so of their size. Past SMALL_BYTES, far more is a sign of filler.
MAX_PACKING_RATIO = 200
SMALL_BYTES = 32 * 2**20


class ReadOptions(BaseModel):
    """Choices that settle an ambiguous file. Each is also a flag, such as `--user-column`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    user_column: str | None = None
    """A name from the header or, where there is none, a position counted from 1."""
    item_column: str | None = None
    rating_column: str | None = None
    """As `user_column`, or "none" to read no ratings."""
    time_column: str | None = None
    """As `user_column`, or "none" to read no times."""
    event_column: str | None = None
    """The kind of each event, such as view or purchase. "auto" finds it by its usual name."""
    weight_column: str | None = None
    """How much each row counts, such as a quantity. As with events, it is read only on request."""
    date_format: str | None = None
    """A `strptime` format, or the unit of a count since 1970: s, ms, us or ns."""
    encoding: str | None = None
    """The encoding of a text file, if it is not UTF-8."""
    unrated: float | str | None = None
    """The rating that means "seen, not rated". Empty text stands for a blank rating."""
    layout: str | None = None
    """Either "table", the default, or "lists": each line holds a user and then their items."""
    skip_missing_ids: bool = False
    """Leave out and count the rows that have no user or no item, such as a guest's."""

    def column(self, role: str) -> str | None:
        """The column chosen for a role, if one was."""
        return getattr(self, f"{role}_column", None)


DEFAULT_OPTIONS = ReadOptions()


def for_item_files(options: ReadOptions) -> ReadOptions:
    """The flags describe the ratings. Of them, only those that fit any file hold elsewhere."""
    named = None if (options.item_column or "").isdigit() else options.item_column
    return ReadOptions(
        item_column=named, encoding=options.encoding, skip_missing_ids=options.skip_missing_ids
    )
