"""A run's sources, and their rows before any is numbered or hidden."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from bdecf.config.run import Config
from bdecf.data.dataset import Dataset
from bdecf.data.merging import appended, as_dataset
from bdecf.data.reading import read_dataset
from bdecf.data.user_features import UserFeatures, with_features
from bdecf.errors import InputError
from bdecf.io.live_store import Mark, is_live_store, open_store
from bdecf.io.reading import ReadOptions, Source
from bdecf.io.reading.features import feature_names
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.model.live_events import as_log, log_options, pending_for
from bdecf.model.model import Model
from bdecf.training.read_log import Log, read_log
from bdecf.training.refresh import NOTHING_NEW, check_columns, holds_only_new_rows
from bdecf.training.stored_rows import Others

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Sources:
    ratings: Source
    items: Source | None = None
    test_file: Source | None = None
    test_after: str | date | None = None
    options: ReadOptions = DEFAULT_OPTIONS
    earlier: Path | None = None  # the run to refresh
    item_features: tuple[str, ...] = ()
    users: Source | None = None
    user_features: tuple[str, ...] = ()
    impressions: Source | None = None
    live_mark: Mark | None = None  # if the ratings are a server's pending events

    def learning_from(self, of_items: Names, of_users: Names, of_context: Names) -> "Sources":
        """With these columns of the items, the users and the log."""
        columns = feature_names(of_context, "context-columns") or self.options.context_columns
        return replace(
            self,
            options=self.options.model_copy(update={"context_columns": columns}),
            item_features=feature_names(of_items),
            user_features=feature_names(of_users, "user-features"),
        )

    @property
    def inputs(self) -> list[Source | None]:
        return [self.ratings, self.items, self.users, self.test_file, self.impressions]


class Read(NamedTuple):
    log: Log[Config]
    test: Dataset | None
    test_fingerprint: str | None
    model: Model | None  # that is refreshed, with the rows of the same users
    # If those are a sample of the users:
    summary: dict[str, Any] | None = None
    others: Others | None = None


def from_live_store(sources: Sources, model: Model | None) -> Sources:
    """With a server's file as the rows that are pending for `model`, and their flags."""
    if not is_live_store(sources.ratings):
        return sources
    if model is None or not len(model.users):
        raise InputError(
            f"{sources.ratings} holds only the events that a server was sent. Give --from the "
            "run that it serves, with that run's users."
        )
    store = open_store(sources.ratings)
    mark = Mark(store.id, store.last_event)
    parts = [as_log(x, model) for x in store.batches(pending_for(model, store), 0, mark.last_event)]
    if not parts:
        raise InputError(NOTHING_NEW)
    log = pa.concat_tables(parts)
    return replace(sources, ratings=log, options=log_options(model, log), live_mark=mark)


def read_whole(
    sources: Sources,
    options: ReadOptions,
    config: Config,
    model: Model | None,
    cut: int | None,
    features: UserFeatures | None,
) -> Read:
    """`options` are those of the sources, with any that `model` remembers."""
    log, test = read_log(sources.ratings, options, config, cut, refresh=model is not None), None
    log = log._replace(rows=with_features(log.rows, features))
    if model is not None:
        check_columns(model, log.rows)
        if sources.live_mark or holds_only_new_rows(model, log.rows, 1.0, log.rows.notes):
            old = as_dataset(model.rows, model.users, model.items)
            log = log._replace(rows=appended(old, log.rows))
    if sources.test_file is not None:
        test = read_dataset(sources.test_file, sources.options.after(log.options), log.settings.log)
        test = with_features(test, features)
    return Read(log, test, None if test is None else test.fingerprint, model)
