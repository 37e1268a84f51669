"""Opening a source of any format as a `RawTable`."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bdecf.errors import InputError
from bdecf.io.mirror import local_copy
from bdecf.io.reading.columns import ITEMS, Shape, find_label, has_role
from bdecf.io.reading.delimited import read_delimited
from bdecf.io.reading.doubts import check_kind_of_text
from bdecf.io.reading.layouts import read_matrix_market, read_user_lists
from bdecf.io.reading.options import ArrowStream, ReadOptions, Source
from bdecf.io.reading.parquet import (
    BATCH_ROWS,
    Piece,
    is_parquet,
    pieces_of,
    read_pieces,
    without_views,
)
from bdecf.io.reading.raw import SAMPLE_ROWS, Chunk, RawTable, nth_row, positions, shown
from bdecf.io.reading.spreadsheets import read_spreadsheet
from bdecf.io.reading.text import read_text
from bdecf.io.remote import Address, as_path

_SPREADSHEET = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".json", ".jsonl", ".ndjson")
_STARTS_AS_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')


def open_table(source: Source | Piece, shape: Shape, options: ReadOptions) -> RawTable:
    if options.layout not in (None, "table", "lists"):
        raise InputError(f"--layout is table or lists, not {shown(options.layout)}.")
    if isinstance(source, Piece):
        _require_table_layout(options)
        return read_pieces([source])
    if not isinstance(source, str | Path):
        _require_table_layout(options)
        return (
            _from_frame(source) if isinstance(source, pd.DataFrame) else _from_arrow(source, shape)
        )
    path = as_path(source)
    if source == "" or not path.exists():
        raise InputError(f"There is no file {str(source)!r}.")
    if is_parquet(path):
        _require_table_layout(options)
        return read_pieces(pieces_of(path))
    if isinstance(path, Address):
        with local_copy(path) as local:
            return replace(open_table(local, shape, options), label=str(path))
    if path.suffix.lower() in _SPREADSHEET:
        _require_table_layout(options)
        return read_spreadsheet(path, shape, options)
    content = read_text(path, options.encoding)
    if content.isspace():
        raise InputError(f"{path} is empty: there are no {shape.noun}.")
    if path.suffix.lower() in _JSON or _STARTS_AS_JSON.match(content):
        _require_table_layout(options)
        return _from_json(content, str(path), shape, options)
    if content.startswith(b"%%MatrixMarket"):
        _require_table_layout(options)
        return read_matrix_market(content, str(path))
    check_kind_of_text(content, str(path))
    if options.layout == "lists":
        return read_user_lists(content, str(path))
    return read_delimited(content, str(path), shape, options)


def _require_table_layout(options: ReadOptions) -> None:
    if options.layout == "lists":
        raise InputError("--layout lists is for a plain text file with one user to a line.")


def _from_arrow(source: object, shape: Shape) -> RawTable:
    # A single column, such as a pandas series, is a stream too.
    rows = pa.chunked_array(source) if isinstance(source, ArrowStream) else None
    if rows is None or not pa.types.is_struct(rows.type):
        raise InputError(
            f"Give {shape.noun} as a path, a data frame (pandas or polars) or an Arrow table, "
            f"not as {type(source).__name__}."
        )
    columns = rows.flatten()

    def chunks(position: int) -> Iterator[Chunk]:
        for chunk in columns[position].chunks:
            for start in range(0, len(chunk), BATCH_ROWS):
                yield without_views(chunk[start : start + BATCH_ROWS])

    def head(position: int) -> list[Chunk]:
        return columns[position][:SAMPLE_ROWS].chunks

    names = [column.name for column in rows.type]
    return RawTable("The table", names, len(rows), chunks, nth_row, head=head)


def _from_frame(frame: pd.DataFrame) -> RawTable:
    has_header = list(frame.columns) != list(range(frame.shape[1]))
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names = [str(name) for name in frame.columns] if has_header else positions(frame.shape[1])

    def chunks(position: int) -> Iterator[Chunk]:
        for start in range(0, len(frame), BATCH_ROWS):
            values = frame.iloc[start : start + BATCH_ROWS, position]
            if isinstance(values.dtype, pd.CategoricalDtype):
                is_mixed = values.cat.categories.dtype == object
            else:
                is_mixed = values.dtype == object
            if is_mixed:
                yield values.tolist()
            else:
                yield from pa.table({"values": values})["values"].chunks

    def head(position: int) -> list[Chunk]:
        return [frame.iloc[:SAMPLE_ROWS, position].tolist()]

    return RawTable("The data frame", names, len(frame), chunks, nth_row, has_header, head=head)


def _from_json(content: bytes, label: str, shape: Shape, options: ReadOptions) -> RawTable:
    """Read with `json`, since Arrow's reader rounds long integers and turns ids into dates."""
    is_list = content.lstrip().startswith(b"[")
    unit = "record" if is_list else "line"
    is_wanted: dict[str, bool] = {}
    records: list[dict[str, Any]] = []
    numbers = []
    for number, record in _json_records(content, label, is_list):
        if not isinstance(record, dict):
            raise InputError(f"{label}: {unit} {number} is not a JSON object.")
        for key in record:
            if key not in is_wanted:
                is_label = find_label([key], shape, options) is not None
                takes_all = shape is ITEMS or len(record) == 1
                is_wanted[key] = has_role(key, shape, options) or is_label or takes_all
        wanted = {key: value for key, value in record.items() if is_wanted[key]}
        records.append(record if len(records) < SAMPLE_ROWS else wanted)
        numbers.append(number)
    names = list(is_wanted)
    return RawTable(
        label,
        names,
        len(records),
        chunks=lambda position: [[record.get(names[position]) for record in records]],
        place=lambda row: f"{unit} {numbers[row]}",
        head=lambda position: [[record.get(names[position]) for record in records[:SAMPLE_ROWS]]],
    )


def _json_records(content: bytes, label: str, is_list: bool) -> Iterator[tuple[int, Any]]:
    number = 1
    try:
        if is_list:
            yield from enumerate(json.loads(content), 1)
            return
        for number, line in enumerate(BytesIO(content), 1):
            if not line.isspace():
                yield number, json.loads(line.rstrip())
    except (ValueError, RecursionError) as error:
        number += getattr(error, "lineno", 1) - 1
        reason = getattr(error, "msg", error)
        raise InputError(f"{label}: line {number} is not valid JSON: {reason}.") from None
