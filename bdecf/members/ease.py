"""EASE: B = argmin ‖X − XB‖² + λ‖B‖² with a zero diagonal, and a row x scores xB.

With P = (XᵀX + λI)⁻¹, the scores are x − xP / diag(P). When users are fewer than items the
dual form is smaller: λP = I − XᵀKX, with K = (XXᵀ + λI)⁻¹.

Few ratings leave most of B or K near zero, so a large table may keep only each row's largest.
"""

from typing import Any, Literal

import numpy as np
import torch
from pydantic import (
    PositiveFloat,
    PositiveInt,
)
from scipy import sparse
from torch import Tensor

from bdecf.members.baseline import Deviations, item_means
from bdecf.members.kinds import Kind
from bdecf.members.protocol import Query, Scale, Scores, State, Task
from bdecf.members.settings import Exponent, MemberSettings, ObjectiveName
from bdecf.members.shape import FLOAT, SPARSE_COPY, THIN_COLUMN, Cost, DataShape
from bdecf.members.tensors import (
    csr_parts,
    pack_csr,
    parts_product,
    shared_tensor,
    sparse_product,
    to_device,
    unpack_csr,
)

BLOCK = 512  # rows of a product that are dense at a time
COLUMN_PARTS = ("column_values", "column_users", "column_bounds")
TIE_PARTS = ("tie_values", "tie_columns", "tie_bounds")
# A table is kept whole while it is small, or has at most this many numbers for each rating.
SMALL_SIDE, DENSE_FOR_A_RATING = 4096, 100
TIES_FOR_A_RATING = 20


class EaseSettings(MemberSettings):
    """EASE (Steck 2019): a ridge regression of each item on all the others."""

    kind: Literal["ease"] = "ease"
    l2: PositiveFloat = 300.0
    damping: Exponent = 0.0
    half_life: PositiveFloat | None = None
    max_side: PositiveInt = 10_000
    ties: PositiveInt | None = None


