"""The trained model as users meet it: ids in, data frames out."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bdecf.data.dataset import read_dataset
from bdecf.io.ids import Ids
from bdecf.io.reading import ReadOptions, Source, read_pairs
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.model import updating
from bdecf.model.known import known_by
from bdecf.model.lists import lists_for
from bdecf.model.model import Model
from bdecf.model.pairs import predict_pairs
from bdecf.model.similarity import similar_items
from bdecf.model.storage import save_model
from bdecf.serving.arguments import ItemLists, checked, item_ids, known_nums
from bdecf.serving.audience import Unknown
from bdecf.serving.caps import Caps
from bdecf.serving.filters import Where
from bdecf.serving.known import IdType
from bdecf.serving.request import read_request
from bdecf.serving.rules import Seen
from bdecf.serving.when import When


class Recommender:
    """Get one from `bdecf.train` or `bdecf.load`. No method changes it; some return a new one."""

    def __init__(self, model: Model, metrics: dict[str, Any] | None = None) -> None:
        self._model = model
        self.metrics = metrics
        """What the run's metrics.json holds, if this came straight from `bdecf.train`."""

    def __repr__(self) -> str:
        model = self._model
        sizes = f"{len(model.users):,} users, {len(model.items):,} items"
        return f"Recommender({sizes}, {len(model.config.members)} members)"

    def predict(
        self,
        pairs: Source,
        *,
        when: When = "next",
        ids: IdType = "text",
        options: ReadOptions = DEFAULT_OPTIONS,
    ) -> pd.DataFrame:
        """Score each row of a table with the columns `user` and `item`, in order."""
        table = predict_pairs(self._model, read_pairs(pairs, checked(options)), when, options)
        return self._frame(table, ids)

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        history: Source | None = None,
        when: When = "next",
        exclude: ItemLists | None = None,
        candidates: ItemLists | None = None,
        where: Where | None = None,
        cap: Caps | None = None,
        items: Source | None = None,
        seen: Seen | None = None,
        unknown: Unknown = "error",
        caution: float = 0.0,
        thompson: int | None = None,
        min_confidence: float = 0.0,
        ids: IdType = "text",
        options: ReadOptions = DEFAULT_OPTIONS,
    ) -> pd.DataFrame:
        """The best `k` items for known `users`, for those in a `history`, or for everyone.

        With both, the history is added to the users' rows. With `unknown="trending"`, users of
        whom nothing is known get what is trending, and no users at all means an anonymous one.
        `when` the lists are shown is "next", "later", "now", a date, or a table of users' times.

        These narrow the items, and leave probabilities as they are: `exclude` and `candidates`,
        for all users or for each; `where` and `cap`, on the items' columns or those of a fresh
        table of `items`; and `seen`, which is "include", "exclude" or "only".

        Lists are ranked by score − `caution`·uncertainty, on a posterior draw if `thompson` gives
        a seed. A list whose probabilities sum to less than `min_confidence` is withheld. Ids come
        back as text, or with `ids="original"` as the integers that they were in training.
        """
        audience, request = read_request(
            known_by(self._model),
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
        return self._frame(pa.concat_tables(lists_for(self._model, audience, request)), ids)

    def similar_items(
        self, items: Ids | Source, k: int = 10, *, ids: IdType = "text"
    ) -> pd.DataFrame:
        """For each of these items, the `k` that the members place closest to it."""
        model = self._model
        nums = known_nums(
            model.items, item_ids(items, "items", model.items, DEFAULT_OPTIONS), "item"
        )
        return self._frame(similar_items(model, nums, k), ids)

    def with_ratings(
        self, ratings: Source, *, options: ReadOptions = DEFAULT_OPTIONS
    ) -> "Recommender":
        """A model that also reads these ratings, of old users or new, as inputs."""
        return Recommender(
            updating.with_ratings(
                self._model, read_dataset(ratings, checked(options), self._model.config.log)
            )
        )

    def with_items(self, items: Source, *, options: ReadOptions = DEFAULT_OPTIONS) -> "Recommender":
        """A model that also recommends these items, by their text. Known items are unchanged."""
        return Recommender(updating.with_items(self._model, items, checked(options)))

    def pruned(self, share: float = 0.2) -> "Recommender":
        """A model in which this share of the Bayesian weights, lowest |μ|/σ first, is zero."""
        return Recommender(updating.pruned(self._model, share))

    def save(self, folder: str | Path) -> None:
        """Write a model folder. A model already there is replaced whole, or not at all."""
        save_model(self._model, Path(folder).expanduser(), by_user=True)

    def _frame(self, table: pa.Table, ids: IdType) -> pd.DataFrame:
        return known_by(self._model).frame(table, ids)
