"""Matrix factorisation by alternating least squares.

For ranking, every cell counts: 1 with weight 1 + confidence if rated, else 0 with weight 1.
For ratings, only the rated cells count, less the item's and the user's averages.
A user's factors are solved from their row when they are scored, so only the items' are stored.
"""

import torch
from scipy import sparse
from torch import Tensor

from bdecf.config.members import AlsSettings
from bdecf.config.run import Objective
from bdecf.data.interactions import Interactions
from bdecf.members.baseline import Deviations, item_means
from bdecf.members.least_squares import solve_rows
from bdecf.members.protocol import Scale, Scores, State, Task
from bdecf.members.spectral import item_directions
from bdecf.nn.noise import Noise


def _half_step(
    settings: AlsSettings, objective: Objective, matrix: sparse.csr_array, others: Tensor
) -> Tensor:
    ridge = settings.l2 * torch.eye(others.shape[1], device=others.device)
    if objective == "rating":
        return solve_rows(matrix, others, 1.0, ridge)
    # The unrated cells' share is all cells' (othersᵀ·others) less the rated cells'.
    extra = settings.confidence
    return solve_rows(matrix, others, extra, others.T @ others + ridge) * (1 + extra) / extra


class AlsTrainer:
    def __init__(self, settings: AlsSettings, task: Task) -> None:
        self.settings, self.task, self.epochs = settings, task, settings.epochs
        self.fixed = {"knows": torch.from_numpy(task.rows.item_counts > 0)}
        if task.objective == "rating":
            means = item_means(task.rows)
            self.fixed["item_means"] = torch.from_numpy(means)
            self.by_user = Deviations.of(task.rows, means).matrix
        else:
            self.by_user = task.rows.to_csr()
        self.by_item = self.by_user.T.tocsr()
        # Starting at the leading singular vectors saves half of the sweeps.
        directions, strengths = item_directions(self.by_user, settings.factors, task.seed)
        self.item_factors = (directions * strengths.sqrt()).to(task.device)

    def train_epoch(self) -> dict[str, float]:
        before, objective = self.item_factors, self.task.objective
        user_factors = _half_step(self.settings, objective, self.by_user, before)
        self.item_factors = _half_step(self.settings, objective, self.by_item, user_factors)
        return {"change": float((self.item_factors - before).norm() / (before.norm() + 1e-9))}

    def state(self) -> State:
        return self.fixed | {"item_factors": self.item_factors}


class AlsScorer:
    def __init__(self, settings: AlsSettings, state: State, objective: Objective) -> None:
        self.settings, self.state, self.objective = settings, state, objective
        self.scale: Scale = "raw" if objective == "rating" else "z-score"
        self.knows, self.item_vectors = state["knows"], state["item_factors"]

    def read(self, rows: Interactions, noise: Noise | None = None) -> Scores:
        items = self.item_vectors
        if self.objective == "ranking":
            users = _half_step(self.settings, "ranking", rows.to_csr(), items)
            return Scores(users @ items.T)
        means = self.state["item_means"]
        deviations = Deviations.of(rows, means.cpu().numpy())
        users = _half_step(self.settings, "rating", deviations.matrix, items)
        return Scores(users @ items.T + means + means.new_tensor(deviations.user_offsets)[:, None])
