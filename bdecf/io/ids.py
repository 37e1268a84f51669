"""Ids as exact text, whatever type they were given in."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bdecf.errors import BadValue

Ids = str | int | np.integer | Iterable[Any]

# Spreadsheets keep 15 digits, so a longer number may have been rounded before it got here.
_EXACT_IN_DOUBLE = 10**15
_EXACT_IN_SINGLE = 2**24


def as_ids(values: Ids) -> pa.Array:
    """Turn one id, or many, into text. Text is unchanged; whole numbers give their digits.

    >>> as_ids(["007", 7, 8.0, 2**63 + 1]).to_pylist()
    ['007', '7', '8', '9223372036854775809']
    """
    ids = id_text(values)
    if ids.null_count:
        raise BadValue(pc.index(ids.is_null(), True).as_py(), "An id is missing.")
    return ids


def id_text(values: Any) -> pa.Array:
    """Like `as_ids`, but a missing value stays null."""
    if isinstance(values, pa.StringArray):
        return values
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        values = [values]
    if isinstance(values, np.ndarray | pd.Series | pd.Index) and values.dtype != object:
        values = pa.array(values, from_pandas=True)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if not isinstance(values, pa.Array):
        return _from_objects(list(values))
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_floating(values.type):
        return _from_floats(values)
    if pa.types.is_integer(values.type) or values.type in (pa.string(), pa.large_string()):
        return values.cast(pa.string())
    return _from_objects(values.to_pylist())


def _from_floats(values: pa.Array) -> pa.Array:
    numbers = values.to_numpy(zero_copy_only=False)
    limit = _EXACT_IN_DOUBLE if values.type == pa.float64() else _EXACT_IN_SINGLE
    missing = np.isnan(numbers)
    inexact = ~missing & ((np.abs(numbers) >= limit) | (numbers != np.floor(numbers)))
    if inexact.any():
        index = int(inexact.argmax())
        raise _inexact(index, numbers[index])
    return pa.array(np.where(missing, 0, numbers).astype(np.int64), mask=missing).cast(pa.string())


def _from_objects(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.string(), from_pandas=True)
    except (pa.ArrowException, UnicodeError):
        return pa.array([_text(index, value) for index, value in enumerate(values)], pa.string())


def _text(index: int, value: Any) -> str | None:
    if isinstance(value, str):
        if value.encode(errors="replace").decode() != value:
            raise BadValue(index, f"{value!r} is not valid Unicode, so it cannot be an id.")
        return value
    if value is None or pd.isna(value) is True:
        return None
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return str(int(value))
    if isinstance(value, float | np.floating):
        limit = _EXACT_IN_DOUBLE if isinstance(value, float) else _EXACT_IN_SINGLE
        if abs(float(value)) < limit and value == int(value):
            return str(int(value))
        raise _inexact(index, value)
    if isinstance(value, UUID):
        return str(value)
    raise BadValue(index, f"{value!r:.60} cannot be an id. Give text or a whole number.")


def _inexact(index: int, value: object) -> BadValue:
    return BadValue(
        index,
        f"The id {value} is a floating-point number and may have lost digits. "
        "Store ids as text or integers.",
    )
