"""Whose lists to make, and from which rows: known users, histories, or both together."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from bdecf.data.dataset import NEW_USER, Dataset
from bdecf.data.interactions import Interactions
from bdecf.data.merging import SECOND, as_dataset, completed, merged, renumbered, shaped_like
from bdecf.data.reading import read_history
from bdecf.data.timeline import NEXT, Context
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.ids import Ids
from bdecf.io.reading import ReadOptions, Source
from bdecf.io.reading.lists import is_empty_history
from bdecf.io.reading.raw import counted
from bdecf.serving.arguments import listed_history, user_ids
from bdecf.serving.known import Known

Unknown = Literal["error", "trending"]
# Reading a table takes milliseconds, which a caller who has checked its rows can save.
History: TypeAlias = Source | Dataset | Sequence[Any] | np.ndarray | pd.Series
OR_TRENDING = "For what is trending instead, pass --unknown trending."
log = logging.getLogger("bdecf")


@dataclass(frozen=True, eq=False)
class Audience:
    """Distinct users, in the order in which their lists are given."""

    ids: pa.Array
    rows: Interactions
    newcomers: np.ndarray  # (users,) bool: the model has no row of its own for them
    trending: np.ndarray | None = None  # (users,) bool, under `unknown="trending"`: an empty row
    context: Context = NEXT
    # (users,) their numbers, where their rows are just those that the model holds; otherwise −1.
    stored: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def select(self, users: np.ndarray | slice) -> "Audience":
        if isinstance(users, slice) and users.indices(len(self)) == (0, len(self), 1):
            return self
        ids = self.ids[users] if isinstance(users, slice) else self.ids.take(users)
        trending, stored = (None if x is None else x[users] for x in (self.trending, self.stored))
        rows, context = self.rows.select(users), self.context.select(users)
        return Audience(ids, rows, self.newcomers[users], trending, context, stored)

    def compact(self) -> "Audience":
        """A copy to send to another process. A selection still holds everyone's ids and rows."""
        return replace(self, ids=pa.concat_arrays([self.ids]), rows=self.rows.compact())

    def parts(self) -> Iterator[tuple[np.ndarray | slice, "Audience"]]:
        """Known users, newcomers and trending ones, with their places. Each has its own context."""
        if len(self) and not (self.newcomers.any() or self.context.newcomers):
            yield slice(None), self
            return
        kinds = self.newcomers.astype(int) + (0 if self.trending is None else self.trending)
        for kind in np.unique(kinds):
            places = np.flatnonzero(kinds == kind)
            part = self.select(places)
            yield places, replace(part, context=replace(part.context, newcomers=bool(kind)))


def read_audience(
    known: Known, users: Ids | None, history: History | None, lenient: bool, options: ReadOptions
) -> Audience:
    """With neither users nor a history, it is every known user.

    If `lenient`, a user of whom nothing is known gets an empty row, and is marked as trending.
    """
    given = (
        None if history is None else _read(known, history, options, lenient or users is not None)
    )
    if users is not None:
        ids = user_ids(users, anonymous=lenient)
        audience = _named(known, ids if len(ids) == 1 else ids.unique(), given, lenient)
    elif history is not None:
        audience = _from_histories(known, given, lenient)
    elif not len(known.users):
        raise InputError("This export was made with --no-users, so give a history.")
    else:
        nums = np.arange(len(known.users))
        audience = Audience(known.users.ids, known.rows, nums < 0, stored=nums)
    if not lenient:
        return audience
    empty = audience.rows.lengths == 0
    return replace(audience, newcomers=audience.newcomers | empty, trending=empty)


