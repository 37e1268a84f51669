"""What is known about items apart from their ratings."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from bdecf.data.vocabulary import Vocabulary, first_repeated
from bdecf.errors import InputError
from bdecf.io.reading.columns import ITEMS, listed
from bdecf.io.reading.features import Feature, find_column, read_features
from bdecf.io.reading.item_values import to_labels
from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions, Source
from bdecf.io.reading.raw import counted, shown
from bdecf.io.reading.reader import Reader

Columns = dict[str, pa.Array]


@dataclass(frozen=True)
class ItemInfo:
    """Items sorted by id. A missing title or text is empty, and a missing column is None."""

    ids: pa.Array
    titles: pa.Array | None
    texts: pa.Array | None
    notes: list[str] = field(default_factory=list)
    """What was skipped or assumed, as sentences for the user."""
    columns: Columns = field(default_factory=dict)
    """Every named column of scalars but the id, as text. A missing value is empty."""
    roles: dict[str, str] = field(default_factory=dict)
    """The names of the columns taken as the item, the title and the text."""
    features: dict[str, Feature] = field(default_factory=dict)
    """The columns that were asked for as features."""

    @property
    def filter_columns(self) -> Columns:
        return {name: x for name, x in self.columns.items() if name not in self.roles.values()}

    def aligned(self, column: pa.Array, items: Vocabulary) -> pa.Array:
        """A value for each item of a catalogue; empty where this table lacks the item."""
        return self._placed(column, items).fill_null("")

    def features_of(self, ids: pa.Array) -> dict[str, Feature]:
        places = Vocabulary(self.ids).nums(ids)
        return {name: feature.take(places) for name, feature in self.features.items()}

    def features_digest(self) -> str:
        """Of the values as read, since their encoding may round otherwise on another machine."""
        digest = hashlib.sha256(repr(self.ids.to_pylist()).encode())
        for _, (_, values) in sorted(self.features.items()):
            is_text = isinstance(values, pa.Array)
            digest.update(repr(values.tolist()).encode() if is_text else values.tobytes())
        return digest.hexdigest()

    def _placed(self, column: pa.Array, items: Vocabulary) -> pa.Array:
        places = Vocabulary(self.ids).nums(items.ids)
        return column.take(pa.array(places, mask=places < 0)).cast(pa.string())


def updated_columns(earlier: Columns, info: ItemInfo | None, items: Vocabulary) -> Columns:
    """The columns for filters, for a catalogue that may have grown since `earlier`.

    Where the table has both the item and the column, its value counts.
    """
    blank = pa.repeat("", len(items))
    columns = {name: pa.concat_arrays([old, blank[len(old) :]]) for name, old in earlier.items()}
    if info is not None:
        for name, new in info.filter_columns.items():
            columns[name] = pc.coalesce(info._placed(new, items), columns.get(name, blank))
    return columns


def read_items(
    source: Source,
    options: ReadOptions = DEFAULT_OPTIONS,
    features: Sequence[str] = (),
    may_lack_features: bool = False,
) -> ItemInfo:
    """Read a table with the column `item`, and optionally `title`, `text` and any others.

    `features` names columns as `--item-features` does.
    """
    reader = Reader(source, ITEMS, options)
    ids = reader.ids("item")
    if (repeated := first_repeated(ids)) is not None:
        raise InputError(
            f"{reader.label} lists the item {shown(repeated)} more than once. Keep one row for it."
        )
    order = pc.sort_indices(ids)
    titles, texts, columns = reader.text("title"), reader.text("text"), _scalar_columns(reader)
    if may_lack_features:
        features = [name for name in features if find_column(reader.names, name)[0]]
    found = read_features(reader, features)
    return ItemInfo(
        ids.take(order),
        None if titles is None else titles.take(order),
        None if texts is None else texts.take(order),
        reader.notes + _note_unused(reader, columns, found),
        {name: column.take(order) for name, column in columns.items()},
        reader.columns,
        {name: x.take(order.to_numpy().astype(int)) for name, x in found.items()},
    )


def _scalar_columns(reader: Reader) -> Columns:
    columns = {}
    for position, name in enumerate(reader.names if reader.has_header else []):
        if name and name != reader.columns["item"] and reader.names.count(name) == 1:
            # A column that nobody asked for, such as one of images, must not stop the reading.
            with suppress(InputError):
                if (labels := reader.read(position, to_labels)) is not None:
                    columns[name] = labels
    return columns


def _note_unused(reader: Reader, columns: Columns, features: dict[str, Feature]) -> list[str]:
    used = {"", *reader.columns.values(), *features}
    unused = [name for name in reader.names if name not in used]
    notes = []
    if kept := [name for name in unused if name in columns]:
        notes.append(
            f"Kept {counted(len(kept), 'column')} for filters, not as features: {listed(kept)}. "
            "To learn from a column, name it in --item-features."
        )
    if ignored := [name for name in unused if name not in columns]:
        notes.append(f"Ignored {counted(len(ignored), 'column')}: {listed(ignored)}.")
    return notes
