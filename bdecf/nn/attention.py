"""Gated attention over a row, after HSTU (Zhai et al. 2024). B users, L positions, D the width."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bdecf.nn.noise import Noise

DISTANCES = 64  # that have a bias of their own; all greater ones share the last


class GatedAttention(nn.Module):
    """x + W·(norm(A·V) ⊙ U), where A = SiLU(Q·Kᵀ + a bias for each distance).

    With no softmax, ten matching rows say more than one does.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.by_distance = nn.Parameter(2 * torch.exp(-torch.arange(DISTANCES) / 8))

    def forward(self, states: Tensor, readable: Tensor, distances: Tensor) -> Tensor:
        width = self.output.in_features
        parts = F.silu(self.project(F.layer_norm(states, (width,))))
        gates, values, queries, keys = parts.split([width, width, width // 2, width // 2], 2)
        weights = (
            F.silu(torch.baddbmm(self.by_distance[distances], queries, keys.transpose(1, 2)))
            * readable
        )
        return self.output(F.layer_norm(weights @ values, (width,)) * gates)


class AttentionBlocks(nn.Module):
    def __init__(self, width: int, blocks: int, dropout: float) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(GatedAttention(width) for _ in range(blocks))
        self.dropout = dropout
        for block in self.blocks:
            block.get_parameter("output.weight").data *= 0.3

    def forward(self, states: Tensor, present: Tensor, noise: Noise | None) -> Tensor:
        """(B, L, D) → the same. A position reads only itself and those before it."""
        position = torch.arange(states.shape[1], device=states.device)
        distances = position[:, None] - position
        readable = ((distances >= 0) & present[:, None]).to(states.dtype)
        distances = distances.clamp(0, DISTANCES - 1)
        for block in self.blocks:
            change = block(states, readable, distances)
            if noise is not None and self.dropout:
                change = change * noise.keep_mask(self.dropout, len(states), 1, states.shape[2])
            states = states + change
        return states
