"""Fitting the student: which learners to keep, both stages' weights, and the calibration."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bdecf.exporting.teaching import LIST_LENGTH, Overview, Shortlists
from bdecf.objectives.temperature import LIST_WEIGHT
from bdecf.serving.export.stages import second_stage

EXCLUDED = -1e4
RIDGE = 1e-4  # settles the weights of signals that say the same
HIDDEN, BATCH_USERS, MOST_STEPS, LEARNING_RATE = (48, 48), 128, 2000, 0.01
UNCERTAINTY_WEIGHT = 0.1
PRECISION = 100.0  # of the prior that the distilled probabilities need no change


def softmax_weights(signals: np.ndarray, examples: Overview) -> tuple[np.ndarray, float]:
    """The weights with which (N, C, P) signals best give the ensemble's chances, and the loss."""
    table = torch.tensor(signals)
    table -= table.mean(1, keepdim=True)
    # A signal that no candidate has stays at 0.
    scale = table.std((0, 1)).clamp(min=1e-3)
    table /= scale
    offsets = torch.tensor(examples.weights).log().clamp(min=EXCLUDED)
    chances, weights = torch.tensor(examples.chances), torch.zeros(len(scale), requires_grad=True)

    def loss() -> Tensor:
        return F.cross_entropy(table @ weights + offsets, chances) + RIDGE * weights.square().sum()

    least = _minimise(loss, weights)
    return (weights.detach() / scale).numpy(), least


def choose_learners(
    examples: Overview, learners: list[int], others: list[int], count: int
) -> list[int]:
    """One at a time, the member that adds most to those that are kept."""
    kept: list[int] = []
    while len(kept) < min(count, len(learners)):
        losses = {
            member: softmax_weights(examples.members[..., [*others, *kept, member]], examples)[1]
            for member in learners
            if member not in kept
        }
        kept.append(min(losses, key=losses.__getitem__))
    return kept


def gain(examples: Overview, kept: list[int], member: int) -> float:
    """How far this member lowers the loss of those that are kept."""
    without, with_it = (
        softmax_weights(examples.members[..., members], examples)[1]
        for members in (kept, [*kept, member])
    )
    return without - with_it


def chance_of_hit(examples: Overview, members: list[int]) -> float:
    """By the ensemble's chances, for the top 10 of the best blend of these members."""
    scores = examples.members[..., members]
    blend = np.where(examples.weights > 0, scores @ softmax_weights(scores, examples)[0], EXCLUDED)
    chances = examples.chances / examples.weights.clip(min=1)
    return float(np.take_along_axis(chances, (-blend).argsort(1)[:, :LIST_LENGTH], 1).sum(1).mean())


def fit_second_stage(examples: Shortlists, seed: int) -> tuple[np.ndarray, ...]:
    """Its layers, as `Blend` holds them."""
    features, first, chances = map(
        torch.tensor, (examples.features, examples.first, examples.chances)
    )
    first = first.masked_fill(torch.tensor(examples.items < 0), EXCLUDED)
    log_uncertainty = torch.tensor(examples.uncertainty).clamp(min=1e-4).log()
    scale, centre = torch.std_mean(features, (0, 1), correction=0)
    scale = torch.where(scale > 1e-4, scale, torch.inf)
    features.sub_(centre).div_(scale)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        layers = [nn.Linear(*sizes) for sizes in pairwise([len(centre), *HIDDEN, 2])]
        layers[-1].weight.data.zero_()
        layers[-1].bias.data = torch.tensor([0, log_uncertainty.nanmean().nan_to_num()])
        network = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))[:-1]
        optimiser = torch.optim.Adam(network.parameters(), fused=True)
        steps = min(MOST_STEPS, len(first) // 4 + 1)
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            batch = torch.randint(len(first), (BATCH_USERS,))
            correction, predicted = network(features[batch]).unbind(2)
            logits = first[batch] + correction[:, : first.shape[1]]
            errors = (predicted - log_uncertainty[batch]).nan_to_num()
            loss = _cross_entropy(_log_chances(logits), chances[batch]).mean()
            optimiser.zero_grad()
            (loss + UNCERTAINTY_WEIGHT * errors.square().mean()).backward()
            optimiser.step()

    with torch.no_grad():
        layers[0].weight.div_(scale)
        layers[0].bias.sub_(layers[0].weight @ centre)
        return tuple(torch.column_stack([layer.weight, layer.bias]).numpy() for layer in layers)


def second_logits(layers: tuple[np.ndarray, ...], own: Shortlists) -> tuple[np.ndarray, np.ndarray]:
    """Of the shortlists, before calibration, and the log of their uncertainty."""
    features = own.features[:, : own.items.shape[1]].transpose(2, 0, 1)
    correction, log_uncertainty = second_stage(layers, features)
    return np.where(own.items >= 0, own.first + correction, EXCLUDED), log_uncertainty


def calibrate(logits: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The slope and shift under which (N, C) logits give these chances, and a top 10 their sum."""
    table, targets = torch.tensor(logits), torch.tensor(chances)
    top = table.topk(min(LIST_LENGTH, table.shape[1])).indices
    hits, prior = targets.gather(1, top).sum(1).clamp(0, 1), torch.tensor([1.0, 0.0])
    fitted = prior.clone().requires_grad_()

    def loss() -> Tensor:
        log_chances = _log_chances(
            torch.where(table > EXCLUDED, fitted[0] * table + fitted[1], table)
        )
        promised = log_chances.gather(1, top).exp().sum(1).clamp(1e-6, 1 - 1e-6)
        of_lists = F.binary_cross_entropy(promised, hits)
        away = PRECISION / 2 * (fitted - prior).square().sum() / len(table)
        return _cross_entropy(log_chances, targets).mean() + LIST_WEIGHT * of_lists + away

    _minimise(loss, fitted)
    return fitted.detach().numpy()


def _log_chances(logits: Tensor) -> Tensor:
    """With one more column, for all other items together, whose logit is 0."""
    return F.pad(logits, (0, 1)).log_softmax(1)


def _cross_entropy(log_chances: Tensor, chances: Tensor) -> Tensor:
    rest = (1 - chances.sum(1, keepdim=True)).clamp(min=0)
    return -(log_chances * torch.cat([chances, rest], 1)).sum(1)


def _minimise(loss: Callable[[], Tensor], values: Tensor) -> float:
    optimiser = torch.optim.LBFGS(
        [values], max_iter=40, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def step() -> Tensor:
        optimiser.zero_grad()
        (found := loss()).backward()
        return found

    optimiser.step(step)
    return float(loss().detach())
