"""Training the kind `features`."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from bdecf.data.features import has_content
from bdecf.members.content.features import MATRIX_PARTS, FeatureSettings
from bdecf.members.protocol import Task
from bdecf.members.tables import Weights, pack_csr
from bdecf.trainers.spectral import item_directions
from bdecf.trainers.tensors import to_weights


class FeatureTrainer:
    epochs = 1

    def __init__(self, settings: FeatureSettings, task: Task) -> None:
        if task.features is None or task.objective != "ranking":
            raise ValueError(f"{task.name} needs the items' features, and the ranking objective")
        self.settings, self.task, self.features = settings, task, task.features
        self.solution: Weights = {}

    def train_epoch(self) -> dict[str, float]:
        counts = self.task.item_counts * has_content(self.features)
        rated = counts > 0
        width = min(self.settings.directions, self.features.shape[1])
        known = sparse.diags_array(rated.astype(np.float32)) @ self.features
        directions, strengths = item_directions(known.tocsr(), width, self.task.seed)

        def mean(weights: np.ndarray) -> Tensor:
            return torch.from_numpy(self.features.T @ (weights / max(1, weights.sum()))).float()

        fitted = {
            "directions": directions,
            "discounts": strengths**2 / (strengths**2 + self.settings.l2),
            "mean": mean(rated),
            "typical": mean(counts),
        }
        self.solution = pack_csr(self.features.copy(), MATRIX_PARTS) | to_weights(fitted)
        return {"items": int(rated.sum())}

    def state(self) -> Weights:
        return self.solution
