"""Shorter vectors with nearly the same dot products."""

from dataclasses import replace

import numpy as np

from bdecf.serving.export.student import ItemTables

MERGED_COLUMNS = 96  # a list's time goes mostly to reading these for every item


def projections(keys: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For centred keys and for queries. They keep dot products, and later columns say least.

    They whiten the queries, so the distance of two keys is how far their scores differ for a
    typical user.
    """
    moments = queries.T.astype(float) @ queries / len(queries)
    # The diagonal allows for users unlike these, which matters most when these are few.
    share = len(moments) / (len(queries) + 10 * len(moments))
    moments += np.diag(share * moments.diagonal() + 1e-9)
    root = np.linalg.cholesky(moments)
    axes = np.linalg.eigh(root.T @ (keys.T @ keys) @ root)[1][:, ::-1]
    return (root @ axes).astype("f4"), np.linalg.solve(root.T, axes).astype("f4")


def with_merged(tables: ItemTables, queries: np.ndarray, counts: np.ndarray) -> ItemTables:
    """`queries` are typical users' weighted vectors. Items with more ratings are kept better."""
    if queries.shape[1] <= MERGED_COLUMNS:
        return tables
    weights = np.sqrt(counts + 1, dtype="f4") * tables.listable
    keys = tables.vectors - weights @ tables.vectors / weights.sum()
    of_keys, of_queries = projections(keys * np.sqrt(weights)[:, None], queries)
    merging = np.ascontiguousarray(of_queries[:, :MERGED_COLUMNS])
    return replace(tables, merged=keys @ of_keys[:, :MERGED_COLUMNS], merging=merging)
