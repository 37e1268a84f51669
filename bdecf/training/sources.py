"""A run's sources, and their rows before any is numbered or hidden."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from bdecf.config.run import Config
from bdecf.data.dataset import Dataset
from bdecf.data.merging import appended, as_dataset
from bdecf.data.reading import read_dataset
from bdecf.io.reading import ReadOptions, Source
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.model.model import Model
from bdecf.training.read_log import Log, read_log
from bdecf.training.refresh import check_columns, holds_only_new_rows
from bdecf.training.stored_rows import Others


@dataclass(frozen=True)
class Sources:
    ratings: Source
    items: Source | None = None
    test_file: Source | None = None
    test_after: str | date | None = None
    options: ReadOptions = DEFAULT_OPTIONS
    earlier: Path | None = None  # the run to refresh
    item_features: tuple[str, ...] = ()


class Read(NamedTuple):
    log: Log[Config]
    test: Dataset | None
    test_fingerprint: str | None
    model: Model | None  # that is refreshed, with the rows of the same users
    # If those are a sample of the users:
    summary: dict[str, Any] | None = None
    others: Others | None = None


def read_whole(
    sources: Sources, options: ReadOptions, config: Config, model: Model | None, cut: int | None
) -> Read:
    """`options` are those of the sources, with any that `model` remembers."""
    log, test = read_log(sources.ratings, options, config, cut, refresh=model is not None), None
    if model is not None:
        check_columns(model, log.rows)
        if holds_only_new_rows(model, log.rows, 1.0, log.rows.notes):
            old = as_dataset(model.rows, model.users, model.items)
            log = log._replace(rows=appended(old, log.rows))
    if sources.test_file is not None:
        test = read_dataset(sources.test_file, sources.options.after(log.options), log.settings.log)
    return Read(log, test, None if test is None else test.fingerprint, model)
