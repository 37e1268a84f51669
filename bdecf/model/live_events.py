"""A store's events, as the rows of a model."""

from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from bdecf.data.dataset import Dataset
from bdecf.data.events import Events
from bdecf.data.interactions import Interactions
from bdecf.data.timeline import DAY, last_times
from bdecf.data.vocabulary import Vocabulary
from bdecf.io.live_store import NEVER, Event, LiveStore, Pending
from bdecf.io.reading.options import NONE, ReadOptions
from bdecf.io.reading.tokens import token
from bdecf.model.model import Model
from bdecf.serving.known import Known


def pending_for(model: Model, store: LiveStore, serves: bool = False) -> Pending:
    """Without times, nothing tells which events a model has. Only a repeat would count twice."""
    end, timeline = NEVER if model.config.repeats else -NEVER, model.ensemble.members.timeline
    if model.rows.times is not None:
        end = int(np.nanmax(last_times(model.rows), initial=timeline.end if timeline else 0))
        end += (DAY - 1) * (end % DAY == 0)  # a date without a clock is the whole day
    # Not by its id, which changes with its items' table too.
    data = f"{end} {model.ensemble.members.item_counts.sum()}"
    return store.pending_for(data, model.live_mark, end, serves)


def as_rows(events: list[Event], users: Vocabulary, known: Known) -> Dataset | None:
    """Less those of items or kinds that the model lacks. They are not yet settled."""
    kinds = {kind: number for number, kind in enumerate(known.events.kinds)}
    items = known.items.nums([event.item for event in events])
    if not (events := [x for x, item in zip(events, items, strict=True) if item >= 0]):
        return None
    values: dict[str, Any] = {f"{name}s": x for name, x in _columns(events, known.rows).items()}
    if known.rows.kinds is not None:
        values["kinds"] = np.array([kinds.get(_kind(x, known.events), -1) for x in events], np.int8)
    if names := known.options.context_columns:
        tokens = [[token(name, x.context_value(name)) for name in names] for x in events]
        values["contexts"] = np.array(tokens, np.uint32)
    nums = users.nums([event.user for event in events]), items[items >= 0]
    rows = Dataset(users, known.items, *nums, events=known.events, **values)
    return rows if rows.kinds is None else rows.take(rows.kinds >= 0)


def as_log(events: list[Event], model: Model) -> pa.Table:
    """With the columns that the model was trained on, under the names of `log_options`."""
    columns: dict[str, Any] = _columns(events, model.rows)
    if "time" in columns:
        columns["time"] = columns["time"].view("datetime64[us]")
    texts = {"user": "user", "item": "item", "order": "order_id"}
    columns |= {x: pa.array(map(attrgetter(y), events), pa.string()) for x, y in texts.items()}
    if model.rows.kinds is not None:
        columns["event"] = [_kind(event, model.config.log) for event in events]
    contexts = {
        name: pa.array([event.context_value(name) for event in events], pa.string())
        for name in model.options.context_columns
    }
    return pa.table({f"live {role}": column for role, column in columns.items()} | contexts)


def log_options(model: Model, log: pa.Table) -> ReadOptions:
    roles = ("user", "item", "rating", "time", "event", "weight", "order", "label")
    flags: dict[str, Any] = {
        f"{x}_column": f"live {x}" if f"live {x}" in log.column_names else NONE for x in roles
    }
    if log["live order"].null_count == len(log):
        flags["order_column"] = NONE
    contexts = model.options.context_columns
    return ReadOptions(**flags, context_columns=contexts, unrated="", bad_times="keep")


def _kind(event: Event, events: Events) -> str:
    """It has none if it was posted to a model without kinds."""
    return event.event or list(events.kinds)[events.strongest]


def _columns(events: list[Event], like: Interactions) -> dict[str, np.ndarray]:
    """The numbers that such rows have."""
    types = {"time": np.int64, "rating": np.float32, "weight": np.float32}
    columns = {
        name: np.array([getattr(event, name) for event in events], type_)
        for name, type_ in types.items()
        if getattr(like, f"{name}s") is not None
    }
    if "weight" in columns:  # it may have been posted to a model without weights
        columns["weight"] = np.nan_to_num(columns["weight"], nan=1)
    return columns
