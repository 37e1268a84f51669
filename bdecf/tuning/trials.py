"""One trial of a search, on a worker. It is judged on validation rows, and has no others."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bdecf.config.run import Config, ProtocolName
from bdecf.config.space import changed
from bdecf.data.splits import Cases
from bdecf.distributed.jobs import Placement
from bdecf.distributed.trials import RUNGS
from bdecf.evaluation.validation import tuning_score
from bdecf.members.kinds import make_trainer
from bdecf.members.protocol import Task
from bdecf.model.examples import Examples, make_examples
from bdecf.model.members import Members
from bdecf.trainers.stack import fit_stack
from bdecf.trainers.tensors import to_weights


@dataclass(frozen=True)
class MemberTrialData:
    config: Config
    tasks: dict[str, Task]
    cases: Cases
    rankable: np.ndarray
    protocol: ProtocolName


@dataclass(frozen=True)
class StackTrialData:
    config: Config
    examples: Examples
    judged: np.ndarray  # (N,) bool: the examples of the users that tuning may read
    protocol: ProtocolName


def try_member(
    placement: Placement, data: MemberTrialData, name: str, changes: dict[str, Any]
) -> Iterator[float]:
    member, task = changed(data.config, name, changes).members[name], data.tasks[name]
    alone = data.config.model_copy(update={"members": {name: member}})
    trainer, done = make_trainer(member, replace(task, device=placement.device)), 0
    for rung in RUNGS:
        if (due := math.ceil(trainer.epochs * rung / RUNGS[-1])) > done:
            for _ in range(done, due):
                trainer.train_epoch()
            fitted = Members(alone, {name: [to_weights(trainer.state())]}, task.item_counts)
            examples = make_examples(fitted.on(str(placement.device)), data.cases, data.rankable)
            own, done = examples.features[..., 0], due
            score = tuning_score(alone, examples, own, data.protocol)
        yield score


def try_stack(
    placement: Placement, data: StackTrialData, name: str, changes: dict[str, Any]
) -> Iterator[float]:
    config, judged = changed(data.config, name, changes), data.judged
    scores = fit_stack(config, data.examples, placement.device).scores
    yield tuning_score(config, data.examples.select(judged), scores[judged], data.protocol)
