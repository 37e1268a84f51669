"""Training the stack. Its copies are independent, so each may be trained on another worker."""

import math
from copy import deepcopy
from typing import NamedTuple, cast

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from bdecf.config.protocol import tested_periods
from bdecf.config.run import Config
from bdecf.data.seeds import derive_seed, mix
from bdecf.errors import TrainingError
from bdecf.members.learner.tower import part_of
from bdecf.members.tables import Weights
from bdecf.model.examples import Examples, HeldOut
from bdecf.model.objectives import objective_of
from bdecf.model.stack import NEXT_STACK
from bdecf.nn.meta import MetaMLP
from bdecf.trainers.leaning import FLAT, best_mix, best_share, best_signal, best_start
from bdecf.trainers.losses import Batches, stack_loss
from bdecf.trainers.tensors import CPU, shared_tensor, to_state, to_weights, torch_threads

STANDARDISED_PAIRS = 1 << 19
DROPOUT = 0.2
MOST_PASSES = 20  # over a replay's examples. More would only learn a short log's by heart.
BLENDED_EXAMPLES, BLEND_RIDGE = 500, 0.01
# A stack that carries on takes fewer and smaller steps. If it has only the new examples, it also
# has a tight prior around the earlier one.
CARRIED_SHARE, CARRIED_PENALTY = 0.25, 10.0
# Users of one period took the same few risers, so a copy leaves out whole runs of periods.
BLIND_PERIODS, LEAST_BLIND = 2, 0.3  # the second is of an even share of the examples


