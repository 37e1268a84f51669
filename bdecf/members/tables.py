"""How a member's tables are stored: sparse ones in parts, and large ones in fewer bits."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bdecf.kernels.products import add_sparse_rows

Weights = dict[str, np.ndarray]  # all that a fit stores, which Ray can share without a copy
WIDE_CATALOGUE = 20_000  # items, from which tables of items are most of a model's size
SMALL_TABLE = 1 << 20  # numbers, up to which a table is kept exactly
# On a wide catalogue, a sparse item-item table has this many weights for each interaction.
WEIGHTS_FOR_A_RATING, LEAST_WEIGHTS = 1.5, 2_000_000


class Csr(NamedTuple):
    """A CSR matrix for compiled loops. Building one of SciPy's takes longer than using this."""

    bounds: np.ndarray  # int64
    columns: np.ndarray  # int32
    values: np.ndarray  # float32

    @classmethod
    def of(cls, bounds: np.ndarray, columns: np.ndarray, values: np.ndarray) -> "Csr":
        parts = zip((bounds, columns, values), (np.int64, np.int32, np.float32), strict=True)
        return cls(*(np.ascontiguousarray(part, dtype) for part, dtype in parts))

    @classmethod
    def from_scipy(cls, matrix: sparse.csr_array) -> "Csr":
        return cls.of(matrix.indptr, matrix.indices, matrix.data)

    def to_scipy(self, n_columns: int) -> sparse.csr_array:
        return sparse.csr_array(self[::-1], (len(self.bounds) - 1, n_columns))

    def where(self, kept: np.ndarray) -> "Csr":
        bounds = np.concatenate([[0], kept.cumsum()])[self.bounds]
        return Csr(bounds, self.columns[kept], self.values[kept])


def dense_product(left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
    """SciPy would build it as a sparse matrix first."""
    product = np.zeros((left.shape[0], right.shape[1]), np.float32)
    add_sparse_rows(*Csr.from_scipy(left), *Csr.from_scipy(right), product)
    return product


def pack_csr(matrix: sparse.csr_array, names: tuple[str, str, str], half: bool = False) -> Weights:
    """A matrix's values, columns and row bounds under these names; a large one in `half` floats."""
    values = matrix.data.astype("f2") if half and matrix.nnz > SMALL_TABLE else matrix.data
    return dict(zip(names, (values, matrix.indices, matrix.indptr), strict=True))


def unpack_csr(state: Weights, names: tuple[str, str, str]) -> Csr:
    return Csr.of(*(state[name] for name in reversed(names)))


def quantised(name: str, table: np.ndarray, least: int = SMALL_TABLE) -> Weights:
    """A large table as one byte for each number, with a scale for each row."""
    if table.size <= least:
        return {name: table}
    scales = np.maximum(table.max(1), -table.min(1)) / np.float32(127)
    codes = table / np.where(scales > 0, scales, 1)[:, None]
    return {name: np.rint(codes, out=codes).astype(np.int8), f"{name}_scales": scales}


def dequantised(state: Mapping[str, Any], name: str) -> Any:
    """The table that `quantised` stored, from arrays or from tensors."""
    scales = state.get(f"{name}_scales")
    return state[name] if scales is None else state[name] * scales[:, None]


def most_weights(n_ratings: int) -> int:
    return max(LEAST_WEIGHTS, round(WEIGHTS_FOR_A_RATING * n_ratings))
