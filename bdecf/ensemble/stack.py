"""The stack: what it is told about a pair, the meta-MLPs that score it, and their training."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bdecf.config.run import Config
from bdecf.data.own_items import OWN_FEATURES
from bdecf.data.seeds import derive_seed, mix
from bdecf.ensemble.members import FittedMembers, MemberScores
from bdecf.errors import TrainingError
from bdecf.members.tensors import CPU, shared_tensor, torch_threads
from bdecf.nn.meta import MetaMLP
from bdecf.objectives import objective_of
from bdecf.objectives.examples import Batch, Examples

BATCH_PAIRS = 16_384
# A stack that carries on has few examples, so it takes fewer and smaller steps, on a tighter prior.
CARRIED_SHARE, CARRIED_PENALTY = 0.25, 10.0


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


class FittedStack(NamedTuple):
    stack: Stack
    # (N, C): each candidate's score and its scale, from the copy that never saw its user.
    scores: Tensor
    scales: Tensor


def fit_stack(config: Config, examples: Examples, start: Stack | None = None) -> FittedStack:
    """With `start`, carry on from that stack, which stays as it is."""
    with torch.random.fork_rng(devices=[]), torch_threads(config.threads):
        torch.default_generator.manual_seed(derive_seed(config.seed, "stack"))
        stack = Stack(config, examples.features.shape[2])
        batch = _prepare(stack, config, examples)
        if start is not None:
            stack.load_state_dict(start.state_dict())
        parts = torch.tensor(blind_copies(examples.users, len(stack.copies)))
        scores, scales = torch.empty_like(batch.weights), torch.empty_like(batch.weights)
        for copy in range(len(stack.copies)):
            _train(stack, copy, config, batch, (parts != copy).nonzero()[:, 0], start)
            with torch.no_grad():
                for held in (parts == copy).nonzero()[:, 0].split(1024):
                    scores[held], scales[held] = stack(batch.features[held], copy)
    if not scores.isfinite().all():
        raise TrainingError("The meta-MLP diverged. Lower stack.learning_rate.")
    return FittedStack(stack.requires_grad_(False), scores, scales)


def _prepare(stack: Stack, config: Config, examples: Examples) -> Batch:
    features, weights = (shared_tensor(x, CPU) for x in (examples.features, examples.weights))
    deviation, mean = torch.std_mean(features, (0, 1), correction=0)
    stack.centre.copy_(mean)
    stack.scale.copy_(torch.where(deviation > 1e-4, deviation, 1.0))
    learners = [m for m, name in enumerate(config.members) if name in config.learners]
    spread = features[:, 0, learners].std(1, correction=0).max() if learners else 0.0
    stack.max_uncertainty.copy_(torch.tensor([spread, examples.variances.max()]))

    objective = objective_of(config)
    labels = objective.labels(torch.tensor(examples.ratings))
    baseline, unit = objective.label_scale(labels)
    stack.baseline.fill_(baseline)
    stack.unit.fill_(unit)
    return Batch(features, weights, labels, shared_tensor(examples.targets, CPU))


def _train(
    stack: Stack, copy: int, config: Config, examples: Batch, cases: Tensor, start: Stack | None
) -> None:
    if not len(cases):
        return
    settings, objective, mlp = config.stack, objective_of(config), stack.copies[copy]
    # A softmax is blind to a shift, so Adam would move the bias by rounding error alone.
    mlp.get_parameter("output.bias").requires_grad_(objective.learns_shift)
    steps, rate, penalty, centre = settings.steps, settings.learning_rate, settings.penalty, None
    if start is not None:
        steps, rate = math.ceil(steps * CARRIED_SHARE), rate * CARRIED_SHARE
        penalty, centre = penalty * CARRIED_PENALTY, start.copies[copy]
    optimiser = torch.optim.Adam(mlp.parameters(), rate, fused=True)
    size = min(len(cases), max(1, BATCH_PAIRS // examples.weights.shape[1]), 2048)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
        batch = examples.select(cases[torch.randperm(len(cases))[:size]])
        # A Gaussian prior: the fewer the examples, the closer the stack stays to the plain mean.
        prior = penalty * mlp.squared_norm(centre) / len(cases)  # type: ignore[operator]
        optimiser.zero_grad()
        scores, scales = stack(batch.features, copy)
        (objective.loss(scores, scales, batch, stack.unit) + prior).backward()
        optimiser.step()
