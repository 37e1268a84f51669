"""The fit stage: each member × fold is a job, and each finished fit is a file."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from bdecf.config.run import Config
from bdecf.data.files import writing_to
from bdecf.data.seeds import derive_seed
from bdecf.distributed.jobs import Job, Workers
from bdecf.distributed.start import teams_of
from bdecf.members.costs import cost
from bdecf.members.kinds import reads_content
from bdecf.members.protocol import Task
from bdecf.members.rules import Shape
from bdecf.pipeline.fits import Bookmark, Checkpoint, Epoch, Fit, FitKey, fit_alone, fit_together
from bdecf.pipeline.folds import COLD, Fold
from bdecf.pipeline.inputs import Inputs
from bdecf.pipeline.progress import Progress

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
    bookmarks = {
        key: Bookmark(Fit.read(checkpoints[key]))
        for key in missing
        if config.gpus_per_member > 1 and key[0] in config.learners
    }
    for key, report in _run(config, missing, bookmarks, workers):
        if isinstance(report, Epoch):
            progress.epoch(_label(config, key), *report)
            _log_curves(events / "-".join(key), report)
        elif isinstance(report, Checkpoint):
            report.write(checkpoints[key])
            bookmarks[key].checkpoint = report
        else:
            report.write(paths[key])
            checkpoints[key].unlink(missing_ok=True)
            bookmarks.pop(key, Bookmark()).checkpoint = None
            # From the file, since the report's arrays would pin the object store's memory.
            fits[key] = Fit.read(paths[key]) or report
    return {key: fits[key] for key in tasks}


def _run(
    config: Config, tasks: dict[FitKey, Task], bookmarks: dict[FitKey, Bookmark], workers: Workers
) -> Iterator[tuple[FitKey, Epoch | Fit]]:
    """Fits with a bookmark are a team's. They go first, so that a cluster too small says so."""
    if not tasks:
        return
    shape = Shape.of(next(iter(tasks.values())).rows)
    # As one value, so that the folds' views of the matrix are stored with one copy of it.
    shared = workers.share(tasks)

    def job(key: FitKey, function: Any, *more: Any) -> Job:
        member, name = config.members[key[0]], f"Member {_label(config, key)}"
        return Job(name, function, (member, shared, key, *more), cost(member, shape).work)

    together = {job(key, fit_together, bookmark): key for key, bookmark in bookmarks.items()}
    alone = {job(key, fit_alone): key for key in tasks if key not in bookmarks}
    if together:
        with closing(teams_of(workers, config.gpus_per_member)) as teams:
            yield from ((together[job], report) for job, report in teams.run(list(together)))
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
    config = inputs.config
    split = config.model_dump(exclude={"members", "stack", "evaluation"})
    split |= config.stack.model_dump(include={"rows", "max_rows", "cold_share"})
    causes = [inputs.fingerprint, split, config.members[key[0]].model_dump()]
    digest = hashlib.sha256(json.dumps(causes, sort_keys=True).encode()).hexdigest()
    return f"{'-'.join(key)}-{digest[:12]}.safetensors"
