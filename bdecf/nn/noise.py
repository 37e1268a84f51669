"""All randomness of a training step, from one generator."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Noise:
    """Draws for one of `n_shards` workers, each of which holds an equal slice of a batch.

    Every worker draws for the whole batch and keeps its slice, so the workers' generators stay
    in step, and together they see the noise that one worker would.
    """

    generator: torch.Generator
    shard: int = 0
    n_shards: int = 1

    def normal(self, like: Tensor) -> Tensor:
        """Standard normal noise that the whole batch shares."""
        return torch.randn(like.shape, generator=self.generator, device=like.device)

    def uniform(self, users: int, *shape: int) -> Tensor:
        """Uniform noise of shape (users, *shape) for this worker's users."""
        whole = (self.n_shards, users, *shape)
        return torch.rand(whole, generator=self.generator, device=self.generator.device)[self.shard]

    def keep_mask(self, rate: float, users: int, *shape: int) -> Tensor:
        """A dropout mask, scaled to mean 1. Callers broadcast it: a draw per element is slow."""
        return (self.uniform(users, *shape) >= rate) / (1 - rate)


def draw_evenly(weights: Tensor, count: int, phase: Tensor | float) -> Tensor:
    """Systematic sampling along the last axis: `count` indices, in proportion to `weights`."""
    edges = weights.cumsum(-1)
    points = (torch.arange(count, device=weights.device) + phase) / count * edges[..., -1:]
    return torch.searchsorted(edges, points, right=True).clamp(max=weights.shape[-1] - 1)
