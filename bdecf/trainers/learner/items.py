"""The item tower, up to its Bayesian last layer."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from bdecf.data.interactions import Interactions
from bdecf.data.population import Population
from bdecf.members.baseline import Deviations, item_means
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.protocol import Task
from bdecf.nn.tables import RowTable
from bdecf.nn.towers import TOWERS
from bdecf.trainers.learner.columns import FullColumns, LeftOut, SpectralColumns
from bdecf.trainers.learner.features import FeatureProjection
from bdecf.trainers.learner.state import ItemVectors, LearnerState
from bdecf.trainers.learner.windows import RatingScale
from bdecf.trainers.tensors import sparse_product

WARM_START_NORM = 1.5
COUNT_POWER = 0.75
_WARM_STARTS = WeakKeyDictionary[Interactions, dict[tuple[int, float, bool], Tensor]]()


class ItemTower(nn.Module):
    """Combines an item's column with its row of the table: an embedding, an offset and a bias."""

    counts: Tensor

    def __init__(self, settings: LearnerSettings, task: Task, scale: RatingScale) -> None:
        super().__init__()
        self.settings, self.rating = settings, task.objective == "rating"
        rows, width = task.rows, settings.width
        self.register_buffer("counts", torch.tensor(task.item_counts).float(), persistent=False)

        embeddings = 0.1 * torch.randn(rows.n_items, width)
        biases = torch.zeros(rows.n_items)
        means = item_means(Population(rows)) if self.rating else None
        if means is not None:
            biases = (torch.from_numpy(means) - scale.mean) / scale.spread

        def cells(part: Interactions) -> sparse.csr_array:
            return part.to_csr() if means is None else Deviations.of(part, means).matrix

        self.columns: SpectralColumns | FullColumns | None = None
        if settings.column == "spectral":
            self.columns = SpectralColumns(rows, cells, width, settings.damping, task.seed)
            embeddings *= 0.1
        elif settings.warm_start:
            # Learners that read the same rows alike share it, whichever of them comes first.
            known, key = _WARM_STARTS.setdefault(rows, {}), (width, settings.damping, self.rating)
            if key not in known:
                sums = SpectralColumns(rows, cells, width, settings.damping, seed=0).sums
                known[key] = WARM_START_NORM * F.normalize(sums, dim=1)
            embeddings = 0.2 * embeddings + known[key]
        if settings.column == "full":
            self.columns = FullColumns(_strength_matrix(rows, scale), width, task.device)

        self.table = RowTable(torch.cat([embeddings, 0 * embeddings, biases[:, None]], 1))
        self.gates = nn.Parameter(torch.tensor([[0.1], [0.3]]).repeat(1, width))
        self.popularity = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))
        self.layers = TOWERS[settings.tower](width, settings.item_depth)
        self.features = _projection(task, width)

    def forward(self, items: Tensor, table_rows: Tensor, left_out: LeftOut | None) -> ItemVectors:
        settings = self.settings
        inputs, offsets, biases = table_rows.split([settings.width, settings.width, 1], 1)
        hidden = inputs
        if not settings.item_ids:
            hidden, offsets, biases = (torch.zeros_like(x) for x in (inputs, offsets, biases))

        counts = whole_counts = self.counts[items, None]
        if left_out is not None:
            counts = counts - left_out.rated.sum(0)[:, None]
        if self.columns is not None:
            column = self.columns(items, left_out) * (counts + 1).rsqrt()
            hidden = hidden + (column if settings.column == "full" else column * self.gates[1])
        if settings.column == "spectral":
            # As an input an item keeps its whole column, as it has when the user is scored.
            whole = self.columns(items, None) * (whole_counts + 1).rsqrt()  # type: ignore[misc]
            inputs = whole * self.gates[0] + (inputs if settings.item_ids else 0)
        if self.features is not None:
            shared, own, more = self.features(items).split([settings.width, settings.width, 1], 1)
            inputs, hidden = inputs + shared, hidden + shared
            offsets, biases = offsets + own, biases + more
        if settings.skip and not self.rating:
            log_counts = (counts + 0.5).log()
            biases = biases + COUNT_POWER * log_counts + self.popularity(log_counts - 2)
        return ItemVectors(inputs, self.layers(hidden), offsets, biases.squeeze(1))


class CarriedItemTower(nn.Module):
    """The items of an earlier fit, as free vectors. A new item starts near those rated with it."""

    counts: Tensor
    from_columns: Tensor  # what the earlier tower added to an item's embedding

    def __init__(self, settings: LearnerSettings, task: Task, earlier: LearnerState) -> None:
        super().__init__()
        rows, items = task.rows, earlier.items
        counts = torch.tensor(task.item_counts).float()
        self.power = COUNT_POWER * (settings.skip and task.objective != "rating")
        # Without its share of the count, a bias rises by itself as the item gains ratings.
        then = counts[: len(earlier.knows)] if earlier.counts is None else earlier.counts
        biases = items.biases - self.power * (then + 0.5).log()
        table = torch.cat([items.inputs, items.offsets, biases[:, None], items.hidden], 1)
        added = rows.n_items - len(table)
        knows, table = F.pad(earlier.knows, (0, added)), F.pad(table, (0, 0, 0, added))
        table = torch.where(knows[:, None], table, _neighbours_mean(rows, table, knows))
        table, hidden = table.split([2 * settings.width + 1, settings.width], 1)

        self.width, self.table = settings.width, RowTable(table)
        # What features taught the earlier fit is in its vectors, so this learns only the change.
        self.features = _projection(task, settings.width)
        self.register_buffer("counts", counts, persistent=False)
        self.register_buffer("from_columns", hidden - table[:, : self.width], persistent=False)

    def forward(self, items: Tensor, table_rows: Tensor, left_out: LeftOut | None) -> ItemVectors:
        if self.features is not None:
            table_rows = table_rows + self.features(items)
        inputs, offsets, biases = table_rows.split([self.width, self.width, 1], 1)
        counts = self.counts[items]
        if left_out is not None:
            counts = counts - left_out.rated.sum(0)
        biases = biases[:, 0] + self.power * (counts + 0.5).log()
        return ItemVectors(inputs, inputs + self.from_columns[items], offsets, biases)


def whole_catalogue(tower: ItemTower | CarriedItemTower) -> ItemVectors:
    items = torch.arange(len(tower.counts), device=tower.counts.device)
    return tower(items, tower.table.weights[:-1], None)


def _projection(task: Task, width: int) -> FeatureProjection | None:
    return None if task.features is None else FeatureProjection(task.features, 2 * width + 1)


def _neighbours_mean(rows: Interactions, table: Tensor, knows: Tensor) -> Tensor:
    """For each new item, the mean over its users of the mean of their known items' rows."""
    users, places = rows.entries()
    with_new = np.unique(users[~knows.numpy()[rows.items[places]]])
    matrix, known = rows.select(with_new).to_csr(), knows[:, None].float()
    means = sparse_product(matrix, table * known) / sparse_product(matrix, known).clamp(min=1)
    return sparse_product(matrix.T.tocsr(), means) / torch.tensor(rows.item_counts.clip(1))[:, None]


def _strength_matrix(rows: Interactions, scale: RatingScale) -> sparse.csr_array:
    matrix = rows.to_csr(rows.ratings)
    if rows.ratings is not None:
        matrix.data = np.asarray(scale.strengths[scale.levels(torch.from_numpy(matrix.data))])
    return matrix
