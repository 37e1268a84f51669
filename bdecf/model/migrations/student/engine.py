"""An export as `bdecf.serving` sees it: lists, scores and similar items."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from bdecf.errors import InputError
from bdecf.members.learner.scorer import weight_uncertainty
from bdecf.model.calibration import UNKNOWN_ITEM_SCORE
from bdecf.model.migrations.student.scoring import Scored, Student
from bdecf.model.migrations.student.shares import ExportExplainer
from bdecf.model.migrations.student.users import UserEncoder
from bdecf.model.similarity import Space, mean_cosines
from bdecf.model.visits import Visits
from bdecf.serving.audience import Audience
from bdecf.serving.caps import capped
from bdecf.serving.engine import Columns, stranger_scores
from bdecf.serving.known import Known
from bdecf.serving.lists import Listed, Lists
from bdecf.serving.rules import Request

BATCH_CELLS, MOST_USERS = 1 << 19, 128  # users × items at a time
PAIRS_AT_A_TIME = 1 << 15
REORDERED = 100  # the places of a list among which caution chooses


@dataclass(frozen=True, eq=False)
class Export:
    """An `Engine`."""

    known: Known
    student: Student
    encode: UserEncoder

    def __str__(self) -> str:
        return "exported"

    @property
    def explainer(self) -> ExportExplainer:
        return ExportExplainer(self.student, self.score, self.pairs)

    def batches(self, n_users: int) -> Iterator[slice]:
        size = min(max(1, BATCH_CELLS // len(self.known.items)), MOST_USERS)
        return (slice(first, min(first + size, n_users)) for first in range(0, n_users, size))

    def score(self, audience: Audience) -> Scored:
        return Scored(self.student, self.encode(audience.rows, audience.context, audience.stored))

    def lists(self, audience: Audience, request: Request) -> Iterator[Lists]:
        if not len(audience):
            nothing = np.empty(0, int)
            chances = dict.fromkeys(("probability", "visit_probability"), np.empty(0, np.float32))
            columns = self.unknown_pairs(nothing) | chances
            yield Lists(audience, Listed(nothing, nothing, nothing, columns))
        for batch in self.batches(len(audience)):
            users, own = audience.select(batch), request.select(batch)
            parts = [(at, self._lists(part, own.select(at))) for at, part in users.parts()]
            yield Lists.of_parts(users, parts)

    def pairs(self, audience: Audience, users: np.ndarray, items: np.ndarray) -> Columns:
        columns = self.unknown_pairs(items)
        ranks = np.arange(len(users)) - users.searchsorted(users)
        for batch in self.batches(len(audience)):
            scored = self.score(audience.select(batch))
            own = np.arange(*users.searchsorted([batch.start, batch.stop]))
            width = PAIRS_AT_A_TIME // (batch.stop - batch.start)
            for part in np.unique(ranks[own] // width):
                chosen = own[ranks[own] // width == part]
                cells = users[chosen] - batch.start, ranks[chosen] % width
                table = np.zeros((batch.stop - batch.start, cells[1].max() + 1), int)
                table[cells] = items[chosen]
                for name, values in self._columns(scored, table).items():
                    columns[name][chosen] = values[cells]
        return columns

    def unknown_pairs(self, items: np.ndarray) -> Columns:
        design, scores = self.student.design, self.student.tables.baseline[items]
        return {
            "score": np.where(items >= 0, scores, np.float32(UNKNOWN_ITEM_SCORE)),
            "uncertainty": np.full(len(items), design.max_uncertainty, np.float32),
            "weight_uncertainty": weight_uncertainty(
                np.full(len(items), design.max_variance, "f4")
            ),
        }

    def cosines(self, item: int) -> np.ndarray | None:
        return mean_cosines(self._spaces, item)

    @cached_property
    def trending(self) -> np.ndarray:
        return stranger_scores(self)

    @cached_property
    def _spaces(self) -> list[Space]:
        design, tables = self.student.design, self.student.tables
        ends = np.cumsum([0, *(tower.width for tower in design.towers)])
        parts = [tables.vectors[:, start : stop - 1] for start, stop in pairwise(ends)]
        return [Space.of(part, tables.listable) for part in parts or [tables.sources]]

    def _lists(self, audience: Audience, request: Request) -> Listed:
        scored, rules = self.score(audience), request.rules
        if rules.worth is not None or rules.pins is not None or request.explore:
            raise InputError(
                "A distilled export, of format 1 or 2, cannot take --value, --boost, --pin or "
                "--explore. Export its run again."
            )
        rank = partial(self._rank, scored, request)
        items = capped(rank, rules.allowed(scored.users.rows), request.k, rules.caps)
        listed, items = items >= 0, np.where(items >= 0, items, scored.shortlist[:, :1])
        columns = self._columns(scored, items)
        chances = scored.probability(columns["score"])
        if rules.admits_seen:  # without repeats, an item that the user has cannot come next
            chances *= ~scored.users.rows.unlistable().taken()[scored.lines, items]
        in_visit, any_hit = Visits.unfitted().of_lists(
            chances * listed, scored.users.rows, scored.users.situations
        )
        listed &= any_hit[:, None] >= request.min_confidence
        columns |= {"probability": chances, "visit_probability": in_visit}
        columns = {name: x[listed] for name, x in columns.items()}
        users, places = listed.nonzero()
        return Listed(users, places, items[listed], columns)

    def _rank(
        self, scored: Scored, request: Request, allowed: np.ndarray | None, k: int
    ) -> np.ndarray:
        with_seen = request.rules.admits_seen
        if not request.caution:
            return scored.best(allowed, k, with_seen)
        items = scored.best(allowed, max(k, REORDERED), with_seen)
        head = items[:, :REORDERED]
        scores, uncertainty = scored.pairs(head.clip(0))
        keys = scores - request.caution * uncertainty
        order = np.argsort(np.where(head >= 0, -keys, np.inf), 1, kind="stable")
        return np.hstack([head[scored.lines, order], items[:, REORDERED:]])[:, :k]

    def _columns(self, scored: Scored, items: np.ndarray) -> Columns:
        scores, uncertainty = scored.pairs(items)
        variances = scored.users.variances[:, None] + self.student.tables.variances[items]
        variances[np.isnan(variances)] = self.student.design.max_variance
        weights = weight_uncertainty(variances)
        return {"score": scores, "uncertainty": uncertainty, "weight_uncertainty": weights}
