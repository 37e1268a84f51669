"""objective=rating: what rating a user would give, with an interval."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bdecf.config.run import ProtocolName
from bdecf.data.interactions import Interactions
from bdecf.data.moments import Situation
from bdecf.data.splits import Holdout, hide_where
from bdecf.members.baseline import item_means
from bdecf.objectives.base import Calibrator, Objective
from bdecf.objectives.examples import Batch, Examples, HeldOut
from bdecf.objectives.metrics import rating_errors

TEST_SHARE = 0.1
FOLD_SHARE = 0.05  # of the rows, hidden by each fold
COVERAGE = 0.9
LARGEST_LOG = 40.0  # keeps the square of a rating finite


class Rating(Objective):
    ranks, baseline_name, tuning_metric = False, "item-mean", "-RMSE"

    def test_holdout(self, rows: Interactions, rng: np.random.Generator) -> Holdout:
        return hide_where(rows, rng.random(len(rows), np.float32) < TEST_SHARE)

    def validation_holdouts(
        self, rows: Interactions, rng: np.random.Generator
    ) -> Iterator[Holdout]:
        assert rows.ratings is not None
        folds = self.config.folds
        share = min(FOLD_SHARE, self.config.stack.max_rows / len(rows) / folds, 1 / folds)
        lots = rng.random(len(rows.items), np.float32) // share
        for fold in range(folds):
            yield hide_where(rows, (lots == fold) & ~np.isnan(rows.ratings))

    def targets(self, hidden: Interactions) -> Interactions:
        return hidden.successes(-np.inf)  # all but those that were only seen

    def baseline(self, train: Interactions) -> np.ndarray:
        return item_means(train)

    def for_members(self, rows: Interactions) -> Interactions:
        if rows.ratings is None or not self.config.log_ratings:
            return rows
        return replace(rows, ratings=np.log1p(rows.ratings.clip(0)))

    def from_members(self, scores: Tensor) -> Tensor:
        return scores.clamp(max=LARGEST_LOG).expm1() if self.config.log_ratings else scores

    def labels(self, ratings: Tensor) -> Tensor:
        return ratings.log1p() if self.config.log_ratings else ratings

    def label_scale(self, labels: Tensor) -> tuple[float, float]:
        return float(labels.mean()), float(labels.std(correction=0)) or 1.0

    def loss(self, scores: Tensor, scales: Tensor, batch: Batch, unit: Tensor) -> Tensor:
        """Squared error for the score, and a Laplace likelihood of its errors for the scale."""
        errors, scales = scores[:, 0] - batch.labels, scales[:, 0]
        return ((errors / unit).square() + errors.detach().abs() / scales + scales.log()).mean()

    def calibrator(self) -> "Intervals":
        return Intervals(self, 1.0, 0.0, 1.0)

    def calibrate(
        self, held_out: dict[Situation, HeldOut], train: Interactions, start: Calibrator | None
    ) -> "Intervals":
        assert train.ratings is not None
        examples, scores, scales, _ = held_out[Situation.NEXT]
        errors = (self.labels(torch.tensor(examples.ratings)) - scores[:, 0]).abs() / scales[:, 0]
        lowest, highest = float(np.nanmin(train.ratings)), float(np.nanmax(train.ratings))
        return Intervals(self, conformal_bound(errors), lowest, highest)

    def metrics(self, examples: Examples, scores: np.ndarray) -> dict[str, float]:
        predicted = self.from_members(torch.tensor(scores[:, 0])).numpy()
        return rating_errors(predicted - examples.ratings)

    def tuning_score(self, examples: Examples, scores: np.ndarray, protocol: ProtocolName) -> float:
        return -self.metrics(examples, scores)["RMSE"]

    def sort_keys(self, keys: Tensor, members: Tensor) -> Tensor:
        return keys + 1e-4 * members.mean(2)  # orders the scores that the rating scale clips


class Intervals(Calibrator):
    """An interval is the score ± `multiple` times its predicted scale, within the rating scale."""

    multiple: Tensor
    rating_range: Tensor

    def __init__(self, objective: Rating, multiple: float, lowest: float, highest: float) -> None:
        super().__init__()
        self.objective = objective
        self.register_buffer("multiple", torch.tensor(multiple))
        self.register_buffer("rating_range", torch.tensor([lowest, highest]))

    def output(self, scores: Tensor) -> Tensor:
        return self.objective.from_members(scores).clamp(*self.rating_range)

    def pair_columns(self, scores: Tensor, scales: Tensor) -> dict[str, Tensor]:
        scores, margins = self.objective.labels(scores), self.multiple * scales
        return {"low": self.output(scores - margins), "high": self.output(scores + margins)}

    def log_total(self, scores: Tensor, weights: Tensor, traits: Tensor) -> Tensor:
        return scores.new_full((len(scores),), torch.nan)

    def probability(self, scores: Tensor, log_total: Tensor, traits: Tensor) -> Tensor:
        return torch.full_like(scores, torch.nan)

    def unknown_columns(self, baseline: np.ndarray, item_nums: np.ndarray) -> dict[str, np.ndarray]:
        low, high = (np.full(len(item_nums), end) for end in self.rating_range.tolist())
        return {
            "score": np.where(item_nums >= 0, baseline[item_nums], low),
            "low": low,
            "high": high,
        }


def conformal_bound(errors: Tensor) -> float:
    """The ⌈(n + 1)·0.9⌉-th smallest, which a fresh case stays under nine times in ten."""
    rank = min(len(errors), int(np.ceil((len(errors) + 1) * COVERAGE)))
    return float(errors.kthvalue(rank).values)
