"""Figures on the stack's examples, from one model's (N, C) scores."""

import numpy as np

from bdecf.config.run import Config, ProtocolName
from bdecf.evaluation.ranks import expected_ndcg, rank_among, ranking_metrics, rating_errors
from bdecf.model.examples import Examples
from bdecf.model.objectives import objective_of


def validation_metrics(config: Config, examples: Examples, scores: np.ndarray) -> dict[str, float]:
    """Ranks are over the whole catalogue, as the weighted candidates estimate it."""
    if config.objective == "rating":
        return rating_errors(objective_of(config).from_members(scores[:, 0]) - examples.ratings)
    return ranking_metrics(_ranks(examples, scores))


def tuning_score(
    config: Config, examples: Examples, scores: np.ndarray, protocol: ProtocolName
) -> float:
    """The one figure that tuning raises."""
    if config.objective == "rating":
        return -validation_metrics(config, examples, scores)["RMSE"]
    if protocol == "catalogue":
        return validation_metrics(config, examples, scores)["NDCG@10"]
    others = examples.weights[examples.answerable, 1:].sum(1)
    return expected_ndcg(_ranks(examples, scores), others, config.evaluation.negatives)


def _ranks(examples: Examples, scores: np.ndarray) -> np.ndarray:
    """Of the first hidden items that could have been listed."""
    return rank_among(scores[:, 0], scores[:, 1:], examples.weights[:, 1:])[examples.answerable]
