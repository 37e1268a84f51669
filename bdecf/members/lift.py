"""Lift: how much more than others a user's items make them likely to take a current hit.

    lift(i, j) = log((cᵢⱼ + s) / (eᵢⱼ + s))        score(j) = Σᵢ lift(i, j) / √n

c counts the users who have both items, e is what popularity alone would make that, and i runs over
the user's n items. The score holds no popularity, so it can be added to a trend's. The other
members' scores lean towards what was popular in the past, and cannot.
"""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from bdecf.data.interactions import Interactions
from bdecf.members.forms import Columns, Output, Subset, dense_sums
from bdecf.members.kinds import Kind
from bdecf.members.protocol import Scale, Task
from bdecf.members.query import Query
from bdecf.members.settings import MemberSettings, ObjectiveName
from bdecf.members.shape import FLOAT, SPARSE_COPY, Cost, DataShape
from bdecf.members.tables import Weights, dense_product, quantised

RECENT_SHARE = 0.2  # of the rows, in which the hits are counted
MOST_CELLS = 1 << 23  # items × hits


class LiftSettings(MemberSettings):
    kind: Literal["lift"] = "lift"
    hits: PositiveInt = 512
    shrinkage: PositiveFloat = 5.0


class LiftTrainer:
    epochs = 1

    def __init__(self, settings: LiftSettings, task: Task) -> None:
        self.settings, self.population = settings, task.population
        self.solution: Weights = {}

    def train_epoch(self) -> dict[str, float]:
        (crowd, clock), shrinkage = self.population.crowd(), self.settings.shrinkage
        crowd = crowd.each(Interactions.distinct)
        since = clock.marks[(clock.shares[1:] >= 1 - RECENT_SHARE).argmax()]
        recent, counts, others = crowd.total(partial(_counts, since))
        hits = np.argsort(-recent, kind="stable")[: _hits(self.settings, len(counts))]
        together = crowd.total(partial(_together, hits))
        expected = np.outer(others, counts[hits] / counts.sum()).astype(np.float32)
        lifts = np.log((together + shrinkage) / (expected + shrinkage))
        lifts[hits, np.arange(len(hits))] = 0
        self.solution = {"hits": hits, "knows": self.population.item_counts > 0}
        self.solution |= quantised("lifts", lifts.astype(np.float32, order="C"))
        return {"hits": len(hits)}

    def state(self) -> Weights:
        return self.solution


def _counts(since: int, rows: Interactions) -> tuple[np.ndarray, ...]:
    """For each item: its recent rows, all of them, and the other rows of its users."""
    assert rows.times is not None
    users, places = rows.entries()
    weights = rows.times[places] >= since, None, rows.lengths[users] - 1
    return tuple(np.bincount(rows.items[places], x, rows.n_items) for x in weights)


def _together(hits: np.ndarray, rows: Interactions) -> np.ndarray:
    matrix = rows.to_csr()
    return dense_product(matrix.T.tocsr(), matrix[:, hits])


class LiftScorer:
    scale: Scale = "raw"

    def __init__(self, settings: LiftSettings, state: Weights, objective: ObjectiveName) -> None:
        self.state, self.knows = state, state["knows"]
        self.hits = Subset.of(state["hits"], len(self.knows))

    def score(self, query: Query) -> Output:
        rows = query.rows.distinct()
        history = (query if rows is query.rows else replace(query, rows=rows)).history()
        sums = dense_sums(history, self.state, "lifts")
        sums /= np.sqrt(np.maximum(rows.lengths, 1), dtype=np.float32)[:, None]
        return Output(Columns(sums, self.hits), retrieves=False)


def _hits(settings: LiftSettings, n_items: int) -> int:
    return min(settings.hits, n_items, max(16, MOST_CELLS // n_items))


def _cost(settings: LiftSettings, shape: DataShape) -> Cost:
    stored = FLOAT * shape.items * _hits(settings, shape.items)
    work = 50 * shape.ratings * min(settings.hits, shape.ratings / shape.users)
    return Cost(work, 8 * stored + 4 * SPARSE_COPY * shape.in_memory, stored, "hits")


KIND = Kind(
    LiftSettings,
    LiftTrainer,
    LiftScorer,
    arrays=True,
    cost=_cost,
    applies=lambda shape: shape.calendar,
    refit=True,
    trains_on_card=False,
    cheap=True,
    sums=True,
)
