"""Small inputs: pairs to score, lists of items, and a time for each user."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from bdecf.errors import InputError
from bdecf.io.reading.columns import ITEM_IDS, PAIRS, USER_TIMES
from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions, Source
from bdecf.io.reading.raw import shown
from bdecf.io.reading.reader import Reader


def read_pairs(source: Source, options: ReadOptions = DEFAULT_OPTIONS) -> pa.Table:
    """Text columns `user` and `item`, with one row for each input row, in order."""
    reader = Reader(source, PAIRS, options, may_be_empty=not isinstance(source, str | Path))
    if options.skip_missing_ids:
        reader.log_notes()
    return pa.table({"user": reader.ids("user"), "item": reader.ids("item")})


def read_item_ids(source: Source, options: ReadOptions = DEFAULT_OPTIONS) -> pa.Array:
    """The ids in a list of items, in order."""
    reader = Reader(source, ITEM_IDS, options, may_be_empty=not isinstance(source, str | Path))
    if options.skip_missing_ids:
        reader.log_notes()
    return reader.ids("item")


def read_user_times(source: Source, options: ReadOptions) -> tuple[pa.Array, np.ndarray]:
    """Distinct users, and the one time of each. Of the options, positions are another file's."""
    named = {
        f"{role}_column": name
        for role in USER_TIMES.roles
        if (name := options.column(role)) and not name.isdigit() and name != "none"
    }
    own = ReadOptions(date_format=options.date_format, encoding=options.encoding).model_copy(
        update=named
    )
    reader = Reader(source, USER_TIMES, own)
    (users, nums), given = reader.encoded_ids("user"), reader.times()
    assert given is not None
    times = np.empty(len(users), np.int64)
    times[nums] = given
    if (clashes := times[nums] != given).any():
        user = users[nums[clashes.argmax()]].as_py()
        raise InputError(f"{reader.label} has more than one time for the user {shown(user)}.")
    return users, times
