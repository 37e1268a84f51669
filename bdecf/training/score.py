"""Stages that score many users: each shard of them is a job.

Shards have a fixed size, so the number of workers cannot change a result.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from bdecf.data.splits import Cases
from bdecf.distributed.jobs import Job, Placement, Workers, gather
from bdecf.model.blend import Blend
from bdecf.model.engine import ModelEngine
from bdecf.model.examples import Examples, make_examples
from bdecf.model.members import Members
from bdecf.model.model import Model
from bdecf.serving.audience import Audience
from bdecf.serving.rules import Request
from bdecf.training.fit_store import Fit, FitKey
from bdecf.training.folds import Fold, Plan
from bdecf.training.read import Inputs

SHARD_USERS = 256
SHARDS_IN_MEMORY = 128  # of lists, while they wait their turn to be written


def out_of_fold(
    inputs: Inputs, plan: Plan, fits: dict[FitKey, Fit], workers: Workers
) -> list[Examples]:
    """For each of the plan's validations, its hidden rows, scored by fits that never saw them."""
    shared: dict[tuple[Fold, ...], Members] = {}
    for validation in plan.validations:
        if (folds := tuple(validation.folds)) not in shared:
            shared[folds] = workers.share(members_of(inputs, plan, fits, validation.folds))
    asked = [(shared[tuple(v.folds)], v.cases, v.rankable, None) for v in plan.validations]
    return [
        own.marked(calibrates=v.calibrates, reported=v.reported)
        for v, own in zip(plan.validations, examples_of(asked, workers), strict=True)
    ]


def examples_of(
    asked: Sequence[tuple[Members, Cases, np.ndarray, Blend | None]], workers: Workers
) -> list[Examples]:
    """From the arguments of `make_examples`, with members that the workers share."""
    jobs = [
        [Job("Scoring", _examples, (members, part, *others)) for part in shards(cases)]
        for members, cases, *others in asked
    ]
    scored = iter(gather(workers, [job for group in jobs for job in group]))
    return [Examples.join([next(scored) for _ in group]) for group in jobs]


def members_of(inputs: Inputs, plan: Plan, fits: dict[FitKey, Fit], folds: list[Fold]) -> Members:
    """A member that is not fitted to the cold fold has its first fit there."""
    weights = {
        name: [
            fits.get((name, fold.name), fits[name, plan.folds[0].name]).weights for fold in folds
        ]
        for name in inputs.config.members
    }
    return Members(inputs.config, weights, folds[0].item_counts, plan.timeline)


def all_lists(
    model: Model, requests: Iterable[tuple[Audience, Request]], workers: Workers
) -> Iterator[pa.Table]:
    """The audiences' lists, in their order and in bounded memory."""
    shared_model = workers.share(model)
    for audience, request in requests:
        shared, firsts = (
            (shared_model, workers.share(request)),
            range(0, len(audience), SHARD_USERS),
        )
        for start in range(0, len(firsts), SHARDS_IN_MEMORY):
            wave = firsts[start : start + SHARDS_IN_MEMORY]
            yield from gather(workers, [_lists_job(*shared, audience, first) for first in wave])


def shards(cases: Cases) -> Iterator[Cases]:
    for first in range(0, len(cases), SHARD_USERS):
        yield cases.select(slice(first, first + SHARD_USERS)).compact()


def _examples(placement: Placement, fitted: Members, *arguments: Any) -> Iterator[Examples]:
    yield make_examples(fitted.on(str(placement.device)), *arguments)


def _lists_job(model: Model, request: Request, audience: Audience, first: int) -> Job:
    shard = slice(first, first + SHARD_USERS)
    return Job("Lists", _lists, (model, audience.select(shard).compact(), request, shard))


def _lists(
    placement: Placement, model: Model, users: Audience, request: Request, shard: slice
) -> Iterator[pa.Table]:
    engine = ModelEngine(replace(model, ensemble=model.ensemble.on(str(placement.device))))
    yield pa.concat_tables(
        x.table(engine.known) for x in engine.lists(users, request.select(shard))
    )
