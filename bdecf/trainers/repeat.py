"""Training the kind `repeat`."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from bdecf.data.interactions import Interactions
from bdecf.data.own_items import HALF_LIVES, OWN_FEATURES, own_items
from bdecf.data.population import Population
from bdecf.data.relevance import row_weights
from bdecf.data.seeds import generator
from bdecf.data.splits import hide_latest, users_with_history
from bdecf.members.protocol import State, Task
from bdecf.members.repeat import AGE_HALF_LIVES, BATCH_USERS, ITEM_FEATURES, RepeatSettings
from bdecf.nn.meta import MetaMLP

MOST_USERS = 20_000
LEARNING_RATE, CARRIED_RATE, PENALTY = 0.02, 0.15, 1e-4
PSEUDO_ROWS = 10  # none of them a repeat, in each item's share of repeats


class RepeatNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.any_item = MetaMLP(ITEM_FEATURES, hidden=8, depth=1, skip=True)
        self.own_item = MetaMLP(ITEM_FEATURES + OWN_FEATURES, hidden=32, depth=1, skip=True)

    def base(self, items: Tensor) -> Tensor:
        """(items, F) → (items,)."""
        return items[:, 0] + self.any_item(items)[:, 0]

    def bonus(self, items: Tensor, own: Tensor) -> Tensor:
        """(pairs, F) each → (pairs,)."""
        return self.own_item(torch.cat([items, own], 1))[:, 0]


class Round(NamedTuple):
    """Some users, each with one basket hidden."""

    items: Tensor  # (items, F), from all that is visible
    visible: Interactions
    targets: sparse.csr_array


def describe_items(population: Population) -> Tensor:
    """(items, F). The first is the log share of the targets."""
    *counts, firsts = population.partitions.total(_counts)
    # Shares, which mean the same however many baskets are hidden.
    logs = [np.log((x + 0.1) / (x + 0.1).mean()) for x in counts]
    repeats = (counts[0] - firsts) / (counts[0] + PSEUDO_ROWS)
    return torch.tensor(np.stack([*logs, 4 * repeats], 1), dtype=torch.float32)


def _counts(rows: Interactions) -> np.ndarray:
    """For each item: its faded targets, all its rows, and the users who took it."""
    targets = rows.successes(None).compact()
    users, lags = targets.entries()[0], targets.lags()
    # A user with many baskets had their last one more lately, which matters if times are not dates.
    ages = (lags + 1) / (lags[targets.starts[users]] + 2)
    fades = [lags / life for life in HALF_LIVES[::-1]] + [ages / life for life in AGE_HALF_LIVES]
    counts = [np.bincount(targets.items, np.exp2(-fade), rows.n_items) for fade in fades]
    return np.stack([*counts, rows.item_counts, targets.distinct().item_counts])


def _less_latest(rows: Interactions) -> Interactions:
    return hide_latest(rows, users_with_history(rows, 1, None)).visible


class RepeatTrainer:
    epochs = 1

    def __init__(self, settings: RepeatSettings, task: Task) -> None:
        self.settings, self.population, self.seed = settings, task.population, task.seed
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(task.seed)
            self.network = RepeatNetwork()
        self.effort, self.rate = task.effort, LEARNING_RATE
        if task.start is not None:
            own = {name: task.start[f"network.{name}"] for name in self.network.state_dict()}
            self.network.load_state_dict(own)
            self.rate *= CARRIED_RATE

    def train_epoch(self) -> dict[str, float]:
        rng, network, loss = generator(self.seed, "repeat"), self.network, torch.zeros(())
        rounds = self._rounds(rng)
        steps = min(self.settings.steps, 20 + sum(r.targets.nnz for r in rounds) // 20)
        steps = math.ceil(self.effort * steps)
        optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)
        for step in range(steps if rounds else 0):
            optimiser.param_groups[0]["lr"] = self.rate * (1 - step / steps)
            items, visible, targets = rounds[step % len(rounds)]
            users = rng.permutation(visible.n_users)[:BATCH_USERS]
            loss = basket_loss(network, items, visible.select(users), targets[users])
            optimiser.zero_grad()
            prior = network.any_item.squared_norm() + network.own_item.squared_norm()
            (loss + PENALTY * prior).backward()
            optimiser.step()
        return {"loss": float(loss.detach())}

    def _rounds(self, rng: np.random.Generator) -> list[Round]:
        """The sample's users are enough for two small networks. The counts are everyone's."""
        rows, rest = self.population.sample, self.population.rest
        rounds: list[Round] = []
        while len(rounds) < self.settings.baskets and len(
            users := users_with_history(rows, 1, None)
        ):
            holdout = hide_latest(rows, users)
            rows, asked = holdout.visible, holdout.select(rng.permutation(users)[:MOST_USERS])
            targets = asked.hidden.compact().successes(None).distinct().to_csr()
            sizes = np.diff(targets.indptr)
            targets.data *= row_weights(sizes).repeat(sizes)
            rest = rest.where(_less_latest)
            rounds.append(Round(describe_items(Population(rows, rest)), asked.visible, targets))
        return rounds

    def state(self) -> State:
        known = {
            "items": describe_items(self.population),
            "knows": torch.tensor(self.population.item_counts > 0),
        }
        return known | {f"network.{name}": x for name, x in self.network.state_dict().items()}


def basket_loss(
    network: RepeatNetwork, items: Tensor, rows: Interactions, targets: sparse.csr_array
) -> Tensor:
    """−log softmax over all items, at a cost of items + pairs in place of users × items."""
    own, base = own_items(rows), network.base(items).log_softmax(0)
    users, own_nums = torch.tensor(own.users), torch.tensor(own.items)
    bonus = network.bonus(items[own_nums], torch.tensor(own.features)).clamp(-30, 30)
    totals = torch.ones(rows.n_users).index_add(0, users, base[own_nums].exp() * bonus.expm1())
    found = base[torch.tensor(targets.indices).long()] @ torch.tensor(targets.data)
    found += bonus @ torch.tensor(targets[own.users, own.items])
    sizes = torch.tensor(targets.sum(1))
    return (sizes @ totals.clamp(min=1e-12).log() - found) / sizes.sum()
