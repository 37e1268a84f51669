"""A Parquet file or a folder of them as a `RawTable`, whole or in pieces."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bdecf.errors import InputError
from bdecf.io.reading.raw import SAMPLE_ROWS, Chunk, RawTable, nth_row
from bdecf.io.remote import reaching

BATCH_ROWS = 2_000_000
SUFFIXES = (".parquet", ".parq", ".pq")


@dataclass(frozen=True)
class Piece:
    """Some row groups of one file, which can be read without the rest of the source."""

    source: Path
    file: Path
    groups: list[int]
    first_row: int  # within the file
    rows: int


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or path.is_dir()


@contextmanager
def open_parquet(file: Path) -> Iterator[pq.ParquetFile]:
    with (
        reaching(file) as (store, key),
        store.open_input_file(key) as stream,
        pq.ParquetFile(stream, page_checksum_verification=True) as reader,
    ):
        yield reader


def pieces_of(path: Path, rows: float = np.inf) -> list[Piece]:
    """Each has about this many rows, unless its file has fewer or one row group has more."""
    files, pieces, names = parquet_files(path), [], []
    for file in files:
        with open_parquet(file) as reader:
            names.append(set(reader.schema_arrow.names))
            sizes = [reader.metadata.row_group(n).num_rows for n in range(reader.num_row_groups)]
        if names[-1] != names[0]:
            raise InputError(f"{file} and {files[0]} have different columns.")
        starts = np.cumsum([0, *sizes])
        cuts = np.flatnonzero(np.diff(starts[:-1] // rows)) + 1
        for groups in np.split(np.arange(len(sizes)), cuts):
            first, count = int(starts[groups[0]]) if sizes else 0, sum(sizes[n] for n in groups)
            pieces.append(Piece(path, file, groups.tolist(), first, count))
    return pieces


def read_pieces(pieces: list[Piece]) -> RawTable:
    path, starts = pieces[0].source, np.cumsum([0] + [piece.rows for piece in pieces])
    with open_parquet(pieces[0].file) as reader:
        names = reader.schema_arrow.names
    notes = []
    if any("=" in folder for folder in pieces[0].file.relative_to(path).parts[:-1]):
        notes.append("Values in folder names, as in key=value, are not read as columns.")

    def chunks(position: int, rows: int = BATCH_ROWS) -> Iterator[Chunk]:
        for piece in (piece for piece in pieces if piece.rows):
            with open_parquet(piece.file) as reader:
                for batch in reader.iter_batches(rows, piece.groups, [names[position]]):
                    yield without_views(batch.column(0))

    def place(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        piece = pieces[index]
        within = "" if piece.file == path else f" of {piece.file.relative_to(path)}"
        return nth_row(piece.first_row + row - starts[index]) + within

    head = partial(chunks, rows=SAMPLE_ROWS)
    return RawTable(str(path), names, int(starts[-1]), chunks, place, notes=notes, head=head)


def parquet_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Spark and its kin keep logs and unfinished parts under names that start with _ or a dot.
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in SUFFIXES
        and file.is_file()
        and not any(part.startswith(("_", ".")) for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(f"{path} is a folder with no Parquet files. Give one file instead.")
    return files


def without_views(values: pa.Array) -> pa.Array:
    """Polars keeps text as views, which few of Arrow's functions take."""
    if pa.types.is_dictionary(values.type):
        return without_views(values.dictionary).take(values.indices)
    return values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values
