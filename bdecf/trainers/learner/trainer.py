"""Training a Bayesian learner by maximising the ELBO (Algorithm 1 of the paper)."""

import gc
import math
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from bdecf.data.contexts import ContextValues
from bdecf.data.interactions import Interactions
from bdecf.data.seeds import derive_seed, generator
from bdecf.errors import TrainingError
from bdecf.members.learner.scorer import LearnerScorer
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.protocol import ALONE, State, Task, WorkerGroup
from bdecf.members.query import Query
from bdecf.members.tables import Weights
from bdecf.nn.encoders import Window
from bdecf.nn.evidence import Evidence
from bdecf.nn.noise import Noise
from bdecf.nn.priors import PRIORS
from bdecf.nn.tables import BETAS
from bdecf.trainers.learner import views as view_makers
from bdecf.trainers.learner.batches import Batch, Batches
from bdecf.trainers.learner.capture import GRAPHS, CapturedStep
from bdecf.trainers.learner.items import CarriedItemTower, ItemTower, whole_catalogue
from bdecf.trainers.learner.losses import TowerOutputs, ranking_loss, rating_loss
from bdecf.trainers.learner.network import Network
from bdecf.trainers.learner.state import LearnerState
from bdecf.trainers.learner.streaming import Rounds
from bdecf.trainers.learner.windows import DeviceRows, GapScale, RatingScale

TYPICAL_USERS = 256
WARM_UP = 0.15  # share of the steps over which the learning rate rises
CARRIED_RATE = 0.5  # share of the learning rate, for a fit that carries on from an earlier one


