"""Figures on the stack's examples, from one model's (N, C) scores."""

from typing import Any

import numpy as np

from bdecf.config.run import Config, ProtocolName
from bdecf.evaluation.ranks import ROUNDING, expected_ndcg, gains, ranking_metrics, rating_errors
from bdecf.evaluation.summary import LIST_LENGTH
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
    """The figure by which a sweep compares two stacks."""
    return float(of_the_mean(config, np.nanmean(case_scores(config, examples, scores, protocol))))


def case_scores(
    config: Config, examples: Examples, scores: np.ndarray, protocol: ProtocolName
) -> np.ndarray:
    """(N,): each example's NDCG@10, or its squared error. NaN if it cannot be judged."""
    if config.objective == "rating":
        return np.square(objective_of(config).from_members(scores[:, 0]) - examples.ratings)
    if examples.are_later:
        return examples.list_gains(scores, LIST_LENGTH)
    found, ranks = np.full(len(examples), np.nan), _ranks(examples, scores)
    others, negatives = (
        examples.weights[examples.answerable, 1:].sum(1),
        config.evaluation.negatives,
    )
    is_sampled = protocol == "sampled"
    found[examples.answerable] = (
        expected_ndcg(ranks, others, negatives) if is_sampled else gains(ranks, "NDCG@10")
    )
    return found


def of_the_mean(config: Config, mean: Any) -> Any:
    """From a mean of `case_scores` to a figure that is better when higher."""
    return -(mean**0.5) if config.objective == "rating" else mean


def _ranks(examples: Examples, scores: np.ndarray) -> np.ndarray:
    """Of the first hidden items that could have been listed."""
    margin = np.float32(ROUNDING) * (np.arange(scores.shape[1]) == 0)
    return examples.ranks(scores - margin)[examples.answerable, 0]
