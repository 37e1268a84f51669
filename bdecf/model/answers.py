"""A model's answers as Arrow tables with ids as text, for `Recommender` and the commands."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from bdecf.errors import InputError
from bdecf.io.ids import Ids
from bdecf.io.reading import ReadOptions, Source
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.model import updating
from bdecf.model.engine import ModelEngine
from bdecf.model.model import Model
from bdecf.serving.arguments import item_ids, known_items, reading
from bdecf.serving.audience import Audience, History
from bdecf.serving.context import RequestContext
from bdecf.serving.engine import Engine, predict_table
from bdecf.serving.explain import explain_table
from bdecf.serving.request import read_request, read_requests
from bdecf.serving.rules import Request, check_k
from bdecf.serving.similar import similar_table
from bdecf.serving.when import When


class Tables(NamedTuple):
    engine: Engine

    @property
    def model(self) -> Model:
        if not isinstance(self.engine, ModelEngine):
            raise InputError(
                "This is a distilled export, of format 1 or 2, which can only make lists and "
                "scores in one process. Use the run that it came from, or export that again."
            )
        return self.engine.model

    def requests(
        self, users: Ids | None, k: int, **arguments: Any
    ) -> tuple[pa.Array, Iterator[tuple[Audience, Request]]]:
        """The ids of the first request's users, and all requests. A bad one is refused at once."""
        requests = read_requests(self.engine.known, users, k, **arguments)
        first = next(requests)
        return first[0].ids, chain([first], requests)

    def lists(self, requests: Iterator[tuple[Audience, Request]]) -> Iterator[pa.Table]:
        known = self.engine.known
        return (lists.table(known) for asked in requests for lists in self.engine.lists(*asked))

    def predict(self, pairs: Source, when: When | None, options: ReadOptions) -> pa.Table:
        return predict_table(self.engine, pairs, when, options)

    def similar(
        self, items: Ids | Source, k: int, table: Source | None, options: ReadOptions, **given: Any
    ) -> pa.Table:
        engine, options = self.engine, reading(self.engine.known, options)
        ids = item_ids(items, "items", engine.known, options)
        new = ids.filter(engine.known.items.nums(ids) < 0)
        if table is not None and len(new) and isinstance(engine, ModelEngine):
            engine = ModelEngine(updating.placing(engine.model, table, options, new))
        reads_columns = any(given[rule] is not None for rule in ("where", "cap", "value", "boost"))
        return similar_table(
            engine, ids, k, options, items=table if reads_columns else None, **given
        )

    def about_items(
        self, items: Ids | Source, k: int, seen: str | None
    ) -> Iterator[tuple[Audience, Request]]:
        """For every user's list of just these items."""
        check_k(k)
        known = self.engine.known
        nums = known_items(known, item_ids(items, "items", known, DEFAULT_OPTIONS))
        rules = {"candidates": known.items.take(nums), "seen": seen}
        return self.requests(None, max(1, len(nums)), everyone=True, **rules)[1]

    def explain(
        self,
        users: Ids | None,
        items: Ids | None,
        k: int,
        history: History | None,
        when: When | None,
        context: RequestContext | None,
        unknown: str,
        options: ReadOptions,
    ) -> pa.Table:
        if users is None and history is None and str(unknown).strip().casefold() != "trending":
            raise InputError("explain needs users, a history, or both.")
        known, nums = self.engine.known, None
        asked: dict[str, Any] = {"history": history, "when": when, "context": context}
        audience, _ = read_request(known, users, k, unknown=unknown, options=options, **asked)
        if items is not None:
            nums = known_items(known, item_ids(items, "items", known, options))
        return explain_table(self.engine, audience, nums, k)
