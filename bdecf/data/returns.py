"""A return takes its purchase back.

A return is a row with a negative quantity, or of a kind such as `refund`. It cancels its user's
latest earlier purchases of the item, up to its quantity. Any other kind that weighs below 0, such
as `dislike`, cancels all of them. If the user then keeps none, the views and carts that led to the
purchase go too, and the return alone stays, to count against the item. So doing this twice changes
nothing.
"""

from typing import Any

import numpy as np
import pandas as pd

from bdecf.data.events import Events
from bdecf.data.keys import pair_keys
from bdecf.io.event_kinds import is_return

# The number of a kind of return that the model has no kind for. It indexes a table's last entry.
UNKNOWN_RETURN = -1
ROUNDING = 1e-4  # of a quantity


def undoing(values: dict[str, Any], events: Events) -> np.ndarray:
    """Which of a dataset's rows take others back."""
    kinds, weights = values.get("kinds"), values.get("weights")
    undoes = np.zeros(len(values["user_nums"]), bool) if weights is None else weights < 0
    return undoes if kinds is None else undoes | np.append(events.is_against, True)[kinds]


def take_back(values: dict[str, Any], events: Events) -> np.ndarray | None:
    """Which of a dataset's rows stay, or None if it has no return.

    The weights and kinds in `values` are replaced by what is left of them.
    """
    kinds, weights = values.get("kinds"), values.get("weights")
    if not (undoes := undoing(values, events)).any():
        return None

    pairs = pair_keys(values["user_nums"], values["item_nums"])
    rows = np.flatnonzero(np.isin(pairs, pairs[undoes]))
    own = {x: values[x][rows] for x in ("weights", "times") if values.get(x) is not None}
    order = np.lexsort(
        [own.get("weights", rows), undoes[rows], own.get("times", 0 * rows), pairs[rows]]
    )
    rows = rows[order]
    pair, undoes = pairs[rows], undoes[rows]

    amounts = np.ones(len(rows)) if weights is None else np.abs(weights[rows]).astype(float)
    amounts = amounts.clip(ROUNDING)
    is_target = is_purchase = ~undoes
    if kinds is not None:
        is_target = is_target & events.is_target[kinds[rows]]
        is_purchase = is_target & (events.weights[kinds[rows]] == events.weights[events.strongest])
        in_full = np.append(events.is_against & ~np.array([*map(is_return, events.kinds)]), False)
        amounts = np.where(in_full[kinds[rows]], _by(pair, amounts).transform("sum"), amounts)

    # Last in, first out: what is left of a purchase is the least that the stock ever exceeds its
    # level before that purchase.
    changes = np.where(undoes, -amounts, amounts * is_purchase)
    stock = _by(pair, changes).cumsum().to_numpy()
    lowest = _by(pair[::-1], stock[::-1]).cummin().to_numpy()[::-1]
    left = (lowest - stock + changes) * is_purchase
    is_kept = left > ROUNDING * amounts
    in_vain = undoes & (_by(pair, is_kept).cumsum().to_numpy() == 0)
    led_to_it = _by(pair[::-1], in_vain[::-1]).cumsum().to_numpy()[::-1] > 0
    stays = is_kept | (~is_purchase & ~led_to_it & ~undoes)

    if kinds is not None and events.is_against.any():
        stays |= undoes & ~_by(pair, stays & is_target).transform("any").to_numpy()
        values["kinds"] = kinds = kinds.copy()
        renamed = rows[undoes & ~np.append(events.is_against, False)[kinds[rows]]]
        kinds[renamed] = np.argmax(
            events.is_against * (1 + np.array([*map(is_return, events.kinds)]))
        )
    if weights is not None:
        values["weights"] = weights = np.abs(weights)
        weights[rows[is_kept]] = np.minimum(left[is_kept], weights[rows[is_kept]])
    kept = np.ones(len(pairs), bool)
    kept[rows] = stays
    return kept


def _by(pair: np.ndarray, values: np.ndarray) -> Any:
    return pd.Series(values).groupby(pair, sort=False)
