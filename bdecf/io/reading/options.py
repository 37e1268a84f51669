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

# As a role's column: do without it; find it by its usual name; or take one only if its name or its
# values leave no doubt, which is what training does where no flag is given.
NONE, AUTO, GUESS = "none", "auto", "<guess>"


class ReadOptions(BaseModel):
    """Choices that settle an ambiguous file. Each is also a flag, such as `--user-column`."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    user_column: str | None = None
    """A name from the header or, where there is none, a position counted from 1."""
    item_column: str | None = None
    """As `user_column`."""
    rating_column: str | None = None
    """As `user_column`, or "none" to read no ratings."""
    time_column: str | None = None
    """As `user_column`, or "none" to read no times."""
    event_column: str | None = None
    """The kind of each event, such as view or purchase, or "none"."""
    weight_column: str | None = None
    """How much each row counts, such as a quantity, or "none". A negative one is a return."""
    label_column: str | None = None
    """A column of yes and no that says which rows are likes, or "none"."""
    order_column: str | None = None
    """The order or session that a row is part of, for `similar --by together`, or "none"."""
    context_columns: tuple[str, ...] = ()
    """Columns such as the device or the region. `train` takes them as `context_columns`."""
    date_format: str | None = None
    """A `strptime` format, day-first, month-first, or a count's unit: s, ms, us, ns or excel."""
    bad_times: str | None = None
    """With "skip", any number of blank or stray times are set aside. "keep" keeps stray ones."""
    encoding: str | None = None
    """The encoding of a text file, if it is not UTF-8."""
    unrated: float | str | None = None
    """The rating that means "seen, not rated". Empty text stands for a blank rating."""
    layout: str | None = None
    """Either "table", the default, or "lists": each line holds a user and then their items."""
    skip_missing_ids: bool = False
    """Leave out and count the rows that have no user or no item, such as a guest's."""
    remembered: "ReadOptions | None" = None
    """How a model's training data was read. It holds wherever it fits and no flag is given."""

    def column(self, role: str) -> str | None:
        """The column chosen for a role, if one was."""
        return getattr(self, f"{role}_column", None)

    def preferred(self, role: str) -> str | None:
        """The chosen column, or else the remembered one, which a file may lack."""
        if (chosen := self.column(role)) is None and self.remembered is not None:
            return self.remembered.column(role)
        return chosen

    def declines(self, role: str) -> bool:
        return (self.preferred(role) or "").lower() == NONE

    def after(self, trained: "ReadOptions") -> "ReadOptions":
        """These options, for a file that is read for a model that was trained with `trained`."""
        if trained == DEFAULT_OPTIONS:
            return self
        kept = {
            name: getattr(trained, name)
            for name in ("unrated", "skip_missing_ids", "bad_times")
            if getattr(self, name) is getattr(DEFAULT_OPTIONS, name)
        }
        return self.model_copy(update=kept | {"remembered": trained})


DEFAULT_OPTIONS = ReadOptions()


def for_item_files(options: ReadOptions) -> ReadOptions:
    """The flags describe the ratings. Of them, only those that fit any file hold elsewhere."""
    named, earlier = options.preferred("item"), options.remembered
    return ReadOptions(
        item_column=None if (options.item_column or "").isdigit() else options.item_column,
        encoding=options.encoding,
        skip_missing_ids=options.skip_missing_ids,
        remembered=ReadOptions(
            item_column=None if (named or "").isdigit() else named,
            encoding=earlier.encoding if earlier else None,
        ),
    )
