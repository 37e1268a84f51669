"""TF-IDF neighbours: an item scores the sum of its cosines with the items in a user's row.

A text of common words is near everything. So the sum is divided by the item's mean cosine with
the rated items, to the power `damping`.
"""

from typing import Literal

import numpy as np
from scipy import sparse

from bdecf.kernels.products import add_sparse_rows
from bdecf.members.content.words import has_words, idf, tfidf, word_counts
from bdecf.members.forms import DotProducts, ItemVectors, Output
from bdecf.members.kinds import Kind
from bdecf.members.protocol import Scale, Task
from bdecf.members.query import Query
from bdecf.members.settings import Exponent, MemberSettings, ObjectiveName
from bdecf.members.tables import (
    Csr,
    Weights,
    pack_csr,
    unpack_csr,
)

# The least mean cosine: a text that shares words with no rated item must not divide by zero.
LEAST_CLOSENESS = 1e-3
VECTOR_PARTS = ("values", "words", "bounds")


class TfidfSettings(MemberSettings):
    """Neighbours by the cosine of TF-IDF vectors."""

    kind: Literal["tfidf"] = "tfidf"
    damping: Exponent = 0.5


def _vectors(state: Weights) -> sparse.csr_array:
    return unpack_csr(state, VECTOR_PARTS).to_scipy(len(state["rarity"]))


class TfidfTrainer:
    epochs = 1

    def __init__(self, settings: TfidfSettings, task: Task) -> None:
        self.counts, self.rated = word_counts(task), task.item_counts > 0
        self.solution: Weights = {}

    def train_epoch(self) -> dict[str, float]:
        weights = idf(self.counts)
        vectors = tfidf(self.counts, weights)
        centre = (vectors.T @ (self.rated / max(1, self.rated.sum()))).astype(np.float32)
        self.solution = {"rarity": weights, "centre": centre} | pack_csr(vectors, VECTOR_PARTS)
        return {"items": int(has_words(self.counts).sum())}

    def state(self) -> Weights:
        return self.solution


def _with_items(settings: TfidfSettings, state: Weights, counts: sparse.csr_array) -> Weights:
    vectors = sparse.vstack([_vectors(state), tfidf(counts, state["rarity"])], "csr")
    return state | pack_csr(vectors, VECTOR_PARTS)


class TfidfScorer:
    scale: Scale = "z-score"

    def __init__(self, settings: TfidfSettings, state: Weights, objective: ObjectiveName) -> None:
        self.vectors = _vectors(state)
        self.knows, self.rows = has_words(self.vectors), Csr.from_scipy(self.vectors)
        weights = (self.vectors @ state["centre"] + LEAST_CLOSENESS) ** -settings.damping
        self.damped = ItemVectors((sparse.diags_array(weights) @ self.vectors).tocsr())

    def score(self, query: Query) -> Output:
        profiles = np.zeros((query.rows.n_users, self.vectors.shape[1]), np.float32)
        add_sparse_rows(*query.history(), *self.rows, profiles)
        return Output(DotProducts(profiles, self.damped))


KIND = Kind(
    TfidfSettings,
    TfidfTrainer,
    TfidfScorer,
    arrays=True,
    with_items=_with_items,
    trains_on_card=False,
)
