"""A batch of users to score, and their histories in the forms that members read."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bdecf.data.dislikes import Dislikes
from bdecf.data.interactions import Interactions
from bdecf.data.keys import pair_keys
from bdecf.members.tables import Csr

T = TypeVar("T")


class Entries(NamedTuple):
    """Every like and dislike of a batch."""

    strengths: np.ndarray
    lags: np.ndarray | None  # 0 for a user whose history does not decay
    cells: np.ndarray | None  # twice the entry's place in `pairs`, plus 1 for a dislike
    pairs: tuple[np.ndarray, np.ndarray]  # the bounds and the columns of a CSR matrix


@dataclass(frozen=True)
class Query:
    """A member knows a user by their history alone."""

    rows: Interactions
    # (users,) when each list will be shown, in microseconds since 1970; NaN if that is unknown.
    times: np.ndarray | None = None
    # (users,) bool: the list is for a later visit, of which the latest interactions say less.
    returning: np.ndarray | None = None
    # For a kind that does not read ratings: those that were left out of `rows` as too low.
    dislikes: Dislikes | None = None
    # (users, columns) tokens: each user's context and features, if the model has any.
    contexts: np.ndarray | None = None
    _prepared: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def shared(self, key: Hashable, prepare: Callable[[], T]) -> T:
        """What several members need of these users, which is worked out once."""
        if key not in self._prepared:
            self._prepared[key] = prepare()
        return self._prepared[key]

    def history(self, half_life: float | None = None) -> Csr:
        """Users × items, as `Interactions.weighted`, in which a dislike is below 0.

        An interaction counts half once `half_life` others have followed it, except for a user who
        is `returning`.
        """
        return self.shared(("history", half_life), lambda: self._history(half_life))

    def _history(self, half_life: float | None) -> Csr:
        values, lags, cells, pairs = self._entries
        if half_life and lags is not None:
            values = values / (1 + lags / np.float32(half_life))
        if cells is not None:
            sums = np.bincount(cells, values, 2 * len(pairs[1]))
            sums = np.log2(1 + sums) if self.rows.events.sequences else sums
            values = (sums[::2] - sums[1::2]).astype(np.float32)
        history = Csr(*pairs, values)
        return history if values.all() else history.where(values != 0)

    @cached_property
    def _entries(self) -> Entries:
        rows, dislikes = self.rows, self.dislikes
        users, places = rows.entries()
        items, strengths = rows.items[places], rows.strengths()
        strengths = np.ones(len(items), "f4") if strengths is None else strengths[places]
        lags, n_likes = None if rows.times is None else rows.lags(), len(items)
        if dislikes is not None and dislikes.strengths.any():
            whole, (owners, every) = dislikes.rows, dislikes.rows.entries()
            own = (dislikes.strengths[every] > 0) & (whole.items[every] < rows.n_items)
            users, items = np.append(users, owners[own]), np.append(items, whole.items[every[own]])
            strengths = np.append(strengths, dislikes.strengths[every[own]])
            lags = None if lags is None else np.append(lags, whole.lags()[own])
        if lags is not None:
            decays = True if self.returning is None else ~self.returning[users]
            lags = (lags * decays).astype(np.float32)
        cells = None
        if rows.events.sequences or len(items) > n_likes:
            keys, cells = np.unique(pair_keys(users, items), return_inverse=True)
            users, items, cells = keys >> 32, keys & 0xFFFFFFFF, 2 * cells
            cells[n_likes:] += 1
        bounds = users.searchsorted(np.arange(rows.n_users + 1))
        return Entries(strengths.astype(np.float32), lags, cells, (bounds, items.astype(np.int32)))
