"""The trained model as users meet it: ids in, data frames out."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bdecf.data.dataset import read_dataset, read_history
from bdecf.data.interactions import Interactions
from bdecf.data.items import read_items
from bdecf.data.merging import renumbered
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.ids import Ids, as_ids
from bdecf.io.reading import ReadOptions, Source, read_pairs
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.model import updating
from bdecf.model.lists import make_lists
from bdecf.model.model import Model
from bdecf.model.pairs import predict_pairs
from bdecf.model.similarity import similar_items
from bdecf.model.storage import save_model
from bdecf.model.when import When, context_for
from bdecf.serving.rules import Request, choices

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
        self, pairs: Source, *, when: When = "next", options: ReadOptions = DEFAULT_OPTIONS
    ) -> pd.DataFrame:
        """Score each row of a table with the columns `user` and `item`, in order."""
        return predict_pairs(self._model, read_pairs(pairs, options), when, options).to_pandas()

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        history: Source | None = None,
        when: When = "next",
        exclude: Ids | None = None,
        candidates: Ids | None = None,
        caution: float = 0.0,
        thompson: int | None = None,
        min_confidence: float = 0.0,
        options: ReadOptions = DEFAULT_OPTIONS,
    ) -> pd.DataFrame:
        """The best `k` unseen items for known `users`, for those in a `history`, or for everyone.

        `when` the lists are shown is "next", "later", "now", a date, or a table of users' times.
        `exclude` and `candidates` narrow the items, and leave probabilities as they are. Lists
        are ranked by score − `caution`·uncertainty, on a posterior draw if `thompson` gives a
        seed. A list whose probabilities sum to less than `min_confidence` is withheld.
        """
        model = self._model
        request = Request(
            k, choices(model.items, candidates, exclude), caution, thompson, min_confidence
        )
        return pa.concat_tables(
            lists_for(model, request, users, history, when, options)
        ).to_pandas()

    def similar_items(self, items: Ids, k: int = 10) -> pd.DataFrame:
        """For each of these items, the `k` that the members place closest to it."""
        return similar_items(
            self._model, known_nums(self._model.items, items, "item"), k
        ).to_pandas()

    def with_ratings(
        self, ratings: Source, *, options: ReadOptions = DEFAULT_OPTIONS
    ) -> "Recommender":
        """A model that also reads these ratings, of old users or new, as inputs."""
        return Recommender(updating.with_ratings(self._model, read_dataset(ratings, options)))

    def with_items(self, items: Source, *, options: ReadOptions = DEFAULT_OPTIONS) -> "Recommender":
        """A model that also recommends these items, by their text. Known items are unchanged."""
        return Recommender(updating.with_items(self._model, read_items(items, options)))

    def pruned(self, share: float = 0.2) -> "Recommender":
        """A model in which this share of the Bayesian weights, lowest |μ|/σ first, is zero."""
        return Recommender(updating.pruned(self._model, share))

    def save(self, folder: str | Path) -> None:
        """Write a model folder. A model already there is replaced whole, or not at all."""
        save_model(self._model, Path(folder).expanduser(), by_user=True)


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
        nums = known_nums(model.users, users, "user", " For a new user, give their history.")
        ids, rows = model.users.take(nums), model.rows.select(nums)
    else:
        ids, rows = model.users.ids, model.rows
    context = replace(context_for(model, when, ids, rows, options), newcomers=history is not None)
    return make_lists(model, ids, rows, request, context)


def _histories(
    model: Model, history: Source, options: ReadOptions
) -> tuple[pa.Array, Interactions]:
    given = read_history(history, options)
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


def known_nums(vocabulary: Vocabulary, wanted: Ids, noun: str, advice: str = "") -> np.ndarray:
    ids = as_ids(wanted).unique()
    nums = vocabulary.nums(ids)
    if (nums < 0).any():
        raise InputError(f"The model knows no {noun} {ids[int(nums.argmin())].as_py()!r}.{advice}")
    return nums
