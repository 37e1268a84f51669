"""Trend: which items users will take next, from how often each was taken lately and its age.

Time is counted in rows of the whole log, so the same settings suit a week and ten years. At each
of some checkpoints an item has counts that fade at several half-lives, once over all rows and once
over the rows of returning users. A small network learns to forecast, from these and the item's
age and mean rating, the rows that came after. A user gets the forecast of the last checkpoint
before their time.
"""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from bdecf.data.timeline import last_times
from bdecf.members.event_log import EventLog, Outcomes
from bdecf.members.kinds import Kind
from bdecf.members.protocol import Query, Scale, Scores, State, Task
from bdecf.members.settings import MOST_PARTS, MemberSettings, ObjectiveName
from bdecf.members.shape import FLOAT, Cost, DataShape
from bdecf.nn.meta import MetaMLP

Span = Annotated[float, Field(gt=0, le=1)]  # of time, as a share of all rows
MOST_CELLS = 1 << 22  # checkpoints × items
OFFERED_ITEMS = 64
ITEMS_IN_A_STEP, ROWS_FOR_A_STEP = 1 << 15, 50
STEPS, LEARNING_RATE, PENALTY = 300, 0.02, 1e-4


class TrendSettings(MemberSettings):
    kind: Literal["trend"] = "trend"
    half_lives: list[Span] = Field(
        default=[0.003, 0.01, 0.03, 0.1, 0.3, 1.0], min_length=1, max_length=MOST_PARTS
    )
    horizon: Span = 0.1
    checkpoints: PositiveInt = 64


class TrendTrainer:
    epochs = 1

    def __init__(self, settings: TrendSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.solution: State = {}

    def train_epoch(self) -> dict[str, float]:
        settings, log = self.settings, EventLog(self.task.rows)
        stops = log.checkpoints(_checkpoints(settings, log.n_items))
        features = log.features(stops, settings.half_lives)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.task.seed)
            forecasts, loss = _forecast(settings, features, log.outcomes(stops, settings.horizon))
        self.solution = {
            "times": torch.tensor(log.times[stops - 1]),
            "forecasts": forecasts,
            "knows": torch.tensor(self.task.rows.item_counts > 0),
        }
        return {"loss": loss}

    def state(self) -> State:
        return self.solution


def _forecast(
    settings: TrendSettings, features: Tensor, outcomes: Outcomes
) -> tuple[Tensor, float]:
    """(checkpoints, items) logits, for a user who does not have the item, and the last loss."""
    start = features[..., : len(settings.half_lives)].mean(2)
    centred = (features - features[-1].mean(0)) / 2
    known = start + outcomes.exposure.log().clamp(min=-1e4)
    totals = outcomes.taken.sum(1)
    # Later checkpoints are more like the one that lists will be made from.
    chances = totals * torch.arange(1, len(totals) + 1)
    size = int(np.clip(ITEMS_IN_A_STEP // features.shape[1], 1, len(totals)))

    network, loss = MetaMLP(features.shape[2], hidden=16, depth=1, skip=True), torch.zeros(())
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    steps = (
        int(np.clip(float(totals.sum()) / ROWS_FOR_A_STEP, STEPS // 5, STEPS))
        if chances.any()
        else 0
    )
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        chosen = torch.multinomial(chances, size, replacement=True)
        logits = known[chosen] + network(centred[chosen])[..., 0]
        loss = F.cross_entropy(logits, outcomes.taken[chosen] / totals[chosen, None])
        optimiser.zero_grad()
        (loss + PENALTY * network.squared_norm()).backward()
        optimiser.step()
    with torch.no_grad():
        return start + torch.stack([network(table)[:, 0] for table in centred]), float(loss)


class TrendScorer:
    scale: Scale = "log-softmax"

    def __init__(self, settings: TrendSettings, state: State, objective: ObjectiveName) -> None:
        self.knows, self.forecasts = state["knows"], state["forecasts"].cpu()
        self.times = state["times"].cpu().numpy()
        self.top = self.forecasts.topk(min(OFFERED_ITEMS, len(self.knows))).indices

    def score(self, query: Query) -> Scores:
        """With no time for the list, that of the user's latest row; with neither, the end."""
        times = last_times(query.rows)
        if query.times is not None:
            times = np.where(np.isnan(query.times), times, query.times)
        before = (self.times.searchsorted(np.nan_to_num(times, nan=np.inf), "right") - 1).clip(0)
        checkpoints = torch.tensor(before)
        return Scores(self.forecasts[checkpoints], top=self.top[checkpoints])


def _checkpoints(settings: TrendSettings, n_items: int) -> int:
    return min(settings.checkpoints, max(4, MOST_CELLS // n_items))


def _cost(settings: TrendSettings, shape: DataShape) -> Cost:
    stored = FLOAT * _checkpoints(settings, shape.items) * shape.items
    memory = 3 * stored * (2 * len(settings.half_lives) + 2) + 56 * shape.ratings
    return Cost(1e3 * (shape.ratings + STEPS * ITEMS_IN_A_STEP), memory, stored, "checkpoints")


KIND = Kind(
    TrendSettings,
    TrendTrainer,
    TrendScorer,
    cost=_cost,
    applies=lambda shape: shape.calendar,
    refit=True,
    trains_on_card=False,
)
