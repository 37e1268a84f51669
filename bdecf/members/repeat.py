"""Repeat: which of a user's own items come next, beside what others have taken of late.

    score(u, i) = f(item) + g(item, how often and how lately u took i)

g is 0 for an item that is new to the user. Both are small networks, which learn from the users'
last few baskets, each hidden in turn. An item is described by its counts, faded by how many
baskets each user has had since, and by the share of its rows that are repeats.
"""

from typing import Literal

import numpy as np

from bdecf.data.own_items import HALF_LIVES, OwnItems, own_items
from bdecf.members.forms import (
    FAVOURITES,
    Best,
    Combined,
    Eligible,
    Output,
    Priors,
    SparseScores,
    gathered,
    sorted_top,
)
from bdecf.members.kinds import Kind, on_demand
from bdecf.members.mlp import Mlp
from bdecf.members.protocol import Scale
from bdecf.members.query import Query
from bdecf.members.settings import (
    MemberSettings,
    ObjectiveName,
    Parts,
    Size,
)
from bdecf.members.shape import FLOAT, Cost, DataShape
from bdecf.members.tables import (
    Csr,
    Weights,
)

AGE_HALF_LIVES = (0.03, 0.1)  # as shares of a user's baskets
ITEM_FEATURES = len(HALF_LIVES) + len(AGE_HALF_LIVES) + 2
BATCH_USERS = 256


class RepeatSettings(MemberSettings):
    kind: Literal["repeat"] = "repeat"
    baskets: Parts = 2
    steps: Size = 400


class RepeatScorer:
    scale: Scale = "log-softmax"

    def __init__(self, settings: RepeatSettings, state: Weights, objective: ObjectiveName) -> None:
        self.knows, self.items = state["knows"], state["items"]
        self.bonus = Mlp.of(state, ["network.own_item"])
        self.base = (self.items[:, 0] + Mlp.of(state, ["network.any_item"])(self.items.T)[0])[None]
        self.by_base = np.argsort(-self.base[0], kind="stable").astype(np.int32)

    def score(self, query: Query) -> Output:
        n_users, own = query.rows.n_users, query.shared(OwnItems, lambda: own_items(query.rows))
        bonuses = self.bonus(np.hstack([self.items[own.items], own.features]).T)[0]
        sparse_part = Csr.of(own.users.searchsorted(np.arange(n_users + 1)), own.items, bonuses)
        base = Priors(self.base, np.zeros(n_users, int))
        scores = Combined(np.add, SparseScores(sparse_part, len(self.knows)), base)
        return Output(scores, favourites=self._favourites(sparse_part, base), retrieves=False)

    def _favourites(self, bonuses: Csr, base: Priors) -> np.ndarray:
        """The best of each user's own items, and of the others."""
        bounds, items, values = bonuses
        best = Best(FAVOURITES, Eligible(self.knows, self.knows[None], 0 * bounds, items))
        best.offer_sparse(Csr(bounds, items, values + self.base[0, items]))
        best.eligible = best.eligible._replace(blocked_bounds=bounds)
        others = self.by_base[: FAVOURITES + np.diff(bounds).max()]
        best.offer(base.among(others), others)
        return gathered(best.items, sorted_top(best.scores, FAVOURITES))


def _cost(settings: RepeatSettings, shape: DataShape) -> Cost:
    stored = FLOAT * ITEM_FEATURES * shape.items
    work = 1e4 * settings.steps * (shape.items + BATCH_USERS * shape.ratings / shape.users)
    return Cost(work, (8 + settings.baskets) * stored + 64 * shape.in_memory, stored, "baskets")


KIND = Kind(
    RepeatSettings,
    on_demand("bdecf.trainers.repeat:RepeatTrainer"),
    RepeatScorer,
    arrays=True,
    cost=_cost,
    applies=lambda shape: shape.sequences,
    carries_on=lambda settings: True,
    refit=True,
    trains_on_card=False,
    sums=True,
)
