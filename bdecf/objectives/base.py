"""What every objective provides. Shapes: N examples or users, C candidates for each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from bdecf.config.run import Config, ProtocolName
from bdecf.data.interactions import Interactions
from bdecf.data.moments import Situation
from bdecf.data.splits import Holdout
from bdecf.objectives.examples import Batch, Examples, HeldOut


class Calibrator(nn.Module, ABC):
    """Turns the stack's scores into the output columns that say how sure they are."""

    def output(self, scores: Tensor) -> Tensor:
        """The `score` column, from the stack's scores."""
        return scores

    def pair_columns(self, scores: Tensor, scales: Tensor) -> dict[str, Tensor]:
        """The columns that follow from a pair's `score` column."""
        return {}

    def set_aside(self) -> dict[str, float] | None:
        """By situation, the probability that is kept for items which cannot be listed."""
        return None

    @abstractmethod
    def log_total(self, scores: Tensor, weights: Tensor, traits: Tensor) -> Tensor:
        """(N, C) candidates that stand for a catalogue → (N,), which `probability` divides by."""

    @abstractmethod
    def probability(self, scores: Tensor, log_total: Tensor, traits: Tensor) -> Tensor:
        """The chance that each of (N, C) items is its user's next. NaN if none can be given."""

    @abstractmethod
    def unknown_columns(self, baseline: np.ndarray, item_nums: np.ndarray) -> dict[str, np.ndarray]:
        """The score and the pair columns for users or items (−1) that the model does not know."""


@dataclass(frozen=True)
class Objective(ABC):
    config: Config

    # Whether a hidden item is judged against other items, which must then be scored too.
    ranks: ClassVar[bool]
    baseline_name: ClassVar[str]
    tuning_metric: ClassVar[str]

    @abstractmethod
    def test_holdout(self, rows: Interactions, rng: np.random.Generator) -> Holdout:
        """The test split, when the user gives none."""

    @abstractmethod
    def validation_holdouts(
        self, rows: Interactions, rng: np.random.Generator
    ) -> Iterator[Holdout]:
        """One for each fold, and perhaps one more that is to be hidden from them all."""

    @abstractmethod
    def targets(self, hidden: Interactions) -> Interactions:
        """The hidden rows that a model can be asked for."""

    @abstractmethod
    def baseline(self, train: Interactions) -> np.ndarray:
        """(items,): each item's score when nothing is known of the user."""

    def for_members(self, rows: Interactions) -> Interactions:
        """The rows, with their ratings on the scale that the members and the stack work on."""
        return rows

    def from_members(self, scores: Tensor) -> Tensor:
        """Scores on that scale, as users are given them."""
        return scores

    @abstractmethod
    def labels(self, ratings: Tensor) -> Tensor:
        """What the stack should predict for each hidden rating."""

    def label_scale(self, labels: Tensor) -> tuple[float, float]:
        """The centre and the unit of the stack's output."""
        return 0.0, 1.0

    @property
    def learns_shift(self) -> bool:
        """Whether adding a constant to every score changes the loss."""
        return True

    @abstractmethod
    def loss(self, scores: Tensor, scales: Tensor, batch: Batch, unit: Tensor) -> Tensor:
        """The stack's loss, from (N, C) scores and the scales that it predicts for their errors."""

    @abstractmethod
    def calibrator(self) -> Calibrator:
        """One that is not fitted yet, to load a saved one into."""

    @abstractmethod
    def calibrate(
        self, held_out: dict[Situation, HeldOut], train: Interactions, start: Calibrator | None
    ) -> Calibrator:
        """`start` is an earlier model's calibrator, which stands where examples are few."""

    @abstractmethod
    def metrics(self, examples: Examples, scores: np.ndarray) -> dict[str, float]:
        """Figures on validation rows, from one model's (N, C) scores."""

    @abstractmethod
    def tuning_score(self, examples: Examples, scores: np.ndarray, protocol: ProtocolName) -> float:
        """The one figure that tuning raises."""

    def sort_keys(self, keys: Tensor, members: Tensor) -> Tensor:
        """What a list is ordered by, given the members' scores (N, C, M) as well."""
        return keys
