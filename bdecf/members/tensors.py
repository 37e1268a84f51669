"""Between the NumPy and SciPy arrays of the data and the tensors of the members."""

import warnings

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


def shared_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """A tensor that is only to be read. On the CPU it is the array itself, not a copy."""
    with warnings.catch_warnings(action="ignore"):  # Ray's shared arrays are read-only
        return torch.from_numpy(array).to(device)


def sparse_product(matrix: sparse.csr_array, dense: Tensor) -> Tensor:
    """matrix @ dense, on the dense one's device, with a gradient if it needs one."""
    columns, bounds, values = (
        shared_tensor(array, dense.device)
        for array in (matrix.indices, matrix.indptr.astype(matrix.indices.dtype), matrix.data)
    )
    return torch.nn.functional.embedding_bag(
        columns,
        dense.contiguous(),
        bounds,
        mode="sum",
        per_sample_weights=values.to(dense.dtype),
        include_last_offset=True,
    )
