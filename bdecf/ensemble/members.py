"""All members side by side, scoring the same users on comparable scales.

Shapes: B users, I items, M members, P pairs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bdecf.config.run import Config
from bdecf.data.dislikes import Dislikes
from bdecf.data.interactions import Interactions
from bdecf.data.moments import Moments, Situation, moments
from bdecf.data.own_items import OWN_FEATURES, own_items
from bdecf.data.timeline import NEXT, Context, Timeline
from bdecf.ensemble.normalising import normalised
from bdecf.members.kinds import find_kind, make_scorer, reads_content
from bdecf.members.learner.scorer import LearnerScorer
from bdecf.members.protocol import Query, Scorer, Scores, Weights
from bdecf.members.tensors import CPU, to_device, to_state
from bdecf.nn.noise import Noise
from bdecf.objectives import objective_of

# Users are scored in batches of about this many (user, item) cells for each member.
BATCH_CELLS = 1 << 19
ALL = slice(None)


class FittedScorer(NamedTuple):
    """One fit of one member, and the items of today's catalogue that it can score."""

    scorer: Scorer
    knows: Tensor  # (I,) bool
    unknown: Tensor  # the other items, by number


class OnDevice(NamedTuple):
    """What `FittedMembers` builds from its arrays, on the device that it scores on."""

    scorers: list[list[FittedScorer]]  # by member, then fold
    counts: Tensor  # (I,) training ratings
    known_to_learners: Tensor  # (I,) bool
    cold: Tensor  # (I,) bool: known by their text alone
    # The learners' variance with no evidence at all. None if their variance does not follow it.
    prior_variance: Tensor | None


