"""Writing files so that a crash or a full disk never leaves half of one."""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from bdecf.errors import InputError
from bdecf.io.mirror import publish
from bdecf.io.remote import Address, copy_file

LOCK = ".lock"


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a failure to write into a message."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot write {path}: {reason}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which takes the place of `path` once it is whole and on disk."""
    if isinstance(path, Address):
        with writing_to(path), tempfile.TemporaryDirectory(prefix="bdecf-") as folder:
            yield Path(folder, path.name)
            copy_file(Path(folder, path.name), path)
        return
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing_to(path):
        try:
            yield partial
            flush(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    publish(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8")


def save_arrays(
    arrays: dict[str, np.ndarray], path: Path, metadata: dict[str, str] | None = None
) -> None:
    """Save with a new file's usual permissions. safetensors would let only the owner read it."""
    path.touch()
    usual = path.stat().st_mode
    # It writes an array's memory as it lies, which would scramble a transposed one.
    save_file({name: np.require(x, requirements="C") for name, x in arrays.items()}, path, metadata)
    path.chmod(usual)


def visible_names(folder: Path) -> set[str]:
    """What a folder holds, less hidden files and the `lost+found` of a fresh volume."""
    return {p.name for p in folder.iterdir() if not p.name.startswith(".")} - {"lost+found"}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        raise InputError(f"{path} is damaged.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged at its top, which must be a JSON object.")
    return content


def has_key(path: Path, key: str) -> bool:
    """Whether there is such a JSON file, and not another program's of the same name."""
    return path.is_file() and key in read_json(path)


def flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
