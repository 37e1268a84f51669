"""Members that sum over a user's row, made small: each item's strongest ties, and low ranks."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from bdecf.data.interactions import Interactions
from bdecf.members.ease import EaseScorer
from bdecf.members.neighbours import NeighbourScorer
from bdecf.members.protocol import Query, Scorer

MOST_ITEMS = 10_000  # whose coefficients are taken, the most rated first
PROBE_CELLS = 1 << 22
TYPICAL_PEAK = 5.0  # of an item's coefficients, which brings a member's scores near the others'


class ItemItems(NamedTuple):
    """As in `ItemTables`. `targets` is the item's side of the low-rank part."""

    ties: np.ndarray
    strengths: np.ndarray
    sources: np.ndarray
    targets: np.ndarray


def item_items(
    ease: EaseScorer | None,
    neighbours: NeighbourScorer | None,
    counts: np.ndarray,
    n_ties: int,
    rank: int,
    seed: int,
) -> ItemItems:
    n_items = len(counts)
    n_ties = min(n_ties, n_items) * bool(ease or neighbours)
    close = sparse.csr_array((n_items, n_items), dtype=np.float32)
    if neighbours is not None:
        close = neighbours.ties.copy()
        close.data **= 1 / neighbours.settings.power
        close.resize((n_items, n_items))
    ties = _strongest(close, n_ties)
    strengths = np.zeros((2, n_items, n_ties), np.float32)
    sources = targets = np.zeros((n_items, 0), np.float32)

    if ease is not None:
        kept = _most_rated(ease, counts)
        table = _coefficients(ease, kept)
        best = table.abs().topk(min(n_ties, len(kept))).indices.numpy()
        ties[kept] = _in_turns(kept[best], ties[kept])
        places = np.full(n_items + 1, -1)
        places[kept] = np.arange(len(kept))
        rows, slots = np.nonzero(places[ties[kept]] >= 0)
        columns = places[ties[kept[rows], slots]]
        strengths[0, kept[rows], slots] = table.numpy()[rows, columns]
        table.numpy()[rows, columns] = 0
        sources, targets = np.zeros((2, n_items, min(rank, len(kept))), np.float32)
        sources[kept], targets[kept] = _low_rank(table, counts[kept], sources.shape[1], seed)

    rows, slots = np.nonzero(ties >= 0)
    if len(rows):
        strengths[1, rows, slots] = close[rows, ties[rows, slots]]
    ties = np.where(ties >= 0, ties, np.arange(n_items)[:, None])  # no item speaks for itself
    return ItemItems(ties.astype(np.int32), strengths, sources, targets)


def low_rank_copy(
    scorer: Scorer, counts: np.ndarray, rank: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sources and targets, for a member whose scores are nearly a sum over the user's row."""
    kept = _most_rated(scorer, counts)
    sources, targets = np.zeros((2, len(counts), min(rank, len(kept))), np.float32)
    table = _coefficients(scorer, kept)
    sources[kept], targets[kept] = _low_rank(table, counts[kept], sources.shape[1], seed)
    return sources, targets


def strengths_at(ties: np.ndarray, scorer: Scorer, counts: np.ndarray) -> np.ndarray:
    """What another such member makes of these (items, K) ties."""
    kept, places = _most_rated(scorer, counts), np.full(len(counts), -1)
    places[kept] = np.arange(len(kept))
    columns, strengths = places[ties[kept]], np.zeros(ties.shape, np.float32)
    found = np.take_along_axis(_coefficients(scorer, kept).numpy(), columns.clip(0), 1)
    strengths[kept] = found * (columns >= 0)
    return strengths


def _most_rated(scorer: Scorer, counts: np.ndarray) -> np.ndarray:
    known = np.flatnonzero(scorer.knows)
    return known[np.argsort(-counts[known], kind="stable")[:MOST_ITEMS]]


def _coefficients(scorer: Scorer, kept: np.ndarray) -> torch.Tensor:
    """(kept, kept): the scores of a user who has just one item."""
    n_items, parts = len(scorer.knows), []
    for items in np.array_split(kept, min(len(kept), 1 + len(kept) * n_items // PROBE_CELLS)):
        starts = np.arange(len(items))
        scores = scorer.score(Query(Interactions(starts, starts + 1, items, None, None, n_items)))
        assert scores.catalogue is not None
        parts.append(scores.catalogue[:, kept])
    table = torch.cat(parts).fill_diagonal_(0)
    return table.mul_(TYPICAL_PEAK / table.amax(1).mean().clamp(min=1e-9))


def _low_rank(
    table: torch.Tensor, counts: np.ndarray, rank: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """An item is in as many users' rows as it has ratings, so its errors count that often."""
    weights = torch.tensor(counts.clip(1), dtype=torch.float32).sqrt()[:, None]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        targets = torch.svd_lowrank(table * weights, min(rank + 16, len(table)), 3)[2][:, :rank]
    return (table @ targets).numpy(), targets.numpy()


def _strongest(matrix: sparse.csr_array, count: int) -> np.ndarray:
    """(rows, count) columns, the strongest first, and then −1."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    order, ranks = np.lexsort((-matrix.data, rows)), np.arange(len(rows)) - matrix.indptr[rows]
    table = np.full((matrix.shape[0], count), -1)
    table[rows[ranks < count], ranks[ranks < count]] = matrix.indices[order[ranks < count]]
    return table


def _in_turns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row, as many distinct items as `second` has places, taken from each in turn."""
    first = np.pad(first, ((0, 0), (0, second.shape[1] - first.shape[1])), constant_values=-1)
    both = np.stack([first, second], 2).reshape(len(first), -1)
    order = both.argsort(1, kind="stable")
    ordered = np.take_along_axis(both, order, 1)
    ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]] = -1
    np.put_along_axis(both, order, ordered, 1)
    return np.take_along_axis(both, (both < 0).argsort(1, kind="stable"), 1)[:, : second.shape[1]]
