"""Priors over a Bayesian layer's weights, each with its KL from a diagonal Gaussian posterior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Prior(Protocol):
    def kl(self, mean: Tensor, std: Tensor, sample: Tensor) -> Tensor:
        """KL[N(mean, std²) ‖ prior], summed over weights. `sample` is one posterior draw."""


def _entropy(std: Tensor) -> Tensor:
    return std.log() + LOG_SQRT_2PI + 0.5


def _gaussian_log_density(weights: Tensor, std: float) -> Tensor:
    return -0.5 * (weights / std).square() - math.log(std) - LOG_SQRT_2PI


@dataclass(frozen=True)
class GaussianPrior:
    """N(0, scale²): KL = log(scale/σ) + (σ² + μ²) / (2·scale²) − ½."""

    scale: float

    def kl(self, mean: Tensor, std: Tensor, sample: Tensor) -> Tensor:
        second_moment = (std.square() + mean.square()) / self.scale**2
        return (math.log(self.scale) - std.log() + 0.5 * second_moment - 0.5).sum()


@dataclass(frozen=True)
class LaplacePrior:
    """Laplace(0, scale): KL = log(2·scale) + E|w| / scale − entropy, with |w| a folded normal."""

    scale: float

    def kl(self, mean: Tensor, std: Tensor, sample: Tensor) -> Tensor:
        ratio = mean / (std * math.sqrt(2))
        magnitude = std * math.sqrt(2 / math.pi) * (-ratio.square()).exp() + mean * ratio.erf()
        return (math.log(2 * self.scale) + magnitude / self.scale - _entropy(std)).sum()


@dataclass(frozen=True)
class ScaleMixturePrior:
    """½·N(0, scale²) + ½·N(0, (scale/10)²). With no closed form, log p is taken at the sample."""

    scale: float

    def kl(self, mean: Tensor, std: Tensor, sample: Tensor) -> Tensor:
        slab = _gaussian_log_density(sample, self.scale)
        spike = _gaussian_log_density(sample, self.scale / 10)
        return (math.log(2) - torch.logaddexp(slab, spike) - _entropy(std)).sum()


PRIORS: dict[str, Callable[[float], Prior]] = {
    "gaussian": GaussianPrior,
    "laplace": LaplacePrior,
    "mixture": ScaleMixturePrior,
}
