"""Numbers by which a row is known again in another table."""

import numpy as np
import pandas as pd

from bdecf.data.events import Events
from bdecf.data.seeds import mix


def row_keys(
    users: np.ndarray,
    items: np.ndarray,
    times: np.ndarray | None,
    kinds: np.ndarray | None,
    events: Events,
) -> np.ndarray:
    """The pair, or where a pair may have several rows, a hash of the event and its occurrence."""
    keys = users.astype(np.int64) << 32 | items
    if not events.sequences:
        return keys
    hashes = mix(keys.view(np.uint64))
    for values in (times, kinds):
        if values is not None:
            hashes = mix(hashes + values.astype(np.uint64))
    return (mix(hashes + occurrences(hashes)) >> 1).astype(np.int64)


def occurrences(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal ones came before it."""
    return pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy(np.uint64)
