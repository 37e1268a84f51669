"""The stack's score of every item, without the members' heads.

It is the stack's own arithmetic, laid out for millions of pairs: features lie along the first axis,
the copies run as one network, and a few pairs at a time keep its layers in a CPU's cache.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bdecf.ensemble.members import MemberScores
from bdecf.ensemble.stack import Stack, feature_columns

PAIRS_DESCRIBED, PAIRS_STACKED = 1 << 15, 1 << 11  # at a time, on a CPU


def rough_scores(stack: Stack, scored: MemberScores) -> Tensor:
    """(B, I)."""
    merged = MergedCopies(stack)
    parts: list[Tensor] = []
    users, items = (torch.arange(n, device=scored.unseen.device) for n in scored.unseen.shape)
    size = max(1, PAIRS_DESCRIBED // len(items)) if users.is_cpu else len(users)
    for first in range(0, len(users), size):
        own = slice(first, first + size)
        members = scored.without_pairs(own)
        columns = feature_columns(scored, users[own, None], items[None], members)
        described = torch.cat([column.movedim(-1, 0) for column in columns]).flatten(1)
        parts += map(merged, described.split(PAIRS_STACKED, 1) if users.is_cpu else [described])
    return torch.cat(parts).view(len(users), -1)


class MergedCopies:
    """Features (F, P) → (P,) the score that `Stack` gives."""

    def __init__(self, stack: Stack) -> None:
        def of_copies(name: str) -> Tensor:
            return torch.stack([mlp.get_parameter(name) for mlp in stack.copies])

        first = stack.copies[0]
        names = [name for name, layer in first.named_modules() if isinstance(layer, nn.Linear)]
        self.stack = stack
        self.hidden = [
            (of_copies(f"{name}.weight"), of_copies(f"{name}.bias")[..., None])
            for name in names
            if name.startswith("layers.")
        ]
        self.output = of_copies("output.weight")[:, 0].flatten() / len(stack.copies)
        self.bias = of_copies("output.bias")[:, 0].mean()
        self.skip = of_copies("skip.weight")[:, 0].mean(0) if "skip" in names else None

    def __call__(self, features: Tensor) -> Tensor:
        stack = self.stack
        standard = (features - stack.centre[:, None]).div_(stack.scale[:, None])
        hidden = standard.expand(len(stack.copies), -1, -1)
        for weights, biases in self.hidden:
            hidden = F.silu(torch.baddbmm(biases, weights, hidden), inplace=True)
        shift = self.output @ hidden.flatten(0, 1) + self.bias
        if self.skip is not None:
            shift += self.skip @ standard
        start = features[: stack.n_members].mean(0) if stack.skip else stack.baseline
        return start + stack.unit * shift
