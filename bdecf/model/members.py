"""All the members' fits side by side, and what follows from them for the whole catalogue."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bdecf.config.run import Config
from bdecf.data.timeline import Timeline
from bdecf.kernels.normalising import SCALES
from bdecf.members.forms import NARROW_CATALOGUE, DotProducts, Eligible, ItemScores, Output, Shared
from bdecf.members.kinds import find_kind, make_scorer, reads_content
from bdecf.members.learner.scorer import LearnerScorer
from bdecf.members.protocol import ArrayScorer
from bdecf.members.query import Query
from bdecf.members.tables import Weights
from bdecf.model.index import Index
from bdecf.model.item_signals import ItemSignals
from bdecf.model.merged_learners import MergedLearners
from bdecf.model.pool import ItemSample, item_lots

BATCH_CELLS, BATCH_USERS = 1 << 19, 64  # the most users × items, and users, at a time
NEWEST_ITEMS = 64
OfItems = Callable[[np.ndarray], np.ndarray]


class Fit(NamedTuple):
    """One member's fit to one fold."""

    member: int
    scorer: ArrayScorer
    knows: np.ndarray  # (I,) bool: the items of today's catalogue that it can score
    scale: int
    reads_ratings: bool

    def score(self, query: Query) -> Output:
        """Items may have joined the catalogue since the fit, and it is shown none of them."""
        rows, size = query.rows, len(self.scorer.knows)
        if size == rows.n_items:
            return self.scorer.score(query)

        def narrowed() -> Query:
            return replace(query, rows=replace(rows.keep(rows.items < size), n_items=size))

        output = self.scorer.score(query.shared(("items", size), narrowed))
        head, variance = _within(output.head, size), _within(output.variance, size)
        scores = Padded(output.scores, rows.n_items)
        return replace(output, scores=scores, head=head, variance=variance)


def _within(function: OfItems | None, size: int) -> OfItems | None:
    return None if function is None else lambda items: function(np.minimum(items, size - 1))


class Padded(ItemScores):
    """Over a catalogue that has grown. The scores of the new items mean nothing."""

    def __init__(self, scores: ItemScores, n_items: int) -> None:
        self.scores, self.n_users, self.n_items = scores, scores.n_users, n_items

    @property
    def dots(self) -> DotProducts | None:
        return self.scores.dots

    def at(self, items: np.ndarray) -> np.ndarray:
        return self.scores.at(np.minimum(items, self.scores.n_items - 1))

    def among(self, items: Shared) -> np.ndarray:
        if not isinstance(items, slice):
            return self.scores.among(np.minimum(items, self.scores.n_items - 1))
        added = self.n_items - self.scores.n_items
        return np.pad(self.scores.among(slice(None)), ((0, 0), (0, added)))[:, items]

    def top(self, count: int, eligible: Eligible) -> np.ndarray:
        return self.scores.top(count, eligible)


