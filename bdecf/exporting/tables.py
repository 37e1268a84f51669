"""The student's design and its item tables, taken from the ensemble's members."""

from typing import NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bdecf.exporting.item_items import item_items, low_rank_copy, own_ties, support_from
from bdecf.members.ease import EaseScorer
from bdecf.members.learner.scorer import LONGEST_ROW, LearnerScorer
from bdecf.members.neighbours import NeighbourScorer
from bdecf.members.protocol import Scorer
from bdecf.members.repeat import RepeatScorer
from bdecf.members.shape import DataShape
from bdecf.members.trend import TrendScorer
from bdecf.model.model import Model
from bdecf.serving.export.student import Block, Design, ItemTables, Transitions

T = TypeVar("T")


class Sizes(NamedTuple):
    ties: int  # of an item
    recent: int  # rows that the sparse sums read
    rank: int  # of the rest of EASE
    shortlist: int
    supporters: int  # of an item


# Where rows have an order, the towers carry most of a list and the latest rows say most.
WITH_ORDER, WITHOUT_ORDER = Sizes(32, 64, 32, 48, 0), Sizes(32, 256, 64, 64, 128)
WITHOUT_TIES = Sizes(0, 0, 96, 48, 0)
OTHER_RANK = 24
TRANSITIONS = 200  # of an item
TRANSITIONS_ROWS = 24  # the latest, whose transitions are summed
SUPPORTING_KINDS, MOST_SUPPORTS = ("ease", "tfidf", "features"), 3


def scorers_of(model: Model, kind: type[T]) -> dict[str, T]:
    """The first fold's, by the member's name."""
    fitted = model.ensemble.fitted
    firsts = zip(fitted.fits, (fits[0].scorer for fits in fitted.on_device.scorers), strict=True)
    return {name: scorer for name, scorer in firsts if isinstance(scorer, kind)}


def make_tables(
    model: Model, towers: dict[str, LearnerScorer], others: list[str], tied: bool
) -> tuple[Design, ItemTables]:
    """`others` are the members to keep low-rank copies of."""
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
    sizes = WITH_ORDER if DataShape.of(model.rows).ordered else WITHOUT_ORDER
    sizes = sizes if tied else WITHOUT_TIES
    sparse = item_items(ease, neighbours, counts, sizes.ties, sizes.rank, config.seed)
    ties, strengths, transitions = sparse.ties, sparse.strengths, None
    if not tied and (name := _transitions_member(model)):
        member = scorers_of(model, NeighbourScorer)[name]
        ties, strengths = own_ties(member, n_items, TRANSITIONS)
        transitions = Transitions(name=name, half_life=member.settings.half_life)
    factors = {"ease": (sparse.sources, sparse.targets)} if ease else {}
    scorers = cast("dict[str, Scorer]", scorers_of(model, object))
    factors |= {x: low_rank_copy(scorers[x], counts, OTHER_RANK, config.seed) for x in others}
    supports = [x for x, member in config.members.items() if member.kind in SUPPORTING_KINDS]
    supports = supports[: MOST_SUPPORTS if sizes.supporters else 0]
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

    spread, variance = model.ensemble.max_uncertainty
    windows = (x.settings.history if x.settings.ordered else LONGEST_ROW for x in towers.values())
    fading = ease or neighbours
    design = Design(
        towers=[Block(name=name, width=x.settings.width + 1) for name, x in towers.items()],
        factors=[Block(name=name, width=x.shape[1]) for name, (x, _) in factors.items()],
        terms=[name for name, _ in terms],
        supports=supports,
        window=max(windows, default=1),
        transitions=transitions,
        recent=TRANSITIONS_ROWS if transitions else sizes.recent,
        half_life=fading.settings.half_life if fading else None,
        min_rating=config.min_rating,
        lowest_rating=config.lowest_rating,
        dislike=config.dislike,
        sequences=config.log.sequences,
        shortlist=sizes.shortlist,
        max_uncertainty=float(spread),
        max_variance=float(variance),
    )
    unknown = model.ensemble.calibrator.unknown_columns(model.baseline, np.arange(n_items))
    return design, ItemTables(
        np.column_stack(
            [*vectors, *(x for _, x in factors.values()), *(term for _, term in terms)]
        ).astype("f4"),
        np.hstack(inputs),
        np.hstack([inputs[0], *(x for x, _ in factors.values())]),
        ties,
        strengths,
        trend.times if trend else np.empty(0, np.int64),
        or_mean(trend.forecasts.T, trend.knows).T.copy() if trend else np.zeros((1, n_items), "f4"),
        np.sum(variances, 0)[:, 0],
        (counts > 0) | cold,
        unknown["score"].astype("f4"),
        *(
            support_from([scorers[x] for x in supports], counts, sizes.supporters)
            if supports
            else ()
        ),
    )


def _transitions_member(model: Model) -> str | None:
    return next((name for name, x in model.config.members.items() if x.kind == "transitions"), None)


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
