"""An epoch's batches: which users, their windows, their negatives, and the items these touch."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bdecf.data.interactions import Interactions
from bdecf.data.seeds import derive_seed, generator
from bdecf.data.timeline import last_times
from bdecf.errors import InputError
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.protocol import ALONE, Task, WorkerGroup
from bdecf.nn.encoders import Window
from bdecf.nn.noise import Noise
from bdecf.nn.tables import distinct, round_size
from bdecf.trainers.learner.columns import LeftOut
from bdecf.trainers.learner.losses import EXCLUDED
from bdecf.trainers.learner.windows import DeviceRows

# A batch is left out of the columns, so it must be a small part of the users.
MIN_BATCHES = 8
# Users' loss weights are Gamma(shape)/shape. Shape 1, the Bayesian bootstrap, wastes half the data.
RESAMPLE_SHAPE = 8.0
CHANGED_WEIGHT = 8.0


@dataclass(frozen=True)
class Batch:
    items: Tensor  # (R,) distinct rows of the item table; the fields below hold places in it
    window: Window
    negatives: Tensor  # (B, N)
    corrections: Tensor  # (B, N)
    user_weights: Tensor  # (B,)
    left_out: LeftOut
    is_shard: bool = False  # it is one worker's part already

    def shard(self, index: int, count: int) -> "Batch":
        """One data-parallel worker's users. All workers keep all items, so their rows align."""
        if self.is_shard:
            return self
        window = self.window.map(lambda field: field.chunk(count)[index])
        per_user = (self.negatives, self.corrections, self.user_weights)
        negatives, corrections, weights = (field.chunk(count)[index] for field in per_user)
        return Batch(self.items, window, negatives, corrections, weights, self.left_out)


