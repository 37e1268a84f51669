"""What a model knows apart from its weights. It is all that is needed to read a request."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, cached_property
from typing import Literal, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks
from pandas.arrays import ArrowStringArray

from bdecf.data.dataset import Dataset
from bdecf.data.events import Events
from bdecf.data.id_types import as_type, integer_type
from bdecf.data.interactions import Interactions
from bdecf.data.merging import as_dataset, merged, shaped_like
from bdecf.data.partitions import Partitions, UserRows, joined
from bdecf.data.population import NO_REST, Population
from bdecf.data.timeline import FIRST_DATE, Timeline
from bdecf.data.user_features import Bands, UserFeatures
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.ids import Ids
from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions
from bdecf.members.together import Together
from bdecf.serving.columns import ItemColumns

IdType = Literal["text", "original"]
TEXT = pd.StringDtype("pyarrow", np.nan)
ID_ROLES = {
    "user": "user",
    "item": "item",
    "similar": "item",
    "because": "item",
}  # by the output's column


class Live(Protocol):
    """What a server has been told since its model was trained."""

    def events_of(self, users: Vocabulary, known: "Known") -> Dataset | None:
        """Under `users` and the catalogue, with the model's columns."""

    def is_visiting(self, users: pa.Array) -> bool:
        """Whether all of these users are in the middle of a visit."""


