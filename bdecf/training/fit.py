"""The fit stage: each member × fold is a job, and each finished fit is a file."""

import hashlib
import inspect
import json
import logging
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file
from tensorboardX import SummaryWriter

from bdecf.config.run import Config
from bdecf.data.seeds import derive_seed
from bdecf.distributed.jobs import Job, Placement, Workers
from bdecf.distributed.start import groups_of
from bdecf.io.files import replacing, save_arrays, writing_to
from bdecf.members.kinds import installed_kinds, make_trainer, reads_content
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.learner.trainer import LearnerTrainer
from bdecf.members.protocol import Task, Weights
from bdecf.members.settings import MemberSettings
from bdecf.members.shape import DataShape, fit_cost
from bdecf.members.tensors import to_state, to_weights
from bdecf.training.folds import COLD, Fold
from bdecf.training.progress import Progress
from bdecf.training.read import Inputs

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
class ResumePoint:
    """Where a fit would resume. The driver keeps it current, so that a rerun takes the latest."""

    checkpoint: Fit | None = None


def fit_alone(
    placement: Placement, settings: MemberSettings, tasks: dict[FitKey, Task], key: FitKey
) -> Iterator[Epoch | Fit]:
    start, curve = time.perf_counter(), []
    trainer = make_trainer(settings, replace(tasks[key], device=placement.device))
    for epoch in range(trainer.epochs):
        curve.append(trainer.train_epoch())
        yield Epoch(epoch + 1, trainer.epochs, curve[-1])
    yield Fit(
        to_weights(trainer.state()), Record(str(placement), time.perf_counter() - start, curve)
    )


def fit_together(
    placement: Placement,
    settings: LearnerSettings,
    tasks: dict[FitKey, Task],
    key: FitKey,
    resume_point: ResumePoint,
) -> Iterator[Epoch | Fit]:
    """Every worker of a group runs this. Such fits are long, so each epoch leaves a checkpoint."""
    start, curve = time.perf_counter(), []
    trainer = LearnerTrainer(
        settings, replace(tasks[key], device=placement.device), placement.group
    )
    if earlier := resume_point.checkpoint:
        start, curve = start - earlier.record.seconds, list(earlier.record.curve)
        trainer.resume(to_state(earlier.weights), len(curve))

    def record() -> Record:
        return Record(str(placement), time.perf_counter() - start, curve)

    while len(curve) < trainer.epochs:
        curve.append(trainer.train_epoch())
        if placement.group.rank == 0:
            yield Checkpoint(to_weights(trainer.checkpoint()), record())
        yield Epoch(len(curve), trainer.epochs, curve[-1])
    yield Fit(to_weights(trainer.state()), record())


log = logging.getLogger("bdecf")


def make_task(inputs: Inputs, member: str, fold: Fold) -> Task:
    config = inputs.config
    seed = derive_seed(config.seed, member, fold.name)
    return Task(
        member,
        fold.rows,
        seed,
        config.objective,
        content=inputs.content,
        min_rating=config.min_rating,
    )


