"""Matrix factorisation by alternating least squares.

For ranking, every cell counts: 1 with weight 1 + confidence if rated, else 0 with weight 1.
For ratings, only the rated cells count, less the item's and the user's averages.
A user's factors are solved from their row when they are scored, so only the items' are stored.
"""

import math
from typing import Any, Literal

import torch
from pydantic import (
    PositiveFloat,
)
from scipy import sparse
from torch import Tensor

from bdecf.members.baseline import Deviations, item_means
from bdecf.members.kinds import Kind
from bdecf.members.least_squares import solve_rows
from bdecf.members.protocol import Query, Scale, Scores, State, Task
from bdecf.members.settings import MemberSettings, ObjectiveName, Size
from bdecf.members.shape import Cost, DataShape, factor_cost
from bdecf.members.spectral import item_directions


class AlsSettings(MemberSettings):
    """Matrix factorisation by alternating least squares (Hu, Koren and Volinsky 2008)."""

    kind: Literal["als"] = "als"
    factors: Size = 128
    l2: PositiveFloat = 60.0
    confidence: PositiveFloat = 4.0
    epochs: Size = 5


def _half_step(
    settings: AlsSettings, objective: ObjectiveName, matrix: sparse.csr_array, others: Tensor
) -> Tensor:
    ridge = settings.l2 * torch.eye(others.shape[1], device=others.device)
    if objective == "rating":
        return solve_rows(matrix, others, 1.0, ridge)
    # The unrated cells' share is all cells' (othersᵀ·others) less the rated cells'.
    extra = settings.confidence
    return solve_rows(matrix, others, extra, others.T @ others + ridge) * (1 + extra) / extra


class AlsTrainer:
    def __init__(self, settings: AlsSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.epochs = math.ceil(settings.epochs * task.effort)
        self.fixed = {"knows": torch.from_numpy(task.rows.item_counts > 0)}
        if task.objective == "rating":
            means = item_means(task.rows)
            self.fixed["item_means"] = torch.from_numpy(means)
            self.by_user = Deviations.of(task.rows, means).matrix
        else:
            self.by_user = task.rows.faded()
        self.by_item = self.by_user.T.tocsr()
        if task.start is not None:
            factors = task.start["item_factors"]
            added = task.rows.n_items - len(factors)
            self.item_factors = torch.nn.functional.pad(factors, (0, 0, 0, added)).to(task.device)
            return
        # Starting at the leading singular vectors saves half of the sweeps.
        directions, strengths = item_directions(self.by_user, settings.factors, task.seed)
        self.item_factors = (directions * strengths.sqrt()).to(task.device)

    def train_epoch(self) -> dict[str, float]:
        before, objective = self.item_factors, self.task.objective
        user_factors = _half_step(self.settings, objective, self.by_user, before)
        self.item_factors = _half_step(self.settings, objective, self.by_item, user_factors)
        return {"change": float((self.item_factors - before).norm() / (before.norm() + 1e-9))}

    def state(self) -> State:
        return self.fixed | {"item_factors": self.item_factors}


class AlsScorer:
    def __init__(self, settings: AlsSettings, state: State, objective: ObjectiveName) -> None:
        self.settings, self.state, self.objective = settings, state, objective
        self.scale: Scale = "raw" if objective == "rating" else "z-score"
        self.knows, self.item_vectors = state["knows"], state["item_factors"]

    def score(self, query: Query) -> Scores:
        items = self.item_vectors
        if self.objective == "ranking":
            users = _half_step(self.settings, "ranking", query.signed(), items)
            return Scores(users @ items.T)
        means = self.state["item_means"]
        deviations = Deviations.of(query.rows, means.cpu().numpy())
        users = _half_step(self.settings, "rating", deviations.matrix, items)
        return Scores(users @ items.T + means + means.new_tensor(deviations.user_offsets)[:, None])


def _defaults(settings: AlsSettings, shape: DataShape, objective: ObjectiveName) -> dict[str, Any]:
    if objective == "rating":
        return {"factors": 32, "l2": 15.0}
    # The sparser the matrix, the more a rated cell must weigh against the unrated ones.
    confidence = round(min(max((0.06 / shape.density) ** 1.5, 2.0), 100.0), 1)
    return {"confidence": confidence, "l2": round(25 * confidence**0.58)}


def _cost(settings: AlsSettings, shape: DataShape) -> Cost:
    return factor_cost(shape, settings.factors, settings.epochs)


KIND = Kind(
    AlsSettings,
    AlsTrainer,
    AlsScorer,
    defaults=_defaults,
    cost=_cost,
    carries_on=lambda settings: True,
    predicts_ratings=True,
)
