"""Choosing items: the best of each user, and a sample of the others."""

import numpy as np

from bdecf.kernels.compiling import (
    Bounds,
    Floats,
    Floats2,
    Indices,
    Mask,
    Mask2,
    Out2,
    OutIndices2,
    compiled,
    inlined,
)
from bdecf.kernels.maths import ONE, ZERO, exp, f32


@inlined
def sink(heap: np.ndarray, held: np.ndarray, size: int, value: float, item: int) -> None:
    """Put an entry in the place of a min-heap's least."""
    parent = 0
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        child += child + 1 < size and heap[child + 1] < heap[child]
        if heap[child] >= value:
            break
        heap[parent], held[parent], parent = heap[child], held[child], child
    heap[parent], held[parent] = value, item


@compiled
def keep_best(
    bounds: Bounds,
    scores: Floats,
    items: Indices,
    shared: bool,
    known: Mask,
    allowed: Mask2,
    blocked_bounds: Bounds,
    blocked: Indices,
    best_scores: Out2,
    best_items: OutIndices2,
) -> None:
    """Offer the entries of a CSR matrix to each user's min-heap.

    If `shared`, every row has the same `items`. An item must be `known` and `allowed`, which has
    one row or one for each user, and must not be among the user's sorted `blocked` items.
    """
    size = best_scores.shape[1]
    for user in range(len(best_scores)):
        heap, held, first = best_scores[user], best_items[user], bounds[user]
        own, mask = scores[first : bounds[user + 1]], allowed[min(user, len(allowed) - 1)]
        for at in range(len(own)):
            score = own[at]
            if score <= heap[0]:
                continue
            item = items[at if shared else first + at]
            if not (known[item] and mask[item]):
                continue
            low, high = blocked_bounds[user], blocked_bounds[user + 1]
            while low < high and blocked[(low + high) // 2] != item:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if blocked[middle] < item else (low, middle)
            if low < high:
                continue
            sink(heap, held, size, score, item)


@compiled
def priority_sampling(
    keys: Floats2,
    weights: Floats2,
    lots: Floats2,
    phases: Floats,
    uniform: float,
    chances: Out2,
    priorities: Out2,
) -> None:
    """Each entry's chance, from a mix of a softmax and an even share, and that over its lot.

    `lots` has one row, or one for each user, and each user's are turned by their phase.
    """
    for user in range(len(keys)):
        own, weight, chance, priority = keys[user], weights[user], chances[user], priorities[user]
        lot, phase = lots[min(user, len(lots) - 1)], phases[user]
        peak, mass, count = f32(-1e30), f32(1e-30), f32(1e-30)
        for at in range(len(own)):
            peak = max(peak, own[at] if weight[at] > ZERO else f32(-1e30))
        for at in range(len(own)):
            chance[at] = weight[at] * exp(min(own[at] - peak, ZERO))
            mass += chance[at]
            count += weight[at]
        for at in range(len(own)):
            chance[at] = (ONE - uniform) * chance[at] / mass + uniform * weight[at] / count
            turned = lot[at] + phase
            priority[at] = chance[at] / (turned - ONE if turned > ONE else turned)
