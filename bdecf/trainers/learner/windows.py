"""Rows on the device, and the fixed-length windows that the network reads from them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bdecf.data.contexts import value_numbers
from bdecf.data.interactions import Interactions
from bdecf.data.timeline import positive_gaps, session_gap
from bdecf.members.learner.settings import GAP_BUCKETS
from bdecf.members.learner.windows import SECOND_EDGES, UNRATED
from bdecf.nn.encoders import Window
from bdecf.nn.noise import Noise
from bdecf.trainers.tensors import to_device


class RatingScale(NamedTuple):
    """Ratings as levels cut at quantiles, so that stars and play counts look alike."""

    edges: Tensor  # (UNRATED − 1,): a rating above edge k is above level k
    strengths: Tensor  # (UNRATED + 1,) in (0, 1]: rating / maximum, on a scale that allows it
    mean: Tensor
    spread: Tensor

    @classmethod
    def fit(cls, rows: Interactions) -> "RatingScale":
        _, places = rows.select(slice(None, None, 1 + len(rows) // 1_000_000)).entries()
        ratings = np.empty(0) if rows.ratings is None else rows.ratings[places].astype(float)
        ratings = ratings[~np.isnan(ratings)] if (~np.isnan(ratings)).any() else np.ones(1)
        tops = np.unique(ratings)
        if len(tops) > UNRATED:
            shares = np.arange(1, UNRATED + 1) / UNRATED
            tops = np.unique(np.quantile(ratings, shares, method="higher"))
        star_like = tops[0] > 0 and tops[-1] <= 20 * tops[0]
        strengths = tops / tops[-1] if star_like else np.arange(1, len(tops) + 1) / len(tops)
        fields = (
            np.pad(tops[:-1], (0, UNRATED - len(tops)), constant_values=np.inf),
            np.append(np.pad(strengths, (0, UNRATED - len(tops)), "edge"), strengths.mean()),
            ratings.mean(),
            ratings.std() or 1.0,
        )
        return cls(*(torch.tensor(field, dtype=torch.float32) for field in fields))

    def levels(self, ratings: Tensor) -> Tensor:
        return torch.bucketize(ratings, self.edges).masked_fill(ratings.isnan(), UNRATED)


class GapScale(NamedTuple):
    """Gaps in time as buckets of their logarithm. Bucket 0 is for no gap at all."""

    edges: Tensor  # (GAP_BUCKETS − 2,): a gap above edge k is above bucket k + 1
    session: Tensor  # a longer gap starts a new visit

    @classmethod
    def fit(cls, rows: Interactions) -> "GapScale":
        if rows.times is None or not len(gaps := positive_gaps(rows)):
            return cls.in_seconds()
        shortest, longest = np.quantile(gaps, [0.01, 0.99])
        edges = np.geomspace(shortest, longest, GAP_BUCKETS - 2)
        return cls(torch.tensor(edges).float(), torch.tensor(session_gap(gaps)).float())

    @classmethod
    def in_seconds(cls) -> "GapScale":
        return cls(torch.tensor(SECOND_EDGES), torch.zeros(()))

    def buckets(self, gaps: Tensor) -> Tensor:
        return (torch.bucketize(gaps.float(), self.edges) + 1) * (gaps > 0)


class DeviceRows:
    """The matrix where the network is. On the CPU, it shares the arrays that it is given."""

    def __init__(
        self,
        rows: Interactions,
        scale: RatingScale,
        gap_scale: GapScale,
        device: torch.device,
        context_values: np.ndarray | None = None,
    ) -> None:
        self.context_values, contexts = context_values, None
        if context_values is not None and rows.contexts is not None:
            contexts = value_numbers(context_values, rows.contexts)
        self.gap_scale = GapScale(*(field.to(device) for field in gap_scale))
        self.scale = RatingScale(*(field.to(device) for field in scale))
        arrays = rows.starts, rows.lengths, rows.items, rows.ratings, rows.times, rows.kinds
        self.starts, self.lengths, self.items, *values = to_device(
            device, *arrays, rows.strengths(), contexts
        )
        self.ratings, self.times, self.kinds, self.strengths, self.contexts = values
        self.has_baskets = rows.events.sequences and rows.times is not None

    def entries(self, users: Tensor, room: int) -> tuple[Tensor, Tensor]:
        """Every rating of these users, as (place in `users`, item).

        They are padded to `room`, with ratings of a further user.
        """
        lengths = self.lengths[users]
        lengths = torch.cat([lengths, room - lengths.sum(0, keepdim=True)])
        owners = torch.repeat_interleave(lengths, output_size=room)
        shift = F.pad(self.starts[users], (0, 1)) - (lengths.cumsum(0) - lengths)
        return owners, self.items[torch.arange(room, device=users.device) + shift[owners]].long()

    def latest(self, users: Tensor, length: int, noise: Noise | None = None) -> Window:
        """Each user's last `length` ratings. Those made at one moment have no true order: they
        are shuffled by `noise`, and without it are put in the items' order."""
        offsets = self.lengths[users, None] + torch.arange(-length, 0, device=users.device)
        places, present = self.starts[users, None] + offsets.clamp(min=0), offsets >= 0
        times = torch.zeros_like(places) if self.times is None else self.times[places]
        gaps = self.gap_scale.buckets(times.diff(prepend=times[:, :1]))
        ties = self.items[places] if noise is None else noise.uniform(len(users), length) * 2**30
        sessions = (gaps.ne(0).cumsum(1) + 1) * present
        order = (sessions * 2**32 + ties.long()).argsort(dim=1, stable=True)
        window = self._window(places.gather(1, order), present, gaps, times)
        return window._replace(baskets=sessions) if self.has_baskets else window

    def anywhere(self, users: Tensor, length: int, noise: Noise | None = None) -> Window:
        """Up to `length` ratings spread evenly over each row, from a start that `noise` picks."""
        lengths = self.lengths[users, None]
        slots = torch.arange(length, device=users.device).flip(0)
        offsets = slots * lengths.clamp(min=length) // length
        if noise is not None:
            offsets = offsets + (noise.uniform(len(users), 1) * lengths).long()
        places = self.starts[users, None] + offsets % lengths.clamp(min=1)
        timeless = torch.zeros_like(places)
        return self._window(places, slots < lengths, timeless, timeless)

    def _window(self, places: Tensor, present: Tensor, gaps: Tensor, times: Tensor) -> Window:
        unrated = torch.full(places.shape, torch.nan, device=places.device)
        ratings = unrated if self.ratings is None else self.ratings[places]
        return Window(
            *(self.items[places].long(), present, ratings, self.scale.levels(ratings), gaps, times),
            kinds=None if self.kinds is None else self.kinds[places].long(),
            strengths=None if self.strengths is None else self.strengths[places],
            contexts=None if self.contexts is None else self.contexts[places].long(),
        )
