"""TF-IDF neighbours: an item scores the sum of its cosines with the items in a user's row.

A text of common words is near everything. So the sum is divided by the item's mean cosine with
the rated items, to the power `damping`.
"""

from typing import Literal

import torch
from scipy import sparse

from bdecf.members.content.words import has_words, rarities, tfidf, word_counts
from bdecf.members.kinds import Kind
from bdecf.members.protocol import Query, Scale, Scores, State, Task
from bdecf.members.settings import Exponent, MemberSettings, ObjectiveName
from bdecf.members.tensors import pack_csr, sparse_product, unpack_csr

# The least mean cosine: a text that shares words with no rated item must not divide by zero.
LEAST_CLOSENESS = 1e-3
VECTOR_PARTS = ("values", "words", "bounds")


class TfidfSettings(MemberSettings):
    """Neighbours by the cosine of TF-IDF vectors."""

    kind: Literal["tfidf"] = "tfidf"
    damping: Exponent = 0.5


def _vectors(state: State) -> sparse.csr_array:
    return unpack_csr(state, VECTOR_PARTS, len(state["rarity"]))


class TfidfTrainer:
    epochs = 1

    def __init__(self, settings: TfidfSettings, task: Task) -> None:
        self.counts, self.rated = word_counts(task), task.rows.item_counts > 0
        self.solution: State = {}

    def train_epoch(self) -> dict[str, float]:
        rarity = rarities(self.counts)
        vectors = tfidf(self.counts, rarity)
        centre = torch.from_numpy(vectors.T @ (self.rated / max(1, self.rated.sum()))).float()
        self.solution = {"rarity": rarity, "centre": centre} | pack_csr(vectors, VECTOR_PARTS)
        return {"items": int(has_words(self.counts).sum())}

    def state(self) -> State:
        return self.solution


def tfidf_with_items(settings: TfidfSettings, state: State, counts: sparse.csr_array) -> State:
    vectors = sparse.vstack([_vectors(state), tfidf(counts, state["rarity"])], "csr")
    return state | pack_csr(vectors, VECTOR_PARTS)


class TfidfScorer:
    def __init__(self, settings: TfidfSettings, state: State, objective: ObjectiveName) -> None:
        self.scale: Scale = "z-score"
        self.vectors = _vectors(state)
        self.knows = has_words(self.vectors).to(state["centre"].device)
        closeness = sparse_product(self.vectors, state["centre"][:, None])[:, 0]
        self.weights = (closeness + LEAST_CLOSENESS) ** -settings.damping

    def score(self, query: Query) -> Scores:
        profiles = self.weights.new_tensor((query.signed() @ self.vectors).T.toarray(order="C"))
        return Scores(sparse_product(self.vectors, profiles).T.contiguous() * self.weights)


KIND = Kind(
    TfidfSettings, TfidfTrainer, TfidfScorer, with_items=tfidf_with_items, trains_on_card=False
)
