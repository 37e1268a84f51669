"""Giving ids back as the whole numbers that they were given as."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bdecf.io.reading.parquet import is_parquet, open_parquet, parquet_files
from bdecf.io.remote import as_path

# As an integer prints itself, and short enough for 64 bits without a sign.
WHOLE_NUMBER = r"^(0|-?[1-9]\d{0,19})$"


def text_roles(source: Any, columns: dict[str, str]) -> tuple[str, ...]:
    """Of "user" and "item", those whose column is typed as text. A CSV file has no types."""
    if isinstance(source, pd.DataFrame):
        firsts = {
            str(name).strip(): column.dropna().head(1).tolist() for name, column in source.items()
        }
        texts = {name for name, first in firsts.items() if first and isinstance(first[0], str)}
    else:
        path = as_path(source) if isinstance(source, str | Path) else None
        if path is None:
            schema = pa.table(source).schema
        elif is_parquet(path):
            with open_parquet(parquet_files(path)[0]) as reader:
                schema = reader.schema_arrow
        else:
            return ()
        texts = {field.name.strip() for field in schema if "string" in str(field.type)}
    return tuple(role for role in ("user", "item") if columns.get(role) in texts)


def as_integers(ids: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The ids as integers if that keeps the spelling of every one, and otherwise as they are."""
    if pc.all(pc.match_substring_regex(ids, WHOLE_NUMBER), min_count=0).as_py():
        for kind in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return ids.cast(kind)
    return ids
