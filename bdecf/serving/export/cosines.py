"""How close items lie: the cosine of their centred vectors, averaged over the towers."""

from itertools import pairwise

import numpy as np

from bdecf.serving.export.student import Design, ItemTables

ITEMS_AT_A_TIME = 1 << 14
SHORTEST = 1e-4  # of the mean's length. A vector any nearer to the mean differs only by rounding.


class Cosines:
    """Keeps only means and lengths, since a large catalogue's vectors are too big to copy."""

    def __init__(self, design: Design, tables: ItemTables) -> None:
        ends = np.cumsum([0, *(tower.width for tower in design.towers)])
        parts = [tables.vectors[:, start : stop - 1] for start, stop in pairwise(ends)]
        self._parts = [_centred(part, tables.listable) for part in parts or [tables.sources]]

    def has_vector(self, item: int) -> bool:
        return any(scales[item] for _, _, scales in self._parts)

    def to(self, item: int) -> np.ndarray:
        """(I,). It is 0 for an item with no vector."""
        cosines = []
        for vectors, mean, scales in self._parts:
            direction = (vectors[item] - mean) * scales[item]
            cosines.append((vectors @ direction - mean @ direction) * scales)
        return np.mean(cosines, 0).clip(-1, 1)


def _centred(vectors: np.ndarray, listable: np.ndarray) -> tuple[np.ndarray, ...]:
    """The vectors, their mean, and one over each one's distance from it."""
    mean = vectors.mean(0, np.float64, where=listable[:, None]).astype(np.float32)
    parts = np.array_split(vectors, len(vectors) // ITEMS_AT_A_TIME + 1)
    lengths = np.concatenate([np.linalg.norm(part - mean, axis=1) for part in parts])
    has_one = listable & (lengths > SHORTEST * np.linalg.norm(mean))
    return vectors, mean, 1 / np.where(has_one, lengths, np.inf)
