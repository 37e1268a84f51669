"""What a model knows apart from its weights. It is all that is needed to read a request."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

from bdecf.data.dataset import Dataset
from bdecf.data.events import Events
from bdecf.data.id_types import as_integers
from bdecf.data.interactions import Interactions
from bdecf.data.merging import shaped_like
from bdecf.data.timeline import Timeline
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.serving.columns import ItemColumns

IdType = Literal["text", "original"]
TEXT, TEXT_TYPES = pd.StringDtype("pyarrow", np.nan), (pa.string(), pa.large_string())
ID_ROLES = {"user": "user", "item": "item", "similar": "item"}  # by the output's column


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

    @cached_property
    def typical_row(self) -> Dataset:
        """One row with the latest time and the median weight, from which fresh rows are completed.

        It stands for all of `rows`, so that no request has to pass over them.
        """
        rows, first = self.rows, np.zeros(1, np.int32)
        row = shaped_like(Dataset(self.users, self.items, first, first), rows)
        if rows.times is not None:
            end = self.timeline.end if self.timeline else 0
            latest = rows.times[rows.stops[rows.lengths > 0] - 1].max(initial=end)
            row = replace(row, times=np.array([latest]))
        return replace(row, ratings=None if rows.ratings is None else np.full(1, np.nan, "f4"))

    @cached_property
    def has_integer_ids(self) -> dict[str, bool]:
        return {
            role: role not in self.text_ids and pa.types.is_integer(as_integers(ids.ids).type)
            for role, ids in (("user", self.users), ("item", self.items))
        }

    def titled(self, table: pa.Table, item_nums: np.ndarray) -> pa.Table:
        if self.titles is None:
            return table
        return table.append_column("title", self.titles.take(item_nums))

    def frame(self, table: pa.Table, ids: IdType) -> pd.DataFrame:
        """With ids as text, or as the integers that they were in training."""
        if ids not in ("text", "original"):
            raise InputError(f'ids takes "text" or "original", not {ids!r}.')
        for place, name in enumerate(table.column_names):
            if ids == "original" and name in ID_ROLES and self.has_integer_ids[ID_ROLES[name]]:
                table = table.set_column(place, name, as_integers(table[name]))
        return _to_frame(table)


def _to_frame(table: pa.Table) -> pd.DataFrame:
    """As `to_pandas`, which would take longer than an export needs for the list itself."""
    blocks = [
        (
            TEXT.__from_arrow__(column)
            if column.type in TEXT_TYPES
            else column.to_numpy()[None].copy(),
            np.array([place]),
        )
        for place, column in enumerate(table.columns)
    ]
    names = _names(tuple(table.column_names)).view()
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(table)), names)


@cache
def _names(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)
