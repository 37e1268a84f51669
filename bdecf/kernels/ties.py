"""Building a sparse item-item table, without ever holding all of its entries.

Each row keeps its greatest entries off the diagonal, the greatest first. `values` start as zeros,
and stay so where a row has too few above 0.
"""

import numpy as np

from bdecf.kernels.compiling import (
    Bounds,
    Floats,
    Indices,
    Out,
    OutIndices,
    compiled,
    inlined,
)
from bdecf.kernels.retrieval import sink


@inlined
def _keep_greatest(sums: np.ndarray, met: np.ndarray, heap: np.ndarray, held: np.ndarray) -> None:
    """Of the `sums` of the items that were `met`, which are left as zeros."""
    for item in met:
        if len(heap) and sums[item] > heap[0]:
            sink(heap, held, len(heap), sums[item], item)
        sums[item] = 0
    for last in range(len(heap) - 1, 0, -1):
        value, item = heap[last], held[last]
        heap[last], held[last] = heap[0], held[0]
        sink(heap, held, last, value, item)


@compiled
def greatest_products(
    left_bounds: Bounds,
    left_columns: Indices,
    left: Floats,
    right_bounds: Bounds,
    right_columns: Indices,
    right: Floats,
    bounds: Bounds,
    items: OutIndices,
    values: Out,
) -> None:
    """Of the square product of two CSR matrices."""
    n_items = len(bounds) - 1
    sums, met_in = np.zeros(n_items, np.float32), np.full(n_items, -1, np.int32)
    met = np.empty(n_items + 1, np.int32)
    for row in range(n_items):
        count, span = 0, slice(bounds[row], bounds[row + 1])
        for at in range(left_bounds[row], left_bounds[row + 1]):
            middle, factor = left_columns[at], left[at]
            for to in range(np.uint64(right_bounds[middle]), np.uint64(right_bounds[middle + 1])):
                item = np.uint32(right_columns[to])
                sums[item] += factor * right[to]
                met[np.uint32(count)] = item
                count += met_in[item] != row
                met_in[item] = row
        sums[row] = 0
        _keep_greatest(sums, met[:count], values[span], items[span])


@compiled
def closest_followers(
    place_bounds: Bounds,
    places: Indices,
    log: Indices,
    weights: Floats,
    scales: Floats,
    bounds: Bounds,
    items: OutIndices,
    values: Out,
) -> None:
    """Of the items that lie around an item's `places` in the `log`, times their `scales`.

    `weights` are centred on such a place. −1s part the users, too many to reach across.
    """
    n_items, reach = len(bounds) - 1, len(weights) // 2
    sums, met_in = np.zeros(n_items, np.float32), np.full(n_items, -1, np.int32)
    met = np.empty(n_items + 1, np.int32)
    for row in range(n_items):
        count, span = 0, slice(bounds[row], bounds[row + 1])
        for place in places[place_bounds[row] : place_bounds[row + 1]]:
            for offset in range(len(weights)):
                item = log[place - reach + offset]
                if item >= 0:
                    sums[item] += weights[offset] * scales[item]
                    met[count] = item
                    count += met_in[item] != row
                    met_in[item] = row
        sums[row] = 0
        _keep_greatest(sums, met[:count], values[span], items[span])
