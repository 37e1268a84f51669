"""Opening a source of any format as a `RawTable`."""

import json
import re
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook

from bdecf.errors import InputError
from bdecf.io.reading.columns import Shape, find_start, has_role, names_required_roles
from bdecf.io.reading.delimited import read_delimited
from bdecf.io.reading.options import ReadOptions, Source
from bdecf.io.reading.raw import Chunk, RawTable, counted, positions, shown
from bdecf.io.reading.text import read_text

BATCH_ROWS = 2_000_000
_PARQUET = (".parquet", ".parq", ".pq")
_SPREADSHEET = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = (".json", ".jsonl", ".ndjson")
_STARTS_AS_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
_SAMPLE_ROWS = 200


def open_table(source: Source, shape: Shape, options: ReadOptions) -> RawTable:
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    if isinstance(source, pa.Table):
        return _from_arrow(source)
    if not isinstance(source, str | Path):
        raise InputError(
            f"Give {shape.noun} as a path, a pandas data frame or an Arrow table, "
            f"not as {type(source).__name__}."
        )
    path = Path(source).expanduser()
    if source == "" or not path.exists():
        raise InputError(f"There is no file {str(source)!r}.")
    if path.is_dir() or path.suffix.lower() in _PARQUET:
        return _from_parquet(path)
    if path.suffix.lower() in _SPREADSHEET:
        return _from_spreadsheet(path, shape, options)
    content = read_text(path, options.encoding)
    if not content or content.isspace():
        raise InputError(f"{path} is empty: there are no {shape.noun}.")
    if path.suffix.lower() in _JSON or _STARTS_AS_JSON.match(content):
        return _from_json(content, str(path), shape, options)
    return read_delimited(content, str(path), shape, options)


def _nth_row(row: int) -> str:
    return f"row {row + 1}"


def _from_arrow(table: pa.Table) -> RawTable:
    def chunks(position: int) -> Iterator[Chunk]:
        for batch in table.select([position]).to_batches(BATCH_ROWS):
            yield batch.column(0)

    return RawTable("The table", table.column_names, len(table), chunks, _nth_row)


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

    return RawTable("The data frame", names, len(frame), chunks, _nth_row, has_header)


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

    def chunks(position: int) -> Iterator[Chunk]:
        for file in files:
            with pq.ParquetFile(file) as reader:
                for batch in reader.iter_batches(BATCH_ROWS, columns=[names[position]]):
                    yield batch.column(0)

    def place(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        within = f" of {files[index].relative_to(path)}" if path.is_dir() else ""
        return _nth_row(row - starts[index]) + within

    return RawTable(str(path), names, int(starts[-1]), chunks, place, notes=notes)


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
    records, numbers = [], []
    for number, record in _json_records(content, label, is_list):
        if not isinstance(record, dict):
            raise InputError(f"{label}: {unit} {number} is not a JSON object.")
        for key in record:
            if key not in is_wanted:
                is_wanted[key] = has_role(key, shape, options) or len(record) == 1
        records.append({key: value for key, value in record.items() if is_wanted[key]})
        numbers.append(number)
    names = list(is_wanted)
    return RawTable(
        label,
        names,
        len(records),
        chunks=lambda position: [[record.get(names[position]) for record in records]],
        place=lambda row: f"{unit} {numbers[row]}",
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


def _from_spreadsheet(path: Path, shape: Shape, options: ReadOptions) -> RawTable:
    """Read the first sheet that has the required columns or, if none has, the first in use."""

    def sample(rows: list[list[Any]]) -> list[list[str]]:
        return [[str(cell).strip() for cell in row] for row in rows[:_SAMPLE_ROWS]]

    with CalamineWorkbook.from_path(path) as workbook:
        sheets = {
            name: rows
            for name in workbook.sheet_names
            if (rows := workbook.get_sheet_by_name(name).to_python(skip_empty_area=False))
        }
    if not sheets:
        raise InputError(f"{path} is empty: there are no {shape.noun}.")
    name = max(
        sheets,
        key=lambda name: any(
            names_required_roles(row, shape, options) for row in sample(sheets[name])
        ),
    )
    width = len(sheets[name][0])
    used = [at for at in range(width) if any(row[at] != "" for row in sheets[name])]
    rows = [[row[at] for at in used] for row in sheets[name]]
    start, has_header = find_start(sample(rows), shape, options)
    kept = [at for at in range(start + has_header, len(rows)) if set(rows[at]) - {""}]

    notes = [f"Read only the sheet {shown(name)}."] if len(sheets) > 1 else []
    if skipped := len(rows) - has_header - len(kept):
        notes.append(f"Skipped {counted(skipped, 'title or empty row')}.")
    return RawTable(
        str(path),
        sample(rows)[start] if has_header else positions(len(used)),
        len(kept),
        chunks=lambda position: [[rows[at][position] for at in kept]],
        place=lambda row: _nth_row(kept[row]),
        has_header=has_header,
        notes=notes,
    )
