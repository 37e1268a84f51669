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
    hashes = mix(keys.view(np.uint64))
    # Where nothing else tells a pair's events apart, only wholly equal ones are interchangeable.
    is_vague = events.repeats and "times" not in values
    for name in ("kinds", "ratings", "weights") if is_vague else ("times", "kinds"):
        if name in values:
            own = values[name]
            hashes = mix(hashes + own.view(f"u{own.itemsize}"))
    return (mix(hashes + occurrences(hashes)) >> 1).astype(np.int64)


def occurrences(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal ones came before it."""
    return pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy(np.uint64)
