"""Working out users' factors from their histories, with the items' factors fixed."""

import numpy as np

from bdecf.kernels.products import solve_users
from bdecf.members.forms import ItemVectors
from bdecf.members.tables import Csr


class FoldIn:
    """Minimises weight·Σ (target − x·y)² + xᵀ·precision·x over a user's items y.

    Both sides' vectors are whitened by the precision, which leaves their dot products as they are.
    """

    def __init__(self, factors: np.ndarray, precision: np.ndarray, weight: float) -> None:
        root = np.linalg.cholesky(precision.astype(float))
        self.unwhiten, self.weight = np.linalg.inv(root).astype(np.float32), weight
        self.vectors = ItemVectors(factors @ self.unwhiten.T)

    def users(self, targets: Csr, tolerance: float = 1e-6) -> np.ndarray:
        """(B, factors), whitened."""
        users = np.zeros((len(targets.bounds) - 1, len(self.unwhiten)), np.float32)
        solve_users(*targets, self.vectors.table, self.weight, tolerance, users)
        return users
