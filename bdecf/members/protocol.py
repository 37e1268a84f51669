"""What every member is: a trainer that runs by epochs, its state, and a scorer built from that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from bdecf.config.run import Objective
from bdecf.data.interactions import Interactions
from bdecf.nn.noise import Noise

State = dict[str, Tensor]
# A state on the host, which Ray can share between workers without a copy.
Weights = dict[str, np.ndarray]
# Takes two aligned vectors, of row numbers and item numbers, and gives a value for each pair.
PairFunction = Callable[[Tensor, Tensor], Tensor]
# How a member's catalogue scores are made comparable between users. "raw" scores already are.
Scale = Literal["log-softmax", "z-score", "raw"]


@dataclass(frozen=True)
class Task:
    """All that a fit may know."""

    name: str
    rows: Interactions
    seed: int
    objective: Objective = "ranking"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    # (items, words) counts. An item with words and no rating is cold.
    content: sparse.csr_array | None = None
    # A lower rating is an input, but never a target.
    min_rating: float | None = None


@dataclass(frozen=True)
class WorkerGroup:
    """The workers that train one learner together, each on a slice of every batch."""

    rank: int = 0
    size: int = 1
    average: Callable[[list[Tensor]], None] | None = None  # across the workers, in place


ALONE = WorkerGroup()


class Trainer(Protocol):
    epochs: int

    def train_epoch(self) -> dict[str, float]:
        """Advance one epoch, and return figures to plot."""

    def state(self) -> State:
        """All that the scorer needs, as it stands now."""


@dataclass(frozen=True)
class Scores:
    """A member's view of a batch of users. A pair's score is `catalogue` plus `residual`."""

    catalogue: Tensor  # (users, items): cheap enough for every item
    residual: PairFunction | None = None  # too dear for every item
    variance: PairFunction | None = None  # from the posterior over weights


class Scorer(Protocol):
    scale: Scale
    # (items,) bool: the items that this member has an opinion on.
    knows: Tensor

    def read(self, rows: Interactions, noise: Noise | None = None) -> Scores:
        """Judge users by their rows alone. With `noise`, draw from the posterior, if any."""
