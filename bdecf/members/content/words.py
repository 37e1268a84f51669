"""Word counts as the content members take them."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from bdecf.members.protocol import Task
from bdecf.members.tensors import csr_parts
from bdecf.nn.sdae import Bags


def word_counts(task: Task) -> sparse.csr_array:
    if task.content is None or task.objective != "ranking":
        raise ValueError(f"{task.name} needs the items' text, and the ranking objective")
    return task.content


def has_words(counts: sparse.csr_array) -> Tensor:
    return torch.from_numpy(np.diff(counts.indptr) > 0)


def rarities(counts: sparse.csr_array) -> Tensor:
    """Each word's inverse document frequency: 1 + log((1 + items) / (1 + items that use it))."""
    usage = np.bincount(counts.indices, minlength=counts.shape[1])
    return torch.from_numpy(1 + np.log((1 + counts.shape[0]) / (1 + usage))).float()


def tfidf(counts: sparse.csr_array, rarity: Tensor) -> sparse.csr_array:
    """(1 + log count) · rarity, in rows of unit length. An empty row stays empty."""
    values = (1 + np.log(counts.data)) * rarity.cpu().numpy()[counts.indices]
    items = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    values = (values / np.sqrt(np.bincount(items, values**2))[items]).astype(np.float32)
    return sparse.csr_array((values, counts.indices.copy(), counts.indptr.copy()), counts.shape)


def as_bags(matrix: sparse.csr_array, device: torch.device) -> Bags:
    words, bounds, values = csr_parts(matrix, device)
    return Bags(words.long(), bounds.long(), values)