def _read(known: Known, history: History, options: ReadOptions, optional: bool) -> Dataset | None:
    """The history's rows whose items are known. None if it is `optional` and has no row at all."""
    if isinstance(history, Dataset):
        given = history
    elif (ids := listed_history(history)) is not None:
        if not len(ids) and optional:
            return None
        given = _in_order(known, ids)
    else:
        try:
            given = read_history(history, options, known.events)
        except InputError:
            if optional and is_empty_history(history, options):
                return None
            raise
    n_notes, given = len(given.notes), shaped_like(given, known.typical_row)
    for note in given.notes[n_notes:]:
        log.warning("The history: %s", note)
    dataset = renumbered(given, given.users, known.items)
    if not (present := known.has_item[dataset.item_nums]).all():
        dataset = dataset.take(np.flatnonzero(present))
    if (left := len(given) - len(dataset)) and (optional or len(dataset)):
        log.warning("Passed over %d of the history's rows, whose items are unknown.", left)
    return dataset


def _in_order(known: Known, ids: pa.Array) -> Dataset:
    """One user's items, oldest first. They follow the model's latest row, a second apart."""
    if not len(ids):
        raise InputError(f"The history has no items. {OR_TRENDING}")
    items, times = Vocabulary(ids.unique().sort()), known.typical_row.times
    if times is not None:
        times = times[0] + SECOND * np.arange(1, len(ids) + 1)
    ids_and_nums = Vocabulary([NEW_USER]), items, np.zeros(len(ids), np.int32), items.nums(ids)
    return Dataset(*ids_and_nums, times=times, events=known.events).settled()


def _from_histories(known: Known, given: Dataset | None, lenient: bool) -> Audience:
    if given is None:
        nums = np.array([-1])
        return Audience(pa.array([NEW_USER]), known.rows.select_known(nums), nums < 0, stored=nums)
    rows = Interactions.from_dataset(given, known.seed)
    if not (lenient or rows.lengths.all()):
        user = given.users.ids[int(rows.lengths.argmin())].as_py()
        raise InputError(
            f"The model knows none of the items in the history of {user!r}. {OR_TRENDING}",
            "history",
        )
    if len(given) and given.times is None and known.reads_order:
        log.warning("This model reads order, so a history with times would get better lists.")
    return Audience(given.users.ids, rows, np.ones(len(given.users), bool))


def _named(known: Known, ids: pa.Array, visits: Dataset | None, lenient: bool) -> Audience:
    found = known.among(ids)
    nums = found.users.nums(ids)
    rows, new = known.with_live_events(ids, found.rows.select_known(nums)), nums < 0
    if visits is not None and len(ids):
        users = Vocabulary(ids)
        visits = completed(_visits_of(users, visits), known.typical_row)
        both = merged(as_dataset(rows.compact(), users, known.items), visits)
        rows = Interactions.from_dataset(both, known.seed)
    if not lenient and (lost := new & (rows.lengths == 0)).any():
        raise InputError(
            f"The model knows no user {ids[int(lost.argmax())].as_py()!r}. "
            f"For a new user, give their history. {OR_TRENDING}",
            "user",
        )
    if not lenient and new.any():
        log.warning(
            "The model does not know %s, such as %r, so it reads their history alone.",
            *(counted(int(new.sum()), "user"), ids[int(new.argmax())].as_py()),
        )
    return Audience(ids, rows, new, stored=nums if visits is None else None)


def _visits_of(users: Vocabulary, visits: Dataset) -> Dataset:
    if "user" not in visits.columns:
        if len(users) > 1:
            raise InputError(
                f"The history has no user column, so it can be for one user, not {len(users)}."
            )
        return replace(visits, users=users)
    others = visits.users.ids.filter(users.nums(visits.users.ids) < 0)
    if len(others) == len(visits.users):
        raise InputError(
            f"The history has rows only for other users, such as {others[0].as_py()!r}."
        )
    if len(others):
        log.warning("Passed over the history of %s, not asked for.", counted(len(others), "user"))
    nums = users.nums(visits.users.ids)[visits.user_nums]
    return replace(visits, users=users, user_nums=nums).take(np.flatnonzero(nums >= 0))
