"""A program that waits for its parent to end, and then clears up a scratch folder.

After a SIGKILL nothing in the parent can do that. It is run by its path, so that it starts at once.
"""

import shutil
import signal
import sys
from contextlib import suppress

import psutil

ROUNDS = 5  # a process that is being killed may just have started another


def processes_at_home_in(folder: str) -> list[psutil.Process]:
    """Those of a private Ray, which has this folder as its home."""
    return [
        process
        for process in psutil.process_iter(["environ", "cmdline"])
        if (process.info["environ"] or {}).get("HOME") == folder
        and any("ray" in word for word in process.info["cmdline"] or [])
    ]


def main(folder: str) -> None:
    # A scheduler signals every process of a job, and this one has to outlast the others.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.readline()  # the parent writes one when it is done, or the pipe closes as it dies
    for _ in range(ROUNDS):
        if not (left := processes_at_home_in(folder)):
            break
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(left, timeout=1)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
