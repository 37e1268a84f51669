"""The part of a rating that the item's and the user's averages explain."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bdecf.data.interactions import Interactions
from bdecf.data.population import Population
from bdecf.members.forms import Combined, ItemScores, Priors

# Averages are shrunk as if they had this many more ratings at the overall mean.
PSEUDO_RATINGS = 5.0


def item_means(population: Population) -> np.ndarray:
    totals, counts = population.partitions.total(_rating_sums)
    overall = totals.sum() / max(1, counts.sum())
    return ((totals + PSEUDO_RATINGS * overall) / (counts + PSEUDO_RATINGS)).astype(np.float32)


def _rating_sums(rows: Interactions) -> tuple[np.ndarray, np.ndarray]:
    matrix = _rated(rows)
    totals = np.bincount(matrix.indices, matrix.data, rows.n_items)
    return totals, np.bincount(matrix.indices, minlength=rows.n_items)


def cells(means: np.ndarray | None, rows: Interactions) -> sparse.csr_array:
    """What a linear member fits: deviations from these item means, or else the rows' weights."""
    return rows.weighted() if means is None else Deviations.of(rows, means).matrix


@dataclass(frozen=True)
class Deviations:
    """rating = item mean + user offset + deviation."""

    matrix: sparse.csr_array
    user_offsets: np.ndarray

    @classmethod
    def of(cls, rows: Interactions, means: np.ndarray) -> "Deviations":
        matrix = _rated(rows)
        matrix.data -= means[matrix.indices]
        counts = np.diff(matrix.indptr)
        offsets = (matrix.sum(axis=1) / (counts + PSEUDO_RATINGS)).astype(np.float32)
        matrix.data -= np.repeat(offsets, counts)
        return cls(matrix, offsets)

    def restored(self, deviations: ItemScores, means: np.ndarray) -> ItemScores:
        """Predicted ratings, from predicted deviations."""
        by_item = Priors(means[None], np.zeros(len(self.user_offsets), int))
        return Combined(lambda x, y: x + y + self.user_offsets[:, None], deviations, by_item)


def _rated(rows: Interactions) -> sparse.csr_array:
    """The ratings, without rows that are only marked as seen."""
    if rows.ratings is None:
        return sparse.csr_array((rows.n_users, rows.n_items), dtype=np.float32)
    matrix = rows.to_csr(rows.ratings)
    rated = ~np.isnan(matrix.data)
    bounds = np.concatenate([[0], np.cumsum(rated)])[matrix.indptr]
    return sparse.csr_array((matrix.data[rated], matrix.indices[rated], bounds), matrix.shape)
