"""The fit stage: each member × fold is a job, and each finished fit is a file."""

import hashlib
import json
import logging
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file
from tensorboardX import SummaryWriter

from bdecf.config.members import MemberSettings
from bdecf.config.run import Config
from bdecf.data.files import replacing, writing_to
from bdecf.data.seeds import derive_seed
from bdecf.distributed.jobs import Job, Station, Workers
from bdecf.members.costs import cost
from bdecf.members.kinds import make_trainer, reads_content
from bdecf.members.protocol import Task, Weights
from bdecf.members.rules import Shape
from bdecf.members.tensors import to_weights
from bdecf.pipeline.folds import COLD, Fold
from bdecf.pipeline.inputs import Inputs
from bdecf.pipeline.progress import Progress

log = logging.getLogger("bdecf")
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
    """Run the fits that `store` lacks. Runs that share a store share the fits they have in common."""
    config = inputs.config
    tasks = {
        (name, fold.name): make_task(inputs, name, fold)
        for fold in folds
        for name, member in config.members.items()
        if fold.name != COLD or reads_content(member)
    }
    paths = {key: store / _file_name(inputs, key) for key in tasks}
    missing = [key for key in tasks if not _is_whole(paths[key])]
    if len(missing) < len(tasks):
        log.info("Keeping %d finished fits of %d.", len(tasks) - len(missing), len(tasks))
    with writing_to(store):
        store.mkdir(parents=True, exist_ok=True)

    for key, report in _run(config, {key: tasks[key] for key in missing}, workers):
        label = _label(config, key)
        if isinstance(report, Epoch):
            progress.epoch(label, *report)
            with writing_to(events), SummaryWriter(str(events / "-".join(key))) as writer:
                for name, value in report.figures.items():
                    writer.add_scalar(name, value, report.done)
        else:
            with replacing(paths[key]) as partial:
                save_file(report.weights, partial, {"record": json.dumps(asdict(report.record))})
    return {key: _read(path) for key, path in paths.items()}


def _run(
    config: Config, tasks: dict[FitKey, Task], workers: Workers
) -> Iterator[tuple[FitKey, Epoch | Fit]]:
    if not tasks:
        return
    shape = Shape.of(next(iter(tasks.values())).rows)
    # As one value, so that the folds' views of the matrix are stored with one copy of it.
    shared = workers.share(tasks)
    keys = {}
    for key in tasks:
        member = config.members[key[0]]
        name = f"Member {_label(config, key)}"
        keys[Job(name, _fit, (member, shared, key), cost(member, shape).work)] = key
    for job, report in workers.run(list(keys)):
        yield keys[job], report


def _fit(
    station: Station, settings: MemberSettings, tasks: dict[FitKey, Task], key: FitKey
) -> Iterator[Epoch | Fit]:
    start, curve = time.perf_counter(), []
    trainer = make_trainer(settings, replace(tasks[key], device=station.device))
    for epoch in range(trainer.epochs):
        curve.append(trainer.train_epoch())
        yield Epoch(epoch + 1, trainer.epochs, curve[-1])
    weights = to_weights(trainer.state())
    yield Fit(weights, Record(str(station), time.perf_counter() - start, curve))


def _label(config: Config, key: FitKey) -> str:
    member, fold = key
    return member if config.folds == 1 and fold != COLD else f"{member} ({fold})"


def _file_name(inputs: Inputs, key: FitKey) -> str:
    """Ends in a digest of all that the fit depends on."""
    config = inputs.config
    split = config.model_dump(exclude={"members", "stack", "evaluation"})
    split |= config.stack.model_dump(include={"rows", "max_rows", "cold_share"})
    causes = [inputs.fingerprint, split, config.members[key[0]].model_dump()]
    digest = hashlib.sha256(json.dumps(causes, sort_keys=True).encode()).hexdigest()
    return f"{'-'.join(key)}-{digest[:12]}.safetensors"


def _is_whole(path: Path) -> bool:
    try:
        with safe_open(path, "numpy"):
            return True
    except (OSError, SafetensorError):
        return False


def _read(path: Path) -> Fit:
    with safe_open(path, "numpy") as file:
        return Fit(load_file(path), Record(**json.loads(file.metadata()["record"])))