@dataclass(frozen=True, eq=False)
class Known:
    """Keep one for each model, since it holds on to what it has worked out."""

    users: Vocabulary
    items: Vocabulary
    rows: Interactions  # of `users`
    columns: ItemColumns
    events: Events  # by which a history is read
    seed: int  # orders the rows that have one time
    titles: pa.Array | None = None
    text_ids: tuple[str, ...] = ()  # of "user" and "item", those that were typed as text
    timeline: Timeline | None = None
    ranks: bool = True  # the objective is ranking, so there are probabilities
    knows_later: bool = False  # it has learned what a later visit is like
    reads_order: bool = False
    partitions: Partitions | None = None  # further users, whose rows are fetched when asked for
    options: ReadOptions = DEFAULT_OPTIONS  # the column flags of training, for later reads
    known_items: np.ndarray | None = None  # (items,) bool: known whether or not `rows` hold them
    model_id: str | None = None  # as `Model.id`, of the model that an export came from too
    trained: date | None = None
    user_features: UserFeatures | None = None
    min_rating: float | None = None
    stored_together: Together | None = None
    live: Live | None = None

    @property
    def context_columns(self) -> Bands:
        """In the order of their tokens."""
        of_users = self.user_features.bands if self.user_features else {}
        return {name: [] for name in self.options.context_columns} | of_users

    @cached_property
    def together(self) -> Together:
        if self.stored_together is not None:
            return self.stored_together
        rest = self.partitions.rest(UserRows(self.users, self.rows)) if self.partitions else NO_REST
        return Together.of(Population(self.rows, rest), self.min_rating)

    def with_live_events(self, ids: pa.Array, rows: Interactions) -> Interactions:
        """The stored rows of these distinct users, and any that have come since."""
        if self.live is None or (fresh := self.live.events_of(Vocabulary(ids), self)) is None:
            return rows
        both = merged(as_dataset(rows.compact(), fresh.users, self.items), fresh)
        return Interactions.from_dataset(both, self.seed)

    @property
    def n_users(self) -> int:
        return len(self.users) + (self.partitions.n_users if self.partitions else 0)

    @cached_property
    def has_item(self) -> np.ndarray:
        """(items,) bool. A refresh keeps the number of an item that its data no longer has."""
        if self.known_items is None or self.known_items.all():
            return np.ones(len(self.items), bool)
        return self.known_items | (self.rows.item_counts > 0)

    def item_nums(self, ids: Ids) -> np.ndarray:
        """The number of each item, or −1 if the model knows nothing of it."""
        nums = self.items.nums(ids)
        return np.where(self.has_item[nums], nums, -1)

    def among(self, ids: pa.Array | pa.ChunkedArray) -> UserRows:
        """Users and their rows, among whom are all of these that the model knows."""
        held = UserRows(self.users, self.rows)
        if self.partitions is None:
            return held
        nums = np.unique(self.users.nums(ids))
        return joined([held.select(nums[nums >= 0]), *self.partitions.fetch(held, ids)])

    def by_partition(self) -> Iterator["Known"]:
        """Every user, some at a time."""
        yield self
        for users, rows in (
            self.partitions.each(UserRows(self.users, self.rows)) if self.partitions else ()
        ):
            if len(users):
                yield replace(self, users=users, rows=rows)

    @cached_property
    def typical_row(self) -> Dataset:
        """One row with the latest time and the median weight, from which fresh rows are completed.

        It stands for all of `rows`, so that no request has to pass over them.
        """
        rows, first = self.rows, np.zeros(1, np.int32)
        row = shaped_like(Dataset(self.users, self.items, first, first), rows)
        if rows.contexts is not None:
            row = replace(row, contexts=np.zeros((1, rows.contexts.shape[1]), np.uint32))
        if rows.times is not None:
            end = self.timeline.end if self.timeline else 0
            latest = rows.times[rows.stops[rows.lengths > 0] - 1].max(initial=end)
            row = replace(row, times=np.array([latest]))
        return replace(row, ratings=None if rows.ratings is None else np.full(1, np.nan, "f4"))

    @cached_property
    def rating_range(self) -> tuple[float, float]:
        ratings = np.empty(0) if self.rows.ratings is None else self.rows.ratings
        if np.isnan(ratings).all():
            return -np.inf, np.inf
        return float(np.nanmin(ratings)), float(np.nanmax(ratings))

    @cached_property
    def integer_types(self) -> dict[str, pa.DataType | None]:
        """For "user" and "item", the type of their ids in training. None stands for text."""
        return {
            role: None if role in self.text_ids else integer_type(ids.ids)
            for role, ids in (("user", self.users), ("item", self.items))
        }

    def giving(self, ids: str, users: Iterable[pa.Array] = ()) -> "Known":
        """For `typed`: with text for all ids if `ids` asks, and for users if these need it.

        A file's columns have one type, which must be settled before its first batch is written.
        """
        if checked_id_type(ids) == "text":
            return replace(self, text_ids=("user", "item"))
        integer = self.integer_types["user"]
        if integer is None or all(as_type(some, integer).type == integer for some in users):
            return self
        return replace(self, text_ids=(*self.text_ids, "user"))

    def typed(self, table: pa.Table) -> pa.Table:
        """With ids as the integers that they were in training, in each column that allows it."""
        for place, name in enumerate(table.column_names):
            if name in ID_ROLES:
                ids = as_type(table[name], self.integer_types[ID_ROLES[name]])
                table = table.set_column(place, name, ids)
        return table

    @property
    def stamp(self) -> dict[str, str]:
        """Metadata for a Parquet file, which says what made it and how fresh that is."""
        end = None
        if self.timeline and self.timeline.end > FIRST_DATE:
            end = np.datetime_as_string(np.datetime64(self.timeline.end, "us"), "s", "UTC")
        facts = {
            "bdecf.model_id": self.model_id,
            "bdecf.model_date": self.trained,
            "bdecf.data_end": end,
        }
        return {key: str(fact) for key, fact in facts.items() if fact is not None}

    def titled(self, table: pa.Table, item_nums: np.ndarray) -> pa.Table:
        if self.titles is None:
            return table
        return table.append_column("title", self.titles.take(item_nums))

    @cached_property
    def item_ids(self) -> np.ndarray:
        """As objects, of which a few are far quicker to take than from Arrow."""
        return self.items.ids.to_numpy(zero_copy_only=False)

    @cached_property
    def item_titles(self) -> np.ndarray:
        assert self.titles is not None
        return self.titles.to_numpy(zero_copy_only=False)

    def frame(self, columns: dict[str, np.ndarray], ids: IdType) -> pd.DataFrame:
        """With ids as text, or as the integers that they were in training."""
        for name in columns.keys() & ID_ROLES if checked_id_type(ids) == "original" else ():
            if (integer := self.integer_types[ID_ROLES[name]]) is not None:
                typed = as_type(pa.array(columns[name], pa.string()), integer)
                columns = columns | {name: typed.to_numpy(zero_copy_only=False)}
        # pandas' constructor would take a good part of a list's time.
        names, places = _layout(tuple(columns))
        blocks = list(zip(map(_to_block, columns.values()), places, strict=True))
        index = pd.RangeIndex(len(next(iter(columns.values()))))
        return create_dataframe_from_blocks(blocks, index, names.view())


def checked_id_type(ids: object) -> IdType:
    if ids not in ("text", "original"):
        raise InputError(f'ids takes "text" or "original", not {ids!r}.')
    return "text" if ids == "text" else "original"


def _to_block(values: np.ndarray) -> np.ndarray | ArrowStringArray:
    if values.dtype.hasobject:
        return ArrowStringArray(pa.array(values, pa.large_string()), dtype=TEXT)
    return values[None].copy()


@cache
def _layout(names: tuple[str, ...]) -> tuple[pd.Index, list[np.ndarray]]:
    return pd.Index(names), list(np.arange(len(names))[:, None])
