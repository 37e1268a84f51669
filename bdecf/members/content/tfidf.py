"""TF-IDF neighbours: an item scores the sum of its cosines with the items in a user's row.

A text of common words is near everything. So the sum is divided by the item's mean cosine with
the rated items, to the power `damping`.
"""

import torch
from scipy import sparse

from bdecf.config.members import TfidfSettings
from bdecf.config.run import Objective
from bdecf.data.interactions import Interactions
from bdecf.members.content.words import has_words, rarities, tfidf, word_counts
from bdecf.members.protocol import Scale, Scores, State, Task
from bdecf.members.tensors import sparse_product
from bdecf.nn.noise import Noise

# The least mean cosine: a text that shares words with no rated item must not divide by zero.
LEAST_CLOSENESS = 1e-3


def _packed(vectors: sparse.csr_array) -> State:
    return {
        "values": torch.from_numpy(vectors.data),
        "words": torch.from_numpy(vectors.indices),
        "bounds": torch.from_numpy(vectors.indptr),
    }


def _vectors(state: State) -> sparse.csr_array:
    values, words, bounds = (state[part].cpu().numpy() for part in ("values", "words", "bounds"))
    return sparse.csr_array((values, words, bounds), (len(bounds) - 1, len(state["rarity"])))


class TfidfTrainer:
    epochs = 1

    def __init__(self, settings: TfidfSettings, task: Task) -> None:
        self.counts, self.rated = word_counts(task), task.rows.item_counts > 0
        self.solution: State = {}

    def train_epoch(self) -> dict[str, float]:
        rarity = rarities(self.counts)
        vectors = tfidf(self.counts, rarity)
        centre = torch.from_numpy(vectors.T @ (self.rated / max(1, self.rated.sum()))).float()
        self.solution = {"rarity": rarity, "centre": centre} | _packed(vectors)
        return {"items": int(has_words(self.counts).sum())}

    def state(self) -> State:
        return self.solution


def tfidf_with_items(settings: TfidfSettings, state: State, counts: sparse.csr_array) -> State:
    return state | _packed(sparse.vstack([_vectors(state), tfidf(counts, state["rarity"])], "csr"))


class TfidfScorer:
    def __init__(self, settings: TfidfSettings, state: State, objective: Objective) -> None:
        self.scale: Scale = "z-score"
        self.vectors = _vectors(state)
        self.knows = has_words(self.vectors).to(state["centre"].device)
        closeness = sparse_product(self.vectors, state["centre"][:, None])[:, 0]
        self.weights = (closeness + LEAST_CLOSENESS) ** -settings.damping

    def read(self, rows: Interactions, noise: Noise | None = None) -> Scores:
        profiles = self.weights.new_tensor((rows.to_csr() @ self.vectors).T.toarray(order="C"))
        return Scores(sparse_product(self.vectors, profiles).T.contiguous() * self.weights)
