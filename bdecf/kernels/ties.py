"""Building a sparse item-item table, without ever holding all of its entries."""

import numpy as np

from bdecf.kernels.compiling import (
    Bounds,
    Floats,
    Indices,
    Out,
    OutIndices,
    compiled,
)
from bdecf.kernels.retrieval import sink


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
    """Of the square product of two CSR matrices: each row's greatest entries off the diagonal.

    They come greatest first. `values` start as zeros, and stay so where a row has too few above 0.
    """
    n_items = len(bounds) - 1
    sums, met_in = np.zeros(n_items, np.float32), np.full(n_items, -1, np.int32)
    met = np.empty(n_items + 1, np.int32)
    for row in range(n_items):
        count, span = 0, slice(bounds[row], bounds[row + 1])
        for at in range(left_bounds[row], left_bounds[row + 1]):
            middle, factor = left_columns[at], left[at]
            for to in range(right_bounds[middle], right_bounds[middle + 1]):
                item = right_columns[to]
                sums[item] += factor * right[to]
                met[count] = item
                count += met_in[item] != row
                met_in[item] = row
        heap, held, sums[row] = values[span], items[span], 0
        for item in met[:count]:
            if len(heap) and sums[item] > heap[0]:
                sink(heap, held, len(heap), sums[item], item)
            sums[item] = 0
        for last in range(len(heap) - 1, 0, -1):
            value, item = heap[last], held[last]
            heap[last], held[last] = heap[0], held[0]
            sink(heap, held, last, value, item)
