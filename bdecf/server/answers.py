"""From a request's body to its reply, by the same calls that the commands make."""

from collections.abc import Callable
from typing import Any, TypeVar

import pyarrow as pa

from bdecf.errors import InputError
from bdecf.io.ids import as_ids
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.server.bodies import (
    Body,
    Events,
    Explain,
    Items,
    Person,
    Predict,
    Recommend,
    Rules,
    Similar,
)
from bdecf.server.fresh import Fresh
from bdecf.server.history import as_history
from bdecf.server.messages import Refused, from_library, taking_notes
from bdecf.server.writes import read_cells, read_events
from bdecf.serving.arguments import known_items
from bdecf.serving.audience import Audience
from bdecf.serving.engine import Engine, pair_table
from bdecf.serving.explain import explain_table
from bdecf.serving.known import Known
from bdecf.serving.request import read_request
from bdecf.serving.rules import Request
from bdecf.serving.similar import similar_table

Json = dict[str, Any]
B = TypeVar("B", bound=Body)
RULES = Recommend.model_fields.keys() - Person.model_fields.keys()


def answer(route: Callable[[Engine, B], Json], engine: Engine, body: B) -> Json:
    """With the library's warnings as notes, and its errors as refusals that name a field."""
    with taking_notes() as notes:
        try:
            return route(engine, body) | {"notes": notes}
        except Refused:
            raise
        except InputError as error:
            raise from_library(error) from None


def recommend(engine: Engine, body: Recommend) -> Json:
    rules = {name: getattr(body, name) for name in RULES}
    (lists,) = engine.lists(*_read(engine.known, body, **rules))
    return {"items": _rows(lists.table(engine.known), without="user")}


def predict(engine: Engine, body: Predict) -> Json:
    users, items = [pair.user for pair in body.pairs], [pair.item for pair in body.pairs]
    pairs = pa.table({"user": as_ids(users), "item": as_ids(items)})
    return {"pairs": _rows(pair_table(engine, pairs, body.when, DEFAULT_OPTIONS))}


def similar(engine: Engine, body: Similar) -> Json:
    if (body.item is None) == (body.items is None):
        raise Refused("item", "Give an `item`, or a cart as `items`.")
    asked = {name: getattr(body, name) for name in (*Rules.model_fields, "by", "unknown")}
    ids = as_ids(body.items or [body.item])
    table = similar_table(engine, ids, body.k, DEFAULT_OPTIONS, cart=True, **asked)
    return {"items": _rows(table.drop_columns("item").rename_columns({"similar": "item"}))}


def add_events(fresh: Fresh, engine: Engine, body: Events) -> Json:
    added = fresh.store.add_events(read_events(body, engine.known))
    fresh.catch_up()
    return {"accepted": added, "repeated": len(body.events) - added}


def change_items(fresh: Fresh, engine: Engine, body: Items) -> Json:
    fresh.store.set_cells(list(read_cells(body, engine.known, fresh.stored_value)))
    fresh.catch_up()
    return {"accepted": len(body.items)}


def explain(engine: Engine, body: Explain) -> Json:
    audience, _ = _read(engine.known, body)
    nums = None if body.item is None else known_items(engine.known, as_ids(body.item))
    return {"reasons": _rows(explain_table(engine, audience, nums, body.k), without="user")}


def _read(known: Known, body: Person, **rules: Any) -> tuple[Audience, Request]:
    # To the library, nobody means everybody.
    if body.user is None and not body.history and body.unknown == "error":
        raise Refused(
            "user" if body.history is None else "history",
            'Give a user, a history with at least one row, or set `unknown` to "trending".',
        )
    users = None if body.user is None else [body.user]
    history = as_history(body.history, known) if body.history else None
    asked = {"when": body.when, "context": body.context, "unknown": body.unknown}
    return read_request(known, users, history=history, **asked, **rules)


def _rows(table: pa.Table, without: str | None = None) -> list[Json]:
    names = [name for name in table.column_names if name != without]
    columns = [table[name].to_pylist() for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
