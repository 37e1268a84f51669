"""Who may write to an output folder: one process, and only with the same data and settings."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from bdecf.config.loading import read_yaml
from bdecf.errors import InputError
from bdecf.io.files import read_json, write_text, writing_to
from bdecf.model.migrations import as_in_format_1
from bdecf.model.storage import FORMAT_VERSION

IDENTITY = "identity.json"


@contextmanager
def claimed(path: Path, kind: str, fingerprint: str, settings: dict[str, Any]) -> Iterator[None]:
    """Start a run, sweep or reproduction in a new or empty folder, or resume the same one."""
    identity, config = path / IDENTITY, path / "config.yaml"
    with writing_to(path):
        path.mkdir(parents=True, exist_ok=True)
        if not identity.exists() and any(not p.name.startswith(".") for p in path.iterdir()):
            raise InputError(f"{path} holds other files. Choose a new or empty folder.")
        lock = FileLock(path / ".lock")  # the system frees it if the process is killed
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another run is using {path}.") from None
    try:
        if identity.exists() and config.exists():
            if conflict := _conflict(read_json(identity), kind, fingerprint, config, settings):
                raise InputError(f"{path} is {conflict}. Choose another --out.")
        else:
            write_text(
                identity,
                json.dumps({"kind": kind, "fingerprint": fingerprint, "format": FORMAT_VERSION}),
            )
            write_text(config, yaml.safe_dump(settings, sort_keys=False))
        yield
    finally:
        lock.release()


def kind_of(path: Path) -> str | None:
    return read_json(path / IDENTITY).get("kind") if (path / IDENTITY).is_file() else None


def _conflict(
    old: dict[str, Any], kind: str, fingerprint: str, config: Path, settings: dict[str, Any]
) -> str | None:
    if old.get("kind") != kind:
        return f"a {old.get('kind')}, not a {kind}"
    if old.get("fingerprint") != fingerprint:
        return f"a {kind} on other data"
    saved = read_yaml(config)
    if "format" not in old and kind != "reproduction":
        settings = as_in_format_1(settings)
    change = next(differences(saved, settings), None)
    return change and f"a {kind} with other settings: {change}"


def differences(old: Any, new: Any, only_new: bool = False, key: str = "") -> Iterator[str]:
    """In words. With `only_new`, a setting that `new` leaves out is no difference."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in new if only_new else old | new:
            inner = f"{key}.{name}".lstrip(".")
            yield from differences(old.get(name), new.get(name), only_new, inner)
    elif isinstance(old, dict) or isinstance(new, dict):
        yield f"{key} is in only one of the two"
    elif old != new:
        yield f"{key} was {old}, not {new}"