class StackNetwork(nn.Module):
    """The mean of several meta-MLPs. Each left out some examples, whose scores it can calibrate."""

    centre: Tensor  # (F,), with `scale`, standardises the features
    scale: Tensor
    start: Tensor  # (F,): the weighted sum that the copies learn to add to
    base: Tensor  # (F,): the one that is served, with `share` of what they add
    share: Tensor
    unit: Tensor  # of a score: 1, or the ratings' standard deviation
    baseline: Tensor  # the score that a stack without the skip starts from
    max_uncertainty: Tensor  # (2,): the largest spread and weight variance among hidden pairs

    def __init__(self, config: Config, n_features: int) -> None:
        super().__init__()
        settings = config.stack
        self.copies = nn.ModuleList(
            MetaMLP(n_features, settings.hidden, settings.depth, settings.skip)
            for _ in range(settings.cross_fits)
        )
        n_members = len(config.members)
        mean = settings.skip * (torch.arange(n_features) < n_members) / n_members
        buffers = {"centre": 0 * mean, "scale": 0 * mean + 1, "start": mean, "base": mean.clone()}
        buffers |= {name: torch.ones(()) for name in ("share", "unit", "baseline")}
        for name, values in (buffers | {"max_uncertainty": torch.ones(2)}).items():
            self.register_buffer(name, values)
        self.skip = settings.skip

    def forward(self, features: Tensor, copy: int | None = None) -> tuple[Tensor, Tensor]:
        """Features (..., F) → a score and its scale, from one copy or from the mean of all."""
        shift, scale = self.added(features, copy)
        return self.origin(features, self.base) + self.share * shift, scale

    def origin(self, features: Tensor, weights: Tensor) -> Tensor:
        return features @ weights + (0 if self.skip else self.baseline)

    def added(self, features: Tensor, copy: int | None) -> tuple[Tensor, Tensor]:
        standard = (features - self.centre) / self.scale
        copies = self.copies if copy is None else [self.copies[copy]]
        return self.in_units(torch.stack([mlp(standard) for mlp in copies]).mean(0))

    def in_units(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        shift, log_scale = outputs.unbind(-1)
        return self.unit * shift, self.unit * log_scale.clamp(-5, 5).exp()

    @classmethod
    def from_arrays(cls, config: Config, arrays: Weights, name: str = NEXT_STACK) -> "StackNetwork":
        with torch.random.fork_rng(devices=[]):
            stack = cls(config, len(arrays[f"{name}.centre"]))
        stack.load_state_dict(to_state(part_of(arrays, name)))
        return stack

    def to_arrays(self, name: str = NEXT_STACK) -> Weights:
        return to_weights(self.state_dict(prefix=f"{name}."))


class Start(NamedTuple):
    """A stack before its copies are trained."""

    stack: StackNetwork
    carries_on: bool = False
    # Whether the examples are all that it should know, and not only those that are new to it.
    is_whole: bool = True
    signal: np.ndarray | None = None  # the best single one, if the stack is to lean on it
    is_read: np.ndarray | None = None  # (F,) bool, if the copies are to ignore some features
    most_share: float = 1.0


class FittedStack(NamedTuple):
    stack: StackNetwork
    # (N, C): each candidate's score and its scale, from the copy that never saw its example.
    scores: np.ndarray
    scales: np.ndarray


def fit_stack(config: Config, examples: Examples, device: torch.device = CPU) -> FittedStack:
    """All copies, one after another."""
    start = start_stack(config, examples)
    with torch_threads(config.threads):
        copies = [
            train_copy(config, start, examples, n, device) for n in range(config.stack.cross_fits)
        ]
    return with_copies(config, start, examples, copies)


def start_stack(
    config: Config,
    examples: Examples,
    earlier: StackNetwork | None = None,
    is_whole: bool = True,
    is_read: np.ndarray | None = None,
    unseen: int | None = None,
) -> Start:
    stack, signal = deepcopy(earlier) or new_stack(config, examples), None
    settings, is_whole = config.stack, is_whole or earlier is None
    if is_whole and config.objective == "ranking" and settings.skip and settings.loss == "listwise":
        signal = best_signal(config, examples)
        stack.start.copy_(torch.tensor(best_start(config, examples, signal, stack.scale.numpy())))
    most = 1.0
    if earlier is not None and signal is not None and unseen is not None:
        most = _forward_share(earlier, examples, unseen)
    return Start(stack, earlier is not None, is_whole, signal, is_read, most)


def _forward_share(earlier: StackNetwork, examples: Examples, unseen: int) -> float:
    """How much of an earlier network was worth adding in the periods that came after it.

    A period left out between others flatters a network, since it has met that period's risers.
    """
    periods = np.unique(examples.periods)
    latest = periods[-tested_periods(len(periods)) :]
    if not len(late := examples.select(examples.periods >= max(unseen, latest[0]))):
        return float(earlier.share)
    parts = shared_tensor(late.features, CPU).split(1024)
    with torch.no_grad():
        sums = torch.cat([part.float() @ earlier.start for part in parts])
        shifts = torch.cat([earlier.added(part.float(), None)[0] for part in parts])
    new = (latest >= unseen).mean()  # one period alone says little
    found = best_share(late, sums.numpy(), shifts.numpy())
    return float(new * found + (1 - new) * earlier.share.item())


def blind_copies(examples: Examples, n_copies: int) -> np.ndarray:
    """For each example, the copy that does not learn from it: by period, or if too few by user."""
    for length in (BLIND_PERIODS, 1):
        copies = examples.periods // length % n_copies
        if np.bincount(copies, minlength=n_copies).min() >= LEAST_BLIND * len(examples) / n_copies:
            return copies
    return (mix(examples.users.astype(np.uint64)) % n_copies).astype(np.int64)


def new_stack(config: Config, examples: Examples) -> StackNetwork:
    with torch.random.fork_rng(devices=[]), torch_threads(config.threads):
        torch.default_generator.manual_seed(derive_seed(config.seed, "stack"))
        stack = StackNetwork(config, examples.features.shape[2])
        step = 1 + examples.weights.size // STANDARDISED_PAIRS
        features = torch.tensor(examples.features[::step][examples.weights[::step] > 0]).float()
        deviation, mean = torch.std_mean(features, 0, correction=0)
    learners = [m for m, name in enumerate(config.members) if name in config.learners]
    hidden = examples.features[:, 0][examples.answerable][:, learners].astype(np.float32)
    spread = hidden.std(1).max(initial=0) if learners else 0.0
    baseline, unit = 0.0, 1.0
    if config.objective == "rating":
        labels = objective_of(config).labels(examples.ratings)
        baseline, unit = float(labels.mean()), float(labels.std()) or 1.0
    stack.centre.copy_(mean)
    stack.scale.copy_(torch.where(deviation > FLAT, deviation, 1.0))
    stack.max_uncertainty.copy_(
        torch.tensor([spread, examples.variances[examples.answerable].max(initial=0)])
    )
    stack.baseline.fill_(baseline)
    stack.unit.fill_(unit)
    return stack


def train_copy(
    config: Config, start: Start, examples: Examples, copy: int, device: torch.device
) -> Weights:
    """The weights of one copy, trained on all examples but its own. `start` stays as it is."""
    settings, stack = config.stack, deepcopy(start.stack).to(device)
    mlp, others = (
        cast(MetaMLP, stack.copies[copy]).requires_grad_(),
        blind_copies(examples, len(stack.copies)) != copy,
    )
    batches = Batches(config, examples, others, derive_seed(config.seed, "stack", copy), device)
    if not batches.size:
        return to_weights(mlp.state_dict())
    # A softmax is blind to a shift, so Adam would move the bias by rounding error alone.
    shifts = config.objective == "rating" or settings.loss == "mse"
    mlp.get_parameter("output.bias").requires_grad_(shifts)
    steps, rate, penalty, centre = settings.steps, settings.learning_rate, settings.penalty, None
    if config.split == "time":
        steps = min(steps, math.ceil(MOST_PASSES * batches.evidence / batches.size))
    if start.carries_on:
        steps, rate = math.ceil(steps * CARRIED_SHARE), rate * CARRIED_SHARE
    if not start.is_whole:
        penalty, centre = penalty * CARRIED_PENALTY, deepcopy(mlp).requires_grad_(False)

    reading = _reading(config, start, batches.are_later, device)
    # Neither changes from step to step, and each would cost more than the network does.
    origins = batches.converted(lambda features: stack.origin(features, stack.start))
    batches.read_as(lambda features: (features - stack.centre) @ (reading / stack.scale[:, None]))
    # The linear weights of a user's own features only shift too, so `eps` lies above that error.
    optimiser = torch.optim.Adam(mlp.parameters(), rate, eps=1e-6, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
        batch = batches.draw()
        # A Gaussian prior: the fewer the examples, the closer the stack stays to its start.
        prior = penalty * mlp.squared_norm(centre) / batches.evidence
        optimiser.zero_grad()
        kept = batches.kept(DROPOUT) if batches.are_later else None
        shift, scales = stack.in_units(mlp(batch.features, kept))
        scores = origins[batch.chosen] + shift
        (stack_loss(config, scores, scales, batch, stack.unit) + prior).backward()
        optimiser.step()
    for layer in mlp.readers():
        layer.weight.data @= reading
    return to_weights(mlp.state_dict())


def _reading(config: Config, start: Start, is_later: bool, device: torch.device) -> Tensor:
    """(F, F): turns the features into those that a copy learns from. Twice is the same as once.

    For later visits, each learner's is their mean: a few risers decide a period, and ten alike
    scores would tell them apart. Features drop out for the same reason.
    """
    is_read = np.ones(len(start.stack.centre), bool) if start.is_read is None else start.is_read
    learners = [m for m, name in enumerate(config.members) if name in config.learners and is_later]
    tied = np.eye(len(is_read), dtype=np.float32)
    tied[np.ix_(learners, learners)] = 1 / max(1, len(learners))
    return torch.tensor(tied * is_read, device=device)


def with_copies(
    config: Config, start: Start, examples: Examples, copies: list[Weights]
) -> FittedStack:
    stack = deepcopy(start.stack).requires_grad_(False)
    features, parts = shared_tensor(examples.features, CPU), blind_copies(examples, len(copies))
    shifts, scales = torch.empty(2, *examples.weights.shape)
    with torch_threads(config.threads):
        for copy, weights in enumerate(copies):
            stack.copies[copy].load_state_dict(to_state(weights))
            for held in torch.tensor(np.flatnonzero(parts == copy)).split(1024):
                shifts[held], scales[held] = stack.added(features[held].float(), copy)
        if not shifts.isfinite().all():
            raise TrainingError("The meta-MLP diverged. Lower stack.learning_rate.")
        if start.signal is not None:
            base, share = best_mix(examples, start.signal, stack.start.numpy(), shifts.numpy())
            stack.base.copy_(torch.tensor(base))
            stack.share.fill_(min(share, start.most_share))
        for own, part in zip(shifts.split(1024), features.split(1024), strict=True):
            own.mul_(stack.share).add_(stack.origin(part.float(), stack.base))
    return FittedStack(stack, shifts.numpy(), scales.numpy())


def fit_blend(held_out: HeldOut, count: int, n_members: int) -> np.ndarray:
    """Weights of the first `count` features, none below 0, whose sum is closest to the stack's.

    Likely candidates count most, since the blend is there to find them.
    """
    step = 1 + len(held_out.scores) // BLENDED_EXAMPLES
    examples, scores = held_out.examples.select(slice(None, None, step)), held_out.scores[::step]
    shares = np.exp((scores - scores.max(1, keepdims=True)) / 2) * (examples.weights > 0)
    shares /= shares.sum(1, keepdims=True).clip(1e-30)
    table = np.dstack([examples.features[..., :count], scores]).astype(float)
    table -= np.einsum("nc,ncm->nm", shares, table)[:, None]
    table = (table * np.sqrt(shares)[..., None]).reshape(-1, count + 1)
    # A ridge towards the plain mean shares the weight among members that are alike.
    ridge = np.sqrt(BLEND_RIDGE * len(scores)) * np.eye(count)
    wanted = np.append(table[:, -1], ridge[:, :n_members].sum(1) / n_members)
    return nnls(np.vstack([table[:, :-1], ridge]), wanted)[0].astype(np.float32)
