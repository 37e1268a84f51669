"""objective=ranking: which item a user takes next."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from bdecf.data.interactions import Interactions
from bdecf.data.splits import Holdout, hide_latest, users_with_history
from bdecf.objectives.base import Calibrator, Objective
from bdecf.objectives.examples import Batch, Examples
from bdecf.objectives.metrics import expected_ndcg, rank_among, ranking_metrics

NEGATIVES_PER_TARGET = 4  # the balance of the pointwise loss
UNKNOWN_ITEM_SCORE = -1e4


class Ranking(Objective):
    ranks, baseline_name, tuning_metric = True, "popularity", "NDCG@10"

    def test_holdout(self, rows: Interactions, rng: np.random.Generator) -> Holdout:
        lowest = self.config.min_rating
        return hide_latest(rows, users_with_history(rows, 2, lowest), lowest).detached()

    def validation_holdouts(
        self, rows: Interactions, rng: np.random.Generator
    ) -> Iterator[Holdout]:
        config = self.config
        users = rng.permutation(users_with_history(rows, 1, config.min_rating))
        for part in np.array_split(users[: config.stack.max_rows], config.folds):
            yield hide_latest(rows, part, config.min_rating).detached()

    def targets(self, hidden: Interactions) -> Interactions:
        return hidden.successes(self.config.min_rating)

    def baseline(self, train: Interactions) -> np.ndarray:
        return self.targets(train).item_counts.astype(np.float32)

    def labels(self, ratings: Tensor) -> Tensor:
        stars = ratings.isfinite().all() and ratings.min() > 0
        return ratings / ratings.max() if stars else torch.ones_like(ratings)

    @property
    def learns_shift(self) -> bool:
        return self.config.stack.loss == "mse"

    def loss(self, scores: Tensor, scales: Tensor, batch: Batch, unit: Tensor) -> Tensor:
        if self.config.stack.loss == "mse":
            return pointwise_loss(scores, batch.weights, batch.labels)
        return listwise_loss(scores, batch.weights)

    def calibrator(self) -> "Temperature":
        return Temperature()

    def calibrate(
        self,
        examples: Examples,
        scores: Tensor,
        scales: Tensor,
        train: Interactions,
        answered: float,
    ) -> "Temperature":
        weights = torch.tensor(examples.weights)

        def loss(log_temperature: float) -> float:
            return float(listwise_loss(scores / np.exp(log_temperature), weights))

        best = minimize_scalar(loss, bounds=(-5, 3), method="bounded", options={"xatol": 1e-3})
        return Temperature(float(np.exp(best.x)), answered)

    def metrics(self, examples: Examples, scores: np.ndarray) -> dict[str, float]:
        """Over the whole catalogue, as the weighted candidates estimate it."""
        return ranking_metrics(_ranks(examples, scores))

    def tuning_score(self, examples: Examples, scores: np.ndarray) -> float:
        """Against sampled negatives, where every example has a say in the figure."""
        others = examples.weights[:, 1:].sum(1)
        return expected_ndcg(_ranks(examples, scores), others, self.config.evaluation.negatives)


class Temperature(Calibrator):
    """probability = in_catalogue · softmax(score / temperature)."""

    temperature: Tensor
    in_catalogue: Tensor  # the share of next items that could have been listed at all

    def __init__(self, temperature: float = 1.0, in_catalogue: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("temperature", torch.tensor(temperature))
        self.register_buffer("in_catalogue", torch.tensor(in_catalogue))

    def log_total(self, scores: Tensor, weights: Tensor) -> Tensor:
        return (scores / self.temperature + weights.log()).logsumexp(1)

    def probability(self, scores: Tensor, log_total: Tensor) -> Tensor:
        log_chances = scores / self.temperature - log_total[:, None]
        return self.in_catalogue * log_chances.clamp(max=0).exp()

    def unknown_columns(self, baseline: np.ndarray, item_nums: np.ndarray) -> dict[str, np.ndarray]:
        log_shares = np.log((baseline + 1) / (baseline + 1).sum())
        return {"score": np.where(item_nums >= 0, log_shares[item_nums], UNKNOWN_ITEM_SCORE)}


def listwise_loss(scores: Tensor, weights: Tensor) -> Tensor:
    """−log softmax of the hidden item over the whole catalogue, as the candidates estimate it."""
    return ((scores + weights.log()).logsumexp(1) - scores[:, 0]).mean()


def pointwise_loss(scores: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
    """The paper's loss: squared error to rating / maximum, and to 0 for uniform negatives."""
    negatives = (scores[:, 1:].square() * F.normalize(weights[:, 1:], p=1)).sum(1)
    return ((scores[:, 0] - labels).square() + NEGATIVES_PER_TARGET * negatives).mean()


def _ranks(examples: Examples, scores: np.ndarray) -> np.ndarray:
    table, weights = torch.tensor(scores), torch.tensor(examples.weights)
    return rank_among(table[:, 0], table[:, 1:], weights[:, 1:]).numpy()
