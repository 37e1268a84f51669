"""What every member is: a trainer that runs by epochs, its state, and a scorer built from that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from bdecf.data.dislikes import Dislikes
from bdecf.data.interactions import Interactions
from bdecf.data.partitions import Stream, all_counts
from bdecf.members.settings import ObjectiveName
from bdecf.nn.noise import Noise

State = dict[str, Tensor]
# A state on the host, which Ray can share between workers without a copy.
Weights = dict[str, np.ndarray]
# Takes two aligned vectors, of row numbers and item numbers, and gives a value for each pair.
PairFunction = Callable[[Tensor, Tensor], Tensor]
# How a member's scores are made comparable between users. "raw" scores already are.
Scale = Literal["log-softmax", "z-score", "raw"]


@dataclass(frozen=True)
class Task:
    """All that a fit may know."""

    name: str
    rows: Interactions
    seed: int
    objective: ObjectiveName = "ranking"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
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
    # If `rows` are a sample of the users: the others', for a kind that can read them in turn.
    stream: Stream | None = None

    @property
    def item_counts(self) -> np.ndarray:
        """In `rows` and `stream` together."""
        return all_counts(self.rows, self.stream)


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

    def state(self) -> State:
        """All that the scorer needs, as it stands now."""


@dataclass(frozen=True)
class Query:
    """A batch of users to score. A member knows a user by their row alone."""

    rows: Interactions
    # (users,) when each list will be shown, in microseconds since 1970; NaN if that is unknown.
    times: np.ndarray | None = None
    # (users,) bool: the list is for a later visit, of which the latest rows say less.
    returning: np.ndarray | None = None
    # If this is given, a member that has a posterior scores with one draw from it.
    noise: Noise | None = None
    # For a kind that does not read ratings: those that were left out of `rows` as too low.
    dislikes: Dislikes | None = None
    # What one member has prepared from these users, and others of its kind can use again.
    prepared: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def signed(self, half_life: float | None = None) -> sparse.csr_array:
        """Users × items: `rows.faded`, in which a dislike is below 0."""
        likes = self.rows.faded(half_life, self.returning)
        if self.dislikes is None:
            return likes
        return likes - self.dislikes.faded(half_life, self.returning)[:, : likes.shape[1]]


@dataclass(frozen=True)
class Scores:
    """A member's scores for a batch of users. A pair's score is `catalogue` plus `pairs`.

    A member gives either or both. One that is too costly to score every item gives only `pairs`,
    and may offer its best items in `top`, so that they reach the shortlist. `catalogue` and `top`
    may be left on the host: all such tables go to the device in one copy.
    """

    catalogue: Tensor | None = None  # (users, items); bdecf changes it in place
    pairs: PairFunction | None = None
    variance: PairFunction | None = None  # of a pair's score, from the posterior over weights
    top: Tensor | None = None  # (users, any) item numbers, best first, padded with −1


class Scorer(Protocol):
    @property
    def scale(self) -> Scale: ...

    @property
    def knows(self) -> Tensor:
        """(items,) bool: the items that this member can score."""

    def score(self, query: Query) -> Scores: ...