def fit_all(
    inputs: Inputs,
    folds: list[Fold],
    store: Path,
    events: Path,
    workers: Workers,
    progress: Progress,
) -> dict[FitKey, Fit]:
    """Run the fits that `store` lacks. Runs with one store share the fits they have in common."""
    config = inputs.config
    tasks = {
        (name, fold.name): make_task(inputs, name, fold)
        for fold in folds
        for name, member in config.members.items()
        if fold.name != COLD or reads_content(member)
    }
    paths = {key: store / _file_name(inputs, key) for key in tasks}
    fits = {key: fit for key in tasks if (fit := Fit.read(paths[key]))}
    if fits:
        log.info("Keeping %d finished fits of %d.", len(fits), len(tasks))
    with writing_to(store):
        store.mkdir(parents=True, exist_ok=True)

    missing = {key: task for key, task in tasks.items() if key not in fits}
    checkpoints = {key: paths[key].with_suffix(".checkpoint") for key in missing}
    resume_points = {
        key: ResumePoint(Fit.read(checkpoints[key]))
        for key in missing
        if config.gpus_per_member > 1 and key[0] in config.learners
    }
    for key, report in _run(config, missing, resume_points, workers):
        if isinstance(report, Epoch):
            progress.epoch(_label(config, key), *report)
            _log_curves(events / "-".join(key), report)
        elif isinstance(report, Checkpoint):
            report.write(checkpoints[key])
            resume_points[key].checkpoint = report
        else:
            report.write(paths[key])
            checkpoints[key].unlink(missing_ok=True)
            resume_points.pop(key, ResumePoint()).checkpoint = None
            # From the file, since the report's arrays would pin the object store's memory.
            fits[key] = Fit.read(paths[key]) or report
    return {key: fits[key] for key in tasks}


def _run(
    config: Config,
    tasks: dict[FitKey, Task],
    resume_points: dict[FitKey, ResumePoint],
    workers: Workers,
) -> Iterator[tuple[FitKey, Epoch | Fit]]:
    """Fits with a resume point are data-parallel, and go first so that too few GPUs fail early."""
    if not tasks:
        return
    shape = DataShape.of(next(iter(tasks.values())).rows)
    # Each fold's rows are stored once, and a job is given its own fold's and no other's.
    shared = {
        fold: workers.share({key: task for key, task in tasks.items() if key[1] == fold})
        for fold in {fold for _, fold in tasks}
    }

    def job(key: FitKey, function: Any, *more: Any) -> Job:
        member, name = config.members[key[0]], f"Member {_label(config, key)}"
        return Job(
            name, function, (member, shared[key[1]], key, *more), fit_cost(member, shape).work
        )

    together = {
        job(key, fit_together, resume_point): key for key, resume_point in resume_points.items()
    }
    alone = {job(key, fit_alone): key for key in tasks if key not in resume_points}
    if together:
        with closing(groups_of(workers, config.gpus_per_member)) as groups:
            yield from ((together[job], report) for job, report in groups.run(list(together)))
    yield from ((alone[job], report) for job, report in workers.run(list(alone)))


def _log_curves(folder: Path, epoch: Epoch) -> None:
    # A file is named by the second, so without the suffix quick epochs would overwrite each other.
    with writing_to(folder), SummaryWriter(str(folder), filename_suffix=f".{epoch.done}") as writer:
        for name, value in epoch.figures.items():
            writer.add_scalar(name, value, epoch.done)


def _label(config: Config, key: FitKey) -> str:
    member, fold = key
    return member if config.folds == 1 and fold != COLD else f"{member} ({fold})"


def _file_name(inputs: Inputs, key: FitKey) -> str:
    """Ends in a digest of all that the fit depends on."""
    config, member = inputs.config, inputs.config.members[key[0]]
    split = config.model_dump(exclude={"members", "stack", "evaluation"})
    split |= config.stack.model_dump(include={"rows", "max_rows", "cold_share"})
    causes = [inputs.fingerprint, split, member.model_dump(), code_version(member.kind)]
    digest = hashlib.sha256(json.dumps(causes, sort_keys=True).encode()).hexdigest()
    return f"{'-'.join(key)}-{digest[:12]}.safetensors"


@cache
def code_version(kind: str) -> str:
    """A digest of the source that a fit runs, so that one made by other code is not reused."""
    package = Path(__file__).parent.parent
    ours = [file for part in ("data", "members", "nn") for file in (package / part).rglob("*.py")]
    (entry,) = installed_kinds()[kind]
    theirs = Path(inspect.getfile(import_module(entry.module)))
    digest = hashlib.sha256((entry.dist.version if entry.dist else "").encode())
    for file in (*sorted(ours), theirs):
        digest.update(file.read_bytes())
    return digest.hexdigest()
