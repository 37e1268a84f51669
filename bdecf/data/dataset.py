"""Ratings in one canonical form, whatever file they came from."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from bdecf.data.events import RATINGS_ONLY, Events
from bdecf.data.keys import pair_keys
from bdecf.data.returns import take_back
from bdecf.data.seeds import hash_ids, mix
from bdecf.data.tally import COLUMNS, TOKENS, VALUES, Removed, Tally, decimal_id
from bdecf.data.vocabulary import Vocabulary

NEW_USER = "new"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Once `settled`, the rows are sorted by user and item, and a pair has what `events` allows.

    Both vocabularies are sorted by id, so nothing then depends on the order of the input.
    """

    users: Vocabulary
    items: Vocabulary
    user_nums: NDArray[np.int32]
    item_nums: NDArray[np.int32]
    ratings: NDArray[np.float32] | None = None
    """NaN means "seen, not rated"."""
    times: NDArray[np.int64] | None = None
    """Microseconds since 1970, in UTC."""
    columns: dict[str, str] = field(default_factory=dict)
    """The column taken for each role, such as user, item, rating and time."""
    notes: list[str] = field(default_factory=list)
    """What was skipped or assumed, as sentences for the user."""
    kinds: NDArray[np.int8] | None = None
    """Places in `events.kinds`."""
    weights: NDArray[np.float32] | None = None
    events: Events = RATINGS_ONLY
    removed: Removed = field(default_factory=Removed)
    contexts: NDArray[np.uint32] | None = None
    """(rows, columns): the log's context columns, and then the user's features."""
    orders: NDArray[np.uint32] | None = None

    def __len__(self) -> int:
        return len(self.user_nums)

    @property
    def arrays(self) -> dict[str, Any]:
        """The columns that it has, by their fields' names."""
        names = ("user_nums", "item_nums", *COLUMNS)
        return {name: column for name in names if (column := getattr(self, name)) is not None}

    def take(self, rows: np.ndarray) -> "Dataset":
        return replace(self, **{name: column[rows] for name, column in self.arrays.items()})

    def before(self, cut: int | None) -> "Dataset":
        return self if cut is None or self.times is None else self.take(self.times < cut)

    def settled(self) -> "Dataset":
        """Less the kinds that are left out, with returns taken back and repeated pairs merged.

        Later rows decide what becomes of earlier ones here, so any cut in time must come first.
        """
        values, events = self.arrays, self.events
        if self.kinds is not None and (events.weights == 0).any():
            values = self.take(np.append(events.weights != 0, True)[self.kinds]).arrays
        sizes = [len(self), len(values["user_nums"])]
        for rows_to_keep in (take_back, _merge_pairs):
            if (rows := rows_to_keep(values, events)) is not None:
                values = {name: column[rows] for name, column in values.items()}
            sizes.append(len(values["user_nums"]))
        return replace(self, removed=Removed(*(-np.diff(sizes)).tolist()), **values)

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(len(self.users), len(self), self.arrays, self.events, self.removed)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the ids and the rows' values, and of nothing else."""
        digest = hashlib.sha256()
        for ids in (self.users.ids, self.items.ids):
            digest.update(f"{len(ids)};".encode())
            digest.update(pc.binary_length(ids).to_numpy().tobytes())
            digest.update("".join(ids.to_pylist()).encode())
        for name in ("user_nums", "item_nums", *VALUES):
            values = getattr(self, name)
            if name not in ("kinds", "weights"):
                digest.update(f"{None if values is None else len(values)};".encode())
            elif values is not None:
                digest.update(repr((name, *self.events.kinds)).encode())
            if values is not None:
                digest.update(np.ascontiguousarray(values).data)
        if self.contexts is not None:  # no fit reads the orders
            digest.update(np.ascontiguousarray(self.contexts).data)
        return digest.hexdigest()[:16]

    def digest(self) -> int:
        """As `fingerprint`, but it adds up over partitions, whichever rows each of them has."""
        keys = hash_ids(self.users, 1)[self.user_nums] ^ hash_ids(self.items, 2)[self.item_nums]
        columns = [x for name in VALUES if (x := getattr(self, name)) is not None]
        for values in (*columns, *(() if self.contexts is None else self.contexts.T)):
            keys = mix(keys) + values.view(f"u{values.itemsize}")
        return int(mix(keys).sum())

    def summary(self) -> dict[str, Any]:
        """What was read, ready for JSON."""
        counts = self.tally.summary(len(self.items), self.columns, self.events)
        return counts | {"notes": self.all_notes(), "fingerprint": self.fingerprint}

    def all_notes(self) -> list[str]:
        """With what settling did."""
        decimal_ids = {"user": decimal_id(self.users.ids), "item": decimal_id(self.items.ids)}
        return self.notes + self.tally.notes(decimal_ids)


def columns_taken(summary: dict[str, Any]) -> str:
    return ", ".join(f"{role} from {name!r}" for role, name in summary["columns"].items())


def _merge_pairs(values: dict[str, Any], events: Events) -> NDArray[np.intp]:
    """In sorted order. Where a pair may have only one row, it is the strongest, then the latest.

    `values` are a dataset's columns, by name. With `targets`, other kinds are never merged.
    """
    pairs = pair_keys(values["user_nums"], values["item_nums"])
    order = np.argsort(pairs)
    pairs.sort()
    is_last = np.append(pairs[1:] != pairs[:-1], True)[: len(pairs)]
    if is_last.all():
        return order
    # Sorting by several keys is slow, so it is kept to the pairs that repeat.
    is_repeated = ~is_last | ~np.roll(is_last, 1)
    rows, kinds = order[is_repeated], values.get("kinds")
    keys = [x for name in TOKENS if name in values for x in np.atleast_2d(values[name][rows].T)]
    keys += [
        np.nan_to_num(values[name][rows], nan=-np.inf)
        for name in ("kinds", "weights", "ratings", "times")
        if values.get(name) is not None
    ]
    if kinds is not None:
        keys += [events.strengths[kinds[rows]], events.is_target[kinds[rows]]]
    order[is_repeated] = rows[np.lexsort([*keys, pairs[is_repeated]])]
    if events.repeats:
        return order
    if kinds is not None and events.targets:
        is_last |= ~events.is_target[kinds[order]]
    return order[is_last]
