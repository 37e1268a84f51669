"""A trained model as users meet it: ids in, data frames out. The command line comes here too."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from bdecf.errors import InputError
from bdecf.io.ids import Ids
from bdecf.io.reading import ReadOptions, Source
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.io.remote import as_path
from bdecf.model import updating
from bdecf.model.engine import ModelEngine
from bdecf.model.model import Model
from bdecf.model.storage import save_model
from bdecf.serving.arguments import ItemLists, checked, item_ids, known_items
from bdecf.serving.audience import Audience, History, Unknown
from bdecf.serving.caps import Caps
from bdecf.serving.engine import Engine, predict_table, similar_table
from bdecf.serving.explain import explain_table
from bdecf.serving.filters import Where
from bdecf.serving.known import IdType
from bdecf.serving.lists import lists_frame
from bdecf.serving.request import read_request, read_requests
from bdecf.serving.rules import Request, Seen
from bdecf.serving.when import When


class Recommender:
    """A trained model. Get one from `bdecf.train` or `bdecf.load`.

    No method changes it, and some return a new one.

    Attributes:
        metrics: What the run's metrics.json holds, if this is a run's own model. Otherwise None.
    """

    def __init__(self, model: Model | Engine, metrics: dict[str, Any] | None = None) -> None:
        self._engine: Engine = ModelEngine(model) if isinstance(model, Model) else model
        self._tables, self.metrics = Tables(self._engine), metrics

    def __repr__(self) -> str:
        known = self._engine.known
        return f"Recommender({known.n_users:,} users, {len(known.items):,} items, {self._engine})"

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        history: History | None = None,
        when: When | None = None,
        exclude: ItemLists | None = None,
        candidates: ItemLists | None = None,
        where: Where | None = None,
        cap: Caps | None = None,
        items: Source | None = None,
        seen: Seen | None = None,
        unknown: Unknown | None = None,
        caution: float = 0.0,
        thompson: int | None = None,
        min_confidence: float = 0.0,
        ids: IdType = "original",
        options: ReadOptions = DEFAULT_OPTIONS,
    ) -> pd.DataFrame:
        """List the best items for each user. No rule changes a score or a probability.

        Args:
            users: One id or several. With neither these nor a `history`, every known user.
            k: The length of a list.
            history: A table, a file, or a list of item ids with the oldest first. With `users`, it
                is added to what the model has of them.
            when: When the lists are shown: "next", "later", "now", a date, or a table of users'
                times. By default it is "next" with a history, and "later" without.
            exclude: Items never to list: ids, a table, or a dictionary from users to their own.
            candidates: The only items to choose from, in the same forms.
            where: Conditions on the items' columns, such as "price<20".
            cap: The most items for each value of a column, such as {"brand": 2}.
            items: A fresh table of the items' columns, for `where` and `cap`.
            seen: Whether to "include" or "exclude" users' own items, or to list "only" those.
            unknown: What a user of whom nothing is known gets: "trending", the default, or "error".
                If "trending" is given, no `users` means one anonymous user.
            caution: Rank by the score less this many times the uncertainty.
            thompson: Rank by a draw from the posterior, with this seed.
            min_confidence: Withhold a list whose chance of any hit in the visit is below this.
            ids: "original" for ids of the type that they had in training, or "text".
            options: How to read the tables and files among these arguments.

        Returns:
            A row for each listed item, by user and then by rank.
        """
        requests = read_requests(
            self._engine.known,
            users,
            k,
            history=history,
            when=when,
            exclude=exclude,
            candidates=candidates,
            where=where,
            cap=cap,
            items=items,
            seen=seen,
            unknown=unknown,
            caution=caution,
            thompson=thompson,
            min_confidence=min_confidence,
            options=options,
        )
        batches = (lists for asked in requests for lists in self._engine.lists(*asked))
        return lists_frame(batches, self._engine.known, ids)

    def predict(
        self,
        pairs: Source,
        *,
        when: When | None = None,
        ids: IdType = "original",
        options: ReadOptions = DEFAULT_OPTIONS,
    ) -> pd.DataFrame:
        """Score given pairs of a user and an item.

        Args:
            pairs: A table or a file with a user and an item column.
            when: As in `recommend`.
            ids: As in `recommend`.
            options: How to read `pairs`.

        Returns:
            A row for each pair, in order, with its score and both uncertainties.
        """
        return self._frame(self._tables.predict(pairs, when, options), ids)

    def explain(
        self,
        users: Ids | None = None,
        items: Ids | None = None,
        k: int = 5,
        *,
        history: History | None = None,
        when: When | None = None,
        unknown: Unknown = "error",
        ids: IdType = "original",
        options: ReadOptions = DEFAULT_OPTIONS,
    ) -> pd.DataFrame:
        """Say why items suit users.

        Args:
            users: One id or several.
            items: The items to explain. By default, the first on each user's list.
            k: How many of a user's own items to name as reasons.
            history: As in `recommend`.
            when: As in `recommend`.
            unknown: As in `recommend`, but "error" by default.
            ids: As in `recommend`.
            options: How to read the tables and files among these arguments.

        Returns:
            Rows of the kind "history" name an item in `because`, and their `effect` is how far the
            log of the probability, or the rating, falls without it. The other rows are the shares
            of the trend, the members and the stack in the item's lead over an average item.
        """
        table = self._tables.explain(users, items, k, history, when, unknown, options)
        frame, integer = self._frame(table, ids), self._engine.known.integer_types["item"]
        if ids == "original" and integer is not None:  # with gaps, so not NumPy's type
            nullable = pd.Int64Dtype() if integer == pa.int64() else pd.UInt64Dtype()
            frame["because"] = nullable.__from_arrow__(table["because"].cast(integer))
        return frame

    def similar_items(
        self, items: Ids | Source, k: int = 10, *, ids: IdType = "original"
    ) -> pd.DataFrame:
        """List the items that the members place closest to each of these.

        Args:
            items: Ids, or a table or a file with an item column.
            k: The length of a list.
            ids: As in `recommend`.

        Returns:
            A row for each similar item, with its cosine.
        """
        return self._frame(self._tables.similar(items, k), ids)

    def with_ratings(
        self, ratings: Source, *, options: ReadOptions = DEFAULT_OPTIONS
    ) -> "Recommender":
        """Return a model that also reads fresh interactions as inputs. Nothing is trained.

        Args:
            ratings: A table or a file, of old users or new.
            options: How to read it.
        """
        fresh = updating.read_fresh(self._tables.model, ratings, checked(options))
        return Recommender(updating.with_ratings(self._tables.model, fresh))

    def with_items(self, items: Source, *, options: ReadOptions = DEFAULT_OPTIONS) -> "Recommender":
        """Return a model that also recommends new items, by their text or features.

        Args:
            items: A table or a file, as `train` takes for `items`.
            options: How to read it.
        """
        return Recommender(updating.with_items(self._tables.model, items, checked(options)))

    def pruned(self, share: float = 0.2) -> "Recommender":
        """Return a model in which some Bayesian weights are zero.

        Args:
            share: The share to prune, lowest |μ|/σ first.
        """
        return Recommender(updating.pruned(self._tables.model, share))

    def save(self, folder: str | Path) -> None:
        """Write the model. One that is already there is replaced whole, or not at all.

        Args:
            folder: A new or empty folder, or a model's.
        """
        save_model(self._tables.model, as_path(folder), by_user=True)

    def _frame(self, table: pa.Table, ids: IdType) -> pd.DataFrame:
        columns = {name: table[name].to_numpy() for name in table.column_names}
        return self._engine.known.frame(columns, ids)


class Tables(NamedTuple):
    """A recommender's answers as Arrow tables with ids as text, for commands to write."""

    engine: Engine

    @classmethod
    def of(cls, recommender: Recommender) -> "Tables":
        return recommender._tables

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

    def similar(self, items: Ids | Source, k: int) -> pa.Table:
        known = self.engine.known
        nums = known_items(known, item_ids(items, "items", known, DEFAULT_OPTIONS))
        return similar_table(self.engine, nums, k)

    def explain(
        self,
        users: Ids | None,
        items: Ids | None,
        k: int,
        history: History | None,
        when: When | None,
        unknown: str,
        options: ReadOptions,
    ) -> pa.Table:
        if users is None and history is None and str(unknown).strip().casefold() != "trending":
            raise InputError("explain needs users, a history, or both.")
        known, nums = self.engine.known, None
        audience, _ = read_request(
            known, users, k, history=history, when=when, unknown=unknown, options=options
        )
        if items is not None:
            nums = known_items(known, item_ids(items, "items", known, options))
        return explain_table(self.engine, audience, nums, k)