class Batches:
    """The host only orders the users. All else happens on the device, with nothing read back."""

    def __init__(
        self, settings: LearnerSettings, task: Task, on_device: DeviceRows, multiple_of: int
    ) -> None:
        self.settings, self.group, self.in_columns = settings, ALONE, True
        users, device = int((task.rows.lengths >= 2).sum()), task.device
        if users < multiple_of:
            raise InputError(f"Too few users have the two ratings that {task.name} learns from.")
        size = min(settings.batch_users, users // MIN_BATCHES)
        self.size = max(1, size // multiple_of) * multiple_of
        self._read(task, on_device)

        # Items with no rating are never negatives: nothing is known against them.
        chances = (task.item_counts > 0) * (task.item_counts + 1.0) ** settings.negative_power
        chances /= chances.sum()
        self.edges = torch.tensor(chances.cumsum(), device=device)
        draws = torch.tensor(chances * settings.negatives, dtype=torch.float32, device=device)
        self.corrections = -draws.clamp(min=1e-30).log()
        # Scratch space: each item's place among the batch's items, or −1.
        self.places = torch.full((task.rows.n_items + 1,), -1, device=device)

    def _read(self, task: Task, on_device: DeviceRows) -> None:
        self.task, self.rows, rows = task, on_device, task.rows
        self.users = np.flatnonzero(rows.lengths >= 2)
        self.longest = np.sort(rows.lengths)[-self.size :]
        weights = np.ones(rows.n_users)
        if self.settings.resample == "weights":
            rng = generator(task.seed, "resample")
            weights = rng.gamma(RESAMPLE_SHAPE, 1 / RESAMPLE_SHAPE, rows.n_users)
        self.user_weights = torch.tensor(weights, dtype=torch.float32, device=task.device)

    def over(self, rows: Interactions, partition: int, group: WorkerGroup) -> "Batches":
        """One worker's share of each batch, from a partition that it alone reads."""
        other, task = copy(self), self.task
        other.group, other.size, other.in_columns = group, self.size // group.size, not partition
        if partition:
            changed = None if task.changed_after is None else last_times(rows) > task.changed_after
            seed = derive_seed(task.seed, partition)
            task = replace(task, rows=rows, seed=seed, changed_users=changed)
        scales = self.rows.scale, self.rows.gap_scale
        other._read(task, DeviceRows(rows, *scales, task.device, self.rows.context_values))
        return other

    def __len__(self) -> int:
        return len(self.users) // self.size

    def groups(self, number: int, most: int | None = None) -> np.ndarray:
        """An epoch's users, by batch. A batch's rows are of like length, so little is padding."""
        number = number * self.group.size + self.group.rank
        rng, lengths = generator(self.task.seed, "epoch", number), self.task.rows.lengths
        users, count = rng.permutation(self.users), len(self)
        if self.task.start is not None and (changed := self.task.changed_users) is not None:
            # A short fit should spend its few steps on what is new, but not on that alone.
            count = min(count, most or count)
            lots = rng.exponential(size=len(users)) / np.where(changed[users], CHANGED_WEIGHT, 1)
            users = users[lots.argsort()]
        users = users[: count * self.size]
        read = lengths[users].clip(max=self.settings.history + 1)
        users = users[np.argsort(read * rng.lognormal(0, 0.1, len(users)))]
        return rng.permutation(users.reshape(count, self.size))

    def epoch(self, number: int, noise: Noise, most: int | None = None) -> Iterator[Batch]:
        groups, lengths = self.groups(number, most), self.task.rows.lengths
        for group, on_device in zip(groups, torch.tensor(groups).to(self.task.device), strict=True):
            yield self._batch(on_device, lengths[group], noise)

    def of_fixed_shape(self, users: Tensor, noise: Noise) -> Batch:
        """With room for the longest rows, whoever the users are."""
        return self._batch(users, self.longest, noise)

    def _batch(self, users: Tensor, lengths: np.ndarray, noise: Noise) -> Batch:
        read = int(lengths.max()) - 1  # most sessions are shorter than the least rounded size
        length = min(read if read < round_size(1) else round_size(read), self.settings.history) + 1
        if self.group.gather:  # the workers' noise stays in step only if their shapes are alike
            length = self.settings.history + 1
        cut = self.rows.latest if self.settings.ordered else self.rows.anywhere
        window = cut(users, length, noise)
        negatives = self._negatives(len(users), noise)
        both = torch.cat([window.items.flatten(), negatives.flatten()])
        # All workers keep all of the step's items, so that their gradients align.
        items, places = distinct(
            self.group.gather(both) if self.group.gather else both, len(self.places)
        )
        places = places.chunk(self.group.size)[self.group.rank]
        own, drawn = places.split([window.items.numel(), negatives.numel()])
        drawn = drawn.view(negatives.shape).expand(len(users), -1)

        events = self.task.rows.events
        owners, own_items = self.rows.entries(users, int(lengths.sum()))
        self.places.index_copy_(0, items, torch.arange(len(items), device=items.device))
        rated = torch.zeros(len(users) + 1, len(items) + 1, device=items.device)
        rated.index_put_((owners, self.places[own_items]), rated.new_ones(()), events.sequences)
        self.places.index_fill_(0, items, -1)
        rated = rated[:-1, :-1]  # these took the padding, and the items that are not in the batch

        corrections = self.corrections[negatives].expand(len(users), -1)
        if not events.sequences:  # where a user's own items may come next, they compete too
            corrections = corrections.masked_fill(rated.gather(1, drawn) > 0, EXCLUDED)
        return Batch(
            items,
            window._replace(items=own.view(len(users), length)),
            drawn,
            corrections,
            self.user_weights[users],
            LeftOut(users if self.in_columns else None, rated),
            self.group.size > 1,
        )

    def _negatives(self, n_users: int, noise: Noise) -> Tensor:
        """(B, N), or (1, N) if all users share them."""
        count = 0 if self.task.objective == "rating" else self.settings.negatives
        points = noise.uniform(1 if self.settings.shared_negatives else n_users, count).double()
        if self.settings.shared_negatives:  # one in each stratum, so that few are drawn twice
            points = (torch.arange(count, device=points.device) + points) / count
        return torch.searchsorted(self.edges, points * self.edges[-1], right=True)
