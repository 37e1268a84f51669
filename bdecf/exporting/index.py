"""Building an export's index, and choosing how hard it searches.

The index is FAISS's inverted file with 4-bit product codes. A graph index would take far longer to
build, and copes badly with the long tail of the items' biases.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from bdecf.data.seeds import generator
from bdecf.data.splits import Cases
from bdecf.errors import InputError
from bdecf.exporting.projection import projections
from bdecf.exporting.teaching import LIST_LENGTH
from bdecf.serving.export.engine import Export
from bdecf.serving.export.indexed import Effort, Index, import_faiss, queries_of
from bdecf.serving.export.scoring import Scored, Student
from bdecf.serving.export.student import ItemTables
from bdecf.serving.export.users import UserEncoder, Users

Lists = list[tuple[np.ndarray, np.ndarray]]  # each user's items, and their scores

LARGE_CATALOGUE = 100_000  # items, from which an export gets an index unasked
LEAST_ITEMS = 16  # the values of a 4-bit code, each of which is learned from an item
TARGET_RECALL = 0.97  # which leaves room for 95% on other users
BATCH_USERS, JUDGING_USERS, WEIGHING_USERS = 16, 384, 128
USERS_A_WAY = 512  # of asking, such as for a later visit
SAMPLE, UNIFORM_SHARE = 1024, 0.2
MOST_CODES = 96  # of an item, each for two columns
TRAINING_ITEMS_A_CELL, ITEMS_AT_A_TIME = 48, 1 << 15
LEAST_DEPTH, MOST_DEPTH = 256, 4096
log = logging.getLogger("bdecf")


def check_indexable(n_items: int) -> None:
    import_faiss()
    if n_items < LEAST_ITEMS:
        raise InputError(f"An index needs {LEAST_ITEMS} items or more, and there are {n_items}.")


def typical_users(encode: UserEncoder, ways: Iterable[Cases]) -> list[Users]:
    parts = (
        cases.select(slice(first, first + BATCH_USERS))
        for cases in ways
        for first in range(0, min(len(cases), USERS_A_WAY), BATCH_USERS)
    )
    return [encode(part.holdout.visible, part.context) for part in parts]


def with_index(export: Export, batches: Sequence[Users], seed: int) -> Export:
    """`batches` are of typical users, about BATCH_USERS in each. Some are kept to judge by."""
    student, rng = export.student, generator(seed, "index")
    check_indexable(int(student.tables.listable.sum()))
    batches = [batches[number] for number in rng.permutation(len(batches))]
    n_judging = min(JUDGING_USERS // BATCH_USERS, (len(batches) + 1) // 2)
    judging, shaping = batches[:n_judging], batches[n_judging:] or batches

    queries = [queries_of(student.first_stage(x)) for x in shaping]
    importance = _importance(student.tables, shaping, queries)
    cells, projection = _cells(student.tables, np.concatenate(queries), importance, rng)
    typical = np.log(importance.clip(1e-30)).astype(np.float32)
    arrays = projection, typical, *_sample(importance, rng)

    exact = lists_of(student, judging)
    for effort in _efforts(cells.nlist):
        indexed = replace(student, retriever=Index(cells, *arrays, effort))
        figures = compared(lists_of(indexed, judging), exact)
        if figures["recall"] >= TARGET_RECALL:
            break
    else:
        log.warning("The index misses many of the best items. --no-index scores every item.")
    figures |= {"cells": cells.nlist, **effort.model_dump()}
    return replace(export, student=indexed, figures=export.figures | {"index": figures})


def lists_of(student: Student, batches: Sequence[Users]) -> Lists:
    lists = []
    for users in batches:
        items = (scored := Scored(student, users)).best(None, LIST_LENGTH)
        scores = scored.pairs(items.clip(0)).scores
        lists += [(a[a >= 0], b[a >= 0]) for a, b in zip(items, scores, strict=True)]
    return lists


def compared(found: Lists, exact: Lists) -> dict[str, float]:
    """The share of the exact lists that is found, and the mean relative error of its chances."""
    errors = []
    for (items, scores), (true_items, true_scores) in zip(found, exact, strict=True):
        _, ours, theirs = np.intersect1d(items, true_items, return_indices=True)
        errors += np.abs(np.expm1(scores[ours] - true_scores[theirs])).tolist()
    n_exact = sum(len(items) for items, _ in exact)
    return {
        "users": len(exact),
        "recall": len(errors) / n_exact if n_exact else 1.0,
        "probability error": float(np.mean(errors)) if errors else 0.0,
    }


def _efforts(n_cells: int) -> Iterator[Effort]:
    """Ever greater. The depth goes on growing once every cell is read."""
    step = 8
    while step < max(n_cells, MOST_DEPTH):
        yield Effort(probes=min(step, n_cells), depth=min(max(step, LEAST_DEPTH), MOST_DEPTH))
        step = step * 4 // 3
    yield Effort(probes=n_cells, depth=MOST_DEPTH)


def _importance(
    tables: ItemTables, batches: Sequence[Users], queries: list[np.ndarray]
) -> np.ndarray:
    """(I,), summing to 1: how much each item weighs in a typical user's normaliser.

    The mean is over square roots, so that the favourites of these few users do not take it all.
    """
    roots = np.zeros(len(tables.listable))
    for users, own in zip(batches[: WEIGHING_USERS // BATCH_USERS], queries, strict=False):
        scores = own[:, :-1] @ tables.keys.T + own[:, -1:] * tables.trend[users.checkpoints]
        roots += np.sqrt(softmax(np.where(tables.listable, scores, -np.inf), 1)).sum(0)
    uniform = tables.listable / tables.listable.sum()
    return (1 - UNIFORM_SHARE) * roots**2 / (roots**2).sum() + UNIFORM_SHARE * uniform


def _sample(importance: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Items and their log weights, by priority sampling, under which a weighted sum is unbiased."""
    items = np.flatnonzero(importance)
    if len(items) <= SAMPLE:
        return items, np.zeros(len(items), np.float32)
    priorities = importance[items] / (1 - rng.random(len(items)))
    first_left_out, *drawn = np.argsort(priorities)[-SAMPLE - 1 :]
    items = items[np.sort(drawn)]
    return items, np.log(priorities[first_left_out] / importance[items]).clip(0).astype(np.float32)


