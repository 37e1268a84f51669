"""A few hundred items that stand for a whole catalogue: its top, and a sample of the rest."""

from typing import NamedTuple

import torch
from torch import Tensor

from bdecf.nn.noise import draw_evenly


class Candidates(NamedTuple):
    """For any f, Σ weight·f(item) estimates the sum of f over a user's allowed items."""

    items: Tensor  # (B, C)
    weights: Tensor  # (B, C): 1 for a retrieved item, 0 for padding

    def pairs(self) -> tuple[Tensor, Tensor]:
        users = torch.arange(len(self.items), device=self.items.device)
        return users.repeat_interleave(self.items.shape[1]), self.items.flatten()

    def __add__(self, other: "Candidates") -> "Candidates":  # type: ignore[override]
        return Candidates(*(torch.cat(parts, 1) for parts in zip(self, other, strict=True)))


def retrieve(keys: Tensor, allowed: Tensor, count: int | None) -> Candidates:
    """The `count` allowed items with the highest keys, or all of them, in the items' order."""
    if count is None or count >= keys.shape[1]:
        items = torch.arange(keys.shape[1], device=keys.device).expand_as(keys)
    else:
        items = keys.masked_fill(~allowed, -torch.inf).topk(count, sorted=False).indices
        items = items.sort().values
    return Candidates(items, allowed.gather(1, items).float())


def sample_rest(
    keys: Tensor, allowed: Tensor, taken: Candidates, count: int, phase: Tensor | float
) -> Candidates:
    """An importance sample of the allowed items that are not taken.

    Half of the draws follow the softmax of the keys, and half are uniform, which bounds a
    weight. `phase`, in [0, 1), is all the randomness that systematic sampling needs.
    """
    rest = allowed.scatter(1, taken.items, False)
    uniform = rest / rest.sum(1, keepdim=True).clamp(min=1)
    chances = (keys.masked_fill(~rest, -1e9).softmax(1) * rest + uniform) / 2
    return sample_by(chances, count, phase)


def sample_by(chances: Tensor, count: int, phase: Tensor | float) -> Candidates:
    """An importance sample, in proportion to (B, I) `chances`."""
    items = draw_evenly(chances, count, phase)
    expected = count * chances.gather(1, items) / chances.sum(1, keepdim=True)
    return Candidates(items, torch.where(expected > 0, 1 / expected, 0.0))
