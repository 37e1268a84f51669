"""Items' columns, parsed for filters and caps when they are first asked for."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bdecf.data.items import ItemInfo
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import BadValue, InputError
from bdecf.io.reading.columns import listed, plain_name
from bdecf.io.reading.item_values import TAG_SEPARATOR, holds_dates, to_dates, to_numbers
from bdecf.io.reading.raw import counted, shown
from bdecf.io.reading.values import NUMBER, matches

MASKS_KEPT = 16  # for each column
YES, NO = ("true", "yes", "y", "t", "1"), ("false", "no", "n", "f", "0")
log = logging.getLogger("bdecf")


@dataclass(frozen=True, eq=False)
class Groups:
    """Which items have which of a column's values. An item may have several, or none."""

    item_bounds: np.ndarray  # item i has `values[item_bounds[i] : item_bounds[i + 1]]`
    values: np.ndarray
    value_bounds: np.ndarray  # and likewise, value v has a run of `items`
    items: np.ndarray

    @classmethod
    def from_pairs(cls, items: np.ndarray, values: np.ndarray, n_items: int) -> "Groups":
        items, values = np.divmod(np.unique(items.astype(np.int64) << 32 | values), 1 << 32)
        item_bounds = np.append(0, np.bincount(items, minlength=n_items).cumsum())
        value_bounds = np.append(0, np.bincount(values).cumsum())
        return cls(item_bounds, values, value_bounds, items[values.argsort(kind="stable")])

    @property
    def n_items(self) -> int:
        return len(self.item_bounds) - 1

    def values_of(self, item: int) -> list[int]:
        return self.values[self.item_bounds[item] : self.item_bounds[item + 1]].tolist()

    def items_with(self, value: int) -> np.ndarray:
        return self.items[self.value_bounds[value] : self.value_bounds[value + 1]]


class Column:
    """Text for each item, read as `|`-separated values, as numbers or as dates.

    >>> stock = Column("in stock", pa.array(["Yes", "0", " TRUE", ""]))
    >>> stock.groups.items_with(stock.find("1")).tolist()
    [0, 2]
    >>> Column("price", pa.array(["1.299,00", "12,5", ""])).numbers.tolist()
    [1299.0, 12.5, nan]
    """

    def __init__(self, name: str, texts: pa.Array, stored: "Column | None" = None) -> None:
        """One that was changed still knows its values as the `stored` one spells them."""
        self.name, self.texts, self._stored = name, texts, stored
        self._masks: dict[frozenset[int], np.ndarray] = {}

    @property
    def groups(self) -> Groups:
        return self._parsed[0]

    def find(self, value: str) -> int | None:
        """A value's number in `groups`, if any item has it."""
        num_of, value = self._parsed[1], (self._stored or self)._spellings.get(value, value)
        return num_of.get(value if value in num_of else _plain(pa.array([value]))[0].as_py())

    def having(self, values: frozenset[int]) -> np.ndarray:
        """(items,): those with any of these values. It is kept for the next request."""
        if (mask := self._masks.get(values)) is None:
            mask = np.zeros(len(self.texts), bool)
            for value in values:
                mask[self.groups.items_with(value)] = True
            mask.flags.writeable = False
            if len(self._masks) >= MASKS_KEPT:
                self._masks.clear()
            self._masks[values] = mask
        return mask

    def changed(self, cells: dict[int, str | None], size: int, stored: "Column") -> "Column":
        """With blanks up to `size` items. A cell that is None has its `stored` value again."""
        texts = pa.concat_arrays([self._plain_texts, pa.repeat("", size - len(self.texts))])
        nums, mask = sorted(cells), np.zeros(size, bool)
        mask[nums] = True
        before = stored._plain_texts
        olds = (before[num].as_py() if num < len(before) else "" for num in nums)
        values = [
            old if cells[num] is None else cells[num] for num, old in zip(nums, olds, strict=True)
        ]
        return Column(
            self.name, pc.replace_with_mask(texts, mask, pa.array(values, pa.string())), stored
        )

    @cached_property
    def holds(self) -> Literal["yes or no", "numbers", "text"]:
        if (values := self._parsed[1].keys()) and values <= {*YES, *NO} and values - {"0", "1"}:
            return "yes or no"
        filled, texts = matches(self.texts, r"\S"), self._plain_texts
        return "numbers" if filled.any() and matches(texts, NUMBER)[filled].all() else "text"

    def examples(self) -> str:
        return listed([value for value in self.texts[:1000].unique().to_pylist() if value][:8])

    @cached_property
    def numbers(self) -> np.ndarray:
        """NaN where there is none."""
        return self._comparable(to_numbers, "number")

    @cached_property
    def dates(self) -> np.ndarray:
        """Microseconds since 1970, and NaN where there is no date."""
        return self._comparable(to_dates, "date")

    @cached_property
    def is_dated(self) -> bool:
        return holds_dates(self.texts)

    def _comparable(self, read: Callable[[pa.Array], np.ndarray], noun: str) -> np.ndarray:
        try:
            values = read(self.texts)
        except BadValue as error:
            raise InputError(f"Column {shown(self.name)}: {error.problem}") from None
        if np.isnan(values).all():
            raise InputError(
                f"Column {shown(self.name)} has no {noun}s to compare. "
                f"It holds {self.examples() or 'nothing'}."
            )
        if len(others := self.texts.filter(np.isnan(values) & matches(self.texts, r"\S"))):
            log.warning(
                "Column %s has no %s for %s, such as %s. They pass no comparison.",
                *(shown(self.name), noun, counted(len(others), "item"), shown(others[0])),
            )
        return values

    @cached_property
    def _plain_texts(self) -> pa.Array:
        """The texts, with a column of numbers such as `1.299` and `15,50` as 1299 and 15.5."""
        filled = matches(self.texts, r"\S")
        if matches(self.texts, r"\pL").any() or matches(self.texts, NUMBER)[filled].all():
            return self.texts
        with suppress(BadValue):
            if not np.isnan((numbers := to_numbers(self.texts))[filled]).any():
                return pa.array(numbers, from_pandas=True).cast(pa.string()).fill_null("")
        return self.texts

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """A number is found as the table spells it, too."""
        if self._plain_texts is self.texts:
            return {}
        return dict(zip(self.texts.to_pylist(), self._plain_texts.to_pylist(), strict=True))

    @cached_property
    def _parsed(self) -> tuple[Groups, dict[str, int]]:
        lists = pc.split_pattern(self._plain_texts, TAG_SEPARATOR)
        values = _plain(lists.flatten())
        filled = pc.not_equal(values, "")
        items = pc.list_parent_indices(lists).filter(filled).to_numpy()
        encoded = values.filter(filled).dictionary_encode()
        names, nums = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        num_of = {name: num for num, name in enumerate(names)}
        if num_of.keys() <= {*YES, *NO}:  # every spelling takes the number of the first
            for words in (YES, NO):
                if found := [num_of[word] for word in words if word in num_of]:
                    num_of |= dict.fromkeys(words, found[0])
            nums = np.array([num_of[name] for name in names], np.int32)[nums]
        return Groups.from_pairs(items, nums, len(self.texts)), num_of