def _cells(
    tables: ItemTables, queries: np.ndarray, importance: np.ndarray, rng: np.random.Generator
) -> tuple[Any, np.ndarray]:
    """FAISS's index, and the projection for its queries."""
    faiss, items = import_faiss(), np.flatnonzero(tables.listable)

    def keys(nums: np.ndarray) -> np.ndarray:
        return np.column_stack([tables.keys[nums], tables.trend[-1, nums]])

    n_cells = int(2 * len(items) ** 0.5)
    size = min(len(items), TRAINING_ITEMS_A_CELL * n_cells)
    # Items that matter are drawn more often, and so get finer cells.
    training = keys(rng.choice(len(importance), size, replace=False, p=importance))
    centre = training.mean(0)
    of_items, of_queries = _projections(training - centre, queries)
    width = of_items.shape[1]

    nearest = faiss.IndexFlatL2(width)
    cells = faiss.IndexIVFPQFastScan(
        nearest, width, n_cells, width // 2, 4, faiss.METRIC_INNER_PRODUCT
    )
    cells.by_residual, cells.cp.spherical = True, False
    for clustering in (cells.cp, cells.pq.cp):
        clustering.seed, clustering.min_points_per_centroid = int(rng.integers(2**31)), 1
    cells.train((training - centre) @ of_items)
    for part in np.array_split(items, len(items) // ITEMS_AT_A_TIME + 1):
        cells.add_with_ids((keys(part) - centre) @ of_items, part)
    # An item lies in its nearest cell, but a search must read the cells that score highest.
    nearest.metric_type = faiss.METRIC_INNER_PRODUCT
    return faiss.deserialize_index(faiss.serialize_index(cells)), of_queries


def _projections(keys: np.ndarray, queries: np.ndarray) -> list[np.ndarray]:
    """Their columns are in pairs, so that each code gets a strong direction and a weak one."""
    n_codes = min(MOST_CODES, (keys.shape[1] + 1) // 2)
    pairs = np.column_stack([np.arange(n_codes), 2 * n_codes - 1 - np.arange(n_codes)]).ravel()
    return [np.pad(x, ((0, 0), (0, 1))).take(pairs, 1) for x in projections(keys, queries)]
