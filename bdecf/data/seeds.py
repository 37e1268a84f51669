"""Seeds and hashes that depend on names alone, so that scheduling cannot change a result."""

import hashlib

import numpy as np
import pandas as pd

from bdecf.data.vocabulary import Vocabulary


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed for one purpose, such as a member's fit on one fold.

    >>> derive_seed(0, "ease", 1) == derive_seed(0, "ease", 1) != derive_seed(0, "ease", 2)
    True
    """
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *purpose))


def hash_ids(ids: Vocabulary, seed: int, nums: np.ndarray | slice = slice(None)) -> np.ndarray:
    """A uint64 for each id, from its text: other ids coming or going leave it as it is."""
    text = (ids.ids[nums] if isinstance(nums, slice) else ids.take(nums)).to_numpy(
        zero_copy_only=False
    )
    return pd.util.hash_array(text, hash_key=f"{seed:016x}", categorize=False)


def mix(keys: np.ndarray) -> np.ndarray:
    """Scramble uint64 keys, so that similar keys sort far apart."""
    return pd.util.hash_array(keys)
