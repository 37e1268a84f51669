"""A text file's content as UTF-8, whatever its compression."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from bdecf.errors import InputError
from bdecf.io.reading.options import MAX_PACKING_RATIO, MAX_TEXT_BYTES, SMALL_BYTES

_BLOCK_CHARACTERS = 2**20
_FIRST_LINE_END = re.compile(rb'(?:"[^"\n]*+"|[^\r\n])*+(\r\n?|\n)')
_QUOTED_OR_RETURN = re.compile(rb'(?<![^,;|\t \n])((?:"[^"]*+")++)|\r[\r\n]*+')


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
    content = io.BytesIO()
    with decompress(path) if decompress else path.open("rb") as stream:
        try:
            text = io.TextIOWrapper(stream, encoding or "utf-8", newline="")
            while block := text.read(_BLOCK_CHARACTERS):
                if "\0" in block:
                    raise UnicodeError
                content.write((block if content.tell() else block.removeprefix("\ufeff")).encode())
                _check_size(path, content.tell(), is_packed=decompress is not None)
        except LookupError:
            raise InputError(f"--encoding {encoding!r} is not a known text encoding.") from None
        except UnicodeError:
            raise InputError(
                f"{path} is not {encoding or 'UTF-8'} text. If it is text, give its encoding "
                "with --encoding, such as cp1252 or utf-16. If not, its name must end as its "
                "format's do: .parquet, .xlsx, .gz and so on."
            ) from None
    lines = _with_line_feeds(content.getvalue())
    return lines if lines.endswith(b"\n") else lines + b"\n"


def _with_line_feeds(content: bytes) -> bytes:
    """A carriage return stays only inside quotes, and only if it is not the file's line end."""

    def ended(text: bytes) -> bytes:
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    if b"\r" not in content:
        return content
    first = _FIRST_LINE_END.match(content)
    if first is None or first[1] == b"\r" or b'"' not in content:
        return ended(content)
    content = content.replace(first[1], b"\n")
    if b"\r" not in content:
        return content
    return _QUOTED_OR_RETURN.sub(lambda found: found[1] or ended(found[0]), content)


def _check_size(path: Path, size: int, is_packed: bool) -> None:
    if is_packed:
        check_unpacked(path, size)
    if size > MAX_TEXT_BYTES:
        raise InputError(
            f"{path} holds more than the limit of {MAX_TEXT_BYTES / 2**30:g} GiB of text. "
            "Convert it to Parquet."
        )


def check_unpacked(path: Path, size: int) -> None:
    """Refuse a small file that would fill the memory."""
    if size > max(SMALL_BYTES, MAX_PACKING_RATIO * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to more than the limit of {MAX_PACKING_RATIO} times its size. "
            "If that is all data, give it as a CSV file that is not compressed."
        )
