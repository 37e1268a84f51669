"""Every member's scores for one batch of users, on scales that mean the same for every user.

Scores are normalised over the user's pool, and never over the items that were asked for, so a
pair's score does not depend on the request.
Shapes: B users, M members, C items for each user, P in a pool.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from bdecf.data.contexts import current_contexts
from bdecf.data.dislikes import Dislikes
from bdecf.data.interactions import Interactions
from bdecf.data.keys import pair_keys
from bdecf.data.moments import Situation, moments
from bdecf.data.own_items import OwnItems, own_items
from bdecf.data.timeline import NEXT, Context, last_times
from bdecf.kernels.normalising import add_normalised, normalisers
from bdecf.members.forms import ItemScores, Output, SparseScores, gathered
from bdecf.members.learner.scorer import LearnerOutput
from bdecf.members.query import Query
from bdecf.members.tables import Csr
from bdecf.model.blend import Blend
from bdecf.model.members import Fit, Members
from bdecf.model.objectives import objective_of
from bdecf.model.pair_signals import History
from bdecf.model.pool import Pool
from bdecf.model.retrieval import blocked_items, favourites, retrieved_items

PROBED_ITEMS = 256  # evenly spaced, on which a member that scores only pairs is normalised
Known = Callable[[Fit], np.ndarray]


def member_outputs(
    members: Members, rows: Interactions, context: Context
) -> tuple[np.ndarray, list[Output], Query]:
    """The users' traits, what each fit says of their compact `rows`, and how it was asked."""
    config, shown = members.config, moments(rows, context, members.timeline)
    traits = shown.situations, np.log1p(rows.lengths), shown.told, shown.log_gaps
    read = objective_of(config).for_members(rows)
    returning, contexts = (
        shown.situations == int(Situation.LATER),
        current_contexts(rows, context.values),
    )
    whole = liked = Query(read, shown.times, returning, contexts=contexts)
    if (likes := read.is_liked(config.min_rating)) is not None and not likes.all():
        dislikes = Dislikes.of(read, config.min_rating, config.lowest_rating, config.dislike)
        liked = replace(whole, rows=read.keep(likes), dislikes=dislikes)
    outputs = [fit.score(whole if fit.reads_ratings else liked) for fit in members.fits]
    return np.array(traits, np.float32).T, outputs, whole


