"""Matrix factorisation by alternating least squares.

For ranking, every cell counts: 1 with weight 1 + confidence if rated, else 0 with weight 1.
For ratings, only the rated cells count, less the item's and the user's averages.
A user's factors are solved from their row when they are scored, so only the items' are stored.
"""

from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from bdecf.members.baseline import Deviations
from bdecf.members.fold_in import FoldIn
from bdecf.members.forms import (
    DotProducts,
    Output,
)
from bdecf.members.kinds import Kind, on_demand
from bdecf.members.protocol import Scale
from bdecf.members.query import Query
from bdecf.members.settings import (
    MemberSettings,
    ObjectiveName,
    Size,
)
from bdecf.members.shape import Cost, DataShape, factor_cost
from bdecf.members.tables import (
    Csr,
    Weights,
    dequantised,
)


class AlsSettings(MemberSettings):
    """Matrix factorisation by alternating least squares (Hu, Koren and Volinsky 2008)."""

    kind: Literal["als"] = "als"
    factors: Size = 128
    l2: PositiveFloat = 60.0
    confidence: PositiveFloat = 4.0
    epochs: Size = 5


class AlsScorer:
    def __init__(self, settings: AlsSettings, state: Weights, objective: ObjectiveName) -> None:
        self.state, self.knows, self.means = state, state["knows"], state.get("item_means")
        self.scale: Scale = "raw" if objective == "rating" else "z-score"
        factors, ridge = self.item_vectors, settings.l2 * np.eye(settings.factors)
        if objective == "rating":
            self.fold_in = FoldIn(factors, ridge, 1.0)
        else:
            self.fold_in = FoldIn(factors, factors.T @ factors + ridge, settings.confidence)
        self.gain = np.float32((1 + settings.confidence) / settings.confidence)

    @property
    def item_vectors(self) -> np.ndarray:
        return dequantised(self.state, "item_factors")

    def score(self, query: Query) -> Output:
        vectors = self.fold_in.vectors
        if self.means is None:
            return Output(DotProducts(self.gain * self.fold_in.users(query.history()), vectors))
        deviations = Deviations.of(query.rows, self.means)
        users = self.fold_in.users(Csr.from_scipy(deviations.matrix))
        return Output(deviations.restored(DotProducts(users, vectors), self.means))


def _defaults(settings: AlsSettings, shape: DataShape, objective: ObjectiveName) -> dict[str, Any]:
    if objective == "rating":
        return {"factors": 32, "l2": 15.0}
    # The sparser the matrix, the more a rated cell must weigh against the unrated ones.
    confidence = round(min(max((0.06 / shape.density) ** 1.5, 2.0), 100.0), 1)
    return {"confidence": confidence, "l2": round(25 * confidence**0.58)}


def _cost(settings: AlsSettings, shape: DataShape) -> Cost:
    factors = settings.factors
    work = (
        settings.epochs
        * factors
        * (200 * shape.ratings + 20 * factors * (shape.users + shape.items))
    )
    cost = factor_cost(shape, factors, settings.epochs)
    return cost._replace(work=work, memory=cost.memory + 4 * cost.stored)


KIND = Kind(
    AlsSettings,
    on_demand("bdecf.trainers.als:AlsTrainer"),
    AlsScorer,
    arrays=True,
    defaults=_defaults,
    cost=_cost,
    carries_on=lambda settings: True,
    predicts_ratings=True,
    trains_on_card=False,
    sums=True,
)
