"""A logistic regression on a few terms, for the parts that run without torch."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit


def fit_logistic(terms: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The weights of (N, any) terms, each under a standard normal prior."""

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = terms @ weights
        surprise = (np.logaddexp(0, logits) - outcomes * logits).sum() + weights @ weights / 2
        return surprise, terms.T @ (expit(logits) - outcomes) + weights

    return minimize(loss, np.zeros(terms.shape[1]), jac=True, method="L-BFGS-B").x
