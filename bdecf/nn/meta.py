"""The meta-MLP, which turns the members' scores into one."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class MetaMLP(nn.Module):
    """Features (..., F) → (..., 2): a score, and the log of its scale, which only ratings use.

    Its output starts at zero, so that the caller's baseline is the answer until data says more.
    """

    def __init__(self, features: int, hidden: int, depth: int, skip: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise([features, *[hidden] * depth]):
            self.layers.extend([nn.Linear(inputs, outputs), nn.SiLU()])
        self.output = _zeroed(nn.Linear(hidden if depth else features, 2))
        self.skip = _zeroed(nn.Linear(features, 2, bias=False)) if skip and depth else None

    def readers(self) -> list[nn.Linear]:
        """The layers that read the features."""
        first = self.layers[0] if len(self.layers) else self.output
        return [layer for layer in (first, self.skip) if isinstance(layer, nn.Linear)]

    def forward(self, features: Tensor, dropout: Tensor | None = None) -> Tensor:
        """`dropout` multiplies the features, except on their linear way."""
        outputs = self.output(self.layers(features if dropout is None else features * dropout))
        return outputs if self.skip is None else outputs + self.skip(features)

    def squared_norm(self, centre: nn.Module | None = None) -> Tensor:
        """Of the weights, or of their distance from those of a network of the same shape."""
        weights: dict[str, Tensor]
        weights = {name: p for name, p in self.named_parameters() if name.endswith("weight")}
        if centre is not None:
            weights = {name: p - centre.get_parameter(name) for name, p in weights.items()}
        return torch.stack([weight.square().sum() for weight in weights.values()]).sum()


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
