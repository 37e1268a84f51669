"""Trend: which items users will take next, from how often each was taken lately and its age.

Time is counted in rows of the whole log, so the same settings suit a week and ten years. At each
of some checkpoints an item has counts that fade at several half-lives, once over all rows and once
over the rows of returning users. A small network learns to forecast, from these and the item's
age, the rows that came after. A user gets the forecast of the last checkpoint before their time.
"""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from bdecf.data.interactions import Interactions
from bdecf.data.timeline import last_times, positive_gaps, session_gap
from bdecf.members.kinds import Kind
from bdecf.members.protocol import Query, Scale, Scores, State, Task
from bdecf.members.settings import MemberSettings, ObjectiveName
from bdecf.members.shape import FLOAT, Cost, DataShape
from bdecf.nn.meta import MetaMLP

Span = Annotated[float, Field(gt=0, le=1)]  # of time, as a share of all rows
MOST_CELLS = 1 << 22  # checkpoints × items
OFFERED_ITEMS = 64
SMOOTHING = 0.1  # added to a faded count before its logarithm
NEW_USER_WEIGHT = 0.05  # of a row by a user who was unknown at the checkpoint
ITEMS_IN_A_STEP = 1 << 15
STEPS, LEARNING_RATE, PENALTY = 200, 0.02, 1e-3


class TrendSettings(MemberSettings):
    kind: Literal["trend"] = "trend"
    half_lives: list[Span] = Field(default=[0.003, 0.01, 0.03, 0.1, 0.3, 1.0], min_length=1)
    horizon: Span = 0.05
    checkpoints: PositiveInt = 64


class TrendTrainer:
    epochs = 1

    def __init__(self, settings: TrendSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.solution: State = {}

    def train_epoch(self) -> dict[str, float]:
        log = EventLog(self.task.rows)
        count = _checkpoints(self.settings, log.n_items)
        # A checkpoint never parts rows that share a time.
        wanted = np.linspace(0, len(log.times) - 1, count + 1)[1:].astype(int)
        stops = np.unique(log.times.searchsorted(log.times[wanted], "right"))
        features = log.features(stops, self.settings.half_lives)
        horizon = max(1, round(self.settings.horizon * len(log.times)))
        outcomes = torch.stack([log.outcome(stop, horizon) for stop in stops])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.task.seed)
            forecasts, loss = _forecast(
                features, outcomes, torch.tensor(log.born[None] < stops[:, None])
            )
        self.solution = {
            "times": torch.tensor(log.times[stops - 1]),
            "forecasts": forecasts,
            "knows": torch.tensor(self.task.rows.item_counts > 0),
        }
        return {"loss": loss}

    def state(self) -> State:
        return self.solution


class EventLog:
    """All rows in the order of time. A checkpoint is the number of rows up to it."""

    def __init__(self, rows: Interactions) -> None:
        assert rows.times is not None
        users, places = rows.entries()
        order = np.argsort(rows.times[places], kind="stable")
        self.n_items, self.items = rows.n_items, rows.items[places[order]]
        self.times = rows.times[places[order]]
        self.joined = rows.times[rows.starts[users[order]]]  # the time of the user's first row
        self.returning = self.times - self.joined > session_gap(positive_gaps(rows))
        # Rows that share a time share a place, or their order would count for something.
        self.places = self.times.searchsorted(self.times, "right")
        self.born = np.full(self.n_items, len(order))
        np.minimum.at(self.born, self.items, self.places - 1)

    def features(self, stops: np.ndarray, half_lives: list[float]) -> Tensor:
        """(checkpoints, items, F), each from the rows up to its checkpoint alone."""
        spans = np.array(half_lives) * len(self.times)
        counts, tables = np.zeros((2, len(spans), self.n_items)), []
        for start, stop in zip([0, *stops], stops, strict=False):
            counts *= np.exp2((start - stop) / spans)[:, None]
            items, returning = self.items[start:stop], self.returning[start:stop]
            for rate, span in enumerate(spans):
                weights = np.exp2((self.places[start:stop] - stop) / span)
                counts[0, rate] += np.bincount(items, weights, self.n_items)
                counts[1, rate] += np.bincount(items, weights * returning, self.n_items)
            age = (stop - self.born).clip(0) / len(self.times)
            columns = np.vstack([*np.log(counts + SMOOTHING), np.log(age + min(half_lives))])
            tables.append(torch.tensor(columns.T, dtype=torch.float32))
        return torch.stack(tables)

    def outcome(self, stop: int, horizon: int) -> Tensor:
        """(items,): the weight of each among the rows that follow a checkpoint."""
        after = slice(stop, self.places[min(stop + horizon, len(self.places)) - 1])
        weights = np.where(self.joined[after] <= self.times[stop - 1], 1, NEW_USER_WEIGHT)
        return torch.tensor(np.bincount(self.items[after], weights, self.n_items)).float()


