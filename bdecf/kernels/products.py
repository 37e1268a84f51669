"""Products of users' vectors or histories with tables of items."""

import numpy as np

from bdecf.kernels.compiling import (
    Bounds,
    Codes2,
    Floats,
    Floats2,
    Indices,
    Indices2,
    Out,
    Out2,
    OutIndices,
    compiled,
)
from bdecf.kernels.maths import ONE, ZERO, add_scaled, dot, exp, f32, log


@compiled
def pair_dots(users: Floats2, vectors: Floats2, items: Indices2, out: Out2) -> None:
    for user in range(len(items)):
        for column in range(items.shape[1]):
            out[user, column] = dot(users[user], vectors[items[user, column]])


@compiled
def sparse_pair_dots(
    users: Floats2, bounds: Bounds, columns: Indices, values: Floats, items: Indices2, out: Out2
) -> None:
    """As `pair_dots`, where the items' vectors are the rows of a CSR matrix."""
    for user in range(len(items)):
        for column in range(items.shape[1]):
            item, total = items[user, column], ZERO
            for entry in range(bounds[item], bounds[item + 1]):
                total += values[entry] * users[user, columns[entry]]
            out[user, column] = total


@compiled
def add_coded_rows(
    bounds: Bounds, rows: Indices, weights: Floats, codes: Codes2, scales: Floats, out: Out2
) -> None:
    """out += CSR @ (codes · scales). A row of −1 is passed over."""
    for user in range(len(out)):
        for entry in range(bounds[user], bounds[user + 1]):
            row = rows[entry]
            if row >= 0:
                add_scaled(out[user], weights[entry] * scales[row], codes[row])


@compiled
def add_sparse_rows(
    bounds: Bounds,
    rows: Indices,
    weights: Floats,
    table_bounds: Bounds,
    columns: Indices,
    values: Floats,
    out: Out2,
) -> None:
    """out += CSR @ CSR."""
    for user in range(len(out)):
        sums = out[user]
        for entry in range(bounds[user], bounds[user + 1]):
            row, weight = rows[entry], weights[entry]
            for at in range(np.uint64(table_bounds[row]), np.uint64(table_bounds[row + 1])):
                sums[np.uint32(columns[at])] += weight * values[at]


@compiled
def multiply_sparse(
    bounds: Bounds,
    rows: Indices,
    weights: Floats,
    table_bounds: Bounds,
    columns: Indices,
    values: Floats,
    slots: OutIndices,
    out_columns: OutIndices,
    out_values: Out,
) -> np.ndarray:
    """CSR @ CSR, whose bounds are returned. `slots` (I,) is scratch space, and is left all 0."""
    out_bounds, filled = np.empty(len(bounds), np.int64), 0
    out_bounds[0] = 0
    for user in range(len(bounds) - 1):
        for entry in range(bounds[user], bounds[user + 1]):
            row, weight = rows[entry], weights[entry]
            for at in range(np.uint64(table_bounds[row]), np.uint64(table_bounds[row + 1])):
                column = np.uint32(columns[at])
                slot = slots[column]
                if slot:
                    out_values[np.uint32(slot - 1)] += weight * values[at]
                else:
                    out_columns[filled], out_values[filled] = column, weight * values[at]
                    filled += 1
                    slots[column] = filled
        for at in range(out_bounds[user], filled):
            slots[out_columns[at]] = 0
        out_bounds[user + 1] = filled
    return out_bounds


@compiled
def look_up(
    bounds: Bounds, columns: Indices, values: Floats, items: Indices2, slots: OutIndices, out: Out2
) -> None:
    """A CSR matrix's values at (B, C) items, or 0. `slots` is as in `multiply_sparse`."""
    for user in range(len(out)):
        for entry in range(bounds[user], bounds[user + 1]):
            slots[columns[entry]] = entry + 1
        for column in range(out.shape[1]):
            slot = slots[items[user, column]]
            out[user, column] = values[slot - 1] if slot else ZERO
        for entry in range(bounds[user], bounds[user + 1]):
            slots[columns[entry]] = 0


@compiled
def log_closeness(likes: Out, dislikes: Floats, power: float, floor: float) -> None:
    """In place, from sums of similarities to this power. `dislikes` may be empty."""
    if power != ONE:
        for at in range(len(likes)):
            likes[at] = exp(log(likes[at]) / power) if likes[at] > ZERO else ZERO
    if not len(dislikes):
        for at in range(len(likes)):
            likes[at] = log(likes[at] + floor)
        return
    for at in range(len(likes)):
        against = exp(log(dislikes[at]) / power) if dislikes[at] > ZERO else ZERO
        closeness = likes[at] + floor
        likes[at] = log(closeness * closeness / (closeness + against))


@compiled
def solve_users(
    bounds: Bounds,
    items: Indices,
    targets: Floats,
    vectors: Floats2,
    weight: float,
    tolerance: float,
    out: Out2,
) -> None:
    """For each user, the x that minimises weight·Σ (target − x·vector)² + |x|². `out` starts at 0.

    Whitened vectors make the system well conditioned, so conjugate gradients need few steps.
    They stop once the residual has shrunk to this `tolerance`.
    """
    width = out.shape[1]
    residual, direction = np.empty(width, np.float32), np.empty(width, np.float32)
    product = np.empty(width, np.float32)
    for user in range(len(out)):
        for d in range(width):
            residual[d] = direction[d] = ZERO
        for entry in range(bounds[user], bounds[user + 1]):
            add_scaled(residual, weight * targets[entry], vectors[items[entry]])
        size = last = dot(residual, residual)
        enough = max(tolerance * tolerance * size, f32(1e-30))
        for _ in range(4 * width):
            if size <= enough:
                break
            for d in range(width):
                product[d] = direction[d] = residual[d] + size / last * direction[d]
            for entry in range(bounds[user], bounds[user + 1]):
                vector = vectors[items[entry]]
                add_scaled(product, weight * dot(vector, direction), vector)
            step = size / dot(direction, product)
            add_scaled(out[user], step, direction)
            add_scaled(residual, -step, product)
            last, size = size, dot(residual, residual)


@compiled
def add_residuals(
    bounds: Bounds, items: Indices, targets: Floats, users: Floats2, vectors: Floats2, out: Out2
) -> None:
    """For each item, out += Σ (target − user·vector)·user over its users."""
    for user in range(len(users)):
        for entry in range(bounds[user], bounds[user + 1]):
            item = items[entry]
            add_scaled(out[item], targets[entry] - dot(users[user], vectors[item]), users[user])


@compiled
def add_squared_dots(
    bounds: Bounds, items: Indices, users: Floats2, vectors: Floats2, out: Out
) -> None:
    """For each item, out += Σ (user·vector)² over its users."""
    for user in range(len(users)):
        for item in items[bounds[user] : bounds[user + 1]]:
            score = dot(users[user], vectors[item])
            out[item] += score * score
