"""Transitions: an item scores by how often it has closely followed those in a user's row.

    s(i, j) = (c(i, j) + 0.3·c(j, i)) / ((nᵢ + 3)^½ · (nⱼ + 3)^¼)

c(i, j) adds 1/d for each time that j came d rows after i, and n counts an item's ratings. Where
rows are short, these counts say more than a learner can learn from them.
"""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import sparse

from bdecf.members.kinds import Kind
from bdecf.members.neighbours import SHRINKAGE, WEIGHT_PARTS, NeighbourScorer, NeighbourSettings
from bdecf.members.protocol import Task
from bdecf.members.shape import SPARSE_COPY, Cost, DataShape
from bdecf.members.tables import Weights, pack_csr, row_budgets, strongest

BACKWARDS = 0.3
GAIN = 10.0  # brings a typical weight as far above the scorer's floor as a neighbour's lies
MOST_RATINGS = 20_000_000  # past this, a sample of the users is read


class TransitionSettings(NeighbourSettings):
    """Items that often follow one another."""

    kind: Literal["transitions"] = "transitions"  # type: ignore[assignment]
    distance: Annotated[int, Field(ge=1, le=64)] = 8
    half_life: PositiveFloat | None = 0.5
    neighbours: PositiveInt = 128


class TransitionTrainer:
    epochs = 1

    def __init__(self, settings: TransitionSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.solution: Weights = {}

    def train_epoch(self) -> dict[str, float]:
        rows = self.task.rows.select(slice(None, None, 1 + len(self.task.rows) // MOST_RATINGS))
        (users, places), shape = rows.entries(), (rows.n_items, rows.n_items)
        items, follows = rows.items[places], sparse.csr_array(shape, dtype=np.float32)
        for distance in range(1, self.settings.distance + 1):
            before, after = items[:-distance], items[distance:]
            counted = (users[:-distance] == users[distance:]) & (before != after)
            weights = np.full(counted.sum(), 1 / distance, np.float32)
            follows += sparse.csr_array((weights, (before[counted], after[counted])), shape)
        counts = (rows.item_counts + SHRINKAGE).astype(np.float32)
        table = sparse.diags_array(GAIN * counts**-0.5) @ (follows + BACKWARDS * follows.T)
        budgets = row_budgets(self.task.rows.item_counts, self.settings.neighbours)
        table = strongest(table.tocsr(), sparse.diags_array(counts**-0.25, format="csr"), budgets)
        self.solution = pack_csr(table, WEIGHT_PARTS, half=True)
        self.solution["knows"] = self.task.rows.item_counts > 0
        return {"weights": table.nnz}

    def state(self) -> Weights:
        return self.solution


def _cost(settings: Any, shape: DataShape) -> Cost:
    pairs = min(settings.distance * min(shape.ratings, MOST_RATINGS), shape.items**2)
    stored = SPARSE_COPY * min(pairs, shape.items * settings.neighbours)
    return Cost(500 * pairs, 8 * SPARSE_COPY * pairs + stored, stored, "distance")


KIND = Kind(
    TransitionSettings,
    TransitionTrainer,
    NeighbourScorer,
    arrays=True,
    cost=_cost,
    applies=lambda shape: shape.ordered,
    trains_on_card=False,
    cheap=True,
)
