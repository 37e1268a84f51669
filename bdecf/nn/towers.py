"""The deterministic layers between a tower's input and its Bayesian last layer."""

from torch import Tensor, nn


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.layers(hidden)


def residual_tower(width: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*(ResidualBlock(width) for _ in range(depth)))


def plain_tower(width: int, depth: int) -> nn.Sequential:
    """Equation 8: a ReLU on the first layer's output, then `depth` more ReLU layers."""
    tower = nn.Sequential(nn.ReLU())
    for _ in range(depth):
        layer = nn.Linear(width, width)
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        tower.extend([layer, nn.ReLU()])
    return tower


TOWERS = {"residual": residual_tower, "plain": plain_tower}
