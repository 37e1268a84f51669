"""Hidden ratings and their candidates, in the form that the stack and its calibrator learn from."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Examples:
    """N examples with C candidates each. The first T are hidden items, in the order of time."""

    users: np.ndarray  # (N,)
    ratings: np.ndarray  # (N,), NaN if there is none
    targets: np.ndarray  # (N, T): each hidden item's weight in the loss
    variances: np.ndarray  # (N,): the first hidden pair's, from the learners' posteriors
    traits: np.ndarray  # (N, 4), as in `MemberScores`
    items: np.ndarray  # (N, C)
    weights: np.ndarray  # (N, C): how many items a candidate stands for
    features: np.ndarray  # (N, C, F)

    def __len__(self) -> int:
        return len(self.users)

    def select(self, chosen: np.ndarray | slice) -> "Examples":
        return Examples(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


class HeldOut(NamedTuple):
    """Examples of one situation, with (N, C) scores from stacks that did not learn from them."""

    examples: Examples
    scores: Tensor
    scales: Tensor
    answered: float  # the share of the hidden rows that a model could have listed at all


class Batch(NamedTuple):
    """Examples as tensors, for a training step."""

    features: Tensor  # (N, C, F)
    weights: Tensor  # (N, C)
    labels: Tensor  # (N,)
    targets: Tensor  # (N, T)

    def select(self, chosen: Tensor) -> "Batch":
        return Batch(*(field.index_select(0, chosen) for field in self))
