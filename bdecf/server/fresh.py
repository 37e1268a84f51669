"""One model, kept up to date with the store of events and changes to items."""

import threading
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bdecf.data.dataset import Dataset
from bdecf.data.timeline import VISIT_PAUSE
from bdecf.data.vocabulary import Vocabulary
from bdecf.io.live_store import Cell, LiveStore, Pending
from bdecf.io.reading.columns import positions_of
from bdecf.model.engine import ModelEngine
from bdecf.model.live_events import as_rows, pending_for
from bdecf.model.live_trend import LiveTrend
from bdecf.model.model import Model
from bdecf.serving.known import Known

MOST_READ = 500  # of one user's pending events, the latest
# Counting again may take this share of the time, unless it is as quick as the second.
BUSY_SHARE, QUICK_SECONDS = 0.2, 0.02


@dataclass(frozen=True)
class PendingEvents:
    """A `Live`. It reads the store for each request, so all replicas see an event at once."""

    store: LiveStore
    pending: Pending

    def events_of(self, users: Vocabulary, known: Known) -> Dataset | None:
        ids = users.ids.to_pylist()
        events = [x for id_ in ids for x in self.store.events_of(id_, self.pending, MOST_READ)]
        return as_rows(events, users, known) if events else None

    def is_visiting(self, users: pa.Array) -> bool:
        return all(self.store.is_visiting(id_, VISIT_PAUSE) for id_ in users.to_pylist())


class FreshEngine(ModelEngine):
    """Of a model whose counts have moved on from those of `base`."""

    def __init__(self, model: Model, base: ModelEngine) -> None:
        super().__init__(model)
        self.base = base

    def cosines(self, item: int) -> np.ndarray | None:
        found, added = self.base.cosines(item), len(self.model.items) - len(self.base.model.items)
        return None if found is None else np.pad(found, (0, added), constant_values=-1)


class Fresh:
    """`engine` is replaced whole, so a request never meets half of a change."""

    def __init__(self, base: ModelEngine, store: LiveStore) -> None:
        self.base, self.store, self.engine = base, store, base
        self._live = PendingEvents(store, pending_for(base.model, store, serves=True))
        self._trend = None if base.model.ensemble.members.signals is None else LiveTrend(base)
        self._model, self._columns = base.model, base.known.columns
        self._last_event = self._last_cell = 0
        self._lock, self._rests_until = threading.Lock(), 0.0
        self.catch_up()

    def catch_up(self) -> None:
        """After a slow count, the trend waits for a later call."""
        with self._lock:
            start, size = time.monotonic(), len(self._model.items)
            is_counted = start >= self._rests_until and self._count()
            if self._change_cells(size) or is_counted or self.engine is self.base:
                self.engine = self._assembled()
            if is_counted:
                slow = max(0, time.monotonic() - start - QUICK_SECONDS)
                self._rests_until = start + slow / BUSY_SHARE

    def _count(self) -> bool:
        if self._trend is None or (last := self.store.last_event) <= self._last_event:
            return False
        for events in self.store.batches(self._live.pending, self._last_event, last, True):
            self._trend.add(events)
        self._last_event = last
        if self._trend.n_events:
            self._model = self._trend.model()
        return True

    def _change_cells(self, size: int) -> bool:
        """Items from the number `size` on are new, and may have been posted long before."""
        items, cells = self._model.items, []
        for id_ in items.ids[size:].to_pylist():
            cells += self.store.cells_of(id_)
        for number, cell in self.store.cells(self._last_cell):
            self._last_cell = number
            if items.nums(cell.item)[0] >= 0:
                cells.append(cell)
        if cells or len(items) > size:
            changes = [(x.item, x.name, x.value) for x in cells if not self._is_outdated(x)]
            self._columns = self._columns.changed(changes, items, self.base.known.columns)
        return bool(cells)

    def stored_value(self, item: str, name: str) -> str:
        known = self.base.known
        found = positions_of(name, list(known.columns.texts))
        if not found or (num := known.items.nums(item)[0]) < 0:
            return ""
        return list(known.columns.texts.values())[found[0]][int(num)].as_py()

    def _is_outdated(self, cell: Cell) -> bool:
        """The model's table has changed since, and is later, to judge by its log."""
        timeline = self.base.known.timeline
        is_older = timeline is not None and cell.received <= timeline.end
        return is_older and self.stored_value(cell.item, cell.name) != cell.was

    def _assembled(self) -> ModelEngine:
        """As warm as the one that it replaces, since lists are made on the event loop."""
        engine, base, old = FreshEngine(self._model, self.base), self.base.known, self.engine
        shared: Any = {"columns": self._columns, "live": self._live}
        engine.known = replace(engine.known, stored_together=base.together, **shared)
        vars(engine.known).update(typical_row=base.typical_row, rating_range=base.rating_range)
        if engine.model.items is old.model.items:
            vars(engine.known).update(item_ids=old.known.item_ids)
        if engine.model is old.model:
            engine.trending = old.trending
        else:
            engine.trending  # noqa: B018
        self._columns.parse()
        return engine
