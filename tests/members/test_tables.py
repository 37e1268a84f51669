"""Sparse item-item tables."""

import numpy as np
from scipy import sparse

from bdecf.members.ties import strongest


def test_the_strongest_ties_are_those_of_the_whole_product():
    left = sparse.random_array((50, 30), density=0.1, format="csr", dtype="f4", rng=0)
    counts, whole = np.arange(50) % 7 * 12, (left @ left.T).toarray() * (1 - np.eye(50))
    table = strongest(left, left.T.tocsr(), counts)
    for row, count in enumerate(counts):
        span, best = slice(*table.indptr[row : row + 2]), -np.sort(-whole[row])[:count]
        np.testing.assert_allclose(table.data[span], best[best > 0], rtol=1e-5)
        np.testing.assert_allclose(table.data[span], whole[row, table.indices[span]], rtol=1e-5)
