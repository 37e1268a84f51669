"""From the bodies of `/events` and `/items` to what the store keeps. One bad row refuses all."""

import json
import logging
import re
from collections.abc import Iterator

import numpy as np

from bdecf.errors import BadValue, InputError
from bdecf.io.event_kinds import plain_kind
from bdecf.io.live_store import Event, now
from bdecf.io.reading.columns import positions_of
from bdecf.io.reading.raw import counted, listed, shown
from bdecf.io.reading.values import NUMBER
from bdecf.server import bodies
from bdecf.server.messages import Refused, reworded
from bdecf.server.times import read_times
from bdecf.serving.columns import NO, YES, Column
from bdecf.serving.known import Known

MOST_AHEAD = 3600 * 10**6  # of the server's clock
log = logging.getLogger("bdecf")


def read_events(body: bodies.Events, known: Known) -> list[Event]:
    weights = known.typical_row.weights
    events = [
        Event(
            *(x.user, x.item, _time(x, f"events[{n}].time"), _kind(x, known, f"events[{n}].event")),
            x.rating,
            float(weights[0]) if x.weight is None and weights is not None else x.weight,
            x.order,
            _context(x, known, f"events[{n}].context"),
            x.id,
        )
        for n, x in enumerate(body.events)
    ]
    if known.events.is_against.any() or all((x.weight or 0) >= 0 for x in body.events):
        return events
    raise Refused("events", "A weight below 0 is a return, and the model was trained with none.")


def read_cells(body: bodies.Items, known: Known) -> Iterator[tuple[str, str, str | None]]:
    if unknown := [row.item for row in body.items if known.items.nums(row.item)[0] < 0]:
        log.warning(
            "The model lacks %s, such as %s. Their values are kept until it has them.",
            *(counted(len(unknown), "item"), shown(unknown[0])),
        )
    for place, row in enumerate(body.items):
        for name, value in (row.model_extra or {}).items():
            try:
                column = known.columns.named(name, "It")
                yield row.item, column.name, _cell(value, column)
            except InputError as error:
                raise Refused(f"items[{place}].{name}", reworded(str(error))) from None


def _cell(value: str | bool | float | None, column: Column) -> str | None:
    """One value of another sort would change how its whole column is read."""
    if value is None:
        return None
    text = json.dumps(value) if isinstance(value, bool) else str(value).strip()
    is_number = re.search(NUMBER, text) and np.isfinite(float(text))
    if column.holds == "numbers" and isinstance(value, bool):
        return str(int(value))
    fits = {"yes or no": text.lower() in (*YES, *NO), "numbers": is_number, "text": True}
    if text and not fits[column.holds]:
        raise InputError(f"The column holds {column.holds}, and {shown(text)} does not fit.")
    return text


def _time(event: bodies.Event, field: str) -> int:
    if event.time is None:
        return now()
    try:
        time = int(read_times([event.time], [])[0])
    except BadValue as error:
        raise Refused(field, reworded(error.problem)) from None
    if time > now() + MOST_AHEAD:
        raise Refused(field, "It lies in the future.")
    return time


def _kind(event: bodies.Event, known: Known, field: str) -> str | None:
    kinds = known.events.kinds
    if known.rows.kinds is None:
        if event.event is not None:
            raise Refused(field, "The model was trained without kinds of event.")
        return None
    if event.event is None and (known.events.weights > 0).sum() == 1:
        return list(kinds)[known.events.strongest]
    if event.event is None or plain_kind(event.event) not in kinds:
        raise Refused(field, f"It must be one of the model's kinds: {listed(list(kinds))}.")
    return plain_kind(event.event)


def _context(event: bodies.Event, known: Known, field: str) -> str | None:
    names, values = known.options.context_columns, {}
    for name, value in (event.context or {}).items():
        if not (found := positions_of(name, names)):
            own = f"context columns are {listed(names)}" if names else "log had no context columns"
            raise Refused(field, f"It names {shown(name)}, and the model's {own}.")
        values[names[found[0]]] = str(value)
    return json.dumps(values) if values else None
