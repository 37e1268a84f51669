"""Item neighbours: an item scores by how often it is rated together with those in a user's row.

    s(i, j) = Σᵤ wᵤ·xᵤᵢ·xᵤⱼ / ((nᵢ + 3)^¾ · (nⱼ + 3)^½)        score(j) = (Σᵢ s(i, j)^p)^(1/p)

n counts an item's ratings, w falls with the root of a user's count, and i runs over the row. At
p = 1 many faint ties add up; at a high p one close tie decides, such as a sequel's to its prequel.
Given both, the stack can tell the two apart, which no sum over the row lets it do.
"""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
)
from scipy import sparse

from bdecf.members.kinds import Kind
from bdecf.members.protocol import Query, Scale, Scores, State, Task
from bdecf.members.settings import MemberSettings, ObjectiveName
from bdecf.members.shape import SPARSE_COPY, Cost, DataShape
from bdecf.members.tensors import pack_csr, unpack_csr

SHRINKAGE = 3.0
FLOOR = 0.02  # the score of an item with no ties, which keeps its logarithm near the others
BLOCK = 512  # items whose ties are all held at a time
MOST_PAIRS = 2e9  # of ratings within rows; past this, a sample of the users is read
LONGEST_ROW = 3000  # a row costs its length squared, and a longer one is seldom a person's
TIE_PARTS = ("strengths", "items", "bounds")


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
        self.ties: State = {}

    def train_epoch(self) -> dict[str, float]:
        rows = self.task.rows
        rows = replace(rows, starts=np.maximum(rows.starts, rows.stops - LONGEST_ROW))
        stride = 1 + int(np.square(rows.lengths, dtype=float).sum() // MOST_PAIRS)
        rows = rows.select(slice(None, None, stride))
        weights = rows.lengths.clip(1) ** -0.5
        weights /= np.average(weights, weights=rows.lengths.clip(1))
        matrix = rows.faded()
        counts = np.bincount(matrix.indices, matrix.data, rows.n_items) + SHRINKAGE
        sources = _scaled(matrix.T.tocsr(), counts**-0.75, weights)
        targets = _scaled(matrix, np.ones(rows.n_users), counts**-0.5)

        items, strengths = [], []
        for first in range(0, rows.n_items, BLOCK):
            block = sources[first : first + BLOCK] @ targets
            for row in range(block.shape[0]):
                span = slice(*block.indptr[row : row + 2])
                others = block.indices[span] != first + row
                tied, values = block.indices[span][others], block.data[span][others]
                kept = np.argsort(-values, kind="stable")[: self.settings.neighbours]
                items.append(tied[kept])
                strengths.append(values[kept])
        bounds = np.cumsum([0, *map(len, items)])
        parts = np.concatenate(strengths), np.concatenate(items), bounds
        ties = sparse.csr_array(parts, (rows.n_items, rows.n_items))
        self.ties = pack_csr(ties, TIE_PARTS) | {
            "knows": torch.tensor(self.task.rows.item_counts > 0)
        }
        return {"ties": ties.nnz}

    def state(self) -> State:
        return self.ties


class NeighbourScorer:
    scale: Scale = "raw"

    def __init__(self, settings: NeighbourSettings, state: State, objective: ObjectiveName) -> None:
        self.settings, self.knows = settings, state["knows"]
        self.ties = unpack_csr(state, TIE_PARTS, len(self.knows))
        self.ties.data = self.ties.data**settings.power

    def score(self, query: Query) -> Scores:
        matrix, power = query.signed(self.settings.half_life), self.settings.power

        def closeness(own: sparse.csr_array) -> np.ndarray:
            return (own @ self.ties).toarray() ** (1 / power)

        if query.dislikes is None:
            scores = np.log(closeness(matrix) + FLOOR)
        else:
            zero = np.float32(0)  # SciPy 1.13 widens to float64 for a Python number
            likes = closeness(matrix.maximum(zero)) + FLOOR
            dislikes = closeness((-matrix).maximum(zero))
            scores = np.log(likes) - np.log1p(dislikes / likes)
        return Scores(torch.from_numpy(scores))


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
    return {"half_life": 1.0 if shape.ordered else None}


def _cost(settings: NeighbourSettings, shape: DataShape) -> Cost:
    stored = SPARSE_COPY * shape.items * min(settings.neighbours, shape.items)
    memory = 2 * stored + 3 * SPARSE_COPY * shape.ratings
    return Cost(50 * shape.ratings**2 / shape.users, memory, stored, "neighbours")


KIND = Kind(
    NeighbourSettings,
    NeighbourTrainer,
    NeighbourScorer,
    defaults=_defaults,
    cost=_cost,
    trains_on_card=False,
)
