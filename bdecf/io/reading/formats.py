"""Opening a source of any format as a `RawTable`."""

import json
import re
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bdecf.errors import InputError
from bdecf.io.reading.columns import ITEMS, Shape, find_label, has_role
from bdecf.io.reading.delimited import read_delimited
from bdecf.io.reading.doubts import check_kind_of_text
from bdecf.io.reading.layouts import read_matrix_market, read_user_lists
from bdecf.io.reading.options import ArrowStream, ReadOptions, Source
from bdecf.io.reading.raw import SAMPLE_ROWS, Chunk, RawTable, nth_row, positions, shown
from bdecf.io.reading.spreadsheets import read_spreadsheet
from bdecf.io.reading.text import read_text

BATCH_ROWS = 2_000_000
_PARQUET = (".parquet", ".parq", ".pq")
_SPREADSHEET = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".json", ".jsonl", ".ndjson")
_STARTS_AS_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')


def open_table(source: Source, shape: Shape, options: ReadOptions) -> RawTable:
    if options.layout not in (None, "table", "lists"):
        raise InputError(f"--layout is table or lists, not {shown(options.layout)}.")
    if not isinstance(source, str | Path):
        _require_table_layout(options)
        return (
            _from_frame(source) if isinstance(source, pd.DataFrame) else _from_arrow(source, shape)
        )
    path = Path(source).expanduser()
    if source == "" or not path.exists():
        raise InputError(f"There is no file {str(source)!r}.")
    if path.is_dir() or path.suffix.lower() in _PARQUET:
        _require_table_layout(options)
        return _from_parquet(path)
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
                yield _without_views(chunk[start : start + BATCH_ROWS])

    def head(position: int) -> list[Chunk]:
        return columns[position][:SAMPLE_ROWS].chunks

    names = [column.name for column in rows.type]
    return RawTable("The table", names, len(rows), chunks, nth_row, head=head)


def _without_views(values: pa.Array) -> pa.Array:
    """Polars keeps text as views, which few of Arrow's functions take."""
    if pa.types.is_dictionary(values.type):
        return _without_views(values.dictionary).take(values.indices)
    return values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values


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


def _from_parquet(path: Path) -> RawTable:
    files = _parquet_files(path) if path.is_dir() else [path]
    names = pq.read_schema(files[0]).names
    for file in files[1:]:
        if set(pq.read_schema(file).names) != set(names):
            raise InputError(f"{file} and {files[0]} have different columns.")
    starts = np.cumsum([0] + [pq.read_metadata(file).num_rows for file in files])
    notes = []
    if any("=" in folder for folder in files[0].relative_to(path).parts[:-1]):
        notes.append("Values in folder names, as in key=value, are not read as columns.")

    def chunks(position: int, rows: int = BATCH_ROWS) -> Iterator[Chunk]:
        for file in files:
            with pq.ParquetFile(file) as reader:
                for batch in reader.iter_batches(rows, columns=[names[position]]):
                    yield _without_views(batch.column(0))

    def place(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        within = f" of {files[index].relative_to(path)}" if path.is_dir() else ""
        return nth_row(row - starts[index]) + within

    head = partial(chunks, rows=SAMPLE_ROWS)
    return RawTable(str(path), names, int(starts[-1]), chunks, place, notes=notes, head=head)


def _parquet_files(folder: Path) -> list[Path]:
    # Spark and its kin keep logs and unfinished parts under names that start with _ or a dot.
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in _PARQUET
        and file.is_file()
        and not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{folder} is a folder with no Parquet files. Give one file instead.")
    return files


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
