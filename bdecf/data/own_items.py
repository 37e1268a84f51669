"""How often and how lately each user took each of their own items."""

from typing import NamedTuple

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.data.timeline import DAY

HALF_LIVES = (1.0, 4.0, np.inf)  # in baskets
OWN_FEATURES = 2 * len(HALF_LIVES) + 5


class OwnItems(NamedTuple):
    """One entry for each pair that has a row, sorted by user and then item."""

    users: np.ndarray
    items: np.ndarray
    features: np.ndarray  # (pairs, OWN_FEATURES), all of them 0 or more
    latest: np.ndarray  # the place of the pair's latest row, among the compact rows
    pair_of: np.ndarray  # (rows,): each row's entry


def own_items(rows: Interactions) -> OwnItems:
    """The features are, in order:

    - 1, which tells an own item from any other;
    - the log of its faded counts, among the targets and then among the other events;
    - 1 / (1 + the baskets since its latest row), and the log of the days from that to the last;
    - the share of the user's baskets that hold it, and of their rows that are repeats.
    """
    rows = rows.compact()
    keys, pair_of = np.unique(rows.pair_keys(), return_inverse=True)
    users, lags, strengths = keys >> 32, rows.lags(), rows.strengths()
    strengths = np.ones(len(lags)) if strengths is None else strengths
    if (against := rows.is_against()) is not None:
        strengths = strengths * ~against
    is_target = rows.is_success(None)
    is_target = np.ones(len(lags), bool) if is_target is None else is_target
    counts = [
        np.bincount(pair_of, strengths * chosen * np.exp2(-lags / half_life), len(keys))
        for chosen in (is_target, ~is_target)
        for half_life in HALF_LIVES
    ]

    latest = np.zeros(len(keys), np.int64)
    np.maximum.at(latest, pair_of, np.arange(len(lags)))
    days = np.zeros(len(keys))
    if rows.times is not None:
        days = (rows.times[rows.stops[users] - 1] - rows.times[latest]) / DAY
    share = np.bincount(pair_of, minlength=len(keys)) / (lags[rows.starts[users]] + 2)
    repeats = 1 - np.bincount(users)[users] / rows.lengths[users]
    columns = [np.ones(len(keys)), *np.log1p(counts), 1 / (1 + lags[latest]), np.log1p(days)]
    features = np.stack([*columns, np.log1p(share), repeats], 1, dtype=np.float32)
    return OwnItems(users, keys & 0xFFFFFFFF, features, latest, pair_of)
