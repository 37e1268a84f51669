"""A learner's user tower, both last layers, and its head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bdecf.members.baseline import PSEUDO_RATINGS
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.learner.windows import UNRATED
from bdecf.members.settings import ObjectiveName
from bdecf.nn.bayesian import BayesianLinear
from bdecf.nn.context import ContextEmbedding
from bdecf.nn.encoders import ENCODERS, EncoderSize, GapGate, Window
from bdecf.nn.heads import CosineHead, MatchingHead
from bdecf.nn.noise import Noise
from bdecf.nn.towers import TOWERS
from bdecf.trainers.learner.state import ItemVectors
from bdecf.trainers.learner.windows import RatingScale

PLAIN_GAIN = 6.0
LOWEST_GATE = -0.5


class UserVectors(NamedTuple):
    vectors: Tensor  # (B, V, width): p
    hidden: Tensor  # (B, V, hidden): the Bayesian layer's input
    offsets: Tensor  # (B, V): how generously the user rates; 0 for ranking


class Network(nn.Module):
    def __init__(
        self,
        settings: LearnerSettings,
        objective: ObjectiveName,
        scale: RatingScale,
        n_kinds: int = 0,
        context_values: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.objective = settings, objective
        self.mean, self.spread = float(scale.mean), float(scale.spread)
        width, hidden, plain = settings.width, settings.hidden, settings.tower == "plain"

        gates = torch.ones(UNRATED + 1, width)
        learned = settings.rating_input == "learned"
        self.gates = nn.Parameter(gates if learned else gates * scale.strengths[:, None], learned)
        self.kind_gates = nn.Parameter(torch.ones(n_kinds, width)) if n_kinds else None
        size = EncoderSize(width, hidden, settings.half_lives, settings.blocks, settings.dropout)
        self.encoder = ENCODERS[settings.encoder](size)
        self.contexts = None if context_values is None else ContextEmbedding(context_values, hidden)
        self.gap_gate = GapGate(hidden) if settings.gaps else None
        self.layers = TOWERS[settings.tower](hidden, settings.depth)
        self.norm = nn.Identity() if plain else nn.LayerNorm(hidden)
        # A row's own direction is already a fair user vector, which the tower need only correct.
        shortcut = self.encoder.pools and not plain
        self.shortcut = nn.Parameter(torch.full((width,), 2.0)) if shortcut else None

        self.user_last = BayesianLinear(hidden, width, gain=0.1 if shortcut else 1.0)
        self.item_last = BayesianLinear(width, width, gain=1.0 if plain else 0.0)
        if not plain:
            self.item_last.mean.data.diagonal().fill_(0.3)
        else:
            # With no norm and no skip, p⊙q would start too faint for the head to learn from.
            for layer in (self.user_last.mean, self.item_last.mean):
                layer.data[:, :-1] *= PLAIN_GAIN
            self.encoder.amplify()

        self.head: MatchingHead | CosineHead | None = None
        if settings.head == "cosine":
            self.head = CosineHead()
        elif settings.head != "none":
            concatenate = settings.head == "concatenate"
            self.head = MatchingHead(
                width, settings.attention, concatenate, settings.attention_dropout
            )
            if settings.skip:
                nn.init.zeros_(self.head.output.weight)
            elif not concatenate:
                self.head.lean_to_sum()
        if self.head is not None and objective == "ranking" and settings.loss != "pointwise":
            # These losses are blind to a shift, so Adam would move it by rounding error alone.
            self.head.shift.requires_grad_(False)

    @torch.no_grad()
    def start_against_dislikes(self, scale: RatingScale, min_rating: float) -> None:
        """A gate is slow to change its sign, so those of the lowest ratings start below 0."""
        if self.gates.requires_grad and scale.edges[0] < min_rating:
            below = ((min_rating - scale.edges) / (min_rating - scale.edges[0])).clamp(min=0)
            self.gates[: len(below)] = 1 - (1 - LOWEST_GATE) * below[:, None] ** 2

    @torch.no_grad()
    def start_against_kinds(self, is_against: Tensor) -> None:
        if self.kind_gates is not None:
            self.kind_gates[is_against] = LOWEST_GATE

    def users(
        self,
        window: Window,
        included: Tensor,
        items: ItemVectors,
        weights: Tensor | None = None,
        noise: Noise | None = None,
        gaps: Tensor | None = None,
        contexts: Tensor | None = None,
    ) -> UserVectors:
        """Run the user tower on each view. `window.items` index `items`; `noise` is for dropout."""
        embedded = F.embedding(window.items, items.inputs) * F.embedding(window.levels, self.gates)
        embedded = self._as_events(embedded, window)
        offsets = included.new_zeros(included.shape[:2])
        if self.objective == "rating":
            surprises = self.standardised(window.ratings) - items.biases[window.items]
            surprises = surprises.masked_fill(window.ratings.isnan(), 0)
            offsets = (included @ surprises[..., None])[..., 0] / (included.sum(2) + PSEUDO_RATINGS)
            # Most of an embedding is signed by how much better than usual the user liked it.
            signed = torch.arange(embedded.shape[2], device=embedded.device) % 4 != 3
            embedded = embedded * torch.where(signed, surprises[..., None], 1.0)

        if noise is not None and self.settings.input_dropout:
            embedded = embedded * noise.keep_mask(self.settings.input_dropout, *embedded.shape)
        hidden, pooled = self.encoder(embedded, window, included, noise)
        if self.contexts is not None and contexts is not None:
            hidden = hidden + self.contexts(contexts, noise).to(hidden.dtype)
        if self.gap_gate is not None and gaps is not None:
            hidden = self.gap_gate(hidden, gaps)
        hidden = self.norm(self.layers(hidden))
        if noise is not None and self.settings.dropout:
            hidden = hidden * noise.keep_mask(
                self.settings.dropout, len(hidden), 1, hidden.shape[2]
            )
        vectors = self.user_last(hidden, weights)
        if self.shortcut is not None:
            vectors = vectors + pooled * self.shortcut
        if self.settings.temperature:
            vectors = F.normalize(vectors, dim=-1) / self.settings.temperature
        return UserVectors(vectors, hidden, offsets)

    def _as_events(self, embedded: Tensor, window: Window) -> Tensor:
        if self.kind_gates is not None and window.kinds is not None:
            embedded = embedded * F.embedding(window.kinds, self.kind_gates)
        if window.strengths is not None:
            embedded = embedded * window.strengths.sqrt()[..., None]
        if window.baskets is not None:
            # Each row stands for its basket's mean, so that no encoder finds an order within one.
            together = (window.baskets[:, :, None] == window.baskets[:, None]).float()
            embedded = together / together.sum(2, keepdim=True) @ embedded
        return embedded

    def items(self, items: ItemVectors, weights: Tensor | None = None) -> Tensor:
        vectors = self.item_last(items.hidden, weights) + items.offsets
        return F.normalize(vectors, dim=-1) if self.settings.temperature else vectors

    def standardised(self, ratings: Tensor) -> Tensor:
        return ((ratings - self.mean) / self.spread).nan_to_num()
