"""One writer for a folder in an object store, which has no locks.

A writer puts an object of its own in the folder and then lists it. S3 and GCS list what has just
been written, so of two writers at least one sees the other, and steps back. The holder writes its
object again and again. One that has not changed for `SECONDS`, by the server's clock, is a dead
writer's, and is deleted.
"""

import logging
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bdecf.errors import InputError
from bdecf.io.remote import listing

WRITERS, SECONDS, RENEWALS = ".writers", 30.0, 6
log = logging.getLogger("bdecf")


@dataclass(frozen=True)
class Lease:
    folder: Path
    file: Path

    def check(self) -> None:
        """Before each write, since a writer that was paused may have been taken for dead."""
        if not self.file.is_file():
            raise InputError(f"Another run has taken {self.folder} over.")


@contextmanager
def leased(folder: Path) -> Iterator[Lease]:
    lease, done = _acquire(folder), threading.Event()

    def renew() -> None:
        while not done.wait(SECONDS / RENEWALS):
            with suppress(InputError):  # the writer meets the same failure, and reports it
                lease.check()
                lease.file.write_bytes(b"")

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield lease
    finally:
        done.set()
        renewing.join()
        with suppress(InputError):  # it expires by itself
            lease.file.unlink(missing_ok=True)


def _acquire(folder: Path) -> Lease:
    first_seen: dict[Path, int] = {}
    while True:
        own = folder / WRITERS / uuid.uuid4().hex
        own.write_bytes(b"")
        times = {file: entry.mtime_ns for file, entry in listing(own.parent).items()}
        now = times.pop(own)
        alive = {file: then for file, then in times.items() if now - then < SECONDS * 1e9}
        if not alive:
            for file in times:
                file.unlink(missing_ok=True)
            return Lease(folder, own)
        own.unlink()
        if not first_seen:
            log.info("Waiting up to %d s to see if another run is using %s.", SECONDS, folder)
        if any(first_seen.setdefault(file, then) != then for file, then in alive.items()):
            raise InputError(f"Another run is using {folder}.")
        time.sleep(random.uniform(0, SECONDS / RENEWALS))
