"""Inputs that are only ids: pairs to score, and lists of items."""

from pathlib import Path

import pyarrow as pa

from bdecf.io.reading.columns import ITEM_IDS, PAIRS
from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions, Source
from bdecf.io.reading.reader import Reader


def read_pairs(source: Source, options: ReadOptions = DEFAULT_OPTIONS) -> pa.Table:
    """Text columns `user` and `item`, with one row for each input row, in order."""
    reader = Reader(source, PAIRS, options, may_be_empty=not isinstance(source, str | Path))
    return pa.table({"user": reader.ids("user"), "item": reader.ids("item")})


def read_item_ids(source: Source, options: ReadOptions = DEFAULT_OPTIONS) -> pa.Array:
    """The ids in a list of items, in order."""
    reader = Reader(source, ITEM_IDS, options, may_be_empty=not isinstance(source, str | Path))
    return reader.ids("item")
