"""Off-policy evaluation: a model's click rate, from a log of what another one showed.

A logged row counts if the model would have shown that item in that slot, with the weight
1 / propensity. So an item's clicks may depend on its slot, but not on the rest of its list.

    self-normalised = Σ w·click / Σ w                       (Swaminathan and Joachims 2015)
    doubly robust   = mean(q) + Σ w·(click − q) / Σ w       (Dudík, Langford and Li 2011)

q is a guess at the click rate of the model's own item, from rows of other users.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bdecf.evaluation.bootstrap import Estimate
from bdecf.members.regression import regression

Z = 1.96
FEWEST_EFFECTIVE = 50
MOST_UNSUPPORTED, SUPPORT_ERRORS = 0.02, 3  # of the slots; standard errors of grace
PSEUDO_CLICKS = 3.0


class Estimated(NamedTuple):
    value: float
    variance: float  # to first order, with each group as one draw
    shares: np.ndarray  # each row's of the weight

    @classmethod
    def of(
        cls, weights: np.ndarray, clicks: np.ndarray, guesses: np.ndarray, groups: np.ndarray
    ) -> "Estimated":
        """With `guesses` of 0, it is the self-normalised estimate."""
        shares = weights / weights.sum()
        residual = shares @ (clicks - guesses)
        errors = shares * (clicks - guesses - residual) + (guesses - guesses.mean()) / len(guesses)
        variance = np.square(np.bincount(groups, errors)).sum()
        return cls(float(guesses.mean() + residual), float(variance), shares)

    @property
    def effective(self) -> float:
        """The sample size."""
        return float(1 / (self.shares @ self.shares))

    @property
    def interval(self) -> Estimate:
        """Wilson's, which holds up where clicks are few."""
        rate, size = float(np.clip(self.value, 0, 1)), self.effective
        if 0 < rate < 1 and self.variance:
            size = min(size, rate * (1 - rate) / self.variance)
        centre, spread = rate + Z**2 / (2 * size), rate * (1 - rate) / size + (Z / size) ** 2 / 4
        ends = centre - Z * spread**0.5, centre + Z * spread**0.5
        return Estimate(rate, *(x / (1 + Z**2 / size) for x in ends))

    def less(self, other: "Estimated") -> Estimate:
        """By Newcombe's method, from both intervals. They are as alike as the rows they count."""
        (own, low, high), (theirs, lower, higher) = self.interval, other.interval
        if np.array_equal(self.shares, other.shares):
            return Estimate(*[own - theirs] * 3)
        alike = float(self.shares @ other.shares) * (self.effective * other.effective) ** 0.5
        down, up = (
            max(0, x**2 + y**2 - 2 * alike * x * y) ** 0.5
            for x, y in ((own - low, higher - theirs), (high - own, theirs - lower))
        )
        return Estimate(own - theirs, own - theirs - down, own - theirs + up)


def estimate(log: pd.DataFrame) -> tuple[dict[str, Any], Estimated | None]:
    """The figures, and the doubly robust estimate if the log supports one.

    `log` has item, rank, propensity, click and group; `own`, the model's item for that slot; and
    `own_rank`, where the model has the logged item, or NaN.
    """
    weights = ((log["item"] == log["own"]) / log["propensity"]).to_numpy(float)
    clicks, groups = log["click"].to_numpy(float), log["group"].to_numpy()
    effective = weights.sum() ** 2 / max(weights @ weights, 1e-12)
    figures = dict.fromkeys(("estimate", "low", "high", "self_normalised")) | {
        "effective_sample_size": float(effective),
        "rows": len(log),
        "matched": int(np.count_nonzero(weights)),
        "logged_click_rate": float(clicks.mean()),
        "problem": _problem(log, weights, effective),
    }
    if figures["problem"]:
        return figures, None
    robust, plain = (Estimated.of(weights, clicks, x, groups) for x in (guesses(log), 0 * clicks))
    return figures | named(robust.interval) | {"self_normalised": named(plain.interval)}, robust


def named(found: Estimate) -> dict[str, Any]:
    return {"estimate": found.value, "low": found.low, "high": found.high}


def _problem(log: pd.DataFrame, weights: np.ndarray, effective: float) -> str | None:
    """The mean weight is 1 if, and only if, all that the model shows had a chance to be logged."""
    support = weights.mean()
    # Where chance brought few matches, their own spread is too small as well.
    error = np.sqrt(weights @ (weights - 1) / np.clip(support, 1e-9, 1)) / len(weights)
    slots = log.assign(weight=weights, variance=1 / log["propensity"] - 1).groupby("rank")
    lacking = slots.size() - slots["weight"].sum() - SUPPORT_ERRORS * slots["variance"].sum() ** 0.5
    surely = max(
        1 - support - SUPPORT_ERRORS * error if effective >= FEWEST_EFFECTIVE else 0,
        lacking.clip(lower=0).sum() / len(log),
        ((log["propensity"] == 1) & (weights == 0)).mean(),
    )
    if surely > MOST_UNSUPPORTED:
        return (
            f"At least {surely:.0%} of what this model would show had no chance of being shown in "
            "that slot. Log lists that explore in every slot."
        )
    if effective < FEWEST_EFFECTIVE:
        return (
            f"The log seldom shows what this model would: its effective sample size is "
            f"{effective:.0f}, and an estimate needs {FEWEST_EFFECTIVE}. Log more lists."
        )
    if support - SUPPORT_ERRORS * error > 1 + MOST_UNSUPPORTED:
        return (
            f"The log shows this model's items {support:.1f} times as often as their propensities "
            "say, so those are wrong, or the log lacks some rows."
        )
    return None


def guesses(log: pd.DataFrame) -> np.ndarray:
    """The click rate of the model's own item in each row's slot. It is cross-fitted twice over."""
    found, thirds = np.empty(len(log)), log["group"].to_numpy() % 3
    for third in range(3):
        asked, fitted, counted = (log[thirds == (third + step) % 3] for step in range(3))
        known = _terms(counted, fitted["item"], fitted["rank"], fitted["own_rank"])
        weights = regression("logistic", known, fitted["click"].to_numpy(float))
        own = _terms(counted, asked["own"], asked["rank"], asked["rank"])
        found[thirds == third] = expit(own @ weights)
    return found


def _terms(counted: pd.DataFrame, items: pd.Series, ranks: pd.Series, own: pd.Series) -> np.ndarray:
    """The slot, the item's click rate among the `counted` rows, and where the model has it."""
    rate = (counted["click"].sum() + 0.5) / (len(counted) + 1)
    by_item = counted.groupby("item")["click"].agg(["sum", "size"])
    clicks, shown = by_item.reindex(items, fill_value=0).to_numpy(float).T
    lift = logit((clicks + PSEUDO_CLICKS) / (shown + PSEUDO_CLICKS / rate)) - logit(rate)
    columns = np.ones(len(items)), np.log(ranks), lift, own.notna(), (1 / own).fillna(0)
    return np.column_stack(columns).astype(float)
