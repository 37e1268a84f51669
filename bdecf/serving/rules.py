"""What a list may hold, and how it is ordered."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.ids import Ids

MAX_K = 1_000_000


@dataclass(frozen=True, eq=False)
class Request:
    """What kind of list is wanted."""

    k: int = 10
    choices: np.ndarray | None = None  # (items,) bool: the items that may be listed
    caution: float = 0.0  # rank by score − caution · uncertainty
    thompson: int | None = None  # the seed of a posterior draw to rank by
    min_confidence: float = 0.0  # no list unless its probabilities sum to this

    def __post_init__(self) -> None:
        check_k(self.k)
        if not (isinstance(self.caution, Real) and np.isfinite(self.caution)):
            raise InputError(f"caution must be a finite number, not {self.caution!r}.")
        if not (isinstance(self.min_confidence, Real) and 0 <= float(self.min_confidence) <= 1):
            raise InputError(f"min_confidence must be from 0 to 1, not {self.min_confidence!r}.")
        # thompson=False would otherwise turn sampling on, with the seed 0.
        if self.thompson is False or not isinstance(self.thompson, Integral | None):
            raise InputError(f"thompson takes a whole number as its seed, not {self.thompson!r}.")


def check_k(k: int) -> None:
    if not (isinstance(k, Integral) and 1 <= int(k) <= MAX_K):
        raise InputError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")


def choices(items: Vocabulary, candidates: Ids | None, exclude: Ids | None) -> np.ndarray | None:
    """A mask of the items that may be listed. Ids outside the catalogue have no effect."""
    if candidates is None and exclude is None:
        return None
    mask = np.full(len(items) + 1, candidates is None)  # the last place takes unknown ids
    if candidates is not None:
        mask[items.nums(candidates)] = True
    if exclude is not None:
        mask[items.nums(exclude)] = False
    return mask[:-1]
