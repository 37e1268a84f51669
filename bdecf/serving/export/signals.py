"""What the student knows of given pairs, and its second stage. Signals lie along the first axis."""

from typing import NamedTuple

import numpy as np

from bdecf.serving.export.student import Design, ItemTables
from bdecf.serving.export.users import Users

FLOOR = np.float32(0.02)  # keeps the logarithm of an item with no ties near the others'


class Ties(NamedTuple):
    """The ties of every recent row of a batch."""

    cells: np.ndarray  # (rows, K): places in a (B, I) table
    strengths: np.ndarray  # (2, rows, K)

    @classmethod
    def of(cls, tables: ItemTables, users: Users) -> "Ties":
        cells = tables.ties[users.items] + (users.owners * len(tables.ties))[:, None]
        return cls(cells, tables.tie_strengths[:2].take(users.items, 1))


def signals_of(
    design: Design, tables: ItemTables, users: Users, ties: Ties, items: np.ndarray
) -> np.ndarray:
    """(P + more, B, C) for (B, C) items.

    The more are for the second stage alone: the plain sum of the neighbours' ties, and `more_ties`.
    """
    n_users, n_blocks, n_signals = len(items), len(design.blocks), len(design.signals)
    signals = np.zeros((n_signals + 1 + len(design.more_ties), *items.shape), np.float32)
    by_block = users.vectors[..., None] * design.in_block
    signals[:n_blocks] = (tables.vectors.take(items, 0) @ by_block).transpose(2, 0, 1)
    signals[n_blocks] = tables.trend[users.checkpoints[:, None], items]

    # Each cell of a (B, I) table names its candidate, from 1. An item given twice has one slot.
    slots = np.zeros(n_users * len(tables.ties), np.int32)
    cells = items + (np.arange(n_users) * len(tables.ties))[:, None]
    slots[cells] = np.arange(1, items.size + 1, dtype=np.int32).reshape(items.shape)
    own_slots, tied = slots[cells], slots.take(ties.cells).ravel()
    hits = (tied > 0).nonzero()[0]
    rows, places = np.divmod(hits, max(1, ties.cells.shape[1]))
    tied, strengths = tied[hits], tables.tie_strengths[:, users.items[rows], places]
    scaled, plain = users.weights[:, rows]
    terms = [
        scaled * strengths[0],
        plain * np.square(np.square(strengths[1])),
        plain * strengths[1],
    ]
    ease, nearest, *more = (
        np.bincount(tied, values, items.size + 1)[own_slots]
        for values in (*terms, *scaled * strengths[2:])
    )
    signals[n_blocks + 1], signals[n_blocks + 2], signals[n_signals:] = (
        ease,
        nearness(nearest),
        more,
    )
    if (own := users.own) is not None:
        features = np.zeros((items.size + 1, own.features.shape[1]), np.float32)
        features[slots[own.users * len(tables.ties) + own.items]] = own.features
        signals[n_blocks + 3 : n_signals] = features[own_slots].transpose(2, 0, 1)
    return signals


def nearness(sums: np.ndarray) -> np.ndarray:
    """From sums of ties to the fourth power, in which the strongest decides. It is 0 for no tie."""
    return np.log(np.sqrt(np.sqrt(np.maximum(sums, 0))) / FLOOR + 1)


def first_stage(signals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(B, C), from each user's (B, P) weights."""
    return np.einsum("pbc,bp->bc", signals[: weights.shape[1]], weights)


def features_of(
    design: Design, users: Users, signals: np.ndarray, first: np.ndarray, shortlist: int
) -> np.ndarray:
    """(F, B, C) for the second stage. The first candidates are the user's `shortlist`.

    A dot product's level differs between users, so each is taken from its mean over the shortlist.
    """
    n_towers, n_blocks, n_signals = len(design.towers), len(design.blocks), len(design.signals)
    centred = np.concatenate([first[None], signals[: n_blocks + 1]])
    centred -= centred[..., :shortlist].sum(2, keepdims=True) / shortlist
    towers = centred[1 : n_towers + 1]
    disagreement = np.square(towers - towers.sum(0) / max(1, n_towers)).sum(0)
    ease, nearest, close = signals[n_blocks + 1], signals[n_blocks + 2], signals[n_signals]
    of_pairs = [
        np.sqrt(disagreement),
        np.arcsinh(ease + signals[n_towers] if design.factors else ease),
        np.log(np.maximum(close, 0) + FLOOR),
        nearest,
        np.minimum(close, 0),
        *np.arcsinh(signals[n_signals + 1 :]),
    ]
    of_users = np.empty((len(users.traits) + 1, *first.shape), np.float32)
    of_users[:-1] = users.traits[..., None]
    of_users[-1] = np.sqrt(np.square(centred[0, :, :shortlist]).sum(1, keepdims=True) / shortlist)
    terms, own = signals[n_blocks - len(design.terms) : n_blocks], signals[n_blocks + 3 : n_signals]
    return np.concatenate([centred, of_pairs, terms, own, of_users])


def second_stage(layers: tuple[np.ndarray, ...], features: np.ndarray) -> np.ndarray:
    """(2, B, C): a correction to the first stage's score, and the log of the uncertainty."""
    hidden = features.reshape(len(features), -1)
    for layer in layers:
        hidden = layer[:, :-1] @ hidden
        hidden += layer[:, -1:]
        if layer is not layers[-1]:
            np.maximum(hidden, 0, out=hidden)
    return hidden.reshape(2, *features.shape[1:])
