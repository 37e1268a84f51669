"""What every member is: a trainer that runs by epochs, its state, and a scorer built from that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
from scipy import sparse

from bdecf.data.interactions import Interactions
from bdecf.data.population import NO_REST, Change, Population, Rest
from bdecf.members.forms import Output
from bdecf.members.query import Query
from bdecf.members.settings import ObjectiveName

if TYPE_CHECKING:  # scoring our own kinds needs no torch
    import torch
    from torch import Tensor

State = dict[str, "Tensor"]
# Takes two aligned vectors, of row numbers and item numbers, and gives a value for each pair.
PairFunction = Callable[["Tensor", "Tensor"], "Tensor"]
# How a member's scores are made comparable between users. "raw" scores already are.
Scale = Literal["log-softmax", "z-score", "raw"]


def _cpu() -> torch.device:
    import torch

    return torch.device("cpu")


@dataclass(frozen=True)
class Task:
    """All that a fit may know."""

    name: str
    rows: Interactions
    seed: int
    objective: ObjectiveName = "ranking"
    device: torch.device = field(default_factory=_cpu)
    # (items, words) counts. An item with words and no rating is cold.
    content: sparse.csr_array | None = None
    # A lower rating is an input, but never a target.
    min_rating: float | None = None
    # The state of an earlier fit to fewer rows, which a kind may carry on from. Its items keep
    # their numbers, and new ones follow them.
    start: State | None = None
    # With `start`: (users,) bool, those who have rows that it has not learned from.
    changed_users: np.ndarray | None = None
    # The share of its usual training that a kind should spend, if it can spend less.
    effort: float = 1.0
    # (items, features), from the columns of `--item-features`. An item with none has an empty row.
    features: sparse.csr_array | None = None
    # To save memory, a learner cuts each batch into this many parts, and sums their gradients.
    batch_parts: int = 1
    # If `rows` are a sample of the users: the others. With `start`, it has not learned from their
    # rows after this time.
    rest: Rest = NO_REST
    changed_after: int | None = None

    @cached_property
    def population(self) -> Population:
        return Population(self.rows, self.rest)

    @property
    def item_counts(self) -> np.ndarray:
        """Among all users."""
        return self.population.item_counts

    def where(self, change: Change) -> Task:
        return replace(self, rows=change(self.rows), rest=self.rest.where(change))


@dataclass(frozen=True)
class WorkerGroup:
    """The workers that train one learner together, each on a slice of every batch."""

    rank: int = 0
    size: int = 1
    average: Callable[[list[Tensor]], None] | None = None  # across the workers, in place
    gather: Callable[[Tensor], Tensor] | None = None  # every worker's vector, end to end


ALONE = WorkerGroup()


class Trainer(Protocol):
    epochs: int

    def train_epoch(self) -> dict[str, float]:
        """Advance one epoch, and return figures to plot."""

    def state(self) -> Mapping[str, Tensor | np.ndarray]:
        """All that the scorer needs, as it stands now."""


@dataclass(frozen=True)
class Scores:
    """A plug-in's scores for a batch of users. A pair's score is `catalogue` plus `pairs`.

    A member gives either or both. One that is too costly to score every item gives only `pairs`,
    and may offer its best items in `top`, so that they become candidates. `catalogue` and `top`
    may be left on the host.
    """

    catalogue: Tensor | None = None  # (users, items)
    pairs: PairFunction | None = None
    top: Tensor | None = None  # (users, any) item numbers, best first, padded with −1


class Scorer(Protocol):
    """What another package writes, in torch."""

    @property
    def scale(self) -> Scale: ...

    @property
    def knows(self) -> Tensor:
        """(items,) bool: the items that this member can score."""

    def score(self, query: Query) -> Scores: ...


class ArrayScorer(Protocol):
    """What our own kinds have, in NumPy. One may also have (items, any) `item_vectors`."""

    @property
    def scale(self) -> Scale: ...

    @property
    def knows(self) -> np.ndarray: ...

    def score(self, query: Query) -> Output: ...
