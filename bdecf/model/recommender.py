"""The trained model as users meet it: ids in, data frames out."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from bdecf.data.dataset import read_dataset, read_history
from bdecf.data.id_types import as_integers
from bdecf.data.interactions import Interactions
from bdecf.data.items import read_items
from bdecf.data.merging import renumbered, shaped_like
from bdecf.errors import InputError
from bdecf.io.ids import Ids
from bdecf.io.reading import ReadOptions, Source, read_pairs
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.model import updating
from bdecf.model.arguments import checked, item_ids, known_nums, user_ids
from bdecf.model.lists import make_lists
from bdecf.model.model import Model
from bdecf.model.pairs import predict_pairs
from bdecf.model.similarity import similar_items
from bdecf.model.storage import save_model
from bdecf.model.when import When, context_for
from bdecf.serving.rules import Request, choices

IdType = Literal["text", "original"]
log = logging.getLogger("bdecf")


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
        exclude: Ids | Source | None = None,
        candidates: Ids | Source | None = None,
        caution: float = 0.0,
        thompson: int | None = None,
        min_confidence: float = 0.0,
        ids: IdType = "text",
        options: ReadOptions = DEFAULT_OPTIONS,
    ) -> pd.DataFrame:
        """The best `k` unseen items for known `users`, for those in a `history`, or for everyone.

        `when` the lists are shown is "next", "later", "now", a date, or a table of users' times.
        `exclude` and `candidates` narrow the items, and leave probabilities as they are. Lists
        are ranked by score − `caution`·uncertainty, on a posterior draw if `thompson` gives a
        seed. A list whose probabilities sum to less than `min_confidence` is withheld. Ids come
        back as text, or with `ids="original"` as the integers that they were in training.
        """
        model = self._model
        wanted, unwanted = (
            None if given is None else item_ids(given, name, model.items, checked(options))
            for name, given in (("candidates", candidates), ("exclude", exclude))
        )
        request = Request(
            k, choices(model.items, wanted, unwanted), caution, thompson, min_confidence
        )
        lists = lists_for(model, request, users, history, when, checked(options))
        return self._frame(pa.concat_tables(lists), ids)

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
        return Recommender(updating.with_items(self._model, read_items(items, checked(options))))

    def pruned(self, share: float = 0.2) -> "Recommender":
        """A model in which this share of the Bayesian weights, lowest |μ|/σ first, is zero."""
        return Recommender(updating.pruned(self._model, share))

    def save(self, folder: str | Path) -> None:
        """Write a model folder. A model already there is replaced whole, or not at all."""
        save_model(self._model, Path(folder).expanduser(), by_user=True)

    def _frame(self, table: pa.Table, ids: IdType) -> pd.DataFrame:
        if ids not in ("text", "original"):
            raise InputError(f'ids takes "text" or "original", not {ids!r}.')
        roles = {"user": "user", "item": "item", "similar": "item"} if ids == "original" else {}
        for place, name in enumerate(table.column_names):
            if name in roles and self._model.has_integer_ids[roles[name]]:
                table = table.set_column(place, name, as_integers(table[name]))
        return table.to_pandas()


def lists_for(
    model: Model,
    request: Request,
    users: Ids | None,
    history: Source | None,
    when: When,
    options: ReadOptions,
) -> Iterator[pa.Table]:
    if history is not None and users is not None:
        raise InputError("Give known users or a history, not both.")
    if history is not None:
        ids, rows = _histories(model, history, options)
    elif users is not None:
        nums = known_nums(
            model.users, user_ids(users), "user", " For a new user, give their history."
        )
        ids, rows = model.users.take(nums), model.rows.select(nums)
    else:
        ids, rows = model.users.ids, model.rows
    context = replace(context_for(model, when, ids, rows, options), newcomers=history is not None)
    return make_lists(model, ids, rows, request, context)


def _histories(
    model: Model, history: Source, options: ReadOptions
) -> tuple[pa.Array, Interactions]:
    given = shaped_like(read_history(history, options, model.config.log), model.rows)
    dataset = renumbered(given, given.users, model.items)
    rows = Interactions.from_dataset(dataset, model.config.seed)
    if not rows.lengths.all():
        user = dataset.users.ids[int(rows.lengths.argmin())].as_py()
        raise InputError(f"The model knows none of the items in the history of {user!r}.")
    if unknown := len(given) - len(dataset):
        log.warning("Passed over %d of the history's rows, whose items are unknown.", unknown)
    if dataset.times is None and any(m.ordered for m in model.config.learners.values()):
        log.warning("This model reads order, so a history with times would get better lists.")
    return dataset.users.ids, rows
