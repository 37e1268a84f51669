"""Items that the members place close together."""

from typing import NamedTuple

import numpy as np

from bdecf.model.members import Members

ITEMS_AT_A_TIME = 1 << 14


class Space(NamedTuple):
    """One fit's vectors, which on a large catalogue are too big to copy in order to centre them."""

    vectors: np.ndarray
    mean: np.ndarray
    scales: np.ndarray  # one over each vector's distance from the mean; 0 for an unknown item
    knows: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, knows: np.ndarray) -> "Space":
        known = knows[: len(vectors)]
        mean = vectors.mean(0, np.float64, where=known[:, None]).astype(np.float32)
        parts = np.array_split(vectors, len(vectors) // ITEMS_AT_A_TIME + 1)
        lengths = np.concatenate([np.linalg.norm(part - mean, axis=1) for part in parts])
        # A vector any nearer to the mean differs from it only by rounding.
        known = known & (lengths > 1e-4 * np.linalg.norm(mean))
        return cls(vectors, mean, 1 / np.where(known, lengths, np.inf), knows)

    def cosines(self, item: int) -> np.ndarray:
        direction = (self.vectors[item] - self.mean) * self.scales[item]
        own = (self.vectors @ direction - self.mean @ direction) * self.scales
        return np.pad(own, (0, len(self.knows) - len(own)))


def spaces_of(members: Members) -> list[Space]:
    tables = ((getattr(fit.scorer, "item_vectors", None), fit.knows) for fit in members.fits)
    return [Space.of(vectors, knows) for vectors, knows in tables if vectors is not None]


def mean_cosines(spaces: list[Space], item: int) -> np.ndarray | None:
    """(items,), over the spaces that know this item, if any does."""
    if not (own := [space for space in spaces if item < len(space.knows) and space.knows[item]]):
        return None
    return (sum(space.cosines(item) for space in own) / np.float32(len(own))).clip(-1, 1)
