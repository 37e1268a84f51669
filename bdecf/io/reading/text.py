"""A text file's content as UTF-8, whatever its compression."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from bdecf.errors import InputError
from bdecf.io.reading.options import MAX_LINE_LENGTH, MAX_TEXT_BYTES


def _open_only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        names = [name for name in names if not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack it, and give one of them.")
        try:
            return archive.open(names[0])
        except RuntimeError as error:
            raise InputError(f"Cannot unpack {path}: {error}") from error


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": pa.input_stream,
    ".zip": _open_only_member,
}


def read_text(path: Path, encoding: str | None) -> bytes:
    """The whole file as UTF-8, with every line ended by a line feed."""
    decompress = _DECOMPRESSORS.get(path.suffix.lower())
    with decompress(path) if decompress else path.open("rb") as stream:
        try:
            return _within_limits(io.TextIOWrapper(stream, encoding or "utf-8"), path)
        except LookupError:
            raise InputError(f"--encoding {encoding!r} is not a known text encoding.") from None
        except UnicodeError:
            raise InputError(
                f"{path} is not {encoding or 'UTF-8'} text. "
                "Give its encoding with --encoding, such as cp1252 or utf-16."
            ) from None


def _within_limits(stream: io.TextIOWrapper, path: Path) -> bytes:
    content = io.BytesIO()
    # Blocks are as long as the limit, so only the line that ends a block can exceed it.
    while block := stream.read(MAX_LINE_LENGTH):
        last_line_start = block.rfind("\n") + 1
        block = (block + stream.readline(MAX_LINE_LENGTH + 1)).removesuffix("\n")
        if "\0" in block:
            raise UnicodeError
        if len(block) - last_line_start > MAX_LINE_LENGTH:
            line = content.getvalue().count(b"\n") + block.count("\n") + 1
            raise InputError(
                f"{path}: line {line} is longer than the limit of {MAX_LINE_LENGTH:,} characters."
            )
        content.write((block if content.tell() else block.removeprefix("\ufeff")).encode() + b"\n")
        if content.tell() > MAX_TEXT_BYTES:
            raise InputError(
                f"{path} holds more than the limit of {MAX_TEXT_BYTES / 2**30:g} GiB of text. "
                "Convert it to Parquet."
            )
    return content.getvalue()
