"""Training the kind `als`.

Users are solved where their rows lie. An item's normal equations would take factors² numbers from
every partition, so they are never formed. Each item takes one preconditioned step down its gradient
instead, of the best length. That is two sums over the partitions, and ranks as well.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bdecf.data.interactions import Interactions
from bdecf.data.sums import Partitioned
from bdecf.kernels.products import add_residuals, add_squared_dots
from bdecf.members.als import AlsSettings
from bdecf.members.baseline import cells, item_means
from bdecf.members.fold_in import FoldIn
from bdecf.members.protocol import Task
from bdecf.members.tables import WIDE_CATALOGUE, Csr, Weights, dequantised, quantised
from bdecf.model.threads import one_thread
from bdecf.trainers.spectral import item_directions
from bdecf.trainers.tensors import to_weights

TOLERANCE = 0.01  # for the users, who are solved again in the next sweep
TINY = np.float32(1e-30)


class Solved(NamedTuple):
    """One partition."""

    targets: Csr
    users: np.ndarray  # their factors


class AlsTrainer:
    def __init__(self, settings: AlsSettings, task: Task) -> None:
        self.settings, self.epochs = settings, math.ceil(settings.epochs * task.effort)
        population, self.is_implicit = task.population, task.objective == "ranking"
        self.counts = population.item_counts.astype(np.float32)
        self.fixed = {"knows": self.counts > 0}
        # Each rated cell weighs this much more than the others, which is like a higher target.
        self.weight = settings.confidence if self.is_implicit else 1.0
        gain, means = 1 + self.is_implicit / self.weight, None
        if not self.is_implicit:
            self.fixed["item_means"] = means = item_means(population)
        self.targets = population.partitions.each(partial(_targets, means, gain))
        if task.start is not None:
            factors = dequantised(to_weights(task.start), "item_factors")
            self.factors = np.pad(factors, ((0, population.n_items - len(factors)), (0, 0)))
            return
        # Starting at the leading singular vectors saves half of the sweeps.
        directions, strengths = item_directions(
            cells(means, task.rows), settings.factors, task.seed
        )
        strengths *= (len(population) / max(1, len(task.rows))) ** 0.5
        self.factors = (directions * strengths.sqrt()).numpy()

    def train_epoch(self) -> dict[str, float]:
        with one_thread:
            fold_in = FoldIn(
                self.factors, self._precision(self.factors.T @ self.factors), self.weight
            )
            change = self._item_change(self.targets.each(partial(_solved, fold_in)))
            size = np.linalg.norm(change) / (np.linalg.norm(self.factors) + 1e-9)
        self.factors = self.factors + change
        return {"change": float(size)}

    def _precision(self, gram: np.ndarray) -> np.ndarray:
        """The unrated cells' share is all cells' less the rated cells'."""
        return self.is_implicit * gram + self.settings.l2 * np.eye(len(gram), dtype=np.float32)

    def _item_change(self, solved: Partitioned[Solved]) -> np.ndarray:
        """The preconditioner takes each item's users to be spread as those of any row are."""
        gram, by_row, residuals = solved.total(partial(_first_sums, self.factors))
        precision = self._precision(gram)
        residuals = self.weight * residuals - self.factors @ precision
        spreads, axes = linalg.eigh(by_row / self.counts.sum().clip(1), precision.astype(float))
        shrinkage = 1 / (1 + np.outer(self.weight * self.counts, spreads.clip(0).astype("f4")))
        axes = axes.astype(np.float32)
        directions = (residuals @ axes * shrinkage) @ axes.T
        curvatures = _dots(directions @ precision, directions)
        curvatures += self.weight * solved.total(partial(_squared_scores, directions))
        return directions * (_dots(residuals, directions) / (curvatures + TINY))[:, None]

    def state(self) -> Weights:
        if len(self.factors) > WIDE_CATALOGUE:
            return self.fixed | quantised("item_factors", self.factors)
        return self.fixed | {"item_factors": self.factors}


def _targets(means: np.ndarray | None, gain: float, rows: Interactions) -> Csr:
    return Csr.from_scipy(gain * cells(means, rows.select(np.flatnonzero(rows.lengths))))


def _solved(fold_in: FoldIn, targets: Csr) -> Solved:
    with one_thread:
        return Solved(targets, fold_in.users(targets, TOLERANCE) @ fold_in.unwhiten)


def _first_sums(factors: np.ndarray, solved: Solved) -> tuple[np.ndarray, ...]:
    """The users' Gram matrix, the same over their rows, and the items' residuals."""
    users, lengths = solved.users, np.diff(solved.targets.bounds).astype(np.float32)
    residuals = np.zeros(factors.shape, np.float32)
    add_residuals(*solved.targets, users, factors, residuals)
    with one_thread:
        return users.T @ users, users.T * lengths @ users, residuals


def _squared_scores(vectors: np.ndarray, solved: Solved) -> np.ndarray:
    sums = np.zeros(len(vectors), np.float32)
    add_squared_dots(solved.targets.bounds, solved.targets.columns, solved.users, vectors, sums)
    return sums


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("if,if->i", left, right)
