"""Item neighbours: an item scores by how often it is rated together with those in a user's row.

    s(i, j) = Σᵤ wᵤ·xᵤᵢ·xᵤⱼ / ((nᵢ + 3)^¾ · (nⱼ + 3)^½)        score(j) = (Σᵢ s(i, j)^p)^(1/p)

n counts an item's ratings, w falls with the root of a user's count, and i runs over the row. At
p = 1 many faint ties add up; at a high p one close tie decides, such as a sequel's to its prequel.
Given both, the stack can tell the two apart, which no sum over the row lets it do.
"""

import numpy as np
import torch
from scipy import sparse

from bdecf.config.members import NeighbourSettings
from bdecf.config.run import Objective
from bdecf.data.interactions import Interactions
from bdecf.members.protocol import Scale, Scores, State, Task
from bdecf.nn.noise import Noise

SHRINKAGE = 3.0
FLOOR = 0.02  # the score of an item with no ties, which keeps its logarithm near the others
BLOCK = 512  # items whose ties are all held at a time
MOST_PAIRS = 2e9  # of ratings within rows; past this, a sample of the users is read


class NeighbourTrainer:
    epochs = 1

    def __init__(self, settings: NeighbourSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.ties: State = {}

    def train_epoch(self) -> dict[str, float]:
        rows = self.task.rows
        stride = 1 + int(np.square(rows.lengths, dtype=float).sum() // MOST_PAIRS)
        rows = rows.select(slice(None, None, stride))
        weights = rows.lengths.clip(1) ** -0.5
        weights /= np.average(weights, weights=rows.lengths.clip(1))
        counts, matrix = rows.item_counts + SHRINKAGE, rows.to_csr()
        sources = _scaled(matrix.T.tocsr(), counts**-0.75, weights)
        targets = _scaled(matrix, np.ones(rows.n_users), counts**-0.5)

        items, strengths = [], []
        for first in range(0, rows.n_items, BLOCK):
            block = sources[first : first + BLOCK] @ targets
            for row in range(block.shape[0]):
                span = slice(*block.indptr[row : row + 2])
                others = block.indices[span] != first + row
                tied, values = block.indices[span][others], block.data[span][others]
                kept = np.argsort(-values, kind="stable")[: self.settings.neighbours]
                items.append(tied[kept])
                strengths.append(values[kept])
        self.ties = {
            "bounds": torch.tensor(np.cumsum([0, *map(len, items)])),
            "items": torch.tensor(np.concatenate(items), dtype=torch.int32),
            "strengths": torch.tensor(np.concatenate(strengths)),
            "knows": torch.tensor(self.task.rows.item_counts > 0),
        }
        return {"ties": len(self.ties["items"])}

    def state(self) -> State:
        return self.ties


class NeighbourScorer:
    scale: Scale = "raw"

    def __init__(self, settings: NeighbourSettings, state: State, objective: Objective) -> None:
        self.settings, self.knows = settings, state["knows"]
        values, items, bounds = (state[k].cpu().numpy() for k in ("strengths", "items", "bounds"))
        self.ties = sparse.csr_array((values**settings.power, items, bounds), [len(self.knows)] * 2)

    def read(self, rows: Interactions, noise: Noise | None = None) -> Scores:
        sums = (rows.faded(self.settings.half_life) @ self.ties).toarray()
        scores = np.log(sums ** (1 / self.settings.power) + FLOOR)
        return Scores(torch.from_numpy(scores).to(self.knows.device))


def _scaled(
    matrix: sparse.csr_array, by_row: np.ndarray, by_column: np.ndarray
) -> sparse.csr_array:
    """In place."""
    matrix.data *= np.repeat(by_row.astype(np.float32), np.diff(matrix.indptr))
    matrix.data *= by_column.astype(np.float32)[matrix.indices]
    return matrix
