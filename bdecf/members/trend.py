"""Trend: which items users will take next, from how often each was taken lately and its age.

Time is counted in rows of the whole log, so the same settings suit a week and ten years. At each
of some checkpoints an item has counts that fade at several half-lives, once over all rows and once
over the rows of returning users. A small network learns to forecast, from these and the item's
age and mean rating, the rows that came after. A user gets the forecast of the last checkpoint
before their time.
"""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from bdecf.data.timeline import last_times
from bdecf.members.forms import (
    BLOCK_ITEMS,
    FAVOURITES,
    Output,
    Priors,
    sorted_top,
    top,
)
from bdecf.members.kinds import Kind, on_demand
from bdecf.members.protocol import Scale
from bdecf.members.query import Query
from bdecf.members.settings import (
    MOST_PARTS,
    MemberSettings,
    ObjectiveName,
)
from bdecf.members.shape import FLOAT, Cost, DataShape
from bdecf.members.tables import (
    Weights,
)

Span = Annotated[float, Field(gt=0, le=1)]  # of time, as a share of all rows
MOST_CELLS = 1 << 22  # checkpoints × items
STEPS, ITEMS_IN_A_STEP = 300, 1 << 15


class TrendSettings(MemberSettings):
    kind: Literal["trend"] = "trend"
    half_lives: list[Span] = Field(
        default=[0.003, 0.01, 0.03, 0.1, 0.3, 1.0], min_length=1, max_length=MOST_PARTS
    )
    horizon: Span = 0.1
    checkpoints: PositiveInt = 64


class TrendScorer:
    scale: Scale = "log-softmax"

    def __init__(self, settings: TrendSettings, state: Weights, objective: ObjectiveName) -> None:
        self.knows, self.forecasts, self.times = state["knows"], state["forecasts"], state["times"]
        self.leaders = top(self.forecasts, BLOCK_ITEMS)
        stored = state.get("favourites")
        self.favourites = sorted_top(self.forecasts, FAVOURITES) if stored is None else stored

    def score(self, query: Query) -> Output:
        """With no time for the list, that of the user's latest row; with neither, the end."""
        times = last_times(query.rows)
        if query.times is not None:
            times = np.where(np.isnan(query.times), times, query.times)
        checkpoints = self.times[1:].searchsorted(times, "right")  # NaN sorts last
        scores = Priors(self.forecasts, checkpoints, self.leaders)
        return Output(scores, favourites=self.favourites[checkpoints], retrieves=False)


def count_checkpoints(settings: TrendSettings, n_items: int) -> int:
    return min(settings.checkpoints, max(4, MOST_CELLS // n_items))


def _defaults(
    settings: TrendSettings, shape: DataShape, objective: ObjectiveName
) -> dict[str, Any]:
    """It forecasts one period of a replay."""
    if shape.period is None:
        return {}
    half_lives = [float(f"{life:.2g}") for life in np.geomspace(shape.period / 16, 1, 7)]
    return {"horizon": float(f"{shape.period:.2g}"), "half_lives": half_lives}


def _cost(settings: TrendSettings, shape: DataShape) -> Cost:
    stored = FLOAT * count_checkpoints(settings, shape.items) * shape.items
    memory = 3 * stored * (2 * len(settings.half_lives) + 2) + 56 * shape.in_memory
    return Cost(1e4 * (shape.ratings + STEPS * ITEMS_IN_A_STEP), memory, stored, "checkpoints")


KIND = Kind(
    TrendSettings,
    on_demand("bdecf.trainers.trend:TrendTrainer"),
    TrendScorer,
    arrays=True,
    defaults=_defaults,
    cost=_cost,
    applies=lambda shape: shape.calendar,
    refit=True,
    trains_on_card=False,
    cheap=True,
    sums=True,
)
