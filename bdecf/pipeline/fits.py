"""One member's fit on one fold: the job that makes it, what that reports, and its file."""

import json
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from bdecf.config.members import LearnerSettings, MemberSettings
from bdecf.data.files import replacing, save_arrays
from bdecf.distributed.jobs import Station
from bdecf.members.kinds import make_trainer
from bdecf.members.learner.trainer import LearnerTrainer
from bdecf.members.protocol import Task, Weights
from bdecf.members.tensors import to_state, to_weights

FitKey = tuple[str, str]  # the member's name and the fold's


class Epoch(NamedTuple):
    done: int
    epochs: int
    figures: dict[str, float]


@dataclass(frozen=True)
class Record:
    """How a fit went."""

    worker: str
    seconds: float
    curve: list[dict[str, float]]  # by epoch


@dataclass(frozen=True)
class Fit:
    weights: Weights
    record: Record

    def write(self, path: Path) -> None:
        with replacing(path) as partial:
            save_arrays(self.weights, partial, {"record": json.dumps(asdict(self.record))})

    @classmethod
    def read(cls, path: Path) -> "Fit | None":
        """None if there is no whole file."""
        try:
            with safe_open(path, "numpy") as file:
                return cls(load_file(path), Record(**json.loads(file.metadata()["record"])))
        except (OSError, SafetensorError):
            return None


class Checkpoint(Fit):
    """A fit that is not finished, with its optimiser's state."""


@dataclass
class Bookmark:
    """Where a fit would resume. The driver keeps it current, so that a rerun takes the latest."""

    checkpoint: Fit | None = None


def fit_alone(
    station: Station, settings: MemberSettings, tasks: dict[FitKey, Task], key: FitKey
) -> Iterator[Epoch | Fit]:
    start, curve = time.perf_counter(), []
    trainer = make_trainer(settings, replace(tasks[key], device=station.device))
    for epoch in range(trainer.epochs):
        curve.append(trainer.train_epoch())
        yield Epoch(epoch + 1, trainer.epochs, curve[-1])
    yield Fit(to_weights(trainer.state()), Record(str(station), time.perf_counter() - start, curve))


def fit_together(
    station: Station,
    settings: LearnerSettings,
    tasks: dict[FitKey, Task],
    key: FitKey,
    bookmark: Bookmark,
) -> Iterator[Epoch | Fit]:
    """Every worker of a team runs this. Such fits are long, so each epoch leaves a checkpoint."""
    start, curve = time.perf_counter(), []
    trainer = LearnerTrainer(settings, replace(tasks[key], device=station.device), station.team)
    if earlier := bookmark.checkpoint:
        start, curve = start - earlier.record.seconds, list(earlier.record.curve)
        trainer.resume(to_state(earlier.weights), len(curve))

    def record() -> Record:
        return Record(str(station), time.perf_counter() - start, curve)

    while len(curve) < trainer.epochs:
        curve.append(trainer.train_epoch())
        if station.team.rank == 0:
            yield Checkpoint(to_weights(trainer.checkpoint()), record())
        yield Epoch(len(curve), trainer.epochs, curve[-1])
    yield Fit(to_weights(trainer.state()), record())