@dataclass(frozen=True, eq=False)
class Members:
    """The fits travel as plain arrays, and become scorers where they are used."""

    config: Config
    weights: dict[str, list[Weights]]  # by member, then fold
    item_counts: np.ndarray  # (I,) training interactions
    timeline: Timeline | None = None
    # The pool is the whole catalogue, and candidates are chosen, as in formats 1 and 2.
    exact: bool = False
    indexes: dict[str, Index] = field(default_factory=dict)  # by the name of what they search
    device: str = "cpu"  # for plug-ins
    signals: ItemSignals | None = None  # if the log was replayed

    def __reduce__(self) -> tuple[Any, ...]:
        return Members, tuple(getattr(self, own.name) for own in fields(self))

    def recounted(self, **counts: Any) -> "Members":
        """With other counts, perhaps of more items. What follows from the fits alone is shared."""
        members = replace(self, **counts)
        vars(members).update(_scorers=self._scorers)
        if self.sample is not None:
            vars(members).update(merged_learners=self.merged_learners)
        return members

    def on(self, device: str) -> "Members":
        """Only plug-ins can use it, so the scorers are built again only if there is one."""
        kinds = (find_kind(member.kind) for member in self.config.members.values())
        if device == self.device or all(kind.arrays for kind in kinds):
            return self
        return replace(self, device=device)

    @property
    def n_items(self) -> int:
        return len(self.item_counts)

    @cached_property
    def names(self) -> list[str]:
        return list(self.config.members)

    @cached_property
    def learners(self) -> list[int]:
        return [m for m, name in enumerate(self.names) if name in self.config.learners]

    @cached_property
    def content_members(self) -> list[int]:
        return [m for m, own in enumerate(self.config.members.values()) if reads_content(own)]

    @cached_property
    def fits(self) -> list[Fit]:
        """By member, then fold. Those that know the same items share one mask."""
        fits, masks = [], dict[bytes, np.ndarray]()
        for number, (name, member) in enumerate(self.config.members.items()):
            for scorer in self._scorers[name]:
                knows = np.pad(scorer.knows, (0, self.n_items - len(scorer.knows)))
                knows &= (self.item_counts > 0) | reads_content(member)
                knows = masks.setdefault(knows.tobytes(), knows)
                reads_ratings = find_kind(member.kind).reads_ratings
                fits.append(Fit(number, scorer, knows, SCALES[scorer.scale], reads_ratings))
        return fits

    @cached_property
    def _scorers(self) -> dict[str, list[ArrayScorer]]:
        objective = self.config.objective
        return {
            name: [make_scorer(member, x, objective, self.device) for x in self.weights[name]]
            for name, member in self.config.members.items()
        }

    @cached_property
    def cold(self) -> np.ndarray:
        """(I,) bool: known by their text or features alone."""
        if not self.content_members or self.item_counts.all():
            return np.zeros(self.n_items, bool)
        return self._known_to(self.content_members) & (self.item_counts == 0)

    @cached_property
    def has_cold(self) -> bool:
        return bool(self.cold.any())

    @cached_property
    def listable(self) -> np.ndarray:
        return (self.item_counts > 0) | self.cold

    @cached_property
    def known_to_learners(self) -> np.ndarray:
        return self._known_to(self.learners) if self.learners else self.item_counts > 0

    @cached_property
    def log_counts(self) -> np.ndarray:
        return np.log(np.maximum(self.item_counts, 1), dtype=np.float32)

    @cached_property
    def by_popularity(self) -> np.ndarray:
        order = np.argsort(-self.item_counts, kind="stable").astype(np.int32)
        return order[self.listable[order]]

    @cached_property
    def newest(self) -> np.ndarray:
        """A few of the items that can be listed: those that came last, or else the rarest."""
        items = self.by_popularity[::-1]
        if self.signals is not None:
            items = items[np.argsort(-self.signals.born[self.signals.places(items)], kind="stable")]
        return items[:NEWEST_ITEMS].copy()

    @cached_property
    def lots(self) -> np.ndarray:
        return item_lots(self.n_items, "rest")

    @cached_property
    def bayesian(self) -> dict[int, LearnerScorer]:
        """The learners' fits that have a posterior, by their place in `fits`."""
        scorers = {place: fit.scorer for place, fit in enumerate(self.fits)}
        return {
            at: x for at, x in scorers.items() if isinstance(x, LearnerScorer) and x.is_bayesian
        }

    @cached_property
    def item_variances(self) -> np.ndarray:
        """(I,): the items' side of a score's variance, averaged over `bayesian`."""
        total = np.zeros(self.n_items, np.float32)
        for scorer in self.bayesian.values():
            total[: len(scorer.knows)] += scorer.item_variances / len(self.bayesian)
        return total

    @cached_property
    def prior_variance(self) -> float | None:
        """The learners' variance with no evidence. None if their variance does not follow it."""
        priors = [x.prior_variance for x in self.bayesian.values() if x.prior_variance is not None]
        return float(np.mean(priors)) if priors else None

    @cached_property
    def sample(self) -> ItemSample | None:
        """The items that stand for a wide catalogue. None where every item is scored."""
        is_wide = self.n_items > NARROW_CATALOGUE or self.indexes
        if self.exact or not (is_wide and self.config.stack.shortlist):
            return None
        importance = [self.listable, self.item_counts**0.75]
        if self.signals is not None:
            shares = self.signals.column("share 1", np.arange(self.n_items))
            importance.append(np.exp(shares) * self.listable)
        elif self.config.trending is not None:
            forecast = self.weights[self.config.trending][0]["forecasts"][-1]
            shares = np.exp(forecast - forecast.max())
            importance.append(np.pad(shares, (0, self.n_items - len(shares))) * self.listable)
        return ItemSample.draw(
            np.sum([x / x.sum() for x in importance], 0), item_lots(self.n_items, "pool")
        )

    @cached_property
    def merged_learners(self) -> MergedLearners | None:
        """The first fold's, as one table to retrieve by."""
        firsts = {fit.member: (at, fit.scorer) for at, fit in reversed(list(enumerate(self.fits)))}
        own = {
            at: scorer
            for at, scorer in sorted(firsts.values(), key=lambda pair: pair[0])
            if isinstance(scorer, LearnerScorer) and scorer.settings.skip
        }
        return MergedLearners(own, self.item_counts, self.lots) if own else None

    def batches(self, n_users: int, masked: bool = False) -> list[slice]:
        """If `masked`, each user will have a mask over the catalogue."""
        size = BATCH_USERS
        if masked or self.sample is None:
            size = min(size, max(1, BATCH_CELLS // self.n_items))
        return [slice(first, min(first + size, n_users)) for first in range(0, n_users, size)]

    def _known_to(self, members: list[int]) -> np.ndarray:
        return np.any([fit.knows for fit in self.fits if fit.member in members], 0)