class LearnerTrainer:
    def __init__(self, settings: LearnerSettings, task: Task, group: WorkerGroup = ALONE) -> None:
        if settings.resample == "bootstrap":
            task = replace(task, rows=_bootstrap(task.rows, task.seed))
        self.settings, self.task, self.group = settings, task, group
        events = task.rows.events
        self.is_target = torch.tensor(events.is_target, device=task.device)
        earlier = None if task.start is None else LearnerState.unpack(task.start)
        self.scale = earlier.scale if earlier else RatingScale.fit(task.rows)
        self.gap_scale = GapScale.in_seconds()
        if settings.gaps:
            self.gap_scale = earlier.gap_scale if earlier else GapScale.fit(task.rows)
        values = None if earlier is None else earlier.network.get("contexts.values")
        if earlier is None and task.rows.contexts is not None:
            values = torch.tensor(ContextValues.of(task.rows).tokens.astype(np.int64))
        self.item_tower: ItemTower | CarriedItemTower
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(task.seed)
            self.network = Network(settings, task.objective, self.scale, len(events.kinds), values)
            if earlier:
                self.network.load_state_dict(earlier.network)
                self.item_tower = CarriedItemTower(settings, task, earlier)
            else:
                if task.min_rating is not None:
                    self.network.start_against_dislikes(self.scale, task.min_rating)
                self.network.start_against_kinds(torch.tensor(events.is_against))
                self.item_tower = ItemTower(settings, task, self.scale)
        self.modules = nn.ModuleDict({"network": self.network, "item_tower": self.item_tower})
        self.modules.to(task.device)
        tokens = None if values is None else values.numpy()
        on_device = DeviceRows(task.rows, self.scale, self.gap_scale, task.device, tokens)
        self.batches = Batches(settings, task, on_device, self.group.size)
        users = self.batches.size // group.size
        self.batch_parts = next((n for n in range(task.batch_parts, users) if not users % n), users)

        batches = [len(self.batches.users) // users]
        batches += [count // users for count in task.rest.census.learnable]
        in_a_pass = max(1, sum(batches) // group.size)
        self.steps = math.ceil(
            task.effort * min(settings.epochs * in_a_pass, settings.max_steps or 2**62)
        )
        self.peak_rate = settings.learning_rate * (CARRIED_RATE if earlier else 1)
        self.rounds = None
        self.schedule = [min(in_a_pass, left) for left in range(self.steps, 0, -in_a_pass)]
        if task.rest.loaders:
            load = partial(_partition, settings, task)  # a method would make a reference cycle
            self.rounds = Rounds(batches, self.steps, task.seed, group, load)
            self.schedule = self.rounds.steps
        self.epochs, self.epoch, self.current = len(self.schedule), 0, self.batches
        read = int(task.rows.lengths.clip(max=settings.history).sum())
        self.n_targets = read * int(task.item_counts.sum()) // len(task.rows)
        self.bf16 = _uses_bf16(settings.precision, task.device)
        # Posterior widths answer to the KL alone; decay would only inflate them.
        widths = [self.network.user_last.rho, self.network.item_last.rho]
        others = [p for p in self.modules.parameters() if not any(p is rho for rho in widths)]
        self.optimiser = torch.optim.AdamW(
            others, betas=BETAS, weight_decay=settings.weight_decay, fused=True
        )
        self.optimiser.add_param_group({"params": widths, "weight_decay": 0.0})
        _collect_once()
        alone = group.size == 1 and self.batch_parts == 1
        asked = settings.step == "captured"
        self.captured = None
        if alone and (asked or (settings.step == "auto" and task.device.type in GRAPHS)):
            self.captured = CapturedStep(self.batches.size, task.device)

    @property
    def warning(self) -> str | None:
        cause = None
        if self.captured:
            cause = self.captured.failure
        elif self.settings.step == "captured":
            cause = "its batches were cut into parts"
        return cause and f"ran without a captured step: {cause}."

    def train_epoch(self) -> dict[str, float]:
        first = sum(self.schedule[: self.epoch])
        rates = [self._rate(first + step) for step in range(self.schedule[self.epoch])]
        if self.rounds:
            number = self.rounds.partitions[self.epoch]
            self.current = self.batches.over(self.rounds.rows(self.epoch), number, self.group)
            if self.captured and not self.captured.failure:  # a graph reads the rows that it met
                self.captured = CapturedStep(self.current.size, self.task.device)
        # This is the one moment in an epoch when the host waits for the device.
        figures = torch.stack(self._steps(rates, self.steps - first)).cpu()
        diverged = (~figures.isfinite().all(1)).nonzero()
        if len(diverged):
            raise TrainingError(
                f"Member {self.task.name} diverged at step {first + int(diverged[0]) + 1}: its "
                f"loss or gradient is not finite. Lower members.{self.task.name}.learning_rate."
            )
        self.epoch += 1
        return dict(zip(("loss", "kl", "gradient"), figures.mean(0).tolist(), strict=True))

    def _steps(self, rates: list[float], left: int) -> list[Tensor]:
        seed = derive_seed(self.task.seed, "noise", self.epoch)
        if self.captured:
            self.captured.generator.manual_seed(seed)
            groups = torch.tensor(self.current.groups(self.epoch, left)).to(self.task.device)
            pairs = zip(rates, groups, strict=False)
            return [self.captured(self._fixed_step, users, rate) for rate, users in pairs]
        whole = Noise(torch.Generator(self.task.device).manual_seed(seed))
        mine = replace(whole, shard=self.group.rank, n_shards=self.group.size)
        batches = self.current.epoch(self.epoch, mine if self.rounds else whole, left)
        return [self.step(batch, mine, rate) for rate, batch in zip(rates, batches, strict=False)]

    def _fixed_step(self, users: Tensor, noise: Noise, rate: Tensor) -> Tensor:
        for group in self.optimiser.param_groups:  # torch objects to any other value
            group["capturable"] = users.is_cuda and torch.cuda.is_current_stream_capturing()
        return self.step(self.current.of_fixed_shape(users, noise), noise, rate)

    def step(self, batch: Batch, noise: Noise, rate: float | Tensor) -> Tensor:
        """One update. Returns the loss, the KL for each target, and the gradient's norm."""
        table = self.item_tower.table
        table_rows = table.borrow(batch.items)
        self.optimiser.zero_grad()
        # Each part draws the whole batch's noise and keeps its slice, as a group's workers do.
        parts, drawn = (
            self.batch_parts,
            noise.generator.get_state() if self.batch_parts > 1 else None,
        )
        terms = []
        for part in range(parts):
            if drawn is not None:
                noise.generator.set_state(drawn)
            own = replace(noise, shard=noise.shard * parts + part, n_shards=noise.n_shards * parts)
            with torch.autocast(self.task.device.type, torch.bfloat16, enabled=self.bf16):
                loss, kl = self._elbo_terms(batch.shard(own.shard, own.n_shards), table_rows, own)
            ((loss + self.settings.kl_weight * kl) / parts).backward()
            terms.append(loss.detach())
        loss = torch.stack(terms).mean()

        gradients = [p.grad for p in (*self.modules.parameters(), table_rows) if p.grad is not None]
        if self.group.average is not None:
            self.group.average([*gradients, loss])
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.optimiser.step()
        table.update(batch.items, table_rows, rate, self.settings.weight_decay)
        return torch.stack([loss, kl.detach(), torch.nn.utils.get_total_norm(gradients)])

    def _elbo_terms(self, batch: Batch, table_rows: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        settings, network, window = self.settings, self.network, batch.window
        user_weights = item_weights = None
        kl = table_rows.new_zeros(())
        if settings.prior != "none":
            prior = PRIORS[settings.prior](settings.prior_scale)
            user_weights = network.user_last.sample(noise)
            item_weights = network.item_last.sample(noise)
            kl = network.user_last.kl(prior, user_weights) + network.item_last.kl(
                prior, item_weights
            )

        views = self._views(window, noise)
        readable = window.map(lambda field: field[:, : views.included.shape[2]])
        asked = window.map(lambda field: field[:, -views.targets.shape[2] :])
        # The spare table row is padding, and nothing refers to it.
        item_nums = batch.items.clamp(max=self.task.rows.n_items - 1)
        items = self.item_tower(item_nums, table_rows, batch.left_out)

        rating = self.task.objective == "rating"
        weights = views.targets * self._wanted(asked)[:, None]
        if asked.strengths is not None:
            weights = weights * asked.strengths[:, None]
        strengths = self.batches.rows.scale.strengths
        contexts = asked.contexts  # each view's is its first target's, or else the latest row's
        if contexts is not None and not settings.ordered:
            contexts = contexts[:, -1:]
        told = views.gaps, contexts
        outputs = TowerOutputs(
            network.users(readable, views.included, items, user_weights, noise, *told),
            network.items(items, item_weights),
            items.biases,
            asked.items,
            weights / weights.sum((1, 2), keepdim=True).clamp(min=1e-9),
            network.standardised(asked.ratings) if rating else strengths[asked.levels],
            batch.negatives,
            batch.corrections,
        )
        losses = (rating_loss if rating else ranking_loss)(settings, network, outputs, noise)
        return (losses * batch.user_weights).mean(), kl / self.n_targets

    def _wanted(self, window: Window) -> Tensor:
        """(B, L): the rows that may be targets."""
        wanted = window.present
        if self.task.objective == "rating":
            wanted = wanted & ~window.ratings.isnan()
        elif self.task.min_rating is not None:
            passes = window.ratings >= self.task.min_rating
            if self.task.rows.events.unrated_likes:
                passes = passes | window.ratings.isnan()
            wanted = wanted & passes
        return wanted if window.kinds is None else wanted & self.is_target[window.kinds]

    def _views(self, window: Window, noise: Noise) -> view_makers.Views:
        settings, present = self.settings, window.present
        if settings.ordered:
            views = view_makers.next_item(present, settings.views, settings.horizon)
            if window.baskets is not None:
                views = view_makers.by_basket(views, window.baskets, self._wanted(window))
            scale = self.batches.rows.gap_scale
            return view_makers.timed(views, window, scale, noise) if settings.gaps else views
        if settings.hidden_share:
            return view_makers.masked(present, settings.views, settings.hidden_share, noise)
        return view_makers.leave_one_out(present, settings.views, noise)

    def _rate(self, step: int) -> float:
        progress = (step + 0.5) / self.steps
        return self.peak_rate * min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))

    @torch.no_grad()
    def state(self) -> Weights:
        counts, items = self.item_tower.counts, whole_catalogue(self.item_tower)
        network = self.network.state_dict()
        state = LearnerState(network, items, self.scale, self.gap_scale, counts > 0, counts).pack()
        return state | (self._evidence(state) if self.settings.evidence else {})

    def _evidence(self, state: Weights) -> Weights:
        if self.settings.prior == "none":
            return {}
        scorer = LearnerScorer(self.settings, state, self.task.objective)
        typical = self.batches.users[:: 1 + len(self.batches.users) // TYPICAL_USERS]
        users = scorer.score(Query(self.task.rows.select(typical).compact())).users
        arrays = users, scorer.item_vectors, scorer.tower.inputs, state["counts"]
        evidence = Evidence.fit(*map(torch.tensor, arrays))
        return {f"evidence.{name}": x.numpy() for name, x in evidence._asdict().items()}

    def checkpoint(self) -> State:
        """All that `resume` needs. Randomness follows from the seed and the epoch's number."""
        moments = self.optimiser.state_dict()["state"]
        return self.modules.state_dict() | {
            f"optimiser.{number}.{name}": value
            for number, values in moments.items()
            for name, value in values.items()
        }

    def resume(self, checkpoint: State, epoch: int) -> None:
        self.modules.load_state_dict({name: checkpoint[name] for name in self.modules.state_dict()})
        moments: dict[int, State] = {}
        for key, value in checkpoint.items():
            if key.startswith("optimiser."):
                _, number, name = key.split(".")
                moments.setdefault(int(number), {})[name] = value.clone()
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.epoch = epoch


@cache
def _collect_once() -> None:
    """Torch's first optimiser imports modules, and leaves a cycle that holds its caller's frame."""
    gc.collect()


def _partition(settings: LearnerSettings, task: Task, number: int) -> Interactions:
    if not number:
        return task.rows
    rows = task.rest.loaders[number - 1]()
    if settings.resample == "bootstrap":
        return _bootstrap(rows, derive_seed(task.seed, number), at_least=2)
    return rows


def _bootstrap(rows: Interactions, seed: int, at_least: int = 0) -> Interactions:
    """The distinct ratings of a bootstrap sample: each is missed with chance 1/e.

    A user's first `at_least` are kept, so that a partition fills the batches that were planned.
    """
    rows = rows.keep()
    drawn = generator(seed, "bootstrap").random(len(rows), np.float32) > np.exp(-1)
    return rows.keep(
        drawn | (np.arange(len(rows)) < np.repeat(rows.starts, rows.lengths) + at_least)
    )


def _uses_bf16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
