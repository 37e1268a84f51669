"""The files that a run keeps beside its model, and what becomes of them if that is replaced."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from bdecf.errors import InputError
from bdecf.io.files import LOCK, has_key, visible_names, writing_to
from bdecf.io.mirror import mirrored, origin
from bdecf.io.remote import Address

IDENTITY, METRICS = "identity.json", "metrics.json"
MODEL_FOLDER, SUPERSEDED = "model", "superseded"
SWEEP, SWEEPS_RUN = "sweep.json", "run"
FIGURES = (
    METRICS,
    "report.html",
    "outcomes.parquet",
    "out_of_fold.parquet",
)
log = logging.getLogger("bdecf")


@contextmanager
def sole_writer(run: Path, name: str = LOCK) -> Iterator[None]:
    lock = FileLock(run / name)  # the system frees it if the process is killed
    with writing_to(run):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another run is using {run}.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def on_disk(folder: Path) -> Iterator[Path]:
    """A run's or a sweep's folder to write to, which may stand for one in an object store."""
    if not isinstance(folder, Address):
        yield folder
        return
    check_ours(folder)
    with mirrored(folder, never=MODEL_FOLDER) as local:
        yield local


def run_in(folder: Path) -> Path:
    """A sweep's folder stands for the run that it ended with."""
    return folder / SWEEPS_RUN if (folder / SWEEP).is_file() else folder


def check_ours(folder: Path) -> None:
    if folder.exists() and not has_key(folder / IDENTITY, "fingerprint") and visible_names(folder):
        raise InputError(f"{folder} holds other files. Choose a new or empty folder.")


@contextmanager
def figures_set_aside(model_folder: Path) -> Iterator[None]:
    """If the folder is a run's, move the figures that will not hold for its next model."""
    names = (model_folder.absolute(), model_folder.resolve())  # either may be a link
    runs = [n.parent for n in names if n.name == MODEL_FOLDER and (n.parent / IDENTITY).is_file()]
    if not runs:
        yield
        return
    with on_disk(runs[0]) as run, sole_writer(run):
        aside = run / SUPERSEDED
        aside.mkdir(exist_ok=True)
        if [(run / n).replace(aside / n) for n in FIGURES if (run / n).exists()]:
            log.warning("Moved the old model's figures to %s.", origin(aside))
        yield


def is_superseded(run: Path) -> bool:
    """Whether a run holds a model that it did not train."""
    replaced = (run / SUPERSEDED).is_dir() and not (run / METRICS).exists()
    return replaced and (origin(run) / MODEL_FOLDER).exists()
