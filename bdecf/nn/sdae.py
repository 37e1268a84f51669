"""A stacked denoising autoencoder over sparse bags of words, and its Bayesian form.

    W_l, b_l ~ N(0, 1/λw)      X_l ~ N(σ(X_{l−1}·W_l + b_l), 1/λs)      X_clean ~ N(X_L, 1/λn)

X_0 is the masked input, the middle layer is the code, and the last layer has no σ. With λs = ∞,
the most probable weights are those of the plain autoencoder with weight decay.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from bdecf.nn.noise import Noise

# Each σ, with its value and slope at 0.
ACTIVATIONS = {"tanh": (torch.tanh, 0.0, 1.0), "sigmoid": (torch.sigmoid, 0.5, 0.25)}
# Steps of descent on the layers' values, for a finite λs.
SETTLING_STEPS = 8


@dataclass(frozen=True)
class Bags:
    """Sparse rows: item i holds `values` at `words`, from `bounds[i]` to `bounds[i + 1]`."""

    words: Tensor
    bounds: Tensor
    values: Tensor

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __matmul__(self, table: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.words,
            table,
            self.bounds,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )

    def owners(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.bounds.diff())

    def squared_norms(self) -> Tensor:
        return self.values.new_zeros(len(self)).index_add_(0, self.owners(), self.values**2)

    def masked(self, rate: float, noise: Noise) -> "Bags":
        """Masking noise. What remains is scaled up, so that clean input needs no correction."""
        return replace(self, values=self.values * noise.keep_mask(rate, len(self.values)))


@dataclass(frozen=True)
class Anchor:
    """A Gaussian pull on the codes from outside: precision/2 · ‖target − code‖² for each item."""

    targets: Tensor  # (items, code width)
    precisions: Tensor  # (items,)

    def select(self, items: Tensor) -> "Anchor":
        return Anchor(self.targets[items], self.precisions[items])


@dataclass(frozen=True)
class Energy:
    """Each item's code, and the terms of its negative log-likelihood."""

    codes: Tensor
    reconstruction: Tensor
    layers: Tensor
    anchor: Tensor

    @property
    def total(self) -> Tensor:
        return self.reconstruction + self.layers + self.anchor


