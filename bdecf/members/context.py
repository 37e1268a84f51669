"""Context: how much more than others the users of one country, device or age take an item.

    lift(v, j) = log((cᵥⱼ + s) / (eᵥⱼ + s))        score(j) = Σᵥ lift(v, j)

c counts the users who took the item under the value v, e is what popularity alone would make that,
and v runs over the request's values. The score holds no popularity, so it adds to a trend's. Each
column's s is from a gamma-Poisson model, so a column that says nothing gets lifts near 0.
"""

from functools import partial
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from bdecf.data.contexts import MOST_VALUES, ContextValues, value_numbers
from bdecf.data.interactions import Interactions
from bdecf.members.forms import Columns, Output, Subset
from bdecf.members.kinds import Kind
from bdecf.members.protocol import Scale, Task
from bdecf.members.query import Query
from bdecf.members.settings import MemberSettings, ObjectiveName
from bdecf.members.shape import FLOAT, SPARSE_COPY, Cost, DataShape
from bdecf.members.tables import Weights

RECENT_SHARE, OLD_ROW = 0.05, 0.02  # in the choice of items: the latest rows; any other's worth
SHRINKAGES = 1.0, 1000.0
MOST_CELLS = 1 << 22  # values × items


class ContextSettings(MemberSettings):
    kind: Literal["context"] = "context"
    hits: PositiveInt = 8192


class ContextTrainer:
    epochs = 1

    def __init__(self, settings: ContextSettings, task: Task) -> None:
        self.settings, self.population = settings, task.population
        self.solution: Weights = {}

    def train_epoch(self) -> dict[str, float]:
        values, rows = ContextValues.of(self.population.sample), self.population.partitions
        hits = self._hits(min(self.settings.hits, MOST_CELLS // (1 + len(values.tokens))))
        counts = rows.total(partial(_counts, values.tokens, hits))
        lifts = np.zeros(counts.shape, np.float16)
        for column in np.unique(values.columns):
            own = 1 + np.flatnonzero(values.columns == column)
            lifts[own] = _lifts(counts[own])
        knows = self.population.item_counts > 0
        self.solution = {"values": values.tokens, "hits": hits, "lifts": lifts, "knows": knows}
        return {"values": len(values.tokens)}

    def state(self) -> Weights:
        return self.solution

    def _hits(self, count: int) -> np.ndarray:
        """The items that are taken most, of late above all."""
        sample, worth = self.population.sample, OLD_ROW * self.population.item_counts
        if sample.times is not None:
            places = sample.entries()[1]
            late = places[
                sample.times[places] >= np.quantile(sample.times[places], 1 - RECENT_SHARE)
            ]
            growth = len(self.population) / len(sample)
            worth += growth * np.bincount(sample.items[late], minlength=len(worth))
        return np.sort(np.argsort(-worth, kind="stable")[:count]).astype(np.int32)


def _counts(values: np.ndarray, hits: np.ndarray, rows: Interactions) -> np.ndarray:
    """(1 + values, hits)."""
    rows, slots = rows.distinct().compact(), np.full(rows.n_items, -1)
    assert rows.contexts is not None
    slots[hits] = np.arange(len(hits))
    kept = slots[rows.items] >= 0
    cells = value_numbers(values, rows.contexts[kept]) * len(hits) + slots[rows.items[kept], None]
    return np.bincount(cells.ravel(), minlength=(1 + len(values)) * len(hits)).reshape(
        -1, len(hits)
    )


def _lifts(counts: np.ndarray) -> np.ndarray:
    """Of one column. What the counts vary beyond chance gives the variance of the true ratios."""
    shares = counts.sum(1, keepdims=True) / max(1, counts.sum())
    expected = shares * counts.sum(0)
    excess, weights = np.square(counts - expected) - expected * (1 - shares), 1 / (expected + 5)
    variance = (weights * excess).sum() / max(1e-9, (weights * np.square(expected)).sum())
    shrinkage = np.clip(1 / max(variance, 1e-9), *SHRINKAGES)
    return np.log((counts + shrinkage) / (expected + shrinkage))


class ContextScorer:
    scale: Scale = "raw"

    def __init__(self, settings: ContextSettings, state: Weights, objective: ObjectiveName) -> None:
        self.values, self.knows = state["values"], state["knows"]
        self.lifts, self.hits = (
            state["lifts"].astype("f4"),
            Subset.of(state["hits"], len(self.knows)),
        )

    def score(self, query: Query) -> Output:
        sums = np.zeros((query.rows.n_users, self.lifts.shape[1]), np.float32)
        for column in () if query.contexts is None else query.contexts.T:
            sums += self.lifts[value_numbers(self.values, column)]
        return Output(Columns(sums, self.hits))


def _cost(settings: ContextSettings, shape: DataShape) -> Cost:
    stored = FLOAT * min(MOST_CELLS, MOST_VALUES * min(settings.hits, shape.items))
    return Cost(
        2000 * shape.ratings, 10 * stored + 8 * SPARSE_COPY * shape.in_memory, stored, "hits"
    )


KIND = Kind(
    ContextSettings,
    ContextTrainer,
    ContextScorer,
    arrays=True,
    cost=_cost,
    applies=lambda shape: shape.contexts,
    refit=True,
    trains_on_card=False,
    cheap=True,
    sums=True,
)
