"""The Bayes-by-Backprop layer (equations 4 to 7 and 13 to 15 of the paper)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bdecf.nn.noise import Noise
from bdecf.nn.priors import Prior

INITIAL_RHO = -5.0
ALPHA, BETA = 10.0, 80.0


class BayesianLinear(nn.Module):
    """A linear layer whose weights are N(mean, softplus(rho)²). The last column is the bias."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        bound = gain * inputs**-0.5
        self.mean = nn.Parameter(torch.empty(outputs, inputs + 1).uniform_(-bound, bound))
        self.rho = nn.Parameter(torch.full_like(self.mean, INITIAL_RHO))

    @property
    def std(self) -> Tensor:
        return F.softplus(self.rho)

    def sample(self, noise: Noise) -> Tensor:
        return self.mean + self.std * noise.normal(self.mean)

    def forward(self, hidden: Tensor, weights: Tensor | None = None) -> Tensor:
        """Apply sampled `weights`, or the posterior mean."""
        weights = self.mean if weights is None else weights
        return F.linear(hidden, weights[:, :-1], weights[:, -1])

    def kl(self, prior: Prior, weights: Tensor) -> Tensor:
        return prior.kl(self.mean, self.std, weights)

    def activation_variance(self, hidden: Tensor) -> Tensor:
        """Equation 14, Σᵢ σᵢ²·hᵢ², averaged over the outputs: (..., inputs) → (...)."""
        return hidden.square() @ self.std[:, :-1].square().mean(0)


def weight_uncertainty(variance: Tensor) -> Tensor:
    """Equation 15: α·log(1 + β·σ²), with the paper's α = 10 and β = 80."""
    return ALPHA * torch.log1p(BETA * variance)
