"""From the bodies of `/events` and `/items` to what the store keeps. One bad row refuses all."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bdecf.errors import InputError
from bdecf.io.event_kinds import plain_kind
from bdecf.io.live_store import Cell, Event, now
from bdecf.io.reading.columns import positions_of
from bdecf.io.reading.raw import counted, listed, shown
from bdecf.io.reading.values import NUMBER
from bdecf.server import bodies
from bdecf.server.messages import Refused, reworded
from bdecf.server.times import read_times
from bdecf.serving.columns import NO, YES, Column
from bdecf.serving.known import Known

MOST_AHEAD = 3600 * 10**6  # of the server's clock
LONGEST_SCALE = 10  # higher ratings are counts, which have no top
log = logging.getLogger("bdecf")


def read_events(body: bodies.Events, known: Known) -> list[Event]:
    events = []
    for place, event in enumerate(body.events):
        values = {}
        for name, read in READERS.items():
            try:
                values[name] = read(event, known)
            except InputError as error:
                raise Refused(f"events[{place}].{name}", reworded(str(error))) from None
        given: Any = {"order_id": event.order, "id": event.id, "request": event.request}
        events.append(Event(event.user, event.item, **given, **values))
    return events


def needs_a_kind(known: Known) -> bool:
    return known.rows.kinds is not None and (known.events.weights > 0).sum() > 1


def read_cells(
    body: bodies.Items, known: Known, stored: Callable[[str, str], str]
) -> Iterator[Cell]:
    """`stored` gives an item's column as the model's table has it."""
    if unknown := [row.item for row in body.items if known.items.nums(row.item)[0] < 0]:
        log.warning(
            "The model lacks %s, such as %s. Their values are kept until it has them.",
            *(counted(len(unknown), "item"), shown(unknown[0])),
        )
    for place, row in enumerate(body.items):
        for name, value in (row.model_extra or {}).items():
            try:
                column = known.columns.named(name, "It")
                own = _cell(value, column), stored(row.item, column.name)
                yield Cell(now(), row.item, column.name, *own)
            except InputError as error:
                raise Refused(f"items[{place}].{name}", reworded(str(error))) from None


def _cell(value: str | bool | float | None, column: Column) -> str | None:
    """One value of another sort would change how its whole column is read."""
    if value is None:
        return None
    text = json.dumps(value) if isinstance(value, bool) else str(value).strip()
    is_number = re.search(NUMBER, text, re.ASCII) and np.isfinite(float(text))
    if column.holds == "numbers" and isinstance(value, bool):
        return str(int(value))
    fits = {"yes or no": text.lower() in (*YES, *NO), "numbers": is_number, "text": True}
    if text and not fits[column.holds]:
        raise InputError(f"The column holds {column.holds}, and {shown(text)} does not fit.")
    return text


def _time(event: bodies.Event, known: Known) -> int:
    if event.time is None:
        return now()
    if (time := int(read_times([event.time], [])[0])) > now() + MOST_AHEAD:
        raise InputError("It lies in the future.")
    if known.timeline is not None and time < known.timeline.start:
        raise InputError("It lies before all of the model's rows.")
    return time


def _kind(event: bodies.Event, known: Known) -> str | None:
    kinds = known.events.kinds
    if event.event is None and not needs_a_kind(known):
        return None
    if known.rows.kinds is None:
        raise InputError("The model was trained without kinds of event.")
    if event.event is None or plain_kind(event.event) not in kinds:
        raise InputError(f"It must be one of the model's kinds: {listed(list(kinds))}.")
    return plain_kind(event.event)


def _rating(event: bodies.Event, known: Known) -> float | None:
    lowest, highest = known.rating_range
    highest = highest if highest <= LONGEST_SCALE else np.inf
    if event.rating is not None and not lowest <= np.float32(event.rating) <= highest:
        raise InputError(f"The model's ratings are from {lowest:g} to {highest:g}.")
    return event.rating


def _weight(event: bodies.Event, known: Known) -> float | None:
    if (usual := known.typical_row.weights) is None and event.weight is not None:
        raise InputError("The model was trained without weights.")
    if (event.weight or 0) < 0 and not known.events.is_against.any():
        raise InputError("Below 0 it is a return, and the model was trained with none.")
    return float(usual[0]) if event.weight is None and usual is not None else event.weight


def _context(event: bodies.Event, known: Known) -> str | None:
    names, values = known.options.context_columns, {}
    for name, value in (event.context or {}).items():
        if not (found := positions_of(name, names)):
            own = f"context columns are {listed(names)}" if names else "log had no context columns"
            raise InputError(f"It names {shown(name)}, and the model's {own}.")
        values[names[found[0]]] = str(value)
    return json.dumps(values) if values else None


READERS: dict[str, Callable[[bodies.Event, Known], Any]] = {
    "time": _time,
    "event": _kind,
    "rating": _rating,
    "weight": _weight,
    "context": _context,
}
