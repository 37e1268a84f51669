"""Training the meta-MLP on out-of-fold predictions, and calibrating it by cross-fitting."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from bdecf.config.run import Config
from bdecf.data.seeds import derive_seed, mix
from bdecf.ensemble.examples import Examples
from bdecf.ensemble.stack import INTERVAL, Stack
from bdecf.errors import TrainingError
from bdecf.members.tensors import CPU, shared_tensor, torch_threads

BATCH_PAIRS = 16_384
NEGATIVES_PER_TARGET = 4  # the balance of the pointwise loss


class Lesson(NamedTuple):
    features: Tensor  # (N, C, F)
    weights: Tensor  # (N, C)
    labels: Tensor  # (N,)

    def select(self, chosen: Tensor) -> "Lesson":
        return Lesson(*(field.index_select(0, chosen) for field in self))


def fit_stack(config: Config, examples: Examples, mass: float = 1.0) -> tuple[Stack, np.ndarray]:
    """The stack, and every candidate's score (N, C) from the copy that never saw its user."""
    with torch.random.fork_rng(devices=[]), torch_threads(config.threads):
        torch.manual_seed(derive_seed(config.seed, "stack"))
        stack = Stack(config, examples.features.shape[2])
        lesson = _prepare(stack, config, examples)
        parts = torch.tensor(mix(examples.users.astype(np.uint64)) % len(stack.copies)).long()
        scores, scales = torch.empty_like(lesson.weights), torch.empty_like(lesson.weights)
        for copy in range(len(stack.copies)):
            _train(stack, copy, config, lesson, (parts != copy).nonzero()[:, 0])
            with torch.no_grad():
                for held in (parts == copy).nonzero()[:, 0].split(1024):
                    scores[held], scales[held] = stack(lesson.features[held], copy)
        if not scores.isfinite().all():
            raise TrainingError("The meta-MLP diverged. Lower stack.learning_rate.")
        if config.objective == "rating":
            stack.reach.fill_(_conformal((lesson.labels - scores[:, 0]).abs() / scales[:, 0]))
        else:
            stack.temperature.fill_(_temperature(scores, lesson.weights))
            stack.mass.fill_(mass)
    return stack.requires_grad_(False), scores.numpy()


def _prepare(stack: Stack, config: Config, examples: Examples) -> Lesson:
    features, weights = (shared_tensor(x, CPU) for x in (examples.features, examples.weights))
    deviation, mean = torch.std_mean(features, (0, 1), correction=0)
    stack.centre.copy_(mean)
    stack.scale.copy_(torch.where(deviation > 1e-4, deviation, 1.0))
    learners = [m for m, name in enumerate(config.members) if name in config.learners]
    spread = features[:, 0, learners].std(1, correction=0).max() if learners else 0.0
    stack.ceilings.copy_(torch.tensor([spread, examples.variances.max()]))

    labels = torch.tensor(examples.ratings)
    if config.objective == "rating":
        stack.unit.fill_(float(labels.std(correction=0)) or 1.0)
        stack.baseline.fill_(labels.mean())
    else:
        stack.baseline.zero_()
        stars = labels.isfinite().all() and labels.min() > 0
        labels = labels / labels.max() if stars else torch.ones_like(labels)
    return Lesson(features, weights, labels)


def _train(stack: Stack, copy: int, config: Config, lesson: Lesson, cases: Tensor) -> None:
    if not len(cases):
        return
    settings, mlp = config.stack, stack.copies[copy]
    kind = "rating" if config.objective == "rating" else settings.loss
    # A softmax is blind to a shift, so Adam would move the bias by rounding error alone.
    mlp.get_parameter("output.bias").requires_grad_(kind != "listwise")
    optimiser = torch.optim.Adam(mlp.parameters(), settings.learning_rate, fused=True)
    size = min(len(cases), max(1, BATCH_PAIRS // lesson.weights.shape[1]), 2048)
    for step in range(settings.steps):
        optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 - step / settings.steps)
        batch = lesson.select(cases[torch.randperm(len(cases))[:size]])
        # A Gaussian prior: the fewer the examples, the closer the stack stays to the plain mean.
        prior = settings.penalty * mlp.squared_norm() / len(cases)  # type: ignore[operator]
        optimiser.zero_grad()
        scores, scales = stack(batch.features, copy)
        (_LOSSES[kind](scores, scales, batch, stack.unit) + prior).backward()
        optimiser.step()


def _listwise(scores: Tensor, weights: Tensor) -> Tensor:
    """−log softmax of the hidden item over the whole catalogue, as the candidates estimate it."""
    return ((scores + weights.log()).logsumexp(1) - scores[:, 0]).mean()


def _pointwise(scores: Tensor, scales: Tensor, batch: Lesson, unit: Tensor) -> Tensor:
    """The paper's loss: squared error to rating / maximum, and to 0 for uniform negatives."""
    negatives = (scores[:, 1:].square() * F.normalize(batch.weights[:, 1:], p=1)).sum(1)
    return ((scores[:, 0] - batch.labels).square() + NEGATIVES_PER_TARGET * negatives).mean()


def _rating(scores: Tensor, scales: Tensor, batch: Lesson, unit: Tensor) -> Tensor:
    """Squared error for the score, and a Laplace likelihood of its errors for the scale."""
    errors, scales = scores[:, 0] - batch.labels, scales[:, 0]
    return ((errors / unit).square() + errors.detach().abs() / scales + scales.log()).mean()


_LOSSES: dict[str, Callable[[Tensor, Tensor, Lesson, Tensor], Tensor]] = {
    "listwise": lambda scores, scales, batch, unit: _listwise(scores, batch.weights),
    "mse": _pointwise,
    "rating": _rating,
}


def _temperature(scores: Tensor, weights: Tensor) -> float:
    def loss(log_temperature: float) -> float:
        return float(_listwise(scores / np.exp(log_temperature), weights))

    best = minimize_scalar(loss, bounds=(-5, 3), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x))


def _conformal(surprises: Tensor) -> float:
    """The ⌈(n + 1)·0.9⌉-th smallest, which a fresh case stays under nine times in ten."""
    rank = min(len(surprises), int(np.ceil((len(surprises) + 1) * INTERVAL)))
    return float(surprises.kthvalue(rank).values)