def _forecast(features: Tensor, outcomes: Tensor, exists: Tensor) -> tuple[Tensor, float]:
    """Each item's logit at each checkpoint, fitted by a softmax over the items that exist then."""
    half_lives = features.shape[2] // 2
    start = features[..., :half_lives].mean(2)
    centred = (features - features[-1].mean(0)) / 2
    network = MetaMLP(features.shape[2], hidden=16, depth=1, skip=True)
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    outcomes = outcomes * exists
    # Later checkpoints are more like the one that lists will be made from.
    chances = outcomes.sum(1) * torch.arange(1, len(outcomes) + 1)
    size, loss = max(1, ITEMS_IN_A_STEP // features.shape[1]), torch.zeros(())
    for step in range(STEPS if chances.any() else 0):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
        chosen = torch.multinomial(chances, min(size, len(chances)), replacement=True)
        logits = (start[chosen] + network(centred[chosen])[..., 0]).masked_fill(
            ~exists[chosen], -1e4
        )
        shares = outcomes[chosen] / outcomes[chosen].sum(1, keepdim=True)
        loss = -(shares * logits.log_softmax(1)).sum(1).mean()
        optimiser.zero_grad()
        (loss + PENALTY * network.squared_norm()).backward()
        optimiser.step()
    with torch.no_grad():
        return start + torch.stack([network(table)[:, 0] for table in centred]), float(loss)


class TrendScorer:
    scale: Scale = "log-softmax"

    def __init__(self, settings: TrendSettings, state: State, objective: ObjectiveName) -> None:
        self.knows, self.forecasts = state["knows"], state["forecasts"]
        self.times = state["times"].cpu().numpy()
        self.top = self.forecasts.topk(min(OFFERED_ITEMS, len(self.knows))).indices

    def score(self, query: Query) -> Scores:
        """With no time for the list, that of the user's latest row; with neither, the end."""
        times = last_times(query.rows)
        if query.times is not None:
            times = np.where(np.isnan(query.times), times, query.times)
        before = (self.times.searchsorted(np.nan_to_num(times, nan=np.inf), "right") - 1).clip(0)
        checkpoints = torch.tensor(before, device=self.forecasts.device)
        return Scores(self.forecasts[checkpoints], top=self.top[checkpoints])


def _checkpoints(settings: TrendSettings, n_items: int) -> int:
    return min(settings.checkpoints, max(4, MOST_CELLS // n_items))


def _cost(settings: TrendSettings, shape: DataShape) -> Cost:
    stored = FLOAT * _checkpoints(settings, shape.items) * shape.items
    memory = 3 * stored * (2 * len(settings.half_lives) + 1) + 56 * shape.ratings
    return Cost(1e3 * (shape.ratings + STEPS * ITEMS_IN_A_STEP), memory, stored, "checkpoints")


KIND = Kind(
    TrendSettings,
    TrendTrainer,
    TrendScorer,
    cost=_cost,
    applies=lambda shape: shape.calendar,
    refit=True,
)
