"""Training the kind `trend`."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bdecf.data.interactions import Interactions
from bdecf.data.timeline import positive_gaps, session_gap
from bdecf.members.protocol import State, Task
from bdecf.members.trend import ITEMS_IN_A_STEP, STEPS, TrendSettings, count_checkpoints
from bdecf.nn.meta import MetaMLP
from bdecf.trainers.event_log import Checkpoints

ROWS_FOR_A_STEP, LEARNING_RATE, PENALTY = 50, 0.02, 1e-4


class TrendTrainer:
    epochs = 1

    def __init__(self, settings: TrendSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.solution: State = {}

    def train_epoch(self) -> dict[str, float]:
        settings, population, rows = self.settings, self.task.population, self.task.rows
        crowd, clock = population.crowd()
        checkpoints = Checkpoints(
            clock,
            Checkpoints.spaced(clock, count_checkpoints(settings, rows.n_items)),
            np.array(settings.half_lives),
            settings.horizon,
            session_gap(positive_gaps(rows)),
            _mean_and_deviation(rows),
        )
        counts = crowd.total(checkpoints.count)
        features, outcomes = checkpoints.features(counts), checkpoints.outcomes(counts)
        del counts
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.task.seed)
            arrays = map(torch.from_numpy, (features, *outcomes))
            forecasts, loss = _forecast(settings, self.task.effort, *arrays)
        self.solution = {
            "times": torch.tensor(checkpoints.times(population.end)),
            "forecasts": forecasts,
            "knows": torch.tensor(population.item_counts > 0),
        }
        return {"loss": loss}

    def state(self) -> State:
        return self.solution


def _mean_and_deviation(rows: Interactions) -> tuple[float, float]:
    ratings = np.empty(0) if rows.ratings is None else rows.ratings[rows.entries()[1]]
    ratings = ratings[~np.isnan(ratings)]
    return (float(ratings.mean()), float(ratings.std()) or 1.0) if len(ratings) else (0.0, 1.0)


def _forecast(
    settings: TrendSettings, effort: float, features: Tensor, taken: Tensor, exposure: Tensor
) -> tuple[Tensor, float]:
    """(checkpoints, items) logits, for a user who does not have the item, and the last loss."""
    start = features[..., : len(settings.half_lives)].mean(2)
    centred = features.sub_(features[-1].mean(0)).div_(2)
    known = start + exposure.log().clamp(min=-1e4)
    totals = taken.sum(1)
    # Later checkpoints are more like the one that lists will be made from.
    chances = totals * torch.arange(1, len(totals) + 1)
    size = int(np.clip(ITEMS_IN_A_STEP // features.shape[1], 1, len(totals)))

    network, loss = MetaMLP(features.shape[2], hidden=16, depth=1, skip=True), torch.zeros(())
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    steps = (
        int(np.clip(float(totals.sum()) / ROWS_FOR_A_STEP, STEPS // 5, max(0.2, effort) * STEPS))
        if chances.any()
        else 0
    )
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        chosen = torch.multinomial(chances, size, replacement=True)
        logits = known[chosen] + network(centred[chosen])[..., 0]
        loss = F.cross_entropy(logits, taken[chosen] / totals[chosen, None])
        optimiser.zero_grad()
        (loss + PENALTY * network.squared_norm()).backward()
        optimiser.step()
    with torch.no_grad():
        return start + torch.stack([network(table)[:, 0] for table in centred]), float(loss)