class Sdae(nn.Module):
    """Layers of n_words, *widths, and the same in reverse. `lambda_s=None` is the limit ∞."""

    def __init__(
        self,
        n_words: int,
        widths: Sequence[int],
        activation: Literal["tanh", "sigmoid"],
        lambda_n: float,
        lambda_s: float | None,
    ) -> None:
        super().__init__()
        self.activate, self.rest, self.slope = ACTIVATIONS[activation]
        self.lambda_n, self.lambda_s = lambda_n, lambda_s
        # A decoder's weights have the shape of its encoder's, so that a word is a row of both.
        shapes = list(pairwise([n_words, *widths]))
        self.encoders = nn.ParameterList(torch.zeros(shape) for shape in shapes)
        self.decoders = nn.ParameterList(torch.zeros(shape) for shape in shapes)
        self.encoder_biases = nn.ParameterList(torch.zeros(shape[1]) for shape in shapes)
        self.decoder_biases = nn.ParameterList(torch.zeros(shape[0]) for shape in shapes)

    @torch.no_grad()
    def start_from(self, directions: Tensor) -> None:
        """Start as the best linear autoencoder, given the words' leading singular vectors."""
        for layer, weights in enumerate(self.encoders):
            basis = torch.eye(*weights.shape).to(weights) if layer else directions.to(weights)
            weights.copy_(basis / self.slope)
            self.decoders[layer].copy_(basis / self.slope if layer else basis)
            self.decoder_biases[layer].copy_(-self.rest * self.decoders[layer].sum(1))
            if layer:
                self.encoder_biases[layer].copy_(-self.rest * weights.sum(0))

    def encode(self, bags: Bags) -> Tensor:
        values: Bags | Tensor = bags
        for weights, bias in zip(self.encoders, self.encoder_biases, strict=True):
            values = codes = self.activate(values @ weights + bias)
        return codes

    def energy(
        self, seen: Bags, clean: Bags, anchor: Anchor | None = None, depth: int | None = None
    ) -> Energy:
        """The terms at the layers' most probable values, with a gradient for the weights.

        With `depth`, only that many outer layers take part on each side, as in pretraining.
        """
        depth = depth or len(self.encoders)
        first = seen @ self.encoders[0] + self.encoder_biases[0]
        error = _SquaredError.of(clean, self.decoders[0], self.decoder_biases[0])
        offsets = None if self.lambda_s is None else self._settle(first, error, anchor, depth)
        return self._forward(first, error, anchor, depth, offsets)

    def _forward(
        self,
        first: Tensor,
        error: "_SquaredError",
        anchor: Anchor | None,
        depth: int,
        offsets: Tensor | None,
    ) -> Energy:
        """`offsets` holds, side by side, how far each hidden layer lies from its mean."""
        shifts = iter(() if offsets is None else offsets.split(self._hidden_widths(depth), 1))
        values = self.activate(first) + next(shifts, 0)
        for layer in range(1, depth):
            summed = values @ self.encoders[layer] + self.encoder_biases[layer]
            values = self.activate(summed) + next(shifts, 0)
        codes = values
        for layer in range(depth - 1, 0, -1):
            summed = values @ self.decoders[layer].T + self.decoder_biases[layer]
            values = self.activate(summed) + next(shifts, 0)

        missed = error(values) / 2
        pulled = nothing = torch.zeros_like(missed)
        if anchor is not None:
            pulled = anchor.precisions * (anchor.targets - codes).square().sum(1) / 2
        if self.lambda_s is None or offsets is None:
            return Energy(codes, self.lambda_n * missed, nothing, pulled)
        # The best X_L is this share of the way from its mean to the clean input.
        share = self.lambda_n / (self.lambda_n + self.lambda_s)
        layers = self.lambda_s * (offsets.square().sum(1) / 2 + share**2 * missed)
        return Energy(codes, self.lambda_n * (1 - share) ** 2 * missed, layers, pulled)

    def _hidden_widths(self, depth: int) -> list[int]:
        widths = [len(bias) for bias in self.encoder_biases][:depth]
        return widths + widths[-2::-1]

    @torch.enable_grad()
    def _settle(
        self, first: Tensor, error: "_SquaredError", anchor: Anchor | None, depth: int
    ) -> Tensor:
        """Descend on each item's offsets, keeping only the steps that lower its energy."""
        assert self.lambda_s is not None
        first, error = first.detach(), error.detached()

        def at(offsets: Tensor) -> tuple[Tensor, Tensor]:
            point = offsets.detach().requires_grad_()
            total = self._forward(first, error, anchor, depth, point).total
            return total.detach()[:, None], torch.autograd.grad(total.sum(), point)[0]

        offsets = first.new_zeros(len(first), sum(self._hidden_widths(depth)))
        energy, gradient = at(offsets)
        # The curvature, if the decoder neither stretched nor shrank.
        curvature = self.lambda_s + 1 / (1 / self.lambda_n + 1 / self.lambda_s)
        step = 1 / (curvature + (0 if anchor is None else anchor.precisions[:, None]))
        for _ in range(SETTLING_STEPS):
            trial = offsets - step * gradient
            trial_energy, trial_gradient = at(trial)
            better = trial_energy < energy
            offsets = torch.where(better, trial, offsets)
            energy = torch.where(better, trial_energy, energy)
            gradient = torch.where(better, trial_gradient, gradient)
            step = torch.where(better, step, step / 4)
        return offsets


@dataclass(frozen=True)
class _SquaredError:
    """‖h·Wᵀ + b − x‖², expanded in h so that nothing of the size items × words is formed."""

    quadratic: Tensor  # WᵀW
    linear: Tensor  # (b − x)·W
    constant: Tensor  # ‖b − x‖²

    @classmethod
    def of(cls, clean: Bags, weights: Tensor, bias: Tensor) -> "_SquaredError":
        constant = bias @ bias - 2 * (clean @ bias[:, None])[:, 0] + clean.squared_norms()
        # Of the two equal halves of this product's gradient, one is computed and counted twice.
        half = weights.T @ weights.detach()
        return cls(half + half.T - half.detach(), bias @ weights - clean @ weights, constant)

    def __call__(self, hidden: Tensor) -> Tensor:
        return ((hidden @ self.quadratic + 2 * self.linear) * hidden).sum(1) + self.constant

    def detached(self) -> "_SquaredError":
        return _SquaredError(self.quadratic.detach(), self.linear.detach(), self.constant.detach())
