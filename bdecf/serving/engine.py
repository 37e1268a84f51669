"""What a loaded model does, and the tables that users get from it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from bdecf.data.timeline import Context
from bdecf.errors import about
from bdecf.io.formulas import unescaped
from bdecf.io.ids import as_ids
from bdecf.io.reading import ReadOptions, Source, read_pairs
from bdecf.serving.arguments import ANONYMOUS, as_in_training, reading
from bdecf.serving.audience import Audience
from bdecf.serving.context import context_values
from bdecf.serving.known import Known
from bdecf.serving.lists import Lists
from bdecf.serving.rules import Request
from bdecf.serving.when import When, context_for, default_context

Columns = dict[str, np.ndarray]


class Share(NamedTuple):
    kind: Literal["trend", "member", "stack"]  # "stack" is what combining the members adds
    name: str
    values: np.ndarray  # (items,)


class Explainer(Protocol):
    """What `explain_table` asks of an engine."""

    def levels(self, audience: Audience, items: np.ndarray) -> np.ndarray:
        """Of (users, any) items: a log probability or an unclipped rating."""

    def shares(self, user: Audience, items: np.ndarray, reference: np.ndarray) -> list[Share]:
        """For one user. They add up to each item's score, less the mean of those in `reference`."""


class Engine(Protocol):
    """Users and items go by number here."""

    @property
    def known(self) -> Known: ...

    @property
    def explainer(self) -> Explainer: ...

    def lists(self, audience: Audience, request: Request) -> Iterator[Lists]:
        """A batch of users at a time, in their order. There is always one batch."""

    def pairs(self, audience: Audience, users: np.ndarray, items: np.ndarray) -> Columns:
        """The output columns of these pairs. `users` are places in the audience, ascending."""

    def unknown_pairs(self, items: np.ndarray) -> Columns:
        """The same columns, for a user or an item (−1) that is not known."""

    def cosines(self, item: int) -> np.ndarray | None:
        """(items,): how close the members place each to this one. None if it has no vector."""

    @property
    def trending(self) -> np.ndarray:
        """(items,): `stranger_scores`, which are kept."""


def stranger_scores(engine: Engine) -> np.ndarray:
    known, nobody = engine.known, np.array([-1])
    rows, items = known.rows.select_known(nobody), np.arange(len(known.items))
    audience = Audience(
        pa.array([ANONYMOUS]), rows, nobody < 0, None, Context(newcomers=True), nobody
    )
    return engine.pairs(audience, 0 * items, items)["score"]


def predict_table(
    engine: Engine, pairs: Source, when: When | None, options: ReadOptions
) -> pa.Table:
    """As `pair_table`, for a user's own table or file."""
    options = reading(engine.known, options)
    return pair_table(engine, read_pairs(pairs, options), when, options)


def pair_table(
    engine: Engine, pairs: pa.Table, when: When | None, options: ReadOptions
) -> pa.Table:
    """One row for each pair of ids, in order."""
    known = engine.known
    users, items = (as_ids(pairs[name]) for name in ("user", "item"))
    found = known.among(pa.concat_arrays([users.unique(), unescaped(users.unique())]))
    users, items = as_in_training(users, found.users), as_in_training(items, known.items)
    user_nums, item_nums = found.users.nums(users), known.item_nums(items)
    is_known = (user_nums >= 0) & (item_nums >= 0)
    by_user = np.flatnonzero(is_known)
    by_user = by_user[np.argsort(user_nums[by_user], kind="stable")]
    distinct, places = np.unique(user_nums[by_user], return_inverse=True)

    ids = found.users.take(distinct)
    rows = known.with_live_events(ids, found.rows.select(distinct))
    if when is None:
        context = default_context(known, brings_history=False)
    else:
        with about("when"):
            context = context_for(known, when, ids, rows, options)
    context = replace(context, values=context_values(known, ids))
    audience = Audience(ids, rows, np.zeros(len(ids), bool), context=context, stored=distinct)
    columns = engine.unknown_pairs(item_nums)
    for name, values in engine.pairs(audience, places, item_nums[by_user]).items():
        columns[name][by_user] = values
    shared = {name: columns.pop(name) for name in ("score", "uncertainty", "weight_uncertainty")}
    given = {"user": users, "item": items}
    return pa.table(given | shared | {"known": is_known} | columns)
