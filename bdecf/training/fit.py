"""The fit stage: each member × fold is a job, and each finished fit is a file."""

import hashlib
import inspect
import json
import logging
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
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
from bdecf.members.kinds import carries_on, find_kind, installed_kinds, make_trainer
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.learner.trainer import LearnerTrainer
from bdecf.members.protocol import Task, Weights
from bdecf.members.settings import MemberSettings
from bdecf.members.shape import DataShape, fit_cost
from bdecf.members.tensors import to_state, to_weights
from bdecf.objectives import objective_of
from bdecf.training.folds import WHOLE, Fold, Plan
from bdecf.training.progress import Progress
from bdecf.training.read import Inputs

FitKey = tuple[str, str]  # the member's name and the fold's
# Shares of a member's usual training. One that can carry on splits it at the backtest's cut.
BEFORE_CUT, AFTER_CUT = 0.75, 0.3
BACKTEST_ONLY, REFRESH = 0.2, 0.1
log = logging.getLogger("bdecf")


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
    placement: Placement,
    settings: MemberSettings,
    tasks: dict[FitKey, Task],
    key: FitKey,
    earlier: Weights | None,
) -> Iterator[Epoch | Fit]:
    start, curve = time.perf_counter(), []
    trainer = make_trainer(settings, _placed(tasks[key], placement, earlier))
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
    earlier: Weights | None,
    resume_point: ResumePoint,
) -> Iterator[Epoch | Fit]:
    """Every worker of a group runs this. Such fits are long, so each epoch leaves a checkpoint."""
    start, curve = time.perf_counter(), []
    trainer = LearnerTrainer(settings, _placed(tasks[key], placement, earlier), placement.group)
    if saved := resume_point.checkpoint:
        start, curve = start - saved.record.seconds, list(saved.record.curve)
        trainer.resume(to_state(saved.weights), len(curve))

    def record() -> Record:
        return Record(str(placement), time.perf_counter() - start, curve)

    while len(curve) < trainer.epochs:
        curve.append(trainer.train_epoch())
        if placement.group.rank == 0:
            yield Checkpoint(to_weights(trainer.checkpoint()), record())
        yield Epoch(len(curve), trainer.epochs, curve[-1])
    yield Fit(to_weights(trainer.state()), record())


def _placed(task: Task, placement: Placement, earlier: Weights | None) -> Task:
    return replace(task, device=placement.device, start=to_state(earlier) if earlier else None)


def make_task(inputs: Inputs, member: str, fold: Fold) -> Task:
    config = inputs.config
    seed = derive_seed(config.seed, member, fold.name)
    return Task(
        member,
        objective_of(config).for_members(fold.rows),
        seed,
        config.objective,
        content=inputs.content,
        min_rating=config.min_rating,
    )


def fit_all(
    inputs: Inputs, plan: Plan, store: Path, events: Path, workers: Workers, progress: Progress
) -> dict[FitKey, Fit]:
    """Run the fits that `store` lacks. Runs with one store share the fits they have in common."""
    run = partial(_fit, inputs, store=store, events=events, workers=workers, progress=progress)
    if inputs.earlier:
        earlier = inputs.earlier.ensemble.fitted.fits
        starts = {(m, f.name): earlier[m][n] for m in earlier for n, f in enumerate(plan.folds)}
        tasks = {key: replace(task, effort=REFRESH) for key, task in _tasks(inputs, plan).items()}
        return run(tasks, starts)

    tasks = _tasks(inputs, plan)
    carried = {
        (name, fold.name): (name, fold.snapshot.name)
        for fold in plan.folds
        for name, member in inputs.config.members.items()
        if fold.snapshot and carries_on(member)
    }
    fits = run({key: task for key, task in tasks.items() if key not in carried}, {})
    starts = {key: fits[snapshot].weights for key, snapshot in carried.items()}
    fits |= run({key: replace(tasks[key], effort=AFTER_CUT) for key in carried}, starts)
    return {key: fits[key] for key in tasks}


def _tasks(inputs: Inputs, plan: Plan) -> dict[FitKey, Task]:
    tasks, train = {}, inputs.train
    whole = Fold(WHOLE, train)
    cut_whole = plan.backtest.before(train) if plan.backtest and plan.backtest.cases else train
    changed = None
    if inputs.earlier:
        changed = inputs.unseen_by_earlier(train).lengths > 0
    elif plan.backtest and plan.backtest.cases:
        changed = train.lengths > cut_whole.lengths

    for name, member in inputs.config.members.items():
        kind = find_kind(member.kind)
        for fold in plan.folds:
            if fold.snapshot and not inputs.earlier:
                snapshot = replace(fold.snapshot, rows=cut_whole) if kind.refit else fold.snapshot
                effort = BEFORE_CUT if carries_on(member) else BACKTEST_ONLY
                tasks[name, snapshot.name] = replace(
                    make_task(inputs, name, snapshot), effort=effort
                )
            tasks[name, fold.name] = replace(make_task(inputs, name, fold), changed_users=changed)
        if plan.cold and kind.reads_content:
            tasks[name, plan.cold.name] = make_task(inputs, name, plan.cold)
        if kind.refit:
            tasks[name, WHOLE] = make_task(inputs, name, whole)
    return tasks


def _fit(
    inputs: Inputs,
    tasks: dict[FitKey, Task],
    starts: dict[FitKey, Weights],
    store: Path,
    events: Path,
    workers: Workers,
    progress: Progress,
) -> dict[FitKey, Fit]:
    config = inputs.config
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
    for key, report in _run(config, missing, starts, resume_points, workers):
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
    starts: dict[FitKey, Weights],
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
        start = workers.share(starts[key]) if key in starts else None
        work = fit_cost(member, shape).work * tasks[key].effort
        return Job(name, function, (member, shared[key[1]], key, start, *more), work)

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
    return member if config.folds == 1 and fold == "fold0" else f"{member} ({fold})"


def _file_name(inputs: Inputs, key: FitKey) -> str:
    """Ends in a digest of all that the fit depends on."""
    config, member = inputs.config, inputs.config.members[key[0]]
    split = config.model_dump(exclude={"members", "stack", "evaluation"})
    split |= config.stack.model_dump(
        include={"rows", "max_rows", "cold_share", "timed", "newcomers"}
    )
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