class MemberScores:
    def __init__(
        self,
        members: Members,
        rows: Interactions,
        context: Context = NEXT,
        blend: Blend | None = None,
    ) -> None:
        rows = rows.compact()
        if rows.n_items != members.n_items:
            rows = replace(rows, n_items=members.n_items)
        self.members, self.rows = members, rows
        # (B, 4): a user's `Situation`, log history length, whether the gap is known, and its log.
        self.traits, self.outputs, self.query = member_outputs(members, rows, context)
        self.blocked: Csr = blocked_items(rows)
        self._folds = np.full(rows.n_users, len(members.names) / len(members.fits), np.float32)
        self._shares, self._prior = self._blend(blend)
        dense = (x.member for x, y in zip(members.fits, self.outputs, strict=True) if y.dense)
        # Those that can rank by themselves, which a lift over popularity cannot.
        self._dense = [x for x in dense if members.names[x] != members.config.by_context]
        self._by_user: list[np.ndarray] = []  # each fit's normalisers, from the first pool
        self.pool = self.pool_for(None)
        # (B, P): what candidates are chosen by.
        self.keys = self.keys_of(self.pool)

    def pool_for(
        self,
        count: int | None,
        allowed: np.ndarray | None = None,
        seen: bool = False,
        bonus: np.ndarray | None = None,
    ) -> Pool:
        """With `count` of the `allowed` items at least, and if `seen`, of the users' own too."""
        if (sample := self.members.sample) is None:
            return Pool.whole(self.blocked, self.members.n_items)
        blocked = self.blocked.where(self.blocked.columns < 0) if seen else self.blocked
        found = retrieved_items(self.members, self.outputs, blocked, count, allowed, bonus)
        return Pool.sampled(sample, found, self.blocked)

    def keys_of(self, pool: Pool) -> np.ndarray:
        """A blend of the members' cheap scores, or else popularity."""
        members, shares = self.members, self._shares
        keys = np.zeros(pool.weights.shape, np.float32)
        by_content = np.zeros_like(keys) if members.has_cold else None
        for fit, table, known, by_user in self._tables(pool):
            add_normalised(table, known, fit.scale, by_user, shares[fit.member], keys)
            if by_content is not None and fit.member in members.content_members:
                add_normalised(table, known, fit.scale, by_user, self._folds, by_content)
        if self._prior is not None:
            keys += pool.scores(self._prior)
        elif (by_counts := np.count_nonzero(shares[self._dense], axis=0) == 0).any():
            keys += by_counts[:, None] * np.log1p(pool.of(members.item_counts), dtype=np.float32)
        if by_content is not None:  # only content members score a cold item, so they stand for all
            shared = slice(None if pool.sample is None else len(pool.sample.items))
            own, others = by_content[:, shared], keys[:, shared]
            standard = (by_content.T - own.mean(1)) / np.sqrt(own.var(1) + 1e-5)
            keys = np.where(
                pool.of(members.cold), (standard * others.std(1) + others.mean(1)).T, keys
            )
        for items in favourites(members, self.outputs, len(keys)):
            _interleave(keys, pool.columns_of(items), pool.weights > 0)
        return keys

    def tables(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each member whose scores are cheap, and their (B, P) table over the pool."""
        table, fits = np.zeros_like(self.keys), self.members.fits
        folds = len(fits) // len(self.members.names)
        for number, (fit, raw, known, by_user) in enumerate(self._tables(self.pool), 1):
            add_normalised(raw, known, fit.scale, by_user, self._folds, table)
            if not number % folds:
                yield fit.member, table
                table = np.zeros_like(table)

    def at(self, items: np.ndarray, only: int | None = None) -> np.ndarray:
        """(B, C) items → (M, B, C), averaged over the folds. `only` leaves other members at 0."""
        members, known = self.members, _each_once(lambda mask: mask.take(items))
        out = np.zeros((len(members.names), *items.shape), np.float32)
        for fit, output, by_user in zip(members.fits, self.outputs, self._by_user, strict=True):
            if only is not None and fit.member != only:
                continue
            own = out[fit.member]
            add_normalised(
                output.scores.at(items), known(fit), fit.scale, by_user, self._folds, own
            )
            if output.head is not None:
                own += output.head(items) * (known(fit) * self._folds[0])
        return out

    def spread(self, scores: np.ndarray) -> np.ndarray:
        """The standard deviation of the learners' scores: (M, ...) → (...)."""
        if not (learners := self.members.learners):
            return np.zeros(scores.shape[1:], np.float32)
        own = scores[learners]
        own -= own.sum(0) / len(own)
        return np.sqrt(np.square(own, out=own).sum(0) / len(own))

    def variances(self, items: np.ndarray) -> np.ndarray:
        """(B, C): what the learners' posteriors give a score, averaged over them."""
        outputs = (self.outputs[place] for place in self.members.bayesian)
        users = [own.encoded.variances for own in outputs if isinstance(own, LearnerOutput)]
        by_user = np.sum(users, 0)[:, None] / len(users) if users else 0
        return self.members.item_variances[items] + by_user

    def content_variances(self, items: np.ndarray) -> np.ndarray:
        found = [output.variance(items) for output in self.outputs if output.variance is not None]
        return np.mean(found, 0) if found else np.zeros(items.shape, np.float32)

    @property
    def own_items(self) -> OwnItems:
        return self.query.shared(OwnItems, lambda: own_items(self.rows))

    @cached_property
    def history(self) -> History:
        """As of the data's end for a later visit, which may come at any time before the next."""
        signals, timeline, query = self.members.signals, self.members.timeline, self.query
        assert signals is not None and timeline is not None
        now = last_times(self.rows)
        now = np.where(query.returning | np.isnan(now), np.fmax(now, timeline.end), now)
        return History(self.rows, now, signals, timeline)

    @cached_property
    def own_features(self) -> tuple[np.ndarray, np.ndarray]:
        """The users' own pairs' keys, and their features. The last stand for any other pair."""
        own = self.own_items
        table = own.features
        if self.members.signals is not None:
            table = np.hstack([table, self.history.rhythm(own)])
        return np.append(pair_keys(own.users, own.items), -1), np.pad(table, ((0, 1), (0, 0)))

    @cached_property
    def phases(self) -> np.ndarray:
        """(B, 1): varies a user's sample of items. It stays as their history grows."""
        lengths, firsts = self.rows.lengths, np.append(self.rows.items, 0)[self.rows.starts]
        return (self.members.lots[firsts] * (lengths > 0))[:, None]

    def _blend(self, blend: Blend | None) -> tuple[np.ndarray, ItemScores | None]:
        """With the weights for each of a member's fits."""
        if blend is not None:
            weights, prior = blend(self.traits)
            return np.ascontiguousarray(weights * self._folds, np.float32), prior
        share = 1 / max(1, sum(output.dense for output in self.outputs))
        return np.full((len(self.members.names), self.rows.n_users), share, np.float32), None

    def _tables(self, pool: Pool) -> Iterator[tuple[Fit, np.ndarray, np.ndarray, np.ndarray]]:
        """Each cheap fit, its raw scores, the items that it knows, and its normalisers."""
        known = _each_once(pool.of)
        for place, (fit, output) in enumerate(zip(self.members.fits, self.outputs, strict=True)):
            is_first = place == len(self._by_user)
            if output.dense:
                table = pool.scores(output.scores)
                if is_first:
                    self._by_user.append(normalisers(table, pool.weights, known(fit), fit.scale))
                yield fit, table, known(fit), self._by_user[place]
            elif is_first:
                self._by_user.append(self._probed(fit, output))

    def _probed(self, fit: Fit, output: Output) -> np.ndarray:
        known = np.flatnonzero(fit.knows).astype(np.int32)
        probes = known[:: -(-len(known) // PROBED_ITEMS)]
        weights = ~self.is_blocked(np.tile(probes, (self.rows.n_users, 1)))
        weights = weights * np.float32(len(known) / len(probes))
        return normalisers(output.scores.among(probes), weights, fit.knows[probes][None], fit.scale)

    def is_blocked(self, items: np.ndarray) -> np.ndarray:
        """(B, C) bool: the user has the item, and cannot take it again."""
        return SparseScores(self.blocked, self.members.n_items).at(items) > 0


def _each_once(function: Callable[[np.ndarray], np.ndarray]) -> Known:
    """Of a fit's `knows`, which most fits share."""
    found: dict[int, np.ndarray] = {}

    def of(fit: Fit) -> np.ndarray:
        if (key := id(fit.knows)) not in found:
            found[key] = function(fit.knows)
        return found[key]

    return of


def _interleave(keys: np.ndarray, columns: np.ndarray, takeable: np.ndarray) -> None:
    """Raise the key of a user's n-th favourite, in `columns`, to their n-th highest key."""
    columns = columns[:, : keys.shape[1]]
    highest = np.where(takeable, keys, -np.inf)
    highest.partition(-columns.shape[1], 1)
    highest = np.sort(highest[:, -columns.shape[1] :], 1)[:, ::-1]
    users, ranks = (columns >= 0).nonzero()
    raised = np.maximum(gathered(keys, columns), highest)
    keys[users, columns[users, ranks]] = raised[users, ranks]
