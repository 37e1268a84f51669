"""What a request's context and its user's features add to an encoder's output."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bdecf.nn.noise import Noise

LEFT_BLANK = 0.25  # of the values in training, since a request may bring none


class ContextEmbedding(nn.Module):
    values: Tensor  # the tokens that have a vector, ascending

    def __init__(self, values: Tensor, hidden: int) -> None:
        super().__init__()
        self.register_buffer("values", values)
        self.table = nn.Parameter(torch.zeros(1 + len(values), hidden))

    def forward(self, numbers: Tensor, noise: Noise | None) -> Tensor:
        """(B, V, columns) → (B, V, hidden). The number 0 adds nothing."""
        kept = numbers > 0
        if noise is not None:
            kept = kept & (noise.uniform(len(numbers), 1, numbers.shape[2]) > LEFT_BLANK)
        return (F.embedding(numbers, self.table) * kept[..., None]).sum(2)
