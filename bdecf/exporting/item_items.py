"""Members that sum over a user's row, made small: each item's strongest ties, and low ranks."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from bdecf.data.interactions import Interactions
from bdecf.members.ease import EaseScorer
from bdecf.members.neighbours import NeighbourScorer
from bdecf.members.protocol import Query, Scorer
from bdecf.members.tensors import strongest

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
        sources, targets = _low_rank(table, kept, counts, rank, seed)

    rows, slots = np.nonzero(ties >= 0)
    if len(rows):
        strengths[1, rows, slots] = close[rows, ties[rows, slots]]
    ties = np.where(ties >= 0, ties, np.arange(n_items)[:, None])  # no item speaks for itself
    return ItemItems(ties.astype(np.int32), strengths, sources, targets)


def own_ties(member: NeighbourScorer, n_items: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """One member's strongest ties, (I, K), and their strengths, (1, I, K)."""
    found = item_items(None, member, np.zeros(n_items), count, rank=0, seed=0)
    return found.ties, found.strengths[1:]


def low_rank_copy(
    scorer: Scorer, counts: np.ndarray, rank: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sources and targets, for a member whose scores are nearly a sum over the user's row."""
    kept = _most_rated(scorer, counts)
    return _low_rank(_coefficients(scorer, kept), kept, counts, rank, seed)


def support_from(
    scorers: list[Scorer], counts: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The supporters and their support, as in `ItemTables`. The first two members choose them."""
    kept = _most_rated(scorers[0], counts)
    tables = [_coefficients(scorer, kept).T for scorer in scorers]
    # An item that more users have is heard more often.
    worth = torch.stack(tables[:2]).square_().sum(0).mul_(torch.tensor(counts[kept] + 1.0).sqrt())
    best = worth.topk(min(count, len(kept))).indices
    supporters = np.zeros((len(counts), best.shape[1]), np.int32)
    support = np.zeros((len(counts), len(tables), best.shape[1]), np.float32)
    supporters[kept] = kept[best.numpy()]
    support[kept] = torch.stack([table.gather(1, best) for table in tables], 1)
    return supporters, support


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
    table: torch.Tensor, kept: np.ndarray, counts: np.ndarray, rank: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """An item is in as many users' rows as it has ratings, so its errors count that often."""
    weights = torch.tensor(counts[kept].clip(1), dtype=torch.float32).sqrt()[:, None]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        axes = torch.svd_lowrank(table * weights, min(rank + 16, len(table)), 3)[2][:, :rank]
    sources, targets = np.zeros((2, len(counts), axes.shape[1]), np.float32)
    sources[kept], targets[kept] = table @ axes, axes
    return sources, targets


def _strongest(matrix: sparse.csr_array, count: int) -> np.ndarray:
    """(rows, count) columns, the strongest first, and then −1."""
    best, table = strongest(matrix, count), np.full((matrix.shape[0], count), -1)
    table[np.arange(count) < np.diff(best.indptr)[:, None]] = best.indices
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
