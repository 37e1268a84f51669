"""The student's design and its item tables, taken from the ensemble's members."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bdecf.exporting.item_items import item_items
from bdecf.members.ease import EaseScorer
from bdecf.members.learner.scorer import LONGEST_ROW, LearnerScorer
from bdecf.members.neighbours import NeighbourScorer
from bdecf.members.repeat import RepeatScorer
from bdecf.members.shape import DataShape
from bdecf.members.trend import TrendScorer
from bdecf.model.model import Model
from bdecf.serving.export.student import Block, Design, ItemTables

T = TypeVar("T")

SHORTLIST = 48
# Ties of an item, rows that the sparse sums read, and the rank of the rest of EASE. Where rows have
# an order, the towers carry most of a list and the latest rows say most.
WITH_ORDER, WITHOUT_ORDER = (32, 48, 32), (64, 256, 64)


def scorers_of(model: Model, kind: type[T]) -> dict[str, T]:
    """The first fold's, by the member's name."""
    fitted = model.ensemble.fitted
    firsts = zip(fitted.fits, (fits[0].scorer for fits in fitted.on_device.scorers), strict=True)
    return {name: scorer for name, scorer in firsts if isinstance(scorer, kind)}


def make_tables(model: Model, towers: dict[str, LearnerScorer]) -> tuple[Design, ItemTables]:
    config, fitted = model.config, model.ensemble.fitted
    n_items, counts = fitted.n_items, fitted.item_counts

    def first(kind: type[T]) -> T | None:
        return next(iter(scorers_of(model, kind).values()), None)

    def by_item(values: Tensor, knows: Tensor, otherwise: Tensor | float) -> np.ndarray:
        """(items, any), for today's catalogue."""
        added = n_items - len(values)
        known = F.pad(knows, (0, added))[:, None]
        return torch.where(known, F.pad(values, (0, 0, 0, added)), otherwise).numpy()

    def or_mean(values: Tensor, knows: Tensor) -> np.ndarray:
        return by_item(values, knows, values[knows].mean(0))

    ease, neighbours, trend = first(EaseScorer), first(NeighbourScorer), first(TrendScorer)
    n_ties, recent, rank = WITH_ORDER if DataShape.of(model.rows).ordered else WITHOUT_ORDER
    sparse = item_items(ease, neighbours, counts, n_ties, rank, config.seed)
    cold = fitted.on_device.cold.numpy()
    terms = [("popularity", np.log(counts.clip(1))), *([("content", cold)] if cold.any() else [])]
    if repeat := first(RepeatScorer):
        columns = or_mean(torch.stack([repeat.base, repeat.items[:, -1]], 1), repeat.knows)
        terms += [("repeat", column) for column in columns.T]

    vectors, inputs, variances = [], [np.zeros((n_items, 0), "f4")], [np.zeros((n_items, 1), "f4")]
    for tower in towers.values():
        vectors.append(
            or_mean(torch.cat([tower.item_vectors, tower.items.biases[:, None]], 1), tower.knows)
        )
        inputs.append(by_item(tower.items.inputs, tower.knows, 0))
        variance = tower.item_variances[:, None] * (tower.settings.prior != "none") / len(towers)
        variances.append(by_item(variance, tower.knows, torch.nan))

    spread, variance = model.ensemble.stack.max_uncertainty
    windows = (x.settings.history if x.settings.ordered else LONGEST_ROW for x in towers.values())
    fading = ease or neighbours
    design = Design(
        towers=[Block(name=name, width=x.settings.width + 1) for name, x in towers.items()],
        rank=sparse.sources.shape[1],
        terms=[name for name, _ in terms],
        window=max(windows, default=1),
        recent=recent,
        half_life=fading.settings.half_life if fading else None,
        min_rating=config.min_rating,
        lowest_rating=config.lowest_rating,
        dislike=config.dislike,
        sequences=config.log.sequences,
        shortlist=SHORTLIST,
        max_uncertainty=float(spread),
        max_variance=float(variance),
    )
    unknown = model.ensemble.calibrator.unknown_columns(model.baseline, np.arange(n_items))
    return design, ItemTables(
        np.column_stack([*vectors, sparse.targets, *(term for _, term in terms)]).astype("f4"),
        np.hstack(inputs),
        sparse.sources,
        sparse.ties,
        sparse.strengths,
        trend.times if trend else np.empty(0, np.int64),
        or_mean(trend.forecasts.T, trend.knows).T.copy() if trend else np.zeros((1, n_items), "f4"),
        np.sum(variances, 0)[:, 0],
        (counts > 0) | cold,
        unknown["score"].astype("f4"),
    )


def place_cold_items(
    design: Design, tables: ItemTables, cold: np.ndarray, users: np.ndarray, leads: np.ndarray
) -> None:
    """Give items that only content members know a vector in each tower, by ridge regression.

    `users` are (N, D) vectors, and `leads` (N, cold) how far each item lies above a user's mean.
    """
    for block in range(len(design.towers) or bool(design.rank)):
        columns = np.flatnonzero(design.block_of == block)
        own = users[:, columns].astype(float)
        gram = own.T @ own
        ridge = (0.01 * np.trace(gram) / len(gram) + 1e-9) * np.eye(len(gram))
        tables.vectors[np.ix_(cold, columns)] += np.linalg.solve(gram + ridge, own.T @ leads).T
