"""The stack: what it is told about a pair, and the meta-MLPs that score it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bdecf.config.run import Config
from bdecf.data.own_items import OWN_FEATURES
from bdecf.data.seeds import mix
from bdecf.ensemble.members import FittedMembers, MemberScores
from bdecf.nn.meta import MetaMLP


class Source(NamedTuple):
    """Where a feature comes from."""

    name: str
    is_member: bool = False


def feature_sources(fitted: FittedMembers) -> list[Source]:
    """One for each column of `features`."""
    members = [Source(name, is_member=True) for name in fitted.fits]
    sources = members.copy()
    if fitted.config.stack.counts:
        sources += map(Source, ("popularity", "row length", "rating spread", "disagreement"))
    if fitted.content_members:
        sources += [Source("new item"), *(members[m] for m in fitted.content_members)]
    if fitted.timeline:
        sources += [Source("gap")] * 2
    if fitted.config.log.sequences:
        sources += [Source("own item")] * OWN_FEATURES
    return sources


def count_features(fitted: FittedMembers) -> int:
    return len(feature_sources(fitted))


def features(scored: MemberScores, users: Tensor, items: Tensor) -> Tensor:
    """What the stack is told of each pair, with the members' scores first: (P,) → (P, F)."""
    return torch.cat(feature_columns(scored, users, items, scored.pairs(users, items)), -1)


def feature_columns(
    scored: MemberScores, users: Tensor, items: Tensor, scores: Tensor
) -> list[Tensor]:
    """`features` in parts, from the members' `scores` (..., M). Users and items broadcast."""
    fitted = scored.fitted
    columns = [scores]
    if fitted.config.stack.counts:
        columns += [
            fitted.on_device.counts[items, None].clamp(min=1).log(),
            scored.row_features[users],
            scored.spread(scores)[..., None],
        ]
    if fitted.content_members:
        # Products with the flag let even the linear skip trust text more where it is all there is.
        cold = fitted.on_device.cold[items, None].float()
        columns += [cold, cold * scores[..., fitted.content_members]]
    if fitted.timeline:
        columns.append(scored.traits[users, 2:])
    if fitted.config.log.sequences:
        columns.append(scored.own[users, items])
    return [column.expand(*scores.shape[:-1], -1) for column in columns]


def blind_copies(user_nums: np.ndarray, n_copies: int) -> np.ndarray:
    """For each user, the copy of a stack that does not learn from them."""
    return (mix(user_nums.astype(np.uint64)) % n_copies).astype(np.int64)


class Stack(nn.Module):
    """The mean of several meta-MLPs. Each left out some users, whose scores it can calibrate."""

    centre: Tensor  # (F,), with `scale`, standardises the features
    scale: Tensor
    unit: Tensor  # of a score: 1, or the ratings' standard deviation
    baseline: Tensor  # the score that a stack without the skip starts from
    max_uncertainty: Tensor  # (2,): the largest spread and weight variance among hidden pairs

    def __init__(self, config: Config, n_features: int) -> None:
        super().__init__()
        settings = config.stack
        self.n_members, self.skip = len(config.members), settings.skip
        self.copies = nn.ModuleList(
            MetaMLP(n_features, settings.hidden, settings.depth, settings.skip)
            for _ in range(settings.cross_fits)
        )
        shapes = {"centre": [n_features], "scale": [n_features], "max_uncertainty": [2]}
        for name in (*shapes, "unit", "baseline"):
            self.register_buffer(name, torch.ones(shapes.get(name, [])))

    def forward(self, features: Tensor, copy: int | None = None) -> tuple[Tensor, Tensor]:
        """Features (..., F) → a score and its scale, from one copy or from the mean of all."""
        standard = (features - self.centre) / self.scale
        copies = self.copies if copy is None else [self.copies[copy]]
        shift, log_scale = torch.stack([mlp(standard) for mlp in copies]).mean(0).unbind(-1)
        start = features[..., : self.n_members].mean(-1) if self.skip else self.baseline
        return start + self.unit * shift, self.unit * log_scale.clamp(-5, 5).exp()
