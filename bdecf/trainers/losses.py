"""The stack's losses. Shapes: N examples, C candidates for each, of which T are hidden items."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bdecf.config.run import Config
from bdecf.model.examples import Examples
from bdecf.model.objectives import objective_of
from bdecf.trainers.tensors import shared_tensor

NEGATIVES_PER_TARGET = 4  # the balance of the pointwise loss
BATCH_PAIRS, AT_ONCE = 16_384, 64
MOST_MISSED = 30.0  # times an example's own gradient
LARGEST = 6e4  # in half precision
# Most of what users take in a period is too rare for any list, and would take up the whole stack.
# A network needs more of the other items than a weighted sum does, or it overrates rare risers.
RETRIEVED_SHARE, FOR_A_SUM = 0.5, 0.75


class Batch(NamedTuple):
    """Examples as tensors, for a training step."""

    chosen: Tensor  # (N,) places among the examples
    features: Tensor  # (N, C, F)
    weights: Tensor  # (N, C)
    labels: Tensor  # (N,)
    targets: Tensor  # (N, T)
    # Only for later visits, (N, C): whether a candidate was retrieved, and a hit's worth.
    retrieved: Tensor | None = None
    hits: Tensor | None = None


class Batches:
    """Draws the `chosen` examples that have a target, those of late periods more often."""

    def __init__(
        self,
        config: Config,
        examples: Examples,
        chosen: np.ndarray | None,
        seed: int,
        device: torch.device,
    ) -> None:
        cases = np.flatnonzero(examples.targets.any(1) & (True if chosen is None else chosen))
        labels, recency = objective_of(config).labels(examples.ratings), examples.recency[cases]
        arrays = [examples.features, examples.weights, labels, examples.targets]
        self.are_later = examples.are_later
        if self.are_later:
            arrays += examples.retrieved, examples.hits
        self.whole = [shared_tensor(x, device) for x in arrays]
        self.cases, self.powers = shared_tensor(cases, device), shared_tensor(1 / recency, device)
        pairs = BATCH_PAIRS // 4 if config.split == "time" else BATCH_PAIRS
        self.size = min(len(cases), max(1, pairs // examples.weights.shape[1]), 2048)
        self.evidence = max(1, len(cases))
        self.random = torch.Generator(device).manual_seed(seed)

    def draw(self, n_features: int | None = None) -> Batch:
        lots = torch.rand(len(self.cases), generator=self.random, device=self.cases.device)
        chosen = self.cases[(lots**self.powers).topk(self.size).indices]
        features, *others = self.whole
        features = features[..., :n_features].index_select(0, chosen).float()
        return Batch(chosen, features, *(field.index_select(0, chosen) for field in others))

    def converted(self, change: Callable[[Tensor], Tensor]) -> Tensor:
        """Of all examples' features."""
        return torch.cat([change(part.float()) for part in self.whole[0].split(AT_ONCE)])

    def read_as(self, change: Callable[[Tensor], Tensor]) -> None:
        """From now on, batches have changed features, which are as many and as precise."""
        features, self.whole[0] = self.whole[0], torch.empty_like(self.whole[0])
        for own, part in zip(self.whole[0].split(AT_ONCE), features.split(AT_ONCE), strict=True):
            own.copy_(change(part.float()).clamp_(-LARGEST, LARGEST))

    def kept(self, dropout: float) -> Tensor:
        """(N, 1, F) factors for a batch, which drop each feature for all of an example's items."""
        shape = self.size, 1, self.whole[0].shape[2]
        lots = torch.rand(shape, generator=self.random, device=self.cases.device)
        return (lots > dropout) / (1 - dropout)


def stack_loss(
    config: Config, scores: Tensor, scales: Tensor, batch: Batch, unit: Tensor
) -> Tensor:
    """From (N, C) scores, and the scales that the stack predicts for their errors."""
    if config.objective == "rating":
        # Squared error for the score, and a Laplace likelihood of its errors for the scale.
        errors, scales = scores[:, 0] - batch.labels, scales[:, 0]
        return ((errors / unit).square() + errors.detach().abs() / scales + scales.log()).mean()
    if config.stack.loss == "mse":
        return pointwise_loss(scores, batch.weights, batch.labels)
    return ranking_loss(scores, batch)


def ranking_loss(scores: Tensor, batch: Batch, share: float = RETRIEVED_SHARE) -> Tensor:
    """For a hidden item. This `share` of a later visit's is given that the item was retrieved."""
    whole = listwise_loss(scores, batch.weights, batch.targets) / _some(batch.targets.sum(1).mean())
    if batch.retrieved is None or batch.hits is None:
        return whole
    surprises = -scores.masked_fill(~batch.retrieved, -1e4).log_softmax(1)
    return whole.lerp((surprises * batch.hits).sum() / _some(batch.hits.sum()), share)


def _some(total: Tensor) -> Tensor:
    return total.clamp(min=1e-6)


def listwise_loss(scores: Tensor, weights: Tensor, targets: Tensor) -> Tensor:
    """−log softmax of the hidden items over the whole catalogue, as the candidates estimate it."""
    log_totals = (scores + weights.log()).logsumexp(1, keepdim=True)
    losses = ((log_totals - scores[:, : targets.shape[1]]) * targets).sum(1)
    return (losses + targets.sum(1) * _debiasing(scores - log_totals, weights)).mean()


def _debiasing(log_chances: Tensor, weights: Tensor) -> Tensor:
    """Zeros, whose gradient is what a sampled softmax leaves out of each sampled item's.

    A likely item that is seldom drawn swells the total when it is, and so hides its own excess. A
    network would learn to overrate such items. So each is judged against a total that has it once.
    """
    chances = log_chances.detach().clamp(-40, 0).exp()
    shares, excess = weights * chances, (weights - 1).clamp(min=0) * chances
    missed = (shares * excess / (1 - excess).clamp(min=1e-6)).clamp(max=MOST_MISSED)
    sure = log_chances.masked_fill(weights != 1, -1e4).logsumexp(1, keepdim=True)
    term = (missed * (log_chances - sure)).sum(1)
    return term - term.detach()


def pointwise_loss(scores: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
    """The paper's loss: squared error to rating / maximum, and to 0 for uniform negatives."""
    negatives = (scores[:, 1:].square() * F.normalize(weights[:, 1:], p=1)).sum(1)
    return ((scores[:, 0] - labels).square() + NEGATIVES_PER_TARGET * negatives).mean()


def places_taken(scores: Tensor, weights: Tensor, length: int | Tensor) -> Tensor:
    """(N, C): how many of a list's places each candidate takes. It stands for `weight` items."""
    order = scores.argsort(dim=1, descending=True, stable=True)
    sizes = weights.gather(1, order)
    taken = (length - (sizes.cumsum(1) - sizes)).clamp(min=0).minimum(sizes)
    return taken.scatter(1, order, taken)
