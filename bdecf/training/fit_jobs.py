"""Running fits as jobs on the workers, and keeping each in the store as it finishes."""

import logging
import socket
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from bdecf.config.run import Config
from bdecf.distributed.jobs import Job, Placement, Workers, perform
from bdecf.distributed.start import groups_of
from bdecf.io.files import writing_to
from bdecf.members.kinds import find_kind, fit_cost, make_trainer
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.protocol import Task, Trainer
from bdecf.members.settings import MemberSettings
from bdecf.members.tables import Weights
from bdecf.trainers.learner.trainer import LearnerTrainer
from bdecf.trainers.tensors import CPU, to_state, to_weights
from bdecf.training.curves import write_epoch
from bdecf.training.fit_store import Checkpoint, Fit, FitKey, Record, file_name
from bdecf.training.progress import Progress
from bdecf.training.read import Inputs

log = logging.getLogger("bdecf")
# Below these, for each worker's step and for a whole fit, launches and start-up outweigh the work.
LEAST_SHARED_USERS, LEAST_SHARED_WORK = 128, 1e14


class Epoch(NamedTuple):
    done: int
    epochs: int
    figures: dict[str, float]


@dataclass
class ResumePoint:
    """Where a fit would resume. The driver keeps it current, so that a rerun takes the latest."""

    checkpoint: Fit | None = None


def run_fits(
    inputs: Inputs,
    tasks: dict[FitKey, Task],
    starts: dict[FitKey, Weights],
    store: Path,
    events: Path,
    workers: Workers,
    progress: Progress,
) -> dict[FitKey, Fit]:
    """`starts` are the weights that some tasks carry on from."""
    config = inputs.config
    asked, served_by = tasks, _shared_fits(config, tasks)
    tasks = {key: tasks[key] for key in served_by.values()}
    paths = {x: store / file_name(inputs, x, tasks[x].effort, starts.get(x)) for x in tasks}
    fits = {key: fit for key in tasks if (fit := Fit.read(paths[key]))}
    if fits:
        log.info("Keeping %d finished fits of %d.", len(fits), len(tasks))
    works = {key: inputs.workload.fits({key[0]: task.effort}) for key, task in asked.items()}
    progress.skip(sum(work for key, work in works.items() if key in fits or key not in tasks))
    with writing_to(store):
        store.mkdir(parents=True, exist_ok=True)

    missing = {key: task for key, task in tasks.items() if key not in fits}
    checkpoints = {key: paths[key].with_suffix(".checkpoint") for key in missing}
    resume_points = {
        key: ResumePoint(Fit.read(checkpoints[key]))
        for key in missing
        if config.gpus_per_member > 1 and key[0] in config.learners
    }
    for key, report in _run(inputs, missing, starts, resume_points, workers):
        if isinstance(report, Epoch):
            progress.epoch(_label(config, key), *report)
            progress.advance(works[key] / report.epochs, f"fitting {_label(config, key)}")
            write_epoch(events / "-".join(key), report.done, report.figures)
        elif isinstance(report, Checkpoint):
            report.write(checkpoints[key])
            resume_points[key].checkpoint = report
        else:
            report.write(paths[key])
            if report.record.warning:
                log.warning("%s %s", _label(config, key), report.record.warning)
            checkpoints[key].unlink(missing_ok=True)
            resume_points.pop(key, ResumePoint()).checkpoint = None
            # From the file, since the report's arrays would pin the object store's memory.
            fits[key] = Fit.read(paths[key]) or report
    return {key: fits[own] for key, own in served_by.items()}


def _shared_fits(config: Config, tasks: dict[FitKey, Task]) -> dict[FitKey, FitKey]:
    """For each task, the first that would give the same weights."""
    firsts, found = dict[object, FitKey](), {}
    for (name, fold), task in tasks.items():
        member = config.members[name]
        unread = set(find_kind(member.kind).only_for_scoring)
        alike = member.model_dump_json(exclude=unread) if unread else name
        found[name, fold] = firsts.setdefault((alike, fold, task.effort), (name, fold))
    return found


