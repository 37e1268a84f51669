"""One trial of a search, on a worker. It is judged on validation rows, and has no others."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from safetensors.numpy import save

from bdecf.config.run import Config, ProtocolName
from bdecf.config.space import changed
from bdecf.data.splits import Cases
from bdecf.distributed.jobs import Placement
from bdecf.distributed.trials import RUNGS, Outcome
from bdecf.errors import TrainingError
from bdecf.evaluation.validation import tuning_score
from bdecf.members.kinds import make_trainer
from bdecf.members.protocol import Task
from bdecf.members.tables import Weights
from bdecf.model.examples import Examples, make_examples
from bdecf.model.members import Members
from bdecf.model.scores import MemberScores
from bdecf.model.threads import one_thread
from bdecf.trainers.stack import fit_stack
from bdecf.trainers.tensors import to_weights
from bdecf.tuning.library import Standing
from bdecf.tuning.rounds import Round


@dataclass(frozen=True)
class MemberTrialData:
    config: Config
    tasks: dict[str, dict[str, Task]]  # by member, then fold
    rounds: list[Round]  # with only the users that the search may read
    items: dict[str, np.ndarray]  # by stack: the (N, C) candidates of their examples
    standing: Standing


@dataclass(frozen=True)
class StackTrialData:
    config: Config
    examples: Examples
    judged: np.ndarray  # (N,) bool: the examples of the users that tuning may read
    protocol: ProtocolName


def try_member(
    placement: Placement, data: MemberTrialData, name: str, changes: dict[str, Any]
) -> Iterator[Outcome]:
    member = changed(data.config, name, changes).members[name]
    alone = data.config.model_copy(update={"members": {name: member}})
    tasks = {fold: replace(x, device=placement.device) for fold, x in data.tasks[name].items()}
    trainers = {fold: make_trainer(member, task) for fold, task in tasks.items()}
    done = dict.fromkeys(trainers, 0)
    for rung in RUNGS:
        due = {fold: math.ceil(x.epochs * rung / RUNGS[-1]) for fold, x in trainers.items()}
        if due != done:
            for fold, trainer in trainers.items():
                for _ in range(done[fold], due[fold]):
                    trainer.train_epoch()
            weights = {fold: to_weights(trainer.state()) for fold, trainer in trainers.items()}
            scores, done = _scores(data, alone, weights, str(placement.device)), due
            gain = data.standing.added_by(scores)
        if all(done[fold] == trainer.epochs for fold, trainer in trainers.items()):
            yield Outcome(gain, save(scores))
            return
        yield Outcome(gain)


def _scores(data: MemberTrialData, alone: Config, fits: dict[str, Weights], device: str) -> Weights:
    """Of the standing examples' candidates, as the stack would be shown them."""
    (name,), found = alone.members, {stack: list[np.ndarray]() for stack in data.items}
    for own in data.rounds:
        members = own.members(alone, {name: fits[own.fold]}).on(device)
        for stack, cases in own.cases.items():
            first = sum(map(len, found[stack]))
            found[stack].append(_at(members, cases, data.items[stack][first:]))
    with np.errstate(over="ignore"):
        scores = {stack: np.concatenate(parts).astype(np.float16) for stack, parts in found.items()}
    if not all(np.isfinite(x).all() for x in scores.values()):
        raise TrainingError(f"Member {name} diverged: its scores are not finite.")
    return scores


def _at(members: Members, cases: Cases, items: np.ndarray) -> np.ndarray:
    if members.config.objective == "rating":  # whose only candidates are the hidden items
        return make_examples(members, cases, members.listable).features[..., 0]
    with one_thread:
        parts = ((cases.select(batch), items[batch]) for batch in members.batches(len(cases)))
        scores = [MemberScores(members, x.holdout.visible, x.context).at(own) for x, own in parts]
    return np.concatenate(scores, 1)[0]


def try_stack(
    placement: Placement, data: StackTrialData, name: str, changes: dict[str, Any]
) -> Iterator[Outcome]:
    config, judged = changed(data.config, name, changes), data.judged
    scores = fit_stack(config, data.examples, placement.device).scores[judged]
    yield Outcome(tuning_score(config, data.examples.select(judged), scores, data.protocol), b"")