class EaseTrainer:
    epochs = 1

    def __init__(self, settings: EaseSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.solution: State = {}

    def train_epoch(self) -> dict[str, float]:
        rows, settings = self.task.rows, self.settings
        counts = rows.item_counts
        kept = np.flatnonzero(counts)
        if min(int(np.count_nonzero(rows.lengths)), len(kept)) > settings.max_side:
            kept = np.sort(np.argsort(-counts, kind="stable")[: settings.max_side])
        # Relative to the typical rating's item, so that damping leaves l2's meaning alone.
        typical = np.exp(np.average(np.log(counts[kept]), weights=counts[kept]))
        weights = ((counts[kept] / typical) ** -settings.damping).astype(np.float32)
        self.solution = {"items": torch.from_numpy(kept), "weights": torch.from_numpy(weights)}
        self.solution["knows"] = torch.from_numpy(np.isin(np.arange(rows.n_items), kept))

        rated = rows.select(np.flatnonzero(rows.lengths))
        if self.task.objective == "rating":
            means = item_means(rows)
            self.solution["item_means"] = torch.from_numpy(means)
            matrix = Deviations.of(rated, means).matrix
        else:
            matrix = rated.faded()
        matrix = matrix[:, kept] @ sparse.diags_array(weights)
        self.solution |= self._primal(matrix) if len(kept) <= rated.n_users else self._dual(matrix)
        return {"items": len(kept)}

    def state(self) -> State:
        return self.solution

    def _inverse_gram(self, matrix: sparse.csr_array) -> Tensor:
        """(MMᵀ + λI)⁻¹."""
        transposed = matrix.T.tocsr()
        gram = torch.empty(matrix.shape[0], matrix.shape[0], device=self.task.device)
        for first in range(0, len(gram), BLOCK):
            block = (matrix[first : first + BLOCK] @ transposed).toarray()
            gram[first : first + BLOCK] = torch.from_numpy(block)
        gram.diagonal().add_(self.settings.l2)
        return torch.cholesky_inverse(torch.linalg.cholesky(gram)).contiguous()

    def _primal(self, matrix: sparse.csr_array) -> State:
        precision = self._inverse_gram(matrix.T.tocsr())
        table = precision.div_(-precision.diagonal().clone()).fill_diagonal_(0)
        return self._stored("coefficients", table)

    def _dual(self, matrix: sparse.csr_array) -> State:
        kernel = self._inverse_gram(matrix)
        stored, columns = self._stored("kernel", kernel), matrix.T.tocsr()
        leverage = []
        for first in range(0, columns.shape[0], BLOCK):
            block = columns[first : first + BLOCK]
            leverage.append(block.multiply(sparse_product(block, kernel).cpu().numpy()).sum(axis=1))
        leverages = torch.from_numpy(np.concatenate(leverage))
        return stored | {"leverage": leverages} | pack_csr(columns, COLUMN_PARTS)

    def _stored(self, name: str, table: Tensor) -> State:
        """What is not kept is also set to zero in `table`."""
        if (count := self.settings.ties) is None or count >= len(table):
            return {name: table}
        columns = torch.cat([rows.abs().topk(count).indices for rows in table.split(BLOCK)])
        values = table.gather(1, columns)
        table.zero_().scatter_(1, columns, values)
        parts = values.flatten(), columns.flatten().int(), count * torch.arange(len(table) + 1)
        return dict(zip(TIE_PARTS, parts, strict=True))


class EaseScorer:
    def __init__(self, settings: EaseSettings, state: State, objective: ObjectiveName) -> None:
        self.settings, self.state = settings, state
        self.scale: Scale = "raw" if objective == "rating" else "z-score"
        self.knows = state["knows"]
        self.kept = state["items"].cpu().numpy()
        self.weights = sparse.diags_array(state["weights"].cpu().numpy())
        self.ties = None
        if TIE_PARTS[0] in state:
            self.ties = unpack_csr(state, TIE_PARTS, len(state[TIE_PARTS[2]]) - 1)
        if "leverage" in state:
            n_users = len(state["kernel"]) if self.ties is None else self.ties.shape[0]
            columns = unpack_csr(state, COLUMN_PARTS, n_users)
            self.columns, self.rows = csr_parts(columns, self.knows.device), columns.T.tocsr()

    def score(self, query: Query) -> Scores:
        if "item_means" in self.state:
            means = self.state["item_means"]
            deviations = Deviations.of(query.rows, means.cpu().numpy())
            matrix = deviations.matrix
            scores = means + means.new_tensor(deviations.user_offsets)[:, None]
        else:
            matrix = query.signed(self.settings.half_life)
            scores = torch.zeros(matrix.shape, device=self.knows.device)
        regressed = self._regress(matrix[:, self.kept] @ self.weights) / self.state["weights"]
        return Scores(scores.index_add_(1, self.state["items"], regressed))

    def _regress(self, matrix: sparse.csr_array) -> Tensor:
        state, device = self.state, self.knows.device
        if "coefficients" in state:
            return sparse_product(matrix, state["coefficients"])
        if "leverage" not in state:
            return shared_tensor((matrix @ self.ties).toarray(), device).float()
        overlaps = matrix @ self.rows.T
        overlaps = overlaps if self.ties is None else overlaps @ self.ties
        neighbours, own = (
            x.float() for x in to_device(device, overlaps.toarray(), matrix.toarray())
        )
        neighbours = neighbours @ state["kernel"] if self.ties is None else neighbours
        projected = parts_product(self.columns, neighbours.T).T
        return (projected - own * state["leverage"]) / (1 - state["leverage"])


def _defaults(settings: EaseSettings, shape: DataShape, objective: ObjectiveName) -> dict[str, Any]:
    side = min(shape.users, shape.items, settings.max_side)
    is_dense = side <= SMALL_SIDE or side**2 <= DENSE_FOR_A_RATING * shape.ratings
    size = {} if is_dense else {"ties": TIES_FOR_A_RATING * shape.ratings // side}
    if objective == "rating":
        return size | {"l2": 600.0}
    l2 = 1000.0 if shape.column_length < THIN_COLUMN else 400.0
    return size | {"l2": l2, "damping": 0.25, "half_life": 3.0 if shape.ordered else None}


def _cost(settings: EaseSettings, shape: DataShape) -> Cost:
    side = min(shape.users, shape.items, settings.max_side)
    memory = 3 * FLOAT * side**2 + 4 * SPARSE_COPY * shape.ratings
    work = side**3 + 50 * shape.ratings**2 / shape.users
    row = SPARSE_COPY * settings.ties if settings.ties and settings.ties < side else FLOAT * side
    return Cost(work, memory, row * side, "max_side")


def _note(settings: EaseSettings, shape: DataShape) -> str | None:
    if min(shape.users, shape.items) > settings.max_side:
        return f"keeps the {settings.max_side:,} most rated items (max_side)."
    return None


KIND = Kind(
    EaseSettings,
    EaseTrainer,
    EaseScorer,
    defaults=_defaults,
    cost=_cost,
    note=_note,
    predicts_ratings=True,
)
