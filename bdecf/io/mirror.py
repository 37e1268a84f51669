"""Working on a folder in an object store through a copy on the disk.

Each finished file is uploaded at once, so a lost machine takes only unfinished work with it.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bdecf.errors import InputError
from bdecf.io.lease import Lease, leased
from bdecf.io.remote import Address, copy_file, listing


@dataclass(frozen=True)
class Mirror:
    local: Path
    lease: Lease
    stored: dict[Path, int] = field(default_factory=dict)  # each file's time when it was copied

    def address_of(self, path: Path) -> Path:
        return self.lease.folder / path.relative_to(self.local)

    def download(self, never: str) -> None:
        for file, entry in listing(self.lease.folder, recursive=True).items():
            name = file.relative_to(self.lease.folder).parts
            if entry.is_file and not any(part == never or part[0] == "." for part in name):
                copy_file(file, local := self.local.joinpath(*name))
                self.stored[local] = local.stat().st_mtime_ns

    def upload(self, file: Path) -> None:
        self.lease.check()
        copy_file(file, self.address_of(file))
        self.stored[file] = file.stat().st_mtime_ns

    def finish(self) -> None:
        """Send what was written bit by bit, moved or deleted."""
        files = {file for file in self.local.rglob("[!.]*") if file.is_file()}
        for file in sorted(files):
            if self.stored.get(file) != file.stat().st_mtime_ns:
                self.upload(file)
        for file in self.stored.keys() - files:
            self.lease.check()
            self.address_of(file).unlink(missing_ok=True)


_open: list[Mirror] = []


@contextmanager
def mirrored(folder: Path, never: str) -> Iterator[Path]:
    """Subfolders named `never` stay in the store, where `origin` finds them."""
    with leased(folder) as lease, _temporary(folder) as local:
        mirror = Mirror(local, lease)
        local.mkdir()
        mirror.download(never)
        _open.append(mirror)
        try:
            yield local
            mirror.finish()
        finally:
            _open.remove(mirror)


@contextmanager
def local_copy(file: Path) -> Iterator[Path]:
    with _temporary(file) as local:
        copy_file(file, local)
        yield local


def origin(path: Path) -> Path:
    """Where a path in a mirror really lies. Any other path is its own origin."""
    return mirror.address_of(path) if (mirror := _around(path)) else path


def publish(file: Path) -> None:
    """Upload a finished file, if it is in a mirror."""
    if mirror := _around(file):
        mirror.upload(file)


def _around(path: Path) -> Mirror | None:
    if isinstance(path, Address):
        return None
    return next((mirror for mirror in _open if path.is_relative_to(mirror.local)), None)


@contextmanager
def _temporary(address: Path) -> Iterator[Path]:
    """A name on the disk. Messages give the address in its place."""
    with tempfile.TemporaryDirectory(prefix="bdecf-") as folder:
        local = Path(folder, address.name)
        try:
            yield local
        except InputError as error:
            raise InputError(str(error).replace(str(local), str(address))) from None


def delete(file: Path) -> None:
    """From an object store too, at once, since the command may not live to its end."""
    for copy in (origin(file), file):
        copy.unlink(missing_ok=True)
