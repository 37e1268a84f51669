"""Transitions: an item scores by how often it has closely followed those in a user's row.

    s(i, j) = (c(i, j) + 0.3·c(j, i)) / ((nᵢ + 3)^½ · (nⱼ + 3)^¼)

c(i, j) adds 1/d for each time that j came d rows after i, and n counts an item's ratings. Where
rows are short, these counts say more than a learner can learn from them.
"""

from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import sparse

from bdecf.data.interactions import Interactions
from bdecf.kernels.ties import closest_followers
from bdecf.members.kinds import Kind
from bdecf.members.neighbours import SHRINKAGE, WEIGHT_PARTS, NeighbourScorer, NeighbourSettings
from bdecf.members.protocol import Task
from bdecf.members.shape import SPARSE_COPY, Cost, DataShape
from bdecf.members.tables import Weights, pack_csr
from bdecf.members.ties import filled, summed_ties

BACKWARDS = 0.3
GAIN = 10.0  # brings a typical weight as far above the scorer's floor as a neighbour's lies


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
        settings, counts = self.settings, self.task.item_counts
        ties = partial(_ties, settings.distance, (counts + SHRINKAGE).astype(np.float32))
        table = summed_ties(self.task.population.partitions, ties, counts, settings.neighbours)
        self.solution = pack_csr(table, WEIGHT_PARTS, half=True)
        self.solution["knows"] = counts > 0
        return {"weights": table.nnz}

    def state(self) -> Weights:
        return self.solution


def _ties(
    distance: int, counts: np.ndarray, budgets: np.ndarray, rows: Interactions
) -> sparse.csr_array:
    users, places = rows.entries()
    spots = np.arange(len(users)) + distance * (users + 1)
    log = np.full(len(users) + distance * (rows.n_users + 1), -1, np.int32)
    log[spots] = items = rows.items[places]
    by_item = sparse.csr_array((np.ones(len(items), bool), (items, spots)), (len(counts), len(log)))
    ahead = 1 / np.arange(1, distance + 1)
    weights = np.hstack([BACKWARDS * ahead[::-1], 0, ahead]).astype(np.float32)
    bounds, spots = by_item.indptr.astype(np.int64), by_item.indices.astype(np.int32)
    table = filled(partial(closest_followers, bounds, spots, log, weights, counts**-0.25), budgets)
    table.data *= np.repeat(GAIN * counts**-0.5, np.diff(table.indptr))
    return table


def _cost(settings: Any, shape: DataShape) -> Cost:
    pairs = 2 * settings.distance * shape.ratings
    stored = SPARSE_COPY * min(pairs, shape.items * min(settings.neighbours, shape.items))
    memory = 3 * stored + 8 * SPARSE_COPY * shape.in_memory
    return Cost(1000 * pairs, memory, stored, "neighbours")


KIND = Kind(
    TransitionSettings,
    TransitionTrainer,
    NeighbourScorer,
    arrays=True,
    cost=_cost,
    applies=lambda shape: shape.ordered,
    trains_on_card=False,
    cheap=True,
    sums=True,
)
