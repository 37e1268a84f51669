"""Turning a column of an items table into text for filters."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bdecf.io.reading.raw import Chunk
from bdecf.io.reading.values import to_text

TAG_SEPARATOR = "|"
_LISTS = (list, tuple, np.ndarray)


def to_labels(chunks: Iterable[Chunk]) -> pa.Array | None:
    """Trimmed text, which is the same whatever the file's format. None if it holds no scalars.

    >>> to_labels([[True, 3.0, 2.5, None, " a ", ["b", "c"]]]).to_pylist()
    ['true', '3', '2.5', '', 'a', 'b|c']
    """
    parts = []
    for chunk in chunks:
        if not isinstance(chunk, list) and pa.types.is_nested(chunk.type):
            if not _holds_tags(chunk.type):
                return None
            chunk = chunk.to_pylist()
        if isinstance(chunk, list):
            if not all(map(_is_label, chunk)):
                return None
            chunk = [TAG_SEPARATOR.join(x) if isinstance(x, _LISTS) else x for x in chunk]
        elif pa.types.is_floating(chunk.type):
            chunk = _float_text(chunk)
        parts.append(to_text([chunk]))
    text = pa.concat_arrays(parts)
    # As pandas and spreadsheets write them to a CSV file.
    text = pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
    is_flag = pc.match_substring_regex(text, "(?i)^(true|false)$")
    return pc.if_else(is_flag, pc.utf8_lower(text), text)


def _holds_tags(type_: pa.DataType) -> bool:
    inner = getattr(type_, "value_type", None)
    return inner in (pa.string(), pa.large_string(), pa.string_view())


def _is_label(value: object) -> bool:
    if isinstance(value, _LISTS):
        return all(isinstance(tag, str) for tag in value)
    return pd.api.types.is_scalar(value)


def _float_text(chunk: pa.Array) -> pa.Array:
    """Arrow would write NaN as a word, and a long whole number with an exponent."""
    values = chunk.to_numpy(zero_copy_only=False)
    whole = (values == np.floor(values)) & (np.abs(values.astype(float)) < 2**63)
    integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(whole, integers, pa.array(values, from_pandas=True).cast(pa.string()))
