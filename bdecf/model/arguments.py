"""Arguments that name users or items, in every form that a caller may give them."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.ids import Ids, as_ids
from bdecf.io.reading import ReadOptions, Source, read_item_ids
from bdecf.io.reading.options import for_item_files

FILE_ENDINGS = {".csv", ".tsv", ".txt", ".parquet", ".json", ".jsonl", ".xlsx", ".gz"}
log = logging.getLogger("bdecf")


def item_ids(given: Ids | Source, name: str, items: Vocabulary, options: ReadOptions) -> pa.Array:
    """Ids, or a table or file that has them. Text is an id if the catalogue has it."""
    is_file = isinstance(given, str) and (
        items.nums(given)[0] < 0
        and (Path(given).suffix.lower() in FILE_ENDINGS or os.path.lexists(given))
    )
    ids = (
        read_item_ids(given, for_item_files(options))
        if is_file or _is_table(given)
        else _listed(given, name)
    )
    if len(ids) and (items.nums(ids) < 0).all():
        log.warning("The model knows none of the items in %s, such as %r.", name, ids[0].as_py())
    return ids


def user_ids(given: Ids) -> pa.Array:
    if _is_table(given):
        raise InputError("users takes ids, not a table or a file. Give its column of users.")
    return _listed(given, "users")


def known_nums(vocabulary: Vocabulary, ids: pa.Array, noun: str, advice: str = "") -> np.ndarray:
    distinct = ids.unique()
    nums = vocabulary.nums(distinct)
    if (nums < 0).any():
        unknown = distinct[int(nums.argmin())].as_py()
        raise InputError(f"The model knows no {noun} {unknown!r}.{advice}")
    return nums


def checked(options: Any) -> ReadOptions:
    if not isinstance(options, ReadOptions):
        raise InputError(f"options takes a bdecf.ReadOptions, not {type(options).__name__}.")
    return options


def _is_table(given: Any) -> bool:
    # Series offer Arrow's stream too, but have no columns.
    is_frame = (
        hasattr(given, "__arrow_c_stream__")
        and not isinstance(given, pd.Series)
        and hasattr(given, "schema")
    )
    return is_frame or isinstance(given, os.PathLike | pd.DataFrame)


def _listed(given: Any, name: str) -> pa.Array:
    if isinstance(given, Mapping) or getattr(given, "ndim", 1) > 1:
        raise InputError(f"{name} takes a list of ids, not a {type(given).__name__} like this one.")
    return as_ids(given)
