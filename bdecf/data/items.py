"""What is known about items apart from their ratings."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from bdecf.data.vocabulary import first_repeated
from bdecf.errors import InputError
from bdecf.io.reading.columns import ITEMS
from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions, Source
from bdecf.io.reading.raw import shown
from bdecf.io.reading.reader import Reader


@dataclass(frozen=True)
class ItemInfo:
    """Items sorted by id. A missing title or text is empty, and a missing column is None."""

    ids: pa.Array
    titles: pa.Array | None
    texts: pa.Array | None
    notes: list[str] = field(default_factory=list)
    """What was skipped or assumed, as sentences for the user."""


def read_items(source: Source, options: ReadOptions = DEFAULT_OPTIONS) -> ItemInfo:
    """Read a table with the column `item`, and optionally `title` and `text`."""
    reader = Reader(source, ITEMS, options)
    ids = reader.ids("item")
    if (repeated := first_repeated(ids)) is not None:
        raise InputError(
            f"{reader.label} lists the item {shown(repeated)} more than once. Keep one row for it."
        )
    order = pc.sort_indices(ids)
    titles, texts = reader.text("title"), reader.text("text")
    return ItemInfo(
        ids.take(order),
        None if titles is None else titles.take(order),
        None if texts is None else texts.take(order),
        reader.notes,
    )
