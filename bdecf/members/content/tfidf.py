"""TF-IDF neighbours: an item scores the sum of its cosines with the items in a user's row."""

import numpy as np
import torch
from scipy import sparse

from bdecf.config.members import TfidfSettings
from bdecf.config.run import Objective
from bdecf.data.interactions import Interactions
from bdecf.members.content.words import has_words, rarities, tfidf, word_counts
from bdecf.members.protocol import Opinion, State, Task
from bdecf.nn.noise import Noise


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
        self.counts = word_counts(task)
        self.solution: State = {}

    def train_epoch(self) -> dict[str, float]:
        rarity = rarities(self.counts)
        self.solution = {"rarity": rarity} | _packed(tfidf(self.counts, rarity))
        return {"items": int(has_words(self.counts).sum())}

    def state(self) -> State:
        return self.solution


def tfidf_with_items(settings: TfidfSettings, state: State, counts: sparse.csr_array) -> State:
    return state | _packed(sparse.vstack([_vectors(state), tfidf(counts, state["rarity"])], "csr"))


class TfidfScorer:
    def __init__(self, settings: TfidfSettings, state: State, objective: Objective) -> None:
        self.scale = "z-score"
        self.vectors = _vectors(state)
        self.by_word = self.vectors.T.tocsr()
        self.knows = has_words(self.vectors).to(state["rarity"].device)

    def read(self, rows: Interactions, noise: Noise | None = None) -> Opinion:
        scores = (rows.to_csr() @ self.vectors @ self.by_word).toarray().astype(np.float32)
        return Opinion(torch.from_numpy(scores).to(self.knows.device))
