"""Metrics for one target in each case. A rank counts from 1."""

import numpy as np
import pandas as pd
from scipy.special import comb

METRICS = ("HR@1", "HR@5", "HR@10", "NDCG@5", "NDCG@10", "MRR@5", "MRR@10")
ROUNDING = 2e-6  # equal items' scores can differ by this much, by their places in a batch


def rank_among(target: np.ndarray, others: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """1 + the weight of the others that the target fails to beat, so that ties count against it.

    Shapes: target (N,), others and weights (N, C). A weight is a mask, or how many items a
    sampled item stands for.
    """
    return 1 + (~(target[:, None] - others > ROUNDING) * weights).sum(1)


def gains(ranks: np.ndarray, metric: str) -> np.ndarray:
    """Each case's share of a metric: within the cut-off, 1, 1/log₂(rank + 1) or 1/rank.

    >>> gains(np.array([1, 3, 11]), "NDCG@10").tolist()
    [1.0, 0.5, 0.0]
    """
    kind, _, cutoff = metric.partition("@")
    ranks = np.asarray(ranks, float)
    discounts = {"HR": np.ones_like(ranks), "NDCG": 1 / np.log2(ranks + 1), "MRR": 1 / ranks}
    return np.where(ranks <= int(cutoff), discounts[kind], 0.0)


def ranking_metrics(ranks: np.ndarray) -> dict[str, float]:
    return {metric: float(gains(ranks, metric).mean()) for metric in METRICS}


def expected_ndcg(ranks: np.ndarray, others: np.ndarray, negatives: int) -> np.ndarray:
    """Each NDCG@10 against negatives drawn at random, from ranks among all the `others`.

    >>> expected_ndcg(np.array([2.0]), np.array([2.0]), negatives=1).round(3).tolist()
    [0.815]
    """
    share = ((ranks - 1) / others.clip(1)).clip(0, 1)[:, None]
    ahead = np.arange(min(10, negatives + 1))
    chances = comb(negatives, ahead) * share**ahead * (1 - share) ** (negatives - ahead)
    return chances @ gains(ahead + 1, "NDCG@10")


def rating_errors(errors: np.ndarray | pd.Series) -> dict[str, float]:
    return {"RMSE": float(np.sqrt(np.square(errors).mean())), "MAE": float(np.abs(errors).mean())}
