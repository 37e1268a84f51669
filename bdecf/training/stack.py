"""The stack stage: training the meta-MLP, calibrating it, and judging it on validation rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from bdecf.config.run import Config
from bdecf.distributed.jobs import Job, Placement, Workers, gather
from bdecf.ensemble.stack import FittedStack, Stack, fit_stack
from bdecf.io.files import replacing
from bdecf.members.tensors import torch_threads
from bdecf.objectives import objective_of
from bdecf.objectives.base import Calibrator
from bdecf.objectives.examples import Examples, HeldOut, Situation
from bdecf.training.folds import Plan, Validation
from bdecf.training.read import Inputs


class Stacked(NamedTuple):
    stack: Stack
    calibrator: Calibrator
    later_stack: Stack | None
    validation: dict[str, dict[str, float]]  # each model's figures


def stack_members(
    inputs: Inputs, plan: Plan, examples: list[Examples], file: Path, workers: Workers
) -> Stacked:
    """`examples` are those of each of the plan's validations. The plain ones are kept in `file`."""
    config, objective = inputs.config, objective_of(inputs.config)
    earlier = inputs.earlier.ensemble if inputs.earlier else None
    scored = dict(zip(plan.validations, examples, strict=True))
    later = [v for v in scored if v.situation == Situation.LATER]
    # The two stacks share nothing, so each is a job.
    groups = {"stack": [v for v in scored if v not in later], "later_stack": later}
    stacks = {name: getattr(earlier, name, None) for name in groups}
    jobs = {
        name: Job(name, _fit, (config, Examples.join([scored[v] for v in group]), stacks[name]))
        for name, group in groups.items()
        if group
    }
    held_out: dict[Validation, tuple[Examples, Tensor, Tensor]] = {}
    for name, fitted in zip(jobs, gather(workers, list(jobs.values())), strict=True):
        stacks[name], sizes = fitted.stack, [len(scored[v]) for v in groups[name]]
        parts = zip(
            groups[name], fitted.scores.split(sizes), fitted.scales.split(sizes), strict=True
        )
        held_out |= {v: (scored[v], scores, scales) for v, scores, scales in parts}

    def joined(validations: list[Validation]) -> HeldOut:
        own, scores, scales = zip(*(held_out[v] for v in validations), strict=True)
        answered = sum(map(len, own)) / sum(v.asked for v in validations)
        return HeldOut(Examples.join(list(own)), torch.cat(scores), torch.cat(scales), answered)

    by_situation = {s: [v for v in scored if v.situation == s] for s in Situation}
    calibrating = {situation: joined(group) for situation, group in by_situation.items() if group}
    start = earlier.calibrator if earlier else None
    with torch_threads(config.threads):
        calibrator = objective.calibrate(calibrating, inputs.train, start)

    plain, scores, _, _ = joined([v for v in scored if v.reported])
    write_predictions(file, inputs, plain, scores.numpy())
    models = by_model(config, plain, scores.numpy())
    validation = {name: objective.metrics(plain, own) for name, own in models.items()}
    assert stacks["stack"] is not None
    return Stacked(stacks["stack"], calibrator, stacks["later_stack"], validation)


def _fit(
    placement: Placement, config: Config, examples: Examples, start: Stack | None
) -> Iterator[FittedStack]:
    yield fit_stack(config, examples, start)


def by_model(config: Config, examples: Examples, stacked: np.ndarray) -> dict[str, np.ndarray]:
    """Each model's (N, C) scores. `stacked` are the cross-fitted ones."""
    members = examples.features[..., : len(config.members)]
    own = dict(zip(config.members, np.moveaxis(members, 2, 0), strict=True))
    return {"ensemble": stacked, "mean": members.mean(2), **own}


def write_predictions(path: Path, inputs: Inputs, examples: Examples, stacked: np.ndarray) -> None:
    """One row for each candidate of each hidden rating."""
    real = examples.weights > 0
    cases, places = real.nonzero()
    columns = {
        "user": pa.DictionaryArray.from_arrays(examples.users[cases], inputs.users.ids),
        "item": pa.DictionaryArray.from_arrays(examples.items[real], inputs.items.ids),
        "hidden": places == 0,
        "weight": examples.weights[real],
    }
    scores = by_model(inputs.config, examples, stacked)
    table = pa.table(columns | {f"score/{name}": values[real] for name, values in scores.items()})
    with replacing(path) as partial:
        pq.write_table(table, partial, use_dictionary=["user", "item"])
