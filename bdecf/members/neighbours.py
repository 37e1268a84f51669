"""Item neighbours: an item scores by how often it is rated together with those in a user's row.

    s(i, j) = Σᵤ wᵤ·xᵤᵢ·xᵤⱼ / ((nᵢ + 3)^¾ · (nⱼ + 3)^½)        score(j) = (Σᵢ s(i, j)^p)^(1/p)

n counts an item's ratings, w falls with the root of a user's count, and i runs over the row. At
p = 1 many weak similarities add up; at a high p one decides, such as a sequel's to its prequel.
Given both, the stack can tell the two apart, which no sum over the row lets it do.
"""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import sparse

from bdecf.data.interactions import Interactions
from bdecf.kernels.products import log_closeness
from bdecf.members.forms import Combined, Output, sparse_sums
from bdecf.members.kinds import Kind
from bdecf.members.protocol import Scale, Task
from bdecf.members.query import Query
from bdecf.members.settings import MemberSettings, ObjectiveName
from bdecf.members.shape import SPARSE_COPY, Cost, DataShape
from bdecf.members.tables import Weights, pack_csr, unpack_csr
from bdecf.members.ties import strongest, summed_ties

SHRINKAGE = 3.0
FLOOR = 0.02  # the score of an item with no neighbour, which keeps its logarithm near the others
LONGEST_ROW = 3000  # a row costs its length squared, and a longer one is seldom a person's
WITH_ORDER = 64  # neighbours are enough, since the learners and transitions then say the most
NO_DISLIKES = np.empty(0, np.float32)
WEIGHT_PARTS = ("strengths", "items", "bounds")


class NeighbourSettings(MemberSettings):
    """Items that are often rated together."""

    kind: Literal["neighbours"] = "neighbours"
    power: Annotated[float, Field(ge=1, le=8)] = 1.0
    neighbours: PositiveInt = 200
    half_life: PositiveFloat | None = None


class NeighbourTrainer:
    epochs = 1

    def __init__(self, settings: NeighbourSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.solution: Weights = {}

    def train_epoch(self) -> dict[str, float]:
        matrices, counts = self.task.population.partitions.each(_matrix), self.task.item_counts
        totals, roots, size = matrices.total(_sizes)
        ties = partial(_ties, totals + SHRINKAGE, size / max(1, roots))
        table = summed_ties(matrices, ties, counts, self.settings.neighbours)
        self.solution = pack_csr(table, WEIGHT_PARTS, half=True)
        self.solution["knows"] = counts > 0
        return {"weights": table.nnz}

    def state(self) -> Weights:
        return self.solution


class NeighbourScorer:
    scale: Scale = "raw"

    def __init__(
        self, settings: NeighbourSettings, state: Weights, objective: ObjectiveName
    ) -> None:
        self.settings, self.knows = settings, state["knows"]
        table = unpack_csr(state, WEIGHT_PARTS)
        self.table = table._replace(values=table.values ** np.float32(settings.power))

    def score(self, query: Query) -> Output:
        history = query.history(self.settings.half_life)
        parts = [history]
        if not (likes := history.values > 0).all():
            parts = [history.where(likes), history._replace(values=-history.values).where(~likes)]
        return Output(Combined(self._closeness, *(sparse_sums(x, self.table) for x in parts)))

    def _closeness(self, likes: np.ndarray, dislikes: np.ndarray = NO_DISLIKES) -> np.ndarray:
        log_closeness(likes.ravel(), dislikes.ravel(), self.settings.power, FLOOR)
        return likes


def _matrix(rows: Interactions) -> tuple[sparse.csr_array, np.ndarray]:
    rows = replace(rows, starts=np.maximum(rows.starts, rows.stops - LONGEST_ROW))
    return rows.weighted(), rows.lengths


def _sizes(part: tuple[sparse.csr_array, np.ndarray]) -> tuple[np.ndarray, float, int]:
    matrix, lengths = part
    totals = np.bincount(matrix.indices, matrix.data, matrix.shape[1])
    return totals, np.sqrt(lengths).sum(), lengths.sum()


def _ties(
    counts: np.ndarray, gain: float, budgets: np.ndarray, part: tuple[sparse.csr_array, np.ndarray]
) -> sparse.csr_array:
    """With the `gain`, the user of an average row weighs 1."""
    matrix, lengths = part
    sources = _scaled(matrix.T.tocsr(), counts**-0.75, gain * lengths.clip(1) ** -0.5)
    return strongest(sources, _scaled(matrix.copy(), np.ones(len(lengths)), counts**-0.5), budgets)


def _scaled(
    matrix: sparse.csr_array, by_row: np.ndarray, by_column: np.ndarray
) -> sparse.csr_array:
    """In place."""
    matrix.data *= np.repeat(by_row.astype(np.float32), np.diff(matrix.indptr))
    matrix.data *= by_column.astype(np.float32)[matrix.indices]
    return matrix


def _defaults(
    settings: NeighbourSettings, shape: DataShape, objective: ObjectiveName
) -> dict[str, Any]:
    return {"half_life": 1.0, "neighbours": WITH_ORDER} if shape.ordered else {"half_life": None}


def _cost(settings: NeighbourSettings, shape: DataShape) -> Cost:
    stored = SPARSE_COPY * shape.items * min(settings.neighbours, shape.items)
    memory = 2 * stored + 3 * SPARSE_COPY * shape.in_memory
    return Cost(200 * shape.ratings**2 / shape.users, memory, stored, "neighbours")


KIND = Kind(
    NeighbourSettings,
    NeighbourTrainer,
    NeighbourScorer,
    arrays=True,
    defaults=_defaults,
    cost=_cost,
    trains_on_card=False,
    cheap=True,
    sums=True,
    only_for_scoring=frozenset({"power", "half_life"}),
)
