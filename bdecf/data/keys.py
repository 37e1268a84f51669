"""Numbers by which a row is known again in another table."""

import numpy as np
import pandas as pd

from bdecf.data.events import Events
from bdecf.data.seeds import mix


def pair_keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """They sort by user, and then by item."""
    return users.astype(np.int64, copy=False) << 32 | items


def row_keys(
    users: np.ndarray, items: np.ndarray, values: dict[str, np.ndarray], events: Events
) -> np.ndarray:
    """The pair, or where a pair may have several rows, a hash of the event and its occurrence."""
    keys = pair_keys(users, items)
    if not events.sequences:
        return keys
    # Where nothing else tells a pair's events apart, only wholly equal ones are interchangeable.
    is_vague = events.repeats and "times" not in values
    names = ("kinds", "ratings", "weights") if is_vague else ("times", "kinds")
    hashes = hashed(keys, *map(values.get, names))
    return (mix(hashes + occurrences(hashes)) >> 1).astype(np.int64)


def hashed(keys: np.ndarray, *columns: np.ndarray | None) -> np.ndarray:
    """A hash of each row's key and values."""
    hashes = mix(keys.view(np.uint64))
    for column in (x for x in columns if x is not None):
        hashes = mix(hashes + column.view(f"u{column.itemsize}"))
    return hashes


def occurrences(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal ones came before it."""
    return pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy(np.uint64)
