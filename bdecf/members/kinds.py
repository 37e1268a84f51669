"""The kinds of member, by the name that settings use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from scipy import sparse

from bdecf.config.members import MemberSettings
from bdecf.config.run import Objective
from bdecf.members.als import AlsScorer, AlsTrainer
from bdecf.members.content.cdl import CdlTrainer, cdl_with_items
from bdecf.members.content.factors import FactorScorer
from bdecf.members.content.lda import LdaTrainer, lda_with_items
from bdecf.members.content.tfidf import TfidfScorer, TfidfTrainer, tfidf_with_items
from bdecf.members.ease import EaseScorer, EaseTrainer
from bdecf.members.learner.scorer import LearnerScorer
from bdecf.members.learner.trainer import LearnerTrainer
from bdecf.members.neighbours import NeighbourScorer, NeighbourTrainer
from bdecf.members.protocol import Scorer, State, Task, Trainer


@dataclass(frozen=True)
class Kind:
    trainer: Callable[[Any, Task], Trainer]
    scorer: Callable[[Any, State, Objective], Scorer]
    # Only for kinds that read content: the state with new items appended, from their word counts.
    with_items: Callable[[Any, State, sparse.csr_array], State] | None = None
    # A kind that cannot tell a low rating from a high one is shown none below `min_rating`.
    reads_ratings: bool = False
    predicts_ratings: bool = False  # the others sit out objective=rating


KINDS = {
    "bayesian": Kind(LearnerTrainer, LearnerScorer, reads_ratings=True, predicts_ratings=True),
    "ease": Kind(EaseTrainer, EaseScorer, predicts_ratings=True),
    "als": Kind(AlsTrainer, AlsScorer, predicts_ratings=True),
    "neighbours": Kind(NeighbourTrainer, NeighbourScorer),
    "cdl": Kind(CdlTrainer, FactorScorer, cdl_with_items),
    "lda": Kind(LdaTrainer, FactorScorer, lda_with_items),
    "tfidf": Kind(TfidfTrainer, TfidfScorer, tfidf_with_items),
}


def reads_content(settings: MemberSettings) -> bool:
    return KINDS[settings.kind].with_items is not None


def make_trainer(settings: MemberSettings, task: Task) -> Trainer:
    kind = KINDS[settings.kind]
    if not kind.reads_ratings:
        task = replace(task, rows=task.rows.successes(task.min_rating))
    return kind.trainer(settings, task)


def make_scorer(
    settings: MemberSettings, state: State, objective: Objective, device: torch.device
) -> Scorer:
    on_device = {name: tensor.to(device) for name, tensor in state.items()}
    return KINDS[settings.kind].scorer(settings, on_device, objective)
