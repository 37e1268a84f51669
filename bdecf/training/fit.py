"""Fitting the members to folds of users: which rows each reads, and from which weights."""

from dataclasses import replace
from pathlib import Path

from bdecf.data.seeds import derive_seed
from bdecf.distributed.jobs import Workers
from bdecf.members.kinds import find_kind, may_carry_on
from bdecf.members.protocol import Task
from bdecf.model.objectives import objective_of
from bdecf.training.fit_jobs import run_fits
from bdecf.training.fit_store import Fit, FitKey
from bdecf.training.folds import WHOLE, Fold, Plan
from bdecf.training.memory import reserve_memory
from bdecf.training.progress import Progress
from bdecf.training.read import Inputs
from bdecf.training.schedule import REFRESH


def make_task(inputs: Inputs, member: str, fold: Fold) -> Task:
    config = inputs.config
    seed = derive_seed(config.seed, member, fold.name)
    task = Task(
        member,
        fold.rows,
        seed,
        config.objective,
        content=inputs.content,
        min_rating=config.min_rating,
        features=inputs.features,
        rest=fold.population.rest,
    )
    task = task.where(objective_of(config).for_members) if config.log_ratings else task
    _ = task.rest.census  # here, where all workers can help, and once for all of the fold's tasks
    return task


def fit_all(
    inputs: Inputs, plan: Plan, store: Path, events: Path, workers: Workers, progress: Progress
) -> dict[FitKey, Fit]:
    """Run the fits that `store` lacks. Runs with one store share the fits they have in common."""
    reserve_memory(inputs, workers)
    tasks, starts = _tasks(inputs, plan), {}
    if inputs.earlier:
        earlier = inputs.earlier.ensemble.members.weights
        numbers = {fold.name: number for number, fold in enumerate(plan.folds)} | {WHOLE: 0}
        carried = [key for key in tasks if may_carry_on(inputs.config.members[key[0]])]
        starts = {(name, fold): earlier[name][numbers[fold]] for name, fold in carried}
        tasks |= {key: replace(tasks[key], effort=REFRESH) for key in carried}
    load = inputs.workload
    fitting = sum(load.fits({name: task.effort}) for (name, _), task in tasks.items())
    progress.expect(fitting + load.records() + load.stack(bool(inputs.earlier)) + load.test)
    return run_fits(inputs, tasks, starts, store, events, workers, progress)


def _tasks(inputs: Inputs, plan: Plan) -> dict[FitKey, Task]:
    tasks, changed = {}, None
    if inputs.earlier:
        changed = inputs.unseen_by_earlier(inputs.train).lengths > 0
    for name, member in inputs.config.members.items():
        kind = find_kind(member.kind)
        for fold in plan.folds:
            tasks[name, fold.name] = replace(make_task(inputs, name, fold), changed_users=changed)
        if plan.cold and kind.reads_content:
            tasks[name, plan.cold.name] = make_task(inputs, name, plan.cold)
        if kind.refit:
            tasks[name, WHOLE] = make_task(inputs, name, Fold(WHOLE, inputs.population))
    return tasks
