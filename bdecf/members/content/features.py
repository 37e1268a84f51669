"""The kind `features`: for each user, a ridge regression of their row on the items' features.

    score(j) = fⱼ · (FᵀF + l2·I)⁻¹ (p − m)

F holds the rated items' features, m is their mean, and p is the mean over the user's row. The
inverse discounts features that are common or that go together, which a cosine would count in full.
It is exact along F's leading directions, and is taken as 1/l2 along the weak ones.
"""

from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from scipy import sparse
from torch import Tensor

from bdecf.data.features import has_content
from bdecf.members.kinds import Kind
from bdecf.members.protocol import Query, Scale, Scores, State, Task
from bdecf.members.settings import MemberSettings, ObjectiveName, Size
from bdecf.members.shape import DataShape
from bdecf.members.spectral import item_directions
from bdecf.members.tensors import pack_csr, sparse_product, unpack_csr

MATRIX_PARTS = ("values", "features", "bounds")


class FeatureSettings(MemberSettings):
    """Ridge regression on the columns of `--item-features`."""

    kind: Literal["features"] = "features"
    l2: PositiveFloat = 40.0
    directions: Size = 256
    half_life: PositiveFloat | None = None


def _matrix(state: State) -> sparse.csr_array:
    return unpack_csr(state, MATRIX_PARTS, len(state["mean"]))


class FeatureTrainer:
    epochs = 1

    def __init__(self, settings: FeatureSettings, task: Task) -> None:
        if task.features is None or task.objective != "ranking":
            raise ValueError(f"{task.name} needs the items' features, and the ranking objective")
        self.settings, self.task, self.features = settings, task, task.features
        self.solution: State = {}

    def train_epoch(self) -> dict[str, float]:
        counts = self.task.rows.item_counts * has_content(self.features)
        rated = counts > 0
        width = min(self.settings.directions, self.features.shape[1])
        known = sparse.diags_array(rated.astype(np.float32)) @ self.features
        directions, strengths = item_directions(known.tocsr(), width, self.task.seed)

        def mean(weights: np.ndarray) -> Tensor:
            return torch.from_numpy(self.features.T @ (weights / max(1, weights.sum()))).float()

        self.solution = pack_csr(self.features.copy(), MATRIX_PARTS) | {
            "directions": directions,
            "discounts": strengths**2 / (strengths**2 + self.settings.l2),
            "mean": mean(rated),
            "typical": mean(counts),
        }
        return {"items": int(rated.sum())}

    def state(self) -> State:
        return self.solution


class FeatureScorer:
    def __init__(self, settings: FeatureSettings, state: State, objective: ObjectiveName) -> None:
        self.scale: Scale = "z-score"
        self.settings, self.state, self.features = settings, state, _matrix(state)
        self.described = has_content(self.features)
        self.knows = torch.from_numpy(self.described).to(state["mean"].device)

    @cached_property
    def item_vectors(self) -> Tensor:
        """For `similar`, to which no other member can offer an unrated item without text."""
        scaled = self.state["directions"] * (1 - self.state["discounts"]).sqrt()
        return sparse_product(self.features, scaled)

    def score(self, query: Query) -> Scores:
        state, rows = self.state, query.signed(self.settings.half_life)
        tensor, described = state["mean"].new_tensor, self.described.astype(np.float32)[:, None]
        # Each item is centred before the sum, so that a dislike is the opposite of a like.
        sums = tensor((rows @ self.features).toarray()) - tensor(rows @ described) * state["mean"]
        totals = tensor(abs(rows) @ described)
        # A user with no described item is taken for a typical one.
        profiles = torch.where(totals > 0, sums / totals, state["typical"] - state["mean"])
        directions = state["directions"]
        weights = profiles - (profiles @ directions * state["discounts"]) @ directions.T
        return Scores(sparse_product(self.features, weights.T).T.contiguous())


def _with_features(settings: FeatureSettings, state: State, new: sparse.csr_array) -> State:
    return state | pack_csr(sparse.vstack([_matrix(state), new], "csr"), MATRIX_PARTS)


def _defaults(settings: FeatureSettings, shape: DataShape, _: ObjectiveName) -> dict[str, Any]:
    return {"half_life": 3.0 if shape.ordered else None}


KIND = Kind(
    FeatureSettings,
    FeatureTrainer,
    FeatureScorer,
    defaults=_defaults,
    with_features=_with_features,
    trains_on_card=False,
)
