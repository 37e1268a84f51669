"""`--cap`: at most so many items of a list for each value of a column."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np

from bdecf.errors import InputError
from bdecf.io.reading.raw import shown
from bdecf.serving.columns import Groups, ItemColumns
from bdecf.serving.filters import as_texts

Caps: TypeAlias = str | Mapping[str, int] | Iterable[str]
# From a mask, as `Rules.allowed` gives it, and k, to (users, at most k) items: the best first, and
# then −1. A shorter ranking must be the start of a longer one.
Ranker: TypeAlias = Callable[[np.ndarray | None, int], np.ndarray]

FIRST_DEPTH = 40  # which mostly fills a top 10 in one round


class Cap(NamedTuple):
    groups: Groups
    most: int


def read_caps(caps: Caps | None, columns: ItemColumns) -> tuple[Cap, ...]:
    if isinstance(caps, Mapping):
        caps = [f"{name}={most}" for name, most in caps.items()]
    found = []
    for text in as_texts(caps, "cap"):
        name, _, most = (part.strip() for part in text.rpartition("="))
        if not (name and most.isdecimal() and len(most) < 10 and int(most)):
            raise InputError(
                f"--cap takes COLUMN=N, with a whole number of at least 1, not {shown(text)}."
            )
        found.append(Cap(columns.named(name, "--cap").groups, int(most)))
    return tuple(found)


def capped(rank: Ranker, allowed: np.ndarray | None, k: int, caps: Sequence[Cap]) -> np.ndarray:
    """As `rank(allowed, k)`, passing over each item that has a value which is at its cap.

    A list that is still short is ranked again without the items that it can no longer take, so the
    catalogue is never sorted whole. How deep a round looks depends on that list alone and not on
    `k`, so a shorter list is the start of a longer one.
    """
    if not caps:
        return rank(allowed, k)
    ranked = rank(allowed, FIRST_DEPTH)
    lists, mask = [_List(caps, k) for _ in ranked], None
    while True:
        for own, items in zip(lists, ranked, strict=True):
            own.extend(items)
        if not (short := [user for user, own in enumerate(lists) if own.may_grow]):
            break
        if mask is None:
            mask = np.empty((len(lists), caps[0].groups.n_items), bool)
            mask[:] = True if allowed is None else allowed
        for user in short:
            lists[user].close(mask[user])
        ranked = rank(mask, max(lists[user].depth for user in short))
    table = np.full((len(lists), max(1, *(len(own.items) for own in lists))), -1)
    for row, own in zip(table, lists, strict=True):
        row[: len(own.items)] = own.items
    return table


def without_full_values(
    allowed: np.ndarray | None, listed: np.ndarray, caps: Sequence[Cap]
) -> np.ndarray | None:
    """Less the items for which (users, any) lists, padded with −1, have no room."""
    if not caps:
        return allowed
    mask = np.ones((len(listed), caps[0].groups.n_items), bool) & (
        True if allowed is None else allowed
    )
    for items, own in zip(listed, mask, strict=True):
        _List.of(items[items >= 0], caps).close(own)
    return mask


def continued(
    listed: np.ndarray, orders: np.ndarray, count: int, caps: Sequence[Cap]
) -> np.ndarray:
    """Of each of (any, any) `orders`, the first `count` items that one list has room for, or −1."""
    found = np.full((len(orders), count), -1)
    if not caps or count == 1:
        found[:, : orders.shape[1]] = orders[:, :count]
        return found
    for row, order in zip(found, orders.tolist(), strict=True):
        fitting = list(islice(filter(_List.of(listed, caps).take, order), count))
        row[: len(fitting)] = fitting
    return found


class _List:
    """One user's list, as it fills."""

    def __init__(self, caps: Sequence[Cap], k: int) -> None:
        self.caps, self.k, self.may_grow = caps, k, True
        self.items: list[int] = []
        self.counts: list[Counter[int]] = [Counter() for _ in caps]

    @classmethod
    def of(cls, items: np.ndarray, caps: Sequence[Cap]) -> "_List":
        found = cls(caps, len(items))
        for item in items.tolist():
            found.take(item)
        return found

    @property
    def depth(self) -> int:
        return max(FIRST_DEPTH, 2 * len(self.items))

    def extend(self, ranked: np.ndarray) -> None:
        if not self.may_grow:
            return
        offered = ranked[ranked >= 0][: self.depth].tolist()
        self.may_grow = len(offered) == self.depth
        for item in offered:
            self.take(item)
            if len(self.items) == self.k:
                self.may_grow = False
                return

    def close(self, allowed: np.ndarray) -> None:
        """Strike out the items that the list has, or has no room for."""
        allowed[self.items] = False
        for cap, counts in zip(self.caps, self.counts, strict=True):
            for value in (value for value, count in counts.items() if count == cap.most):
                allowed[cap.groups.items_with(value)] = False

    def take(self, item: int) -> bool:
        """Add the item, if all of its values have room."""
        values = [cap.groups.values_of(item) for cap in self.caps]
        for cap, counts, own in zip(self.caps, self.counts, values, strict=True):
            if any(counts[value] == cap.most for value in own):
                return False
        for counts, own in zip(self.counts, values, strict=True):
            counts.update(own)
        self.items.append(item)
        return True
