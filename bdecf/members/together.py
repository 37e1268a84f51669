"""What is bought together: the confidence of each rule "a basket with i also has j".

    confidence(i → j) = Σ w·xᵢ·xⱼ / (Σ w·xᵢ + s)

The sums run over baskets, and w falls with the root of a basket's size, since any two items meet in
a large one. A basket is an order, or without one a visit.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from bdecf.data.interactions import Interactions
from bdecf.data.keys import hashed
from bdecf.data.population import Population
from bdecf.data.timeline import visit_starts
from bdecf.members.tables import Csr, Weights, pack_csr, unpack_csr
from bdecf.members.ties import strongest, summed_ties

PARTNERS = 64  # of one item
LARGEST_BASKET = 64  # a basket costs its size squared, so a larger one is cut into parts
SHRINKAGE = 5.0
LEAST_SHARED = 0.01  # of the rows with an order; below it, the column only numbers the rows
PARTS = ("confidences", "items", "bounds")


@dataclass(frozen=True, eq=False)
class Together:
    table: Csr  # of the catalogue as it was counted, which may have grown since

    @classmethod
    def of(cls, population: Population, min_rating: float | None) -> "Together":
        baskets = population.partitions.each(partial(_baskets, min_rating))
        totals = baskets.total(_totals) + SHRINKAGE
        table = summed_ties(baskets, _ties, population.item_counts, PARTNERS)
        table.data /= totals.repeat(np.diff(table.indptr)).astype(np.float32)
        # As it will be stored, so that saving changes no list.
        return cls.from_arrays(pack_csr(table, PARTS, half=True))

    @classmethod
    def from_arrays(cls, arrays: Weights) -> "Together":
        return cls(unpack_csr(arrays, PARTS))

    def to_arrays(self) -> Weights:
        return pack_csr(self.table.to_scipy(len(self.table.bounds) - 1), PARTS, half=True)

    def partners(self, item: int) -> tuple[np.ndarray, np.ndarray]:
        """Items, and their confidences."""
        bounds, items, confidences = self.table
        own = slice(*bounds[item : item + 2]) if item + 1 < len(bounds) else slice(0)
        return items[own], confidences[own]


def _baskets(min_rating: float | None, rows: Interactions) -> sparse.csr_array:
    """Baskets × items, holding the root of each basket's weight."""
    rows = rows.compact().successes(min_rating)
    users = rows.entries()[0]
    keys = users if rows.times is None else visit_starts(rows).cumsum()
    if rows.orders is not None and (has := rows.orders > 0).any():
        by_order = hashed(users, rows.orders).view(np.int64)
        if len(np.unique(by_order[has])) < (1 - LEAST_SHARED) * has.sum():
            keys = np.where(has, by_order, keys)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    starts = np.flatnonzero((np.arange(len(keys)) - keys.searchsorted(keys)) % LARGEST_BASKET == 0)
    entries = np.ones(len(keys), np.float32), rows.items[order], np.append(starts, len(keys))
    matrix = sparse.csr_array(entries, (len(starts), rows.n_items))
    matrix.sum_duplicates()
    sizes = np.diff(matrix.indptr)
    matrix.data = (np.maximum(sizes - 1, 1) ** -0.25).astype(np.float32).repeat(sizes)
    return matrix


def _totals(baskets: sparse.csr_array) -> np.ndarray:
    return np.bincount(baskets.indices, np.square(baskets.data), baskets.shape[1])


def _ties(budgets: np.ndarray, baskets: sparse.csr_array) -> sparse.csr_array:
    return strongest(baskets.T.tocsr(), baskets, budgets)