def _run(
    inputs: Inputs,
    tasks: dict[FitKey, Task],
    starts: dict[FitKey, Weights],
    resume_points: dict[FitKey, ResumePoint],
    workers: Workers,
) -> Iterator[tuple[FitKey, Epoch | Fit]]:
    """Fits with a resume point are data-parallel, and go first so that too few GPUs fail early."""
    config = inputs.config
    # A sum over several partitions is led from here, so that every worker can take a part of it.
    led = [
        key
        for key, task in tasks.items()
        if find_kind(config.members[key[0]].kind).sums and len(task.population.partitions) > 1
    ]
    sent = {key: task for key, task in tasks.items() if key not in led}
    # Each fold's rows are stored once, and a job is given its own fold's and no other's.
    shared = {
        fold: workers.share({key: task for key, task in sent.items() if key[1] == fold})
        for fold in {fold for _, fold in sent}
    }

    def job(key: FitKey, function: Any, *more: Any) -> Job:
        member, name = config.members[key[0]], f"Member {_label(config, key)}"
        start = workers.share(starts[key]) if key in starts else None
        work = fit_cost(member, inputs.workload.shape).work * tasks[key].effort
        arguments = (member, shared[key[1]], key, start, *more)
        # The workers of a group would not all run out of memory at the same step.
        divisible = function is fit_alone and key[0] in config.learners
        return Job(
            name, function, arguments, work, find_kind(member.kind).trains_on_card, divisible
        )

    together = {
        job(key, fit_together, resume_point): key for key, resume_point in resume_points.items()
    }
    alone = {job(key, fit_alone): key for key in sent if key not in resume_points}
    if any(_is_too_small_to_share(config, key[0], job.cost) for job, key in together.items()):
        log.warning(
            "gpus_per_member=%d will probably slow this run down. Each fit takes about 15 seconds "
            "to start, and its steps are too small to share. Without it, fits run side by side.",
            config.gpus_per_member,
        )
    if together:
        with closing(groups_of(workers, config.gpus_per_member)) as groups:
            yield from ((together[job], report) for job, report in groups.run(list(together)))
    here = Placement(CPU, socket.gethostname())
    for key in led:
        own = Job(key[0], fit_alone, (config.members[key[0]], tasks, key, starts.get(key)))
        yield from ((key, report) for report in perform(own, here, config.threads))
    yield from ((alone[job], report) for job, report in workers.run(list(alone)))


def _is_too_small_to_share(config: Config, member: str, work: float) -> bool:
    users = config.learners[member].batch_users / config.gpus_per_member
    return users < LEAST_SHARED_USERS or work < LEAST_SHARED_WORK


def _label(config: Config, key: FitKey) -> str:
    member, fold = key
    return member if config.folds == 1 and fold == "fold0" else f"{member} ({fold})"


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
    weights = to_weights(trainer.state())
    yield Fit(weights, _record(placement, start, curve, trainer))


def _record(
    placement: Placement, start: float, curve: list[dict[str, float]], trainer: Trainer
) -> Record:
    record = Record(str(placement), time.perf_counter() - start, curve)
    if not isinstance(trainer, LearnerTrainer):
        return record
    return replace(record, warning=trainer.warning, users=trainer.steps * trainer.batches.size)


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

    while len(curve) < trainer.epochs:
        curve.append(trainer.train_epoch())
        if placement.group.rank == 0:
            yield Checkpoint(
                to_weights(trainer.checkpoint()), _record(placement, start, curve, trainer)
            )
        yield Epoch(len(curve), trainer.epochs, curve[-1])
    yield Fit(to_weights(trainer.state()), _record(placement, start, curve, trainer))


def _placed(task: Task, placement: Placement, earlier: Weights | None) -> Task:
    start = to_state(earlier) if earlier else None
    return replace(task, device=placement.device, batch_parts=placement.batch_parts, start=start)
