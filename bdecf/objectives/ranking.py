"""objective=ranking: which item a user takes next."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bdecf.config.run import ProtocolName
from bdecf.data.interactions import Interactions
from bdecf.data.moments import Situation
from bdecf.data.splits import Holdout, hide_latest, users_with_history
from bdecf.objectives.base import Calibrator, Objective
from bdecf.objectives.examples import Batch, Examples, HeldOut
from bdecf.objectives.metrics import expected_ndcg, rank_among, ranking_metrics
from bdecf.objectives.temperature import Temperature, fit_temperature

NEGATIVES_PER_TARGET = 4  # the balance of the pointwise loss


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
        if (rows.lengths[users] > 2).sum() < len(users) / 4:
            # Members learn from pairs of rows, and hiding one of every user's would leave few.
            users = users[: -(-len(users) // 2)]
        # Baskets make many hidden rows, and the saved members never learn from those.
        sizes = hide_latest(rows, users, config.min_rating).hidden.lengths[users]
        users = users[np.cumsum(sizes) - sizes < config.stack.max_rows]
        # The saved model averages the folds, so its calibration needs users whom none of them saw.
        parts = config.folds + (config.folds > 1)
        for part in np.array_split(users, parts):
            yield hide_latest(rows, part, config.min_rating).detached()

    def targets(self, hidden: Interactions) -> Interactions:
        return hidden.successes(self.config.min_rating).distinct()

    def baseline(self, train: Interactions) -> np.ndarray:
        return train.successes(self.config.min_rating).item_counts.astype(np.float32)

    def labels(self, ratings: Tensor) -> Tensor:
        stars = ratings.isfinite().all() and ratings.min() > 0
        return ratings / ratings.max() if stars else torch.ones_like(ratings)

    @property
    def learns_shift(self) -> bool:
        return self.config.stack.loss == "mse"

    def loss(self, scores: Tensor, scales: Tensor, batch: Batch, unit: Tensor) -> Tensor:
        if self.config.stack.loss == "mse":
            return pointwise_loss(scores, batch.weights, batch.labels)
        return listwise_loss(scores, batch.weights, batch.targets)

    def calibrator(self) -> Temperature:
        return Temperature()

    def calibrate(
        self, held_out: dict[Situation, HeldOut], train: Interactions, start: Calibrator | None
    ) -> Temperature:
        assert start is None or isinstance(start, Temperature)
        return fit_temperature(held_out, start)

    def metrics(self, examples: Examples, scores: np.ndarray) -> dict[str, float]:
        """Over the whole catalogue, as the weighted candidates estimate it."""
        return ranking_metrics(_ranks(examples, scores))

    def tuning_score(self, examples: Examples, scores: np.ndarray, protocol: ProtocolName) -> float:
        if protocol == "catalogue":
            return self.metrics(examples, scores)[self.tuning_metric]
        others = examples.weights[:, 1:].sum(1)
        return expected_ndcg(_ranks(examples, scores), others, self.config.evaluation.negatives)


def listwise_loss(scores: Tensor, weights: Tensor, targets: Tensor) -> Tensor:
    """−log softmax of the hidden items over the whole catalogue, as the candidates estimate it."""
    log_totals = (scores + weights.log()).logsumexp(1, keepdim=True)
    return ((log_totals - scores[:, : targets.shape[1]]) * targets).sum(1).mean()


def pointwise_loss(scores: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
    """The paper's loss: squared error to rating / maximum, and to 0 for uniform negatives."""
    negatives = (scores[:, 1:].square() * F.normalize(weights[:, 1:], p=1)).sum(1)
    return ((scores[:, 0] - labels).square() + NEGATIVES_PER_TARGET * negatives).mean()


def _ranks(examples: Examples, scores: np.ndarray) -> np.ndarray:
    table, weights = torch.tensor(scores), torch.tensor(examples.weights)
    return rank_among(table[:, 0], table[:, 1:], weights[:, 1:]).numpy()
