"""The chosen learners' user towers, as one ONNX graph."""

import io
import warnings

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bdecf.data.interactions import Interactions
from bdecf.errors import InputError
from bdecf.members.learner.scorer import LearnerScorer
from bdecf.members.learner.state import ItemVectors
from bdecf.members.learner.windows import UNRATED
from bdecf.nn.encoders import Window
from bdecf.serving.export.users import tower_inputs

OPSET = 18


class Towers(nn.Module):
    """What `LearnerScorer` does to a row, on the arrays of `tower_inputs`."""

    def __init__(self, scorers: list[LearnerScorer], rows: Interactions) -> None:
        super().__init__()
        self.scorers, self.networks = scorers, nn.ModuleList(scorer.network for scorer in scorers)
        self.has_baskets = rows.events.sequences and rows.times is not None
        self.has_strengths = rows.kinds is not None or rows.weights is not None

    def forward(self, embedded: Tensor, *columns: Tensor) -> tuple[Tensor, Tensor]:
        """Each tower's vector and a 1 for the bias, side by side, and their mean variance."""
        parts = embedded.split([scorer.settings.width for scorer in self.scorers], 2)
        vectors, variances = [], []
        for scorer, own in zip(self.scorers, parts, strict=True):
            vector, variance = self._tower(scorer, own, *columns)
            vectors += [vector, torch.ones_like(vector[:, :1])]
            variances.append(variance * float(scorer.settings.prior != "none"))
        return torch.cat(vectors, 1), torch.stack(variances).mean(0)

    def _tower(self, scorer: LearnerScorer, *columns: Tensor) -> tuple[Tensor, Tensor]:
        *by_row, waits = columns
        if scorer.settings.ordered:
            by_row = [column[:, -scorer.settings.history :] for column in by_row]
        embedded, present, ratings, gaps, kinds, strengths = by_row
        gaps = F.pad(gaps[:, 1:], (1, 0))  # a learner cannot see what came before its window

        def buckets(gaps: Tensor) -> Tensor:
            return (_above(gaps, scorer.gap_scale.edges) + 1) * (gaps > 0).long()

        levels = _above(ratings, scorer.rating_scale.edges).masked_fill(ratings.isnan(), UNRATED)
        # The rows come embedded, so each stands for an item of its own.
        places = torch.arange(present.shape[0] * present.shape[1]).view(present.shape)
        window = Window(places, present, ratings, levels, buckets(gaps), gaps, kinds=kinds)
        if self.has_baskets and scorer.settings.ordered:
            window = window._replace(baskets=((gaps > 0).long().cumsum(1) + 1) * present)
        if self.has_strengths:
            window = window._replace(strengths=strengths)
        items = ItemVectors(embedded.flatten(0, 1), *scorer.items[1:])
        told = ((buckets(waits) + 1) * ~waits.isnan())[:, None]
        users = scorer.network.users(window, present[:, None].float(), items, gaps=told)
        return users.vectors[:, 0], scorer.user_variances(users.hidden[:, 0], window, items.inputs)


def to_onnx(scorers: list[LearnerScorer], rows: Interactions, inputs: np.ndarray) -> bytes:
    """`rows` are any of the model's, and `inputs` the items' vectors that the towers read."""
    sample = rows.select(np.argsort(rows.lengths < 2, kind="stable")[:2]).compact()
    example = tower_inputs(sample, np.zeros(sample.n_users), inputs)
    axes = {name: dict(enumerate(("users", "rows")[: x.ndim])) for name, x in example.items()}
    torch.onnx.register_custom_op_symbolic("aten::exp2", _exp2, OPSET)
    file = io.BytesIO()
    try:
        # The tracing exporter is deprecated, but takes a second where its successor takes a minute.
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                Towers(scorers, rows),
                tuple(map(torch.tensor, example.values())),
                file,  # type: ignore[arg-type]
                input_names=list(example),
                output_names=["vectors", "variances"],
                dynamic_axes=axes | {"vectors": {0: "users"}, "variances": {0: "users"}},
                opset_version=OPSET,
                dynamo=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"Cannot export the learners: {error}") from error
    return file.getvalue()


def _above(values: Tensor, edges: Tensor) -> Tensor:
    """As `torch.bucketize`."""
    return (values[..., None] > edges).long().sum(-1)


def _exp2(graph: torch.Graph, exponent: torch.Value) -> torch.Value:
    two = graph.op("Constant", value_t=torch.tensor(2.0))  # type: ignore[attr-defined]
    return graph.op("Pow", two, exponent)  # type: ignore[attr-defined]
