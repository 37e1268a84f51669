"""A temporary folder that goes even if this process is killed. Nothing here needs Ray."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bdecf.distributed import reaper
from bdecf.io.files import writing_to

PREFIX = "bdecf-"


@contextmanager
def scratch_folder(within: str | None = None) -> Iterator[Path]:
    with writing_to(Path(within or tempfile.gettempdir())):
        temporary = tempfile.TemporaryDirectory(None, PREFIX, within, ignore_cleanup_errors=True)
    with temporary as folder:
        # -P keeps this package's modules from hiding the standard library's.
        command = [sys.executable, "-P", reaper.__file__, folder]
        # If a worker starts it with Ray's home, that folder's reaper would take it for Ray's own.
        homeless = {name: value for name, value in os.environ.items() if name != "HOME"}
        watcher = subprocess.Popen(
            command, stdin=subprocess.PIPE, env=homeless, start_new_session=True
        )
        try:
            yield Path(folder)
        finally:
            # A line, since the pipe stays open if the caller has forked meanwhile.
            watcher.communicate(b"\n")