class ItemColumns:
    """Columns by name, each aligned with the catalogue."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns = columns

    @classmethod
    def from_texts(cls, texts: Mapping[str, pa.Array]) -> "ItemColumns":
        return cls({name: Column(name, column) for name, column in texts.items()})

    @property
    def texts(self) -> dict[str, pa.Array]:
        return {name: column.texts for name, column in self._columns.items()}

    def overridden(self, table: ItemInfo, items: Vocabulary) -> "ItemColumns":
        """The table's columns replace those of the same name. Items that it lacks are blank."""
        places = Vocabulary(table.ids).nums(items.ids)
        if (places < 0).all():
            raise InputError(
                f"The model knows none of the items in --items, such as {shown(table.ids[0])}."
            )
        if lacking := int((places < 0).sum()):
            log.warning(
                "--items lacks %s of the model's, which are blank in its columns.",
                counted(lacking, "item"),
            )
        fresh = {name: Column(name, table.aligned(x, items)) for name, x in table.columns.items()}
        replaced = set(map(plain_name, fresh))
        kept = {name: x for name, x in self._columns.items() if plain_name(name) not in replaced}
        return ItemColumns(kept | fresh)

    def changed(
        self, cells: list[tuple[str, str, str | None]], items: Vocabulary, stored: "ItemColumns"
    ) -> "ItemColumns":
        """As `Column.changed`, for cells by item and column. The last for a cell counts."""
        columns, nums = dict(self._columns), items.nums([cell[0] for cell in cells]).tolist()
        for name, column in self._columns.items():
            own = {
                num: value
                for num, (_, of, value) in zip(nums, cells, strict=True)
                if plain_name(of) == plain_name(name)
            }
            if own or len(column.texts) < len(items):
                columns[name] = column.changed(own, len(items), stored._columns[name])
        return ItemColumns(columns)

    def parse(self) -> None:
        """Now, and not for the first request."""
        for column in self._columns.values():
            if column.holds == "numbers":
                column.numbers  # noqa: B018

    def named(self, name: str, flag: str) -> Column:
        """`In Stock` and `in_stock` are one name, unless the table has both."""
        if name in self._columns:
            return self._columns[name]
        alike = [other for other in self._columns if plain_name(other) == plain_name(name)]
        if len(alike) == 1:
            return self._columns[alike[0]]
        advice = (
            f"The items' columns are {listed(list(self._columns))}."
            if self._columns
            else "The model has no item columns. Give a table of them with --items."
        )
        raise InputError(f"{flag} names the unknown column {shown(name)}. {advice}")


def _plain(values: pa.Array) -> pa.Array:
    """Without capitals, outer spaces or a number's trailing zeros."""
    values = pc.utf8_lower(pc.utf8_trim_whitespace(values))
    return pc.replace_substring_regex(values, r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0*)$", r"\1\2")
