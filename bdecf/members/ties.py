"""Sparse item-item tables, of which each item keeps its strongest ties."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
from scipy import sparse

from bdecf.data.sums import Partitioned
from bdecf.kernels.ties import greatest_products
from bdecf.members.tables import WIDE_CATALOGUE, Csr, most_weights

T = TypeVar("T")
SPARE = 8  # times the ties that are kept in the end, which a partition may offer


def row_budgets(counts: np.ndarray, most: int) -> np.ndarray:
    """How many weights each item keeps. On a wide catalogue, a rare item keeps fewer."""
    budget, roots = most_weights(int(counts.sum())), np.sqrt(counts)
    if len(counts) <= WIDE_CATALOGUE or most * np.count_nonzero(counts) <= budget:
        return np.full(len(counts), most) * (counts > 0)
    factors = np.geomspace(0.1, most, 64)
    fitting = [x for x in factors if np.minimum(np.ceil(x * roots), most).sum() <= budget]
    return np.minimum(np.ceil(max(fitting, default=factors[0]) * roots), most).astype(int)


def filled(fill: Callable[..., None], budgets: np.ndarray) -> sparse.csr_array:
    """The table that a loop of `kernels.ties` makes. `fill` lacks only its outputs."""
    bounds = np.append(0, budgets.clip(max=len(budgets)).cumsum())
    table = Csr(bounds, np.zeros(bounds[-1], np.int32), np.zeros(bounds[-1], np.float32))
    fill(*table)
    kept = sparse.csr_array(
        (table.values, table.columns, bounds.astype(np.int32)), 2 * budgets.shape
    )
    kept.eliminate_zeros()
    return kept


def strongest(
    left: sparse.csr_array, right: sparse.csr_array, budgets: np.ndarray
) -> sparse.csr_array:
    """Of `left @ right`: each row's greatest entries off the diagonal, the greatest first."""
    return filled(
        partial(greatest_products, *Csr.from_scipy(left), *Csr.from_scipy(right)), budgets
    )


def summed_ties(
    partitions: Partitioned[T],
    ties: Callable[[np.ndarray, T], sparse.csr_array],
    counts: np.ndarray,
    most: int,
) -> sparse.csr_array:
    """The strongest of the sum of each partition's `ties`, which takes the budgets first.

    All of a partition's would outweigh its rows many times, so it offers only its strongest.
    """
    budgets, parts = row_budgets(counts, most), len(partitions)
    if parts == 1:
        return partitions.total(partial(ties, budgets))
    offered = row_budgets(-(-counts // parts), SPARE * most)
    room = 2 * np.maximum(offered, budgets)
    identity = sparse.eye_array(len(counts), dtype=np.float32, format="csr")

    def add(total: sparse.csr_array, more: sparse.csr_array) -> sparse.csr_array:
        total = total + more
        return strongest(identity, total, room) if total.nnz > 1.5 * room.sum() else total

    return strongest(identity, partitions.total(partial(ties, offered), add), budgets)
