"""How much one of a user's later rows counts, when they have several."""

import numpy as np

IDEAL_DCG = np.cumsum(1 / np.log2(np.arange(10) + 2))


def row_weights(counts: np.ndarray) -> np.ndarray:
    """For users with this many rows: what a hit on any one of them adds to NDCG@10.

    So a user with many rows counts for more than one with few, as they do in a list's hit rate.

    >>> row_weights(np.array([1, 2, 10, 500])).round(2).tolist()
    [1.0, 0.61, 0.22, 0.22]
    """
    return 1 / IDEAL_DCG[counts.clip(1, len(IDEAL_DCG)) - 1]
