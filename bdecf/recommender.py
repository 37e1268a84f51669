"""A trained model as users meet it: ids in, data frames out. The command line comes here too."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bdecf.io.ids import Ids
from bdecf.io.reading import ReadOptions, Source
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.io.remote import as_path
from bdecf.model import updating
from bdecf.model.answers import Tables
from bdecf.model.engine import ModelEngine
from bdecf.model.model import Model
from bdecf.model.storage import save_model
from bdecf.serving.arguments import ItemLists, checked
from bdecf.serving.audience import History, Unknown
from bdecf.serving.caps import Caps
from bdecf.serving.context import RequestContext
from bdecf.serving.engine import Engine
from bdecf.serving.filters import Where
from bdecf.serving.known import IdType
from bdecf.serving.lists import lists_frame
from bdecf.serving.mailing import likeliest_users
from bdecf.serving.promotions import Boosts
from bdecf.serving.request import read_requests
from bdecf.serving.rules import Seen
from bdecf.serving.similar import By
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
        context: RequestContext | None = None,
        exclude: ItemLists | None = None,
        candidates: ItemLists | None = None,
        where: Where | None = None,
        cap: Caps | None = None,
        value: str | None = None,
        boost: Boosts | None = None,
        pin: Ids | None = None,
        items: Source | None = None,
        seen: Seen | None = None,
        unknown: Unknown | None = None,
        caution: float = 0.0,
        min_confidence: float = 0.0,
        explore: int = 0,
        seed: int | None = None,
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
            context: Values of the model's context columns or user features, such as
                {"country": "DE"}. With no `users` and no `history`, it is one anonymous user's.
            exclude: Items never to list: ids, a table, or a dictionary from users to their own.
            candidates: The only items to choose from, in the same forms.
            where: Conditions on the items' columns, such as "price<20".
            cap: The most items for each value of a column, such as {"brand": 2}.
            value: A column of numbers, such as the margin. Rank by `visit_probability` times it.
            boost: Factors on the chances of items that meet a condition, such as {"sale=yes": 2}.
            pin: Items to list first, where the other rules allow them.
            items: A fresh table of the items' columns, for `where`, `cap`, `value` and `boost`.
            seen: Whether to "include" or "exclude" users' own items, or to list "only" those.
            unknown: What a user of whom nothing is known gets: "trending", the default, or "error".
                If "trending" is given, no `users` means one anonymous user.
            caution: Rank by the score less this many times the uncertainty.
            min_confidence: Withhold a list whose chance of any hit in the visit is below this.
            explore: Fill this many of the last slots by drawing from the posterior.
            seed: Of those draws. By default, each call draws afresh.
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
            context=context,
            exclude=exclude,
            candidates=candidates,
            where=where,
            cap=cap,
            value=value,
            boost=boost,
            pin=pin,
            items=items,
            seen=seen,
            unknown=unknown,
            caution=caution,
            min_confidence=min_confidence,
            explore=explore,
            seed=seed,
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
        context: RequestContext | None = None,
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
            context: As in `recommend`.
            unknown: As in `recommend`, but "error" by default.
            ids: As in `recommend`.
            options: How to read the tables and files among these arguments.

        Returns:
            Rows of the kind "history" name an item in `because`, and their `effect` is how far the
            log of the probability, or the rating, falls without it. The other rows are the shares
            of the trend, the members and the stack in the item's lead over an average item.
        """
        table = self._tables.explain(users, items, k, history, when, context, unknown, options)
        frame, integer = self._frame(table, ids), self._engine.known.integer_types["item"]
        if ids == "original" and integer is not None:  # with gaps, so not NumPy's type
            nullable = pd.Int64Dtype() if integer == pa.int64() else pd.UInt64Dtype()
            frame["because"] = nullable.__from_arrow__(table["because"].cast(integer))
        return frame

    def similar_items(
        self,
        items: Ids | Source,
        k: int = 10,
        *,
        by: By = "taste",
        cart: bool | None = None,
        exclude: ItemLists | None = None,
        candidates: ItemLists | None = None,
        where: Where | None = None,
        cap: Caps | None = None,
        value: str | None = None,
        boost: Boosts | None = None,
        pin: Ids | None = None,
        item_table: Source | None = None,
        unknown: Unknown | None = None,
        ids: IdType = "original",
        options: ReadOptions = DEFAULT_OPTIONS,
    ) -> pd.DataFrame:
        """List the items that are like these, or that are bought with them.

        Args:
            items: Ids, or a table or a file with an item column.
            k: The length of a list.
            by: "taste" for items that the members place close by, or "together" for those that
                share an order or a visit.
            cart: True for one list for all of `items`, and False for one each. By default,
                "together" takes them for a cart.
            exclude: As in `recommend`.
            candidates: As in `recommend`.
            where: As in `recommend`.
            cap: As in `recommend`.
            value: As in `recommend`, where the similarity stands for the chance.
            boost: As `value`.
            pin: As in `recommend`.
            item_table: What `recommend` takes as `items`. It may describe items that are new.
            unknown: With "trending", the default, a list that runs out of related items goes on
                with what is trending. With "error" it ends, and an unknown item is refused.
            ids: As in `recommend`.
            options: How to read the tables and files among these arguments.

        Returns:
            A row for each listed item, with its cosine, or the share of baskets that it is in.
        """
        rules = {"exclude": exclude, "candidates": candidates, "where": where, "cap": cap}
        rules |= {"value": value, "boost": boost, "pin": pin}
        table = self._tables.similar(
            items, k, item_table, options, by=by, cart=cart, unknown=unknown, **rules
        )
        return self._frame(table, ids)

    def users_for(
        self,
        items: Ids | Source,
        k: int = 100,
        *,
        seen: Seen | None = None,
        ids: IdType = "original",
    ) -> pd.DataFrame:
        """List the users who are most likely to take each item, as for a mailing.

        Args:
            items: Ids, or a table or a file with an item column.
            k: How many users to list for each.
            seen: Whether to "include" or "exclude" users who have the item, or list "only" those.
            ids: As in `recommend`.

        Returns:
            A row for each item and user, by `visit_probability` times `expected_visits`.
        """
        lists = self._tables.lists(self._tables.about_items(items, k, seen))
        return self._frame(likeliest_users(self._engine.known, lists, k), ids)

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
