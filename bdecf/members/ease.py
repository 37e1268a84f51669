"""EASE: B = argmin ‖X − XB‖² + λ‖B‖² with a zero diagonal, and a history x scores xB.

Few ratings leave most of B near zero, so a large table keeps only each row's largest weights.
"""

from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy import sparse

from bdecf.members.baseline import Deviations
from bdecf.members.forms import (
    NARROW_CATALOGUE,
    Columns,
    ItemScores,
    Output,
    Subset,
    dense_sums,
    sparse_sums,
)
from bdecf.members.kinds import Kind, on_demand
from bdecf.members.protocol import Scale
from bdecf.members.query import Query
from bdecf.members.settings import (
    Exponent,
    MemberSettings,
    ObjectiveName,
)
from bdecf.members.shape import FLOAT, SPARSE_COPY, THIN_COLUMN, Cost, DataShape
from bdecf.members.tables import (
    SMALL_TABLE,
    WIDE_CATALOGUE,
    Csr,
    Weights,
    most_weights,
    unpack_csr,
)

WEIGHT_PARTS = ("table_values", "table_columns", "table_bounds")
# A table is kept whole while it is small, or has at most this many numbers for each rating.
SMALL_SIDE, DENSE_FOR_A_RATING = 4096, 400
WITH_ORDER = 128  # weights for each item
MOST_PRODUCTS = 1e10  # items × ratings, which it takes to turn a fit over users into a table


class EaseSettings(MemberSettings):
    """EASE (Steck 2019): a ridge regression of each item on all the others."""

    kind: Literal["ease"] = "ease"
    l2: PositiveFloat = 300.0
    damping: Exponent = 0.0
    half_life: PositiveFloat | None = None
    max_side: PositiveInt = 10_000
    ties: PositiveInt | None = None


class EaseScorer:
    """The state has a sparse `WEIGHT_PARTS` over all items, or a dense "table" over its "items"."""

    def __init__(self, settings: EaseSettings, state: Weights, objective: ObjectiveName) -> None:
        self.settings, self.state, self.knows = settings, state, state["knows"]
        self.scale: Scale = "raw" if objective == "rating" else "z-score"
        self.subset = Subset.of(state["items"], len(self.knows))
        self.weights = unpack_csr(state, WEIGHT_PARTS) if WEIGHT_PARTS[0] in state else None
        self.dual = Dual(state) if "leverage" in state else None

    def score(self, query: Query) -> Output:
        if (means := self.state.get("item_means")) is None:
            return Output(self._sums(query.history(self.settings.half_life)))
        deviations = Deviations.of(query.rows, means)
        return Output(deviations.restored(self._sums(Csr.from_scipy(deviations.matrix)), means))

    def _sums(self, history: Csr) -> ItemScores:
        if self.weights is not None:
            return sparse_sums(history, self.weights)
        if self.subset is not None:
            history = history._replace(columns=self.subset.places[history.columns])
        sums = self.dual(history) if self.dual else dense_sums(history, self.state, "table")
        return Columns(sums, self.subset)


class Dual:
    """A fit over users, as formats 1 and 2 stored it. Its table of items may be too large to build.

    With K = (XXᵀ + λI)⁻¹ and h the diagonal of XᵀKX, the scores are (xXᵀKX − x⊙h) / (1 − h).
    """

    def __init__(self, state: Weights) -> None:
        self.weights, self.leverage = state["weights"], state["leverage"]
        if "kernel" in state:
            self.kernel = state["kernel"]
        else:
            rows = unpack_csr(state, ("tie_values", "tie_columns", "tie_bounds"))
            self.kernel = rows.to_scipy(len(rows.bounds) - 1)
        columns = unpack_csr(state, ("column_values", "column_users", "column_bounds"))
        self.columns = columns.to_scipy(self.kernel.shape[0])

    def __call__(self, history: Csr) -> np.ndarray:
        rows = history.where(history.columns >= 0).to_scipy(len(self.weights))
        rows = rows @ sparse.diags_array(self.weights)
        projected = (self.columns @ ((rows @ self.columns).toarray() @ self.kernel).T).T
        scores = (projected - rows.toarray() * self.leverage) / (1 - self.leverage) / self.weights
        return np.ascontiguousarray(scores, np.float32)


def table_side(settings: EaseSettings, users: int, items: int, ratings: int) -> int:
    """How many of the most rated items have weights. A fit over users can afford more."""
    affordable = 0 if users > settings.max_side else int(MOST_PRODUCTS / max(1, ratings))
    return min(items, max(settings.max_side, affordable))


def _defaults(settings: EaseSettings, shape: DataShape, objective: ObjectiveName) -> dict[str, Any]:
    side, size = table_side(settings, shape.users, shape.items, shape.ratings), {}
    if side > NARROW_CATALOGUE or side**2 > max(SMALL_SIDE**2, DENSE_FOR_A_RATING * shape.ratings):
        room = most_weights(shape.ratings) * (1 if shape.items > WIDE_CATALOGUE else 2)
        size = {"ties": max(1, room // side)}
    if objective == "rating":
        return size | {"l2": 600.0}
    l2 = 1000.0 if shape.column_length < THIN_COLUMN else 400.0
    if shape.ordered and side**2 > SMALL_TABLE:  # the learners then say the most
        size = {"ties": min(size.get("ties", WITH_ORDER), WITH_ORDER)}
    return size | {"l2": l2, "damping": 0.25, "half_life": 3.0 if shape.ordered else None}


def _cost(settings: EaseSettings, shape: DataShape) -> Cost:
    side = min(shape.users, shape.items, settings.max_side)
    memory = 3 * FLOAT * side**2 + 4 * SPARSE_COPY * shape.in_memory
    work = side**3 + 50 * shape.ratings**2 / shape.users
    items = table_side(settings, shape.users, shape.items, shape.ratings)
    stored = items * (SPARSE_COPY * settings.ties if settings.ties else items)
    return Cost(
        work + items * shape.ratings * (shape.users <= side), memory + stored, stored, "max_side"
    )


def _note(settings: EaseSettings, shape: DataShape) -> str | None:
    if (side := table_side(settings, shape.users, shape.items, shape.ratings)) < shape.items:
        return f"keeps the {side:,} most rated items (max_side)."
    return None


KIND = Kind(
    EaseSettings,
    on_demand("bdecf.trainers.ease:EaseTrainer"),
    EaseScorer,
    arrays=True,
    defaults=_defaults,
    cost=_cost,
    note=_note,
    sums=True,
    predicts_ratings=True,
)
