"""One trial of a search, on a worker. It is judged on validation rows, and has no others."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bdecf.config.run import Config
from bdecf.config.space import changed
from bdecf.data.splits import Cases
from bdecf.distributed.jobs import Station
from bdecf.distributed.trials import RUNGS
from bdecf.ensemble.examples import Examples, make_examples
from bdecf.ensemble.panel import Panel
from bdecf.ensemble.stacking import fit_stack
from bdecf.members.kinds import make_trainer
from bdecf.members.protocol import Task
from bdecf.members.tensors import to_weights
from bdecf.pipeline.validation import merit


@dataclass(frozen=True)
class MemberMaterial:
    config: Config
    tasks: dict[str, Task]
    cases: Cases
    rankable: np.ndarray


@dataclass(frozen=True)
class StackMaterial:
    config: Config
    examples: Examples
    judged: np.ndarray  # (N,) bool: the examples of the users that tuning may read


def try_member(
    station: Station, material: MemberMaterial, name: str, changes: dict[str, Any]
) -> Iterator[float]:
    member, task = changed(material.config, name, changes).members[name], material.tasks[name]
    alone = material.config.model_copy(update={"members": {name: member}})
    trainer, done = make_trainer(member, replace(task, device=station.device)), 0
    for rung in RUNGS:
        if (due := math.ceil(trainer.epochs * rung / RUNGS[-1])) > done:
            for _ in range(done, due):
                trainer.train_epoch()
            panel = Panel(alone, {name: [to_weights(trainer.state())]}, task.rows.item_counts)
            examples = make_examples(panel.to(station.device), material.cases, material.rankable)
            score, done = merit(alone, examples, examples.features[..., 0]), due
        yield score


def try_stack(
    station: Station, material: StackMaterial, name: str, changes: dict[str, Any]
) -> Iterator[float]:
    config, judged = changed(material.config, name, changes), material.judged
    _, scores = fit_stack(config, material.examples)
    yield merit(config, material.examples.select(judged), scores[judged])
