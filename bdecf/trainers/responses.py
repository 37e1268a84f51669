"""The posterior of each item's rate of being taken when shown, under Laplace's approximation.

    taken ~ Poisson(shown · exp(level + SLOPE · score + offset))
    offset ~ Normal(novelty · (c − SLOPE · score), a · uncertainty² + b · novelty)

An item's novelty is 1 / (1 + its rows). A new item scores low because nobody has seen it, so its
prior is that of new items instead. The level, a, b and c are those under which the impressions are
likeliest. Shapes: I items.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import kl_div, wrightomega

# A probability also says what users get to see, so their response rises more slowly. This is not
# fitted, since a list shows an item only to those whom it suits, which hides the slope.
SLOPE = 1 / 3
# Priors of the level, c, log a and log b, for a log with few clicks.
MEANS, DEVIATIONS = np.array([np.log(0.02), -1, -2, 0]), np.array([1.5, 0.5, 1, 0.5])
BOUNDS = (-15, 3), (-5, 3), (-5, 2), (-3, 2)


class Rates(NamedTuple):
    """In the units of the scores."""

    offsets: np.ndarray  # (I,): the posterior's mode
    narrowing: np.ndarray  # (I,): its standard deviation, over the prior's
    weights: np.ndarray  # (2,): a and b


def fit_rates(
    shown: np.ndarray,
    taken: np.ndarray,
    scores: np.ndarray,
    variances: np.ndarray,
    novelty: np.ndarray,
) -> Rates:
    """All are (I,). `scores` are log probabilities among those to whom an item is shown."""
    scores, seen = SLOPE * (scores - np.average(scores, weights=shown)), shown > 0

    def prior(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return novelty * (values[1] - scores), np.exp(values[2:]) @ [variances, novelty]

    def posterior(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Of the items that were shown: the modes' moves, the precisions' gains; the evidence."""
        means, spreads = (x[seen] for x in prior(values))
        logs, clicks = values[0] + scores[seen] + means, taken[seen]
        # A move solves x = spread · (taken − shown · exp(log + x)).
        gains = wrightomega(logs + spreads * clicks + np.log(spreads * shown[seen]))
        moves = spreads * clicks - gains
        # As a deviance, which does not grow with the counts, or the search would stop at once.
        misfits = kl_div(clicks, shown[seen] * np.exp(logs + moves))
        return moves, gains, -(misfits + (np.square(moves) / spreads + np.log1p(gains)) / 2).sum()

    def loss(values: np.ndarray) -> float:
        return np.square((values - MEANS) / DEVIATIONS).sum() / 2 - posterior(values)[2]

    level = np.log((taken.sum() + 0.5) / shown.sum())
    best = minimize(loss, (level, *MEANS[1:]), jac="3-point", bounds=BOUNDS).x
    (moves, gains, _), offsets, narrowing = posterior(best), prior(best)[0], np.ones(len(shown))
    offsets[seen] += moves
    narrowing[seen] = (1 + gains) ** -0.5
    return Rates(offsets / SLOPE, narrowing, np.exp(best[2:]) / SLOPE**2)
