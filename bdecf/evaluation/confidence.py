"""How well a figure foretells which lists will miss. Higher confidence should mean a hit."""

import numpy as np
import pandas as pd

COVERAGES = (0.1, 0.25, 0.5, 0.75, 1.0)
GROUPS = 5


def auroc(confidence: np.ndarray, hits: np.ndarray) -> float | None:
    """The chance that a miss has less confidence than a hit. Ties count half.

    >>> auroc(np.array([1, 2, 2, 3]), np.array([False, False, True, True]))
    0.875

    An empty list's figures are not finite. NaN counts as the highest confidence.

    >>> auroc(np.array([-np.inf, 0, np.nan]), np.array([False, True, False]))
    0.5
    """
    from sklearn.metrics import roc_auc_score  # here, because the import takes a second

    if hits.all() or not hits.any():
        return None
    ranks = pd.Series(confidence).rank(na_option="bottom")  # scikit-learn takes finite values only
    # Rounded, or float error could put an exact half below 0.5, and reverse a figure's direction.
    return round(float(roc_auc_score(hits, ranks)), 12)


def hit_rate_by_coverage(confidence: np.ndarray, hits: np.ndarray) -> dict[str, float]:
    """The hit rate if only that share of the lists, the most confident, were served."""
    ordered = hits[np.argsort(-confidence, kind="stable")]
    return {f"{c:g}": float(ordered[: max(1, round(c * len(hits)))].mean()) for c in COVERAGES}


def calibration_groups(probability: np.ndarray, hits: np.ndarray) -> list[dict[str, float]]:
    """Promised and real hit rates in five equal groups, from least to most confident."""
    groups = np.array_split(np.argsort(probability, kind="stable"), min(GROUPS, len(hits)))
    return [
        {"promised": float(probability[group].mean()), "real": float(hits[group].mean())}
        for group in groups
    ]


def calibration_error(probability: np.ndarray, hits: np.ndarray) -> float:
    groups = calibration_groups(probability, hits)
    return float(np.mean([abs(group["promised"] - group["real"]) for group in groups]))


def as_probability(confidence: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Give a figure that is no probability the benefit of a calibration, so as to judge it.

    Each half of the cases takes the hit rate that the other half has in the same fifth.
    """
    fifths = (pd.Series(confidence).rank(pct=True).to_numpy() * GROUPS - 1e-9).astype(int)
    first_half = np.arange(len(hits)) % 2 == 0
    probability = np.empty(len(hits))
    for half in (first_half, ~first_half):
        counts = np.bincount(fifths[~half], minlength=GROUPS)
        rates = np.bincount(fifths[~half], hits[~half], GROUPS) / counts.clip(1)
        probability[half] = rates[fifths[half]]
    return probability
