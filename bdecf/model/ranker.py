"""The one way from histories to scores, probabilities and lists.

    history → members → a pool of items → a few hundred candidates → features → stack → list

Training, evaluation, `recommend`, `predict` and `explain` all come through here.
Shapes: B users, I items, M members, C items for each user.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.data.timeline import NEXT, Context
from bdecf.members.learner.scorer import weight_uncertainty
from bdecf.model.calibration import Columns, Temperature
from bdecf.model.candidates import Candidates, retrieve, top_and_rest
from bdecf.model.ensemble import LEAST_CANDIDATES, Ensemble
from bdecf.model.migrations.selection import released_sample
from bdecf.model.scores import MemberScores
from bdecf.model.stack import features

DEPTH = 4  # candidates for each place of a list
UNIFORM_SHARE = 0.1  # of the sample that stands for the items beyond the candidates
SUMMED_ITEMS = 1024  # up to which that sample is all of them
MOST_PAIRS = 1 << 16  # that are described at a time


class Prediction(NamedTuple):
    """What the ensemble says of some items. Every field ends in (B, C)."""

    items: np.ndarray
    present: np.ndarray  # false for padding
    score: np.ndarray
    log_scale: np.ndarray  # of a rating's error
    members: np.ndarray  # (M, B, C)

    def take(self, columns: np.ndarray) -> "Prediction":
        n_users, size = self.items.shape
        flat = columns + np.arange(n_users)[:, None] * size
        members = self.members.reshape(len(self.members), -1).take(flat, 1)
        return Prediction(*(x.take(flat) for x in self[:-1]), members)  # type: ignore[call-arg]

    @classmethod
    def join(cls, parts: list["Prediction"]) -> "Prediction":
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate(fields, -1) for fields in zip(*parts, strict=True)))


SortKeys = Callable[[Prediction], np.ndarray]


def first_block(ensemble: Ensemble) -> int:
    """The length up to which a list comes from the first candidates alone."""
    size = max(ensemble.n_candidates, LEAST_CANDIDATES)
    return size // DEPTH if size < ensemble.members.n_items else size


class Ranker:
    """For one batch of users."""

    def __init__(self, ensemble: Ensemble, rows: Interactions, context: Context = NEXT) -> None:
        self.ensemble = ensemble
        self.scored = MemberScores(ensemble.members, rows, context, ensemble.blend)
        self.stacks = ensemble.stacks_for(self.scored.traits)

    def stacked(self, described: np.ndarray) -> np.ndarray:
        """(F, B, C) → (2, B, C), from the stack that suits each user."""
        if len(self.stacks) == 1:
            return self.stacks[0][0](described)
        found = np.empty((2, *described.shape[1:]), np.float32)
        for stack, users in self.stacks:
            found[:, users] = stack(described[:, users])
        return found

    def predict(self, items: np.ndarray, present: np.ndarray | None = None) -> Prediction:
        present = np.ones(items.shape, bool) if present is None else present
        parts, step = [], max(1, MOST_PAIRS // len(items))
        for first in range(0, max(1, items.shape[1]), step):
            own = np.ascontiguousarray(items[:, first : first + step], np.int32)
            described = features(self.scored, own)
            score, log_scale = self.stacked(described)
            score = self.ensemble.calibrator.output(score)
            members = described[: len(self.ensemble.members.names)]
            parts.append(
                Prediction(own, present[:, first : first + step], score, log_scale, members)
            )
        return Prediction.join(parts)

    def columns(self, found: Prediction) -> Columns:
        """The output columns but `probability`."""
        ensemble, scored = self.ensemble, self.scored
        variances, situations = scored.variances(found.items), scored.traits[:, :1].astype(int)
        uncertainty = ensemble.uncertainty(scored.spread(found.members), variances, situations)
        # Learners agree on an item that they never saw only because each gives it the average.
        if not (known := ensemble.members.known_to_learners[found.items]).all():
            most, variance = ensemble.max_uncertainty
            uncertainty = np.where(known, uncertainty, most[situations])
            variances = np.where(known, variances, variance + scored.content_variances(found.items))
        if ensemble.responses is not None:
            uncertainty = ensemble.responses.narrowed(uncertainty, found.items)
        return {
            "score": found.score,
            "uncertainty": uncertainty,
            "weight_uncertainty": weight_uncertainty(variances),
        } | ensemble.calibrator.pair_columns(
            found.score, lambda: ensemble.stack.unit * np.exp(found.log_scale.clip(-5, 5))
        )

    def probability(self, scores: np.ndarray) -> np.ndarray:
        """(B, C) scores → the chance that each item is its user's next. NaN for ratings."""
        if (softmax := self._ranked[2]) is None:
            return np.full_like(scores, np.nan)
        return softmax(scores)

    @property
    def candidates(self) -> Prediction:
        """The most promising of the items that each user may take next, whatever the rules."""
        return self._ranked[0]

    @property
    def catalogue(self) -> tuple[np.ndarray, np.ndarray]:
        """The (B, C) scores and weights of the candidates, and of a sample of all the others."""
        return self._ranked[1]

    def top_k(
        self,
        k: int,
        allowed: np.ndarray | None = None,
        seen: bool = False,
        sort_keys: SortKeys = lambda found: found.score,
        bonus: np.ndarray | None = None,
    ) -> Prediction:
        """The best `k` in order, of the (I,) or (B, I) `allowed` items; if `seen`, users' own too.

        A list grows in blocks, each from twice as many candidates as the last. The blocks do not
        depend on `k`, so a shorter list is the start of a longer one. An (I,) `bonus` that
        `sort_keys` adds to a log probability also counts in the choice of candidates.
        """
        n_items, blocks, done = self.ensemble.members.n_items, [], 0
        size = max(self.ensemble.n_candidates, LEAST_CANDIDATES)
        while True:
            found = self.shortlist(size - done, allowed, seen, bonus)
            stop = min(k, size // DEPTH if size < n_items else n_items)
            keys = np.where(found.present, -sort_keys(found), np.inf)
            blocks.append(found.take(keys.argsort(1, kind="stable")[:, : stop - done]))
            if stop >= min(k, n_items) or not blocks[-1].present[:, -1].any():
                return Prediction.join(blocks)
            listed = blocks[-1]
            allowed = np.ones((len(keys), n_items), bool) & (True if allowed is None else allowed)
            allowed[listed.present.nonzero()[0], listed.items[listed.present]] = False
            size, done = 2 * size, stop

    def shortlist(
        self, count: int, allowed: np.ndarray | None, seen: bool, bonus: np.ndarray | None
    ) -> Prediction:
        """At least `count` candidates under these rules, as in `top_k`, if there are so many."""
        is_plain = allowed is None and bonus is None and not seen  # never so for a later block
        if is_plain and self.ensemble.n_candidates >= min(count, self.ensemble.members.n_items):
            return self.candidates
        retrieved = self.retrieve(count, allowed, seen, bonus)
        return self.predict(retrieved.items, retrieved.weights > 0)

    def retrieve(
        self, count: int, allowed: np.ndarray | None, seen: bool, bonus: np.ndarray | None = None
    ) -> Candidates:
        scored, pool, keys = self.scored, self.scored.pool, self.scored.keys
        if pool.sample is not None:
            pool = scored.pool_for(count, allowed, seen, bonus)
            keys = scored.keys_of(pool)
        keys = keys if bonus is None else keys + pool.of(bonus)
        present = np.ones(keys.shape, bool) if pool.present is None else pool.present
        takeable = (present if seen else pool.weights > 0) & pool.of(scored.members.listable)
        return retrieve(
            scored, pool, keys, takeable if allowed is None else takeable & pool.of(allowed), count
        )

    @cached_property
    def _ranked(self) -> tuple[Prediction, tuple[np.ndarray, np.ndarray], Callable | None]:
        ensemble, scored, members = self.ensemble, self.scored, self.ensemble.members
        calibrator, sampled = ensemble.calibrator, members.config.stack.sampled
        weights = scored.pool.weights * scored.pool.of(members.listable)
        if not isinstance(calibrator, Temperature):
            best = retrieve(scored, scored.pool, scored.keys, weights > 0, ensemble.n_candidates)
            found = self.predict(best.items, best.weights > 0)
            return found, (found.score, best.weights), None
        if members.exact and ensemble.n_candidates < members.n_items:
            best, rest = self._released_candidates(calibrator, weights)
        else:
            count = members.n_items if members.n_items <= SUMMED_ITEMS else sampled
            best, rest = top_and_rest(scored, weights, ensemble.n_candidates, count, UNIFORM_SHARE)
        items, weights = best + rest
        both = self.predict(items, weights > 0)
        found = Prediction(*(field[..., : best.items.shape[1]] for field in both))
        return found, (both.score, weights), calibrator.softmax(both.score, weights, scored.traits)

    def _released_candidates(
        self, calibrator: Temperature, weights: np.ndarray
    ) -> tuple[Candidates, Candidates]:
        """As `top_and_rest`. Formats 1 and 2 drew the rest by the stack's scores without heads."""
        scored, settings = self.scored, self.ensemble.members.config.stack
        best = retrieve(scored, scored.pool, scored.keys, weights > 0, self.ensemble.n_candidates)
        np.put_along_axis(weights, best.items, 0, 1)
        rough = copy(self)
        rough.scored = copy(scored)
        rough.scored.outputs = [replace(own, head=None) for own in scored.outputs]
        scores = rough.predict(np.indices(weights.shape)[1]).score
        chances = calibrator.softmax(scores, weights, scored.traits)(scores) * weights
        return best, Candidates(*released_sample(chances, settings.sampled))