class FittedMembers:
    """The members' fits. They travel as plain arrays, and become scorers where they are used."""

    def __init__(
        self,
        config: Config,
        fits: dict[str, list[Weights]],
        item_counts: np.ndarray,
        timeline: Timeline | None = None,
    ) -> None:
        self.config, self.item_counts, self.device = config, item_counts, CPU
        self.timeline = timeline
        self.fits = {name: fits[name] for name in config.members}
        members = list(config.members.values())
        self.learners = [m for m, member in enumerate(members) if member.kind == "bayesian"]
        self.content_members = [m for m, member in enumerate(members) if reads_content(member)]
        self._on_device: OnDevice | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return FittedMembers, (self.config, self.fits, self.item_counts, self.timeline)

    def to(self, device: torch.device) -> Self:
        if device != self.device:
            self.device, self._on_device = device, None
        return self

    @property
    def n_items(self) -> int:
        return len(self.item_counts)

    @property
    def on_device(self) -> OnDevice:
        if self._on_device is None:
            self._on_device = self._build()
        return self._on_device

    def batches(self, n_users: int) -> Iterator[slice]:
        size = int(np.clip(BATCH_CELLS // self.n_items, 16, 128))
        return (slice(first, min(first + size, n_users)) for first in range(0, n_users, size))

    def score(
        self, rows: Interactions, context: Context = NEXT, noise: Noise | None = None
    ) -> "MemberScores":
        rows = replace(rows.compact(), n_items=self.n_items)
        read = objective_of(self.config).for_members(rows)
        shown, config = moments(rows, context, self.timeline), self.config
        whole = Query(read, shown.times, shown.situations == Situation.LATER, noise)
        dislikes = Dislikes.of(read, config.min_rating, config.lowest_rating, config.dislike)
        liked = replace(whole, rows=read.liked(config.min_rating), dislikes=dislikes)
        scorers, raw = self.on_device.scorers, []
        for member, fits in zip(config.members.values(), scorers, strict=True):
            query = whole if find_kind(member.kind).reads_ratings else liked
            raw += [_score(fit, query) for fit in fits]

        traits = shown.situations, np.log1p(rows.lengths), shown.told, shown.log_gaps
        sizes = rows.lengths, rows.rating_deviations()
        columns = np.stack([*traits, *sizes], 1).astype(np.float32)
        moved, (unseen, of_users) = _with_tables_on(
            self.device, raw, ~rows.taken() | config.repeats, columns
        )
        scores = [
            [normalised(next(moved), x.scorer.scale, x.knows, x.unknown, unseen) for x in fits]
            for fits in scorers
        ]
        return MemberScores(self, rows, context, shown, unseen, scores, *of_users.split([4, 2], 1))

    def _build(self) -> OnDevice:
        counts = torch.tensor(self.item_counts, dtype=torch.float32, device=self.device)
        rated = counts > 0

        def build(name: str, weights: Weights) -> FittedScorer:
            member = self.config.members[name]
            scorer = make_scorer(member, to_state(weights), self.config.objective, self.device)
            knows = F.pad(scorer.knows, (0, self.n_items - len(scorer.knows)))
            if not reads_content(member):
                knows = knows & rated
            return FittedScorer(scorer, knows, (~knows).nonzero()[:, 0])

        def known_to(members: list[int], otherwise: Tensor) -> Tensor:
            masks = [fit.knows for member in members for fit in scorers[member]]
            return torch.stack(masks).any(0) if masks else otherwise

        scorers = [[build(name, weights) for weights in fits] for name, fits in self.fits.items()]
        cold = known_to(self.content_members, rated) & ~rated
        learners = (cast("LearnerScorer", fit.scorer) for m in self.learners for fit in scorers[m])
        priors = [x.evidence.prior_variance for x in learners if x.evidence is not None]
        prior = _mean(priors) if priors else None
        return OnDevice(scorers, counts, known_to(self.learners, rated), cold, prior)


def _score(fit: FittedScorer, query: Query) -> Scores:
    """Items may have joined the catalogue since the fit, and it is shown none of them."""
    rows, n_fitted = query.rows, len(fit.scorer.knows)
    if n_fitted < rows.n_items:
        query = replace(query, rows=replace(rows.keep(rows.items < n_fitted), n_items=n_fitted))
    return fit.scorer.score(query)


def _with_tables_on(
    device: torch.device, scores: list[Scores], *arrays: np.ndarray
) -> tuple[Iterator[Scores], list[Tensor]]:
    """The tables that members left on the host go to the device in one copy, with the arrays."""
    left = [
        (at, name, table.numpy())
        for at, own in enumerate(scores)
        for name, table in (("catalogue", own.catalogue), ("top", own.top))
        if table is not None and table.is_cpu and device != CPU
    ]
    moved = to_device(device, *(table for *_, table in left), *arrays)
    for (at, name, _), table in zip(left, moved, strict=False):
        scores[at] = replace(scores[at], **{name: table})
    return iter(scores), moved[len(left) :]


@dataclass(frozen=True, eq=False)
class MemberScores:
    """Every member's scores for one batch of users. Pairs are two aligned (P,) vectors."""

    fitted: FittedMembers
    rows: Interactions
    context: Context
    moments: Moments
    unseen: Tensor  # (B, I): the items that a user may take next, which with repeats is all
    scores: list[list[Scores]]  # by member, then fold
    # (B, 4): a user's `Situation`, log row length, whether the gap is known, and its log.
    traits: Tensor
    row_sizes: Tensor  # (B, 2): a row's length, and its ratings' spread

    @cached_property
    def dense(self) -> list[int]:
        """The members that score the whole catalogue."""
        return [m for m, fits in enumerate(self.scores) if fits[0].catalogue is not None]

    @cached_property
    def listable(self) -> Tensor:
        """(B, I): unseen items of which something is known, from training rows or from text."""
        items = self.fitted.on_device
        return self.unseen & ((items.counts > 0) | items.cold)

    @cached_property
    def row_features(self) -> Tensor:
        """(B, 2): the logs of a row's length and of its ratings' spread."""
        lengths, deviations = self.row_sizes.T.contiguous()
        return torch.stack([lengths.clamp(min=1).log(), deviations.log1p()], 1)

    @cached_property
    def own(self) -> Tensor:
        """(B, I, F): how often and how lately a user took an item; 0 if they never did."""
        users, items, values = to_device(self.unseen.device, *own_items(self.rows))
        return values.new_zeros(*self.unseen.shape, OWN_FEATURES).index_put_((users, items), values)

    def catalogue(self, member: int, users: slice = ALL) -> Tensor:
        """(B, I): the part of a dense member's score that is cheap enough for every item."""
        tables = (fit.catalogue for fit in self.scores[member])
        return _mean([table[users] for table in tables if table is not None])

    @cached_property
    def retrieval_keys(self) -> Tensor:
        """(B, I): what shortlists are drawn by. This is the dense members' mean, or popularity."""
        keys = self.fitted.on_device.counts.log1p().expand_as(self.unseen)
        if self.dense:
            keys = _mean([self.catalogue(member) for member in self.dense])
        if readers := [member for member in self.fitted.content_members if member in self.dense]:
            # Only these can score a cold item, so they stand in for all.
            by_text = _mean([self.catalogue(member) for member in readers])
            deviation, mean = torch.std_mean(keys, 1, correction=0, keepdim=True)
            by_text = F.layer_norm(by_text, by_text.shape[1:]) * deviation + mean
            keys = torch.where(self.fitted.on_device.cold, by_text, keys)
        for offered in (fit.top for fits in self.scores for fit in fits if fit.top is not None):
            keys = _interleaved(keys, offered, self.unseen)
        return keys

    def of_member(self, member: int, users: Tensor, items: Tensor) -> Tensor:
        """(P,): one member's scores, averaged over its folds."""
        by_fold = []
        for fit, scores in self._fits(member):
            if scores.catalogue is None:
                assert scores.pairs is not None
                by_fold.append(scores.pairs(users, items))
                continue
            score = scores.catalogue[users, items]
            if scores.pairs is not None:
                inside = items.clamp(max=len(fit.scorer.knows) - 1)
                score += scores.pairs(users, inside) * fit.knows[items]
            by_fold.append(score)
        return _mean(by_fold)

    def pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """(P, M): every member's scores."""
        members = range(len(self.scores))
        return torch.stack([self.of_member(member, users, items) for member in members], 1)

    def without_pairs(self, users: slice = ALL) -> Tensor:
        """(B, I, M): every member's scores, less the part that is too costly for every item."""
        zeros = torch.zeros_like(self.unseen[users], dtype=torch.float32)
        members = range(len(self.scores))
        tables = [self.catalogue(m, users) if m in self.dense else zeros for m in members]
        return torch.stack(tables).movedim(0, 2)  # interleaving the tables would be far slower

    def spread(self, scores: Tensor) -> Tensor:
        """The standard deviation of the Bayesian members' scores: (..., M) → (...)."""
        if not (self.fitted.learners and len(scores)):
            return scores.new_zeros(scores.shape[:-1])
        learners = torch.stack([scores[..., member] for member in self.fitted.learners])
        # Tensor.std is many times slower over so short an axis.
        return (learners - learners.mean(0)).square_().mean(0).sqrt_()

    def variance(self, members: list[int], users: Tensor, items: Tensor) -> Tensor:
        """(P,): the variance that these members' posteriors give a score, averaged over them."""
        variances = [
            scores.variance(users, items.clamp(max=len(fit.scorer.knows) - 1))
            for member in members
            for fit, scores in self._fits(member)
            if scores.variance is not None
        ]
        return _mean(variances) if variances else torch.zeros(len(users), device=users.device)

    def _fits(self, member: int) -> Iterator[tuple[FittedScorer, Scores]]:
        return zip(self.fitted.on_device.scorers[member], self.scores[member], strict=True)


def _interleaved(keys: Tensor, offered: Tensor, unseen: Tensor) -> Tensor:
    """The keys, with the n-th item that a member offers raised to the user's n-th highest key."""
    offered = offered[:, : keys.shape[1]]
    raised = keys.masked_fill(~unseen, -torch.inf).topk(offered.shape[1]).values
    raised = raised.masked_fill(offered < 0, -torch.inf)
    return keys.scatter_reduce(1, offered.clamp(min=0), raised, "amax")


def _mean(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else sum(tensors[1:], tensors[0]) / len(tensors)
