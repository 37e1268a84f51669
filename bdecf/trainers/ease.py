"""Training the kind `ease`.

With P = (XᵀX + λI)⁻¹, the weights off the diagonal are −P / diag(P). When users are fewer than
items, the dual form is smaller: λP = I − XᵀKX, with K = (XXᵀ + λI)⁻¹.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from bdecf.data.interactions import Interactions
from bdecf.members.baseline import cells, item_means
from bdecf.members.ease import SMALL_SIDE, WEIGHT_PARTS, EaseSettings, table_side
from bdecf.members.protocol import Task
from bdecf.members.tables import (
    SMALL_TABLE,
    Weights,
    dense_product,
    pack_csr,
    quantised,
)
from bdecf.trainers.tensors import csr_parts, parts_product, sparse_product

BLOCK = 512  # rows of a product that are dense at a time


class EaseTrainer:
    epochs = 1

    def __init__(self, settings: EaseSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.solution: Weights = {}

    def train_epoch(self) -> dict[str, float]:
        population, side = self.task.population, self.settings.max_side
        if side > SMALL_SIDE:  # the work grows with the cube of the side
            side = max(SMALL_SIDE, round(side * self.task.effort ** (1 / 3)))
        settings = self.settings.model_copy(update={"max_side": side})
        counts, n_users, means = population.item_counts, population.n_users, None
        read = np.flatnonzero(counts)
        side = table_side(settings, n_users, len(read), len(population))
        kept = np.sort(np.argsort(-counts, kind="stable")[:side])
        over_users = n_users < len(read) and n_users <= settings.max_side
        read = read if over_users else kept
        # Relative to the typical rating's item, so that damping leaves l2's meaning alone.
        typical = np.exp(np.average(np.log(counts[read]), weights=counts[read]))
        weights = ((counts.clip(1) / typical) ** -settings.damping).astype(np.float32)
        self.solution = {"items": kept, "knows": np.isin(np.arange(len(counts)), kept)}
        if self.task.objective == "rating":
            self.solution["item_means"] = means = item_means(population)
        matrices = population.partitions.each(partial(_damped, means, weights))
        if over_users:  # who are few, so that one process can hold their rows
            matrix = sparse.vstack([*matrices.map(sparse.csr_array)], "csr")
            blocks = self._dual(matrix, matrix[:, kept].T.tocsr())
        else:
            blocks = self._primal(matrices.total(partial(_gram, kept)))
        self.solution |= self._stored(blocks, kept, weights[kept])
        return {"items": len(kept)}

    def state(self) -> Weights:
        return self.solution

    def _inverse(self, gram: np.ndarray) -> Tensor:
        """(gram + λI)⁻¹. It is symmetric, so LAPACK's transposed layout needs no copy."""
        table = torch.from_numpy(gram).to(self.task.device).T
        table.diagonal().add_(self.settings.l2)
        return torch.cholesky_inverse(torch.linalg.cholesky(table, out=table), out=table).T

    def _primal(self, gram: np.ndarray) -> Iterator[Tensor]:
        """The table's rows, a block at a time, with any diagonal."""
        precision = self._inverse(gram)
        yield from precision.div_(-precision.diagonal().clone()).split(BLOCK)

    def _dual(self, matrix: sparse.csr_array, columns: sparse.csr_array) -> Iterator[Tensor]:
        kernel = self._inverse(dense_product(matrix, matrix.T.tocsr()))
        parts = csr_parts(columns, self.task.device)
        blocks = [columns[first : first + BLOCK] for first in range(0, columns.shape[0], BLOCK)]
        sums = [x.multiply(sparse_product(x, kernel).cpu().numpy()).sum(axis=1) for x in blocks]
        leverage = kernel.new_tensor(np.concatenate(sums))
        for block in blocks:
            yield parts_product(parts, sparse_product(block, kernel).T).T / (1 - leverage)

    def _stored(self, blocks: Iterator[Tensor], kept: np.ndarray, damping: np.ndarray) -> Weights:
        count, n_items, parts = self.settings.ties, self.task.rows.n_items, []
        for number, block in enumerate(blocks):
            block.diagonal(number * BLOCK).zero_()
            own = damping[number * BLOCK :][: len(block), None]
            if count is not None and count < len(kept):
                places = block.abs().topk(count).indices
                values, columns = block.gather(1, places).cpu().numpy(), places.cpu().numpy()
                parts.append({"values": values * own / damping[columns], "items": kept[columns]})
            else:
                table = np.ascontiguousarray(block.cpu().numpy() * own / damping)
                exact = len(kept) ** 2 <= SMALL_TABLE
                parts.append({"table": table} if exact else quantised("table", table, least=0))
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if "table" in joined:
            return joined
        bounds = np.append(0, (count * self.solution["knows"]).cumsum()).astype(np.int32)
        entries = joined["values"].ravel(), joined["items"].ravel().astype(np.int32), bounds
        return pack_csr(sparse.csr_array(entries, (n_items, n_items)), WEIGHT_PARTS, half=True)


def _damped(means: np.ndarray | None, weights: np.ndarray, rows: Interactions) -> sparse.csr_array:
    matrix = cells(means, rows.select(np.flatnonzero(rows.lengths)))
    matrix.data *= weights[matrix.indices]
    return matrix


def _gram(kept: np.ndarray, matrix: sparse.csr_array) -> np.ndarray:
    matrix = matrix[:, kept]
    return dense_product(matrix.T.tocsr(), matrix)
