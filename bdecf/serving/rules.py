"""What a list may hold, and how it is ordered."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Integral, Real
from typing import Literal

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.errors import InputError
from bdecf.serving.caps import Cap
from bdecf.serving.promotions import Worth

Seen = Literal["include", "exclude", "only"]

MAX_K, MOST_EXPLORED = 1_000_000, 100


@dataclass(frozen=True, eq=False)
class Rules:
    """Which items the lists of some users may hold. No rule changes a score or a probability."""

    items: np.ndarray | None = None  # (items,) bool: those that may be listed for anyone
    candidates: Interactions | None = None  # with `excluded`, a row of items for each user
    excluded: Interactions | None = None
    seen: Seen | None = None  # None for what the model does by itself
    caps: tuple[Cap, ...] = ()
    pins: np.ndarray | None = None  # items that come first, if the other rules allow them
    worth: Worth | None = None

    def among(self, items: np.ndarray | Interactions) -> "Rules":
        """With these as the only candidates: a mask for all users, or a row for each."""
        if isinstance(items, Interactions):
            return replace(self, candidates=items)
        return replace(self, items=items if self.items is None else self.items & items)

    def without(self, items: np.ndarray | Interactions) -> "Rules":
        if isinstance(items, Interactions):
            return replace(self, excluded=items)
        return self.among(~items)

    def select(self, users: np.ndarray | slice) -> "Rules":
        own = (self.candidates, self.excluded)
        candidates, excluded = (None if rows is None else rows.select(users) for rows in own)
        return replace(self, candidates=candidates, excluded=excluded)

    @property
    def differ_by_user(self) -> bool:
        """Whether each user needs a mask of their own."""
        own = self.candidates is not None or self.excluded is not None
        return own or bool(self.caps) or self.seen in ("exclude", "only")

    @property
    def admits_seen(self) -> bool:
        """Whether a ranker must offer users' own items, though its model would leave them out."""
        return self.seen in ("include", "only")

    def allowed(self, rows: Interactions) -> np.ndarray | None:
        """For the users with these rows: (users, items), (items,) if alike, or None for any item.

        It narrows what the ranker offers, for which see `admits_seen`. Do not write to it.
        """
        masks = [] if self.items is None else [self.items]
        if self.candidates is not None:
            masks.append(self.candidates.taken())
        if self.excluded is not None:
            masks.append(~self.excluded.taken())
        if self.seen in ("exclude", "only"):
            masks.append(rows.taken() if self.seen == "only" else ~rows.taken())
        return reduce(np.logical_and, masks) if masks else None


NO_RULES = Rules()


@dataclass(frozen=True, eq=False)
class Request:
    """What kind of list is wanted."""

    k: int = 10
    rules: Rules = NO_RULES
    caution: float = 0.0  # rank by score − caution · uncertainty
    min_confidence: float = 0.0  # no list unless it is this likely to have a hit in the visit
    explore: int = 0  # the last slots, which are drawn
    seed: int | None = None  # of those draws

    def __post_init__(self) -> None:
        check_k(self.k)
        if not (isinstance(self.caution, Real) and math.isfinite(self.caution)):
            raise InputError(f"caution must be a finite number, not {self.caution!r}.")
        if not (isinstance(self.min_confidence, Real) and 0 <= float(self.min_confidence) <= 1):
            raise InputError(f"min_confidence must be from 0 to 1, not {self.min_confidence!r}.")
        if not (_is_whole(self.explore) and 0 <= self.explore <= min(self.k, MOST_EXPLORED)):
            raise InputError(
                f"explore takes a number of slots, from 0 to k and at most {MOST_EXPLORED}, not "
                f"{self.explore!r}.",
                "explore",
            )
        if self.seed is not None and not (self.explore and _is_whole(self.seed)):
            raise InputError("seed takes a whole number, and is for explore.", "seed")

    def select(self, users: np.ndarray | slice) -> "Request":
        if self.rules.candidates is None and self.rules.excluded is None:
            return self
        return replace(self, rules=self.rules.select(users))


def _is_whole(number: object) -> bool:
    return isinstance(number, Integral) and not isinstance(number, bool)


def check_k(k: int) -> None:
    if not (isinstance(k, Integral) and 1 <= int(k) <= MAX_K):
        raise InputError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")
