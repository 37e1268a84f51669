"""All members side by side, judging the same users on comparable scales.

Shapes: B users, I items, M members, P pairs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.members.kinds import KINDS, make_scorer, reads_content
from bdecf.members.protocol import Scorer, Scores, Weights
from bdecf.members.tensors import CPU, to_state
from bdecf.nn.noise import Noise

# Users are read in batches of about this many (user, item) cells for each member.
BATCH_CELLS = 1 << 19


class FittedScorer(NamedTuple):
    """One fit of one member, and the items of today's catalogue that it has an opinion on."""

    scorer: Scorer
    knows: Tensor
    strangers: Tensor  # the other items, by number


class FittedMembers:
    """The members' fits. It travels as plain arrays, and builds its scorers where it is used."""

    def __init__(
        self, config: Config, fits: dict[str, list[Weights]], item_counts: np.ndarray
    ) -> None:
        self.config, self.item_counts, self.device = config, item_counts, CPU
        self.fits = {name: fits[name] for name in config.members}
        members = list(config.members.values())
        self.learners = [m for m, member in enumerate(members) if member.kind == "bayesian"]
        self.readers = [m for m, member in enumerate(members) if reads_content(member)]

    def __reduce__(self) -> tuple[Any, ...]:
        return FittedMembers, (self.config, self.fits, self.item_counts)

    def to(self, device: torch.device) -> Self:
        if device != self.device:
            self.__dict__ = FittedMembers(self.config, self.fits, self.item_counts).__dict__
            self.device = device
        return self

    @property
    def n_items(self) -> int:
        return len(self.item_counts)

    @cached_property
    def counts(self) -> Tensor:
        return torch.tensor(self.item_counts, dtype=torch.float32, device=self.device)

    @cached_property
    def seats(self) -> list[list[FittedScorer]]:
        def seat(name: str, weights: Weights) -> FittedScorer:
            member = self.config.members[name]
            scorer = make_scorer(member, to_state(weights), self.config.objective, self.device)
            knows = F.pad(scorer.knows, (0, self.n_items - len(scorer.knows)))
            if not reads_content(member):
                knows = knows & (self.counts > 0)
            return FittedScorer(scorer, knows, (~knows).nonzero()[:, 0])

        return [[seat(name, weights) for weights in fits] for name, fits in self.fits.items()]

    @cached_property
    def met(self) -> Tensor:
        """(I,) the items that some learner has seen a rating of."""
        seats = [seat for member in self.learners for seat in self.seats[member]]
        return torch.stack([seat.knows for seat in seats]).any(0) if seats else self.counts > 0

    @cached_property
    def cold(self) -> Tensor:
        """(I,) the items that are known by their text alone."""
        has_text = torch.zeros(self.n_items, dtype=torch.bool, device=self.device)
        for member in self.readers:
            has_text |= self.seats[member][0].knows
        return has_text & (self.counts == 0)

    def batches(self, n_users: int) -> Iterator[slice]:
        size = int(np.clip(BATCH_CELLS // self.n_items, 16, 128))
        return (slice(first, min(first + size, n_users)) for first in range(0, n_users, size))

    def read(self, rows: Interactions, noise: Noise | None = None) -> "MemberScores":
        rows = replace(rows.compact(), n_items=self.n_items)
        unseen = torch.ones(rows.n_users, self.n_items, dtype=torch.bool, device=self.device)
        unseen[rows.entries()[0], rows.items.astype(np.int64)] = False
        successes = rows.successes(self.config.min_rating)
        opinions = []
        for member, seats in zip(self.config.members.values(), self.seats, strict=True):
            shown = rows if KINDS[member.kind].reads_ratings else successes
            opinions.append([_comparable(seat, shown, unseen, noise) for seat in seats])
        return MemberScores(self, rows, unseen, opinions)


def _comparable(
    seat: FittedScorer, rows: Interactions, unseen: Tensor, noise: Noise | None
) -> Scores:
    """A fit's opinion, normalised over the user's unseen items and never over a given list.

    An item that the fit does not know gets the user's average score.
    """
    n_known = len(seat.scorer.knows)
    if n_known < rows.n_items:
        rows = replace(rows.keep(rows.items < n_known), n_items=n_known)
    opinion = seat.scorer.read(rows, noise)
    scores = opinion.catalogue
    if n_known < unseen.shape[1]:
        scores = F.pad(scores, (0, unseen.shape[1] - n_known))

    # The tiny weight on seen items matters only to a user who has seen them all.
    weights = torch.where(unseen, seat.knows.float(), seat.knows * 1e-20)
    total = weights.sum(1, keepdim=True).clamp(min=1e-30)
    mean = torch.linalg.vecdot(scores, weights)[:, None] / total
    scores[:, seat.strangers] = mean
    if seat.scorer.scale == "log-softmax":
        scores -= scores.amax(1, keepdim=True)
        # The floor keeps exp away from denormals, which are very slow.
        mass = torch.linalg.vecdot(scores.clamp(min=-40).exp_(), weights)
        scores -= mass.clamp(min=1e-30).log()[:, None]
    elif seat.scorer.scale == "z-score":
        scores -= mean
        deviation = (torch.linalg.vecdot(scores.square(), weights)[:, None] / total).sqrt()
        # Linear models' scores have a long tail, which this brings close to log-odds.
        scores = scores.div_(deviation + 1e-6).clamp_(-1e3, 1e3)
        scores = (scores.square().add_(1).sqrt_() + scores.abs()).log_().copysign_(scores)
    return replace(opinion, catalogue=scores)


@dataclass(frozen=True, eq=False)
class MemberScores:
    """The fitted's view of one batch of users. Pairs are given as two aligned (P,) vectors."""

    fitted: FittedMembers
    rows: Interactions
    unseen: Tensor  # (B, I)
    opinions: list[list[Scores]]  # by member, then fold

    def catalogue(self, member: int) -> Tensor:
        """(B, I): the part of one member's score that is cheap enough for every item."""
        return _mean([opinion.catalogue for opinion in self.opinions[member]])

    @cached_property
    def retrieval_keys(self) -> Tensor:
        """(B, I): what shortlists are drawn by. This is the members' mean, but for cold items,
        where the few members with an opinion speak for all."""
        keys = _mean([self.catalogue(member) for member in range(len(self.opinions))])
        if not self.fitted.readers:
            return keys
        by_text = _mean([self.catalogue(member) for member in self.fitted.readers])
        deviation, mean = torch.std_mean(keys, 1, correction=0, keepdim=True)
        by_text = F.layer_norm(by_text, by_text.shape[1:]) * deviation + mean
        return torch.where(self.fitted.cold, by_text, keys)

    def member_scores(self, member: int, users: Tensor, items: Tensor) -> Tensor:
        scores = []
        for seat, opinion in zip(self.fitted.seats[member], self.opinions[member], strict=True):
            score = opinion.catalogue[users, items]
            if opinion.residual is not None:
                inside = items.clamp(max=len(seat.scorer.knows) - 1)
                score += opinion.residual(users, inside) * seat.knows[items]
            scores.append(score)
        return _mean(scores)

    def scores(self, users: Tensor, items: Tensor) -> Tensor:
        """(P, M): each member's score, averaged over its folds."""
        members = range(len(self.opinions))
        return torch.stack([self.member_scores(member, users, items) for member in members], 1)

    def spread(self, scores: Tensor) -> Tensor:
        """The standard deviation of the Bayesian members' scores: (P, M) → (P,)."""
        if not (self.fitted.learners and len(scores)):
            return scores.new_zeros(len(scores))
        return scores[:, self.fitted.learners].std(1, correction=0)

    def variance(self, members: list[int], users: Tensor, items: Tensor) -> Tensor:
        """(P,): the variance that these members' posteriors give a score, averaged over them."""
        variances = [
            opinion.variance(users, items.clamp(max=len(seat.scorer.knows) - 1))
            for member in members
            for seat, opinion in zip(self.fitted.seats[member], self.opinions[member], strict=True)
            if opinion.variance is not None
        ]
        return _mean(variances) if variances else self.fitted.counts.new_zeros(len(users))


def _mean(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else sum(tensors[1:], tensors[0]) / len(tensors)
