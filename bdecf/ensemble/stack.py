"""The trained meta-MLP, with the figures that calibrate its scores."""

import torch
from torch import Tensor, nn

from bdecf.config.run import Config
from bdecf.nn.meta import MetaMLP

INTERVAL = 0.9


class Stack(nn.Module):
    """The mean of several meta-MLPs. Each left out some users, whom it was calibrated on."""

    centre: Tensor  # (F,), with `scale`, standardises the features
    scale: Tensor
    unit: Tensor  # of a score: 1, or the ratings' standard deviation
    baseline: Tensor  # the score that a stack without the skip starts from
    temperature: Tensor  # probability = mass · softmax(score / temperature)
    mass: Tensor  # the share of next items that are in the catalogue at all
    reach: Tensor  # an interval is the score ± reach · its predicted scale
    rating_range: Tensor  # (2,)
    ceilings: Tensor  # (2,): the largest spread and weight variance among the hidden pairs

    def __init__(self, config: Config, n_features: int) -> None:
        super().__init__()
        settings = config.stack
        self.n_members, self.skip = len(config.members), settings.skip
        self.copies = nn.ModuleList(
            MetaMLP(n_features, settings.hidden, settings.depth, settings.skip)
            for _ in range(settings.cross_fits)
        )
        shapes = {
            "centre": [n_features],
            "scale": [n_features],
            "rating_range": [2],
            "ceilings": [2],
        }
        for name in (*shapes, "unit", "baseline", "temperature", "mass", "reach"):
            self.register_buffer(name, torch.ones(shapes.get(name, [])))

    def forward(self, features: Tensor, copy: int | None = None) -> tuple[Tensor, Tensor]:
        """Features (..., F) → a score and its scale, from one copy or from the mean of all."""
        standard = (features - self.centre) / self.scale
        copies = self.copies if copy is None else [self.copies[copy]]
        shift, log_scale = torch.stack([mlp(standard) for mlp in copies]).mean(0).unbind(-1)
        start = features[..., : self.n_members].mean(-1) if self.skip else self.baseline
        return start + self.unit * shift, self.unit * log_scale.clamp(-5, 5).exp()
