"""Generalised linear models of a few terms, for the parts that run without torch."""

from typing import Literal

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit


def regression(
    family: Literal["logistic", "poisson"], terms: np.ndarray, outcomes: np.ndarray
) -> np.ndarray:
    """The weights of (N, any) terms, each under a standard normal prior."""

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        linear = terms @ weights
        means = expit(linear) if family == "logistic" else np.exp(linear)
        totals = np.logaddexp(0, linear) if family == "logistic" else means
        surprise = (totals - outcomes * linear).sum() + weights @ weights / 2
        return surprise, terms.T @ (means - outcomes) + weights

    return minimize(loss, np.zeros(terms.shape[1]), jac=True, method="L-BFGS-B").x
