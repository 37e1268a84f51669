"""How often each item was shown, and then taken.

A frame of impressions has the numbers `user` and `item`, and any of `rank`, `click` and `time`.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bdecf.data.interactions import Interactions
from bdecf.data.keys import pair_keys
from bdecf.data.timeline import DAY

TOTALS = "impressions"  # among an ensemble's arrays
HALF_LIFE = 8  # in horizons. An item's rate changes, and old impressions would hide that.
PSEUDO_CLICKS, PASSES = 5, 5  # in the fit of the slots' effects


class Totals(NamedTuple):
    shown: np.ndarray  # (items,), where a slot counts by how much it is looked at
    taken: np.ndarray
    span: np.ndarray  # the first and the last time; empty if there were none


def pairs_of(impressions: pd.DataFrame) -> np.ndarray:
    return pair_keys(impressions["user"].to_numpy(), impressions["item"].to_numpy())


def with_clicks(impressions: pd.DataFrame, rows: Interactions) -> pd.DataFrame:
    """Each of the `rows` is a click on the last impression of its pair that came no later."""
    has_times = "time" in impressions and rows.times is not None
    rows, pairs = rows.compact(), pairs_of(impressions)
    taken = pd.DataFrame({"pair": rows.pair_keys(), "time": rows.times if has_times else 0})
    if has_times and not (taken["time"] % DAY).any():  # a date without a clock is the whole day
        taken["time"] += DAY - 1
    times = impressions["time"].to_numpy() if has_times else 0
    listed = pd.DataFrame({"pair": pairs, "time": times}).reset_index(names="place")
    in_order = (x.sort_values("time", kind="stable") for x in (taken, listed))
    clicked = pd.merge_asof(*in_order, on="time", by="pair")["place"]
    return impressions.assign(click=listed["place"].isin(clicked).to_numpy())


def continues(impressions: pd.DataFrame, earlier: Totals) -> bool:
    """Whether they are to be added to the earlier ones, and are not all of them over again."""
    has_times = "time" in impressions and len(earlier.span)
    return bool(has_times and impressions["time"].min() > earlier.span[0])


def totals_of(
    impressions: pd.DataFrame, horizon: float | None, n_items: int, earlier: Totals | None = None
) -> Totals:
    """There must be some, and they must all come after any `earlier` ones."""
    span, half_life = np.empty(0, np.int64), HALF_LIFE * (horizon or np.inf)
    items, clicks = impressions["item"].to_numpy(), impressions["click"].to_numpy(float)
    looks, fades = np.ones((2, len(items)))
    if "rank" in impressions:
        looks = _slot_effects(impressions["rank"].to_numpy(), items, clicks)
    if "time" in impressions:
        times = impressions["time"].to_numpy()
        span, fades = (
            np.array([times.min(), times.max()]),
            np.exp2((times - times.max()) / half_life),
        )
    shown, taken = (np.bincount(items, fades * x, n_items) for x in (looks, clicks))
    if earlier:
        span[0], kept = earlier.span[0], np.exp2((earlier.span[1] - span[1]) / half_life)
        shown[: len(earlier.shown)] += kept * earlier.shown
        taken[: len(earlier.taken)] += kept * earlier.taken
    return Totals(shown, taken, span)


def _slot_effects(ranks: np.ndarray, items: np.ndarray, clicks: np.ndarray) -> np.ndarray:
    """Of each impression, with a mean of 1: how much its slot adds to the same item's clicks."""
    rate, effects = clicks.mean(), np.ones(len(ranks))

    def lifts(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
        got, due = (np.bincount(groups, x) + PSEUDO_CLICKS for x in (clicks, rate * others))
        return (got / due)[groups]

    for _ in range(PASSES):
        effects = lifts(ranks, lifts(items, effects))
    return effects / effects.mean()
