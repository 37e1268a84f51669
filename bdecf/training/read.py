"""The read stage: from the user's files to training rows, test rows and settled settings."""

import hashlib
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from bdecf.config.adapting import adapt
from bdecf.config.run import Config
from bdecf.data.content import Lexicon
from bdecf.data.dataset import Dataset, read_dataset
from bdecf.data.id_types import text_roles
from bdecf.data.interactions import Interactions
from bdecf.data.items import ItemInfo, read_items
from bdecf.data.merging import merged, pair_keys, renumbered
from bdecf.data.public import public_items
from bdecf.data.seeds import generator
from bdecf.data.splits import (
    Cases,
    Holdout,
    answerable,
    hide_where,
)
from bdecf.data.timeline import Context
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.evaluation.segments import lie_after
from bdecf.io.reading import ReadOptions, Source, parse_given_time
from bdecf.io.reading.options import DEFAULT_OPTIONS, for_item_files
from bdecf.io.reading.raw import shown
from bdecf.members.kinds import reads_content
from bdecf.model.storage import load_model, manifest_digest
from bdecf.objectives import objective_of
from bdecf.training.refresh import Earlier, check_refresh, numbered_after


@dataclass(frozen=True)
class Sources:
    ratings: Source
    items: Source | None = None
    test_file: Source | None = None
    test_after: str | date | None = None
    options: ReadOptions = DEFAULT_OPTIONS
    earlier: Path | None = None  # the run to refresh


@dataclass(frozen=True, eq=False)
class Inputs:
    config: Config
    users: Vocabulary
    items: Vocabulary
    rows: Interactions  # for the saved model to read: all but a test file's
    train: Interactions  # no test row is in its arrays
    test: Cases | None
    summary: dict[str, Any]
    fingerprint: str  # of the ratings, titles, texts and the user's own test split
    titles: pa.Array | None = None
    lexicon: Lexicon | None = None
    content: sparse.csr_array | None = None
    earlier: Earlier | None = None
    test_users: Cases | None = None  # for lists: with the rows that `test` cannot judge
    text_ids: tuple[str, ...] = ()  # as in `Model`

    def unseen_by_earlier(self, rows: Interactions) -> Interactions:
        """Less any that the model being refreshed may have learned from."""
        return self.earlier.unseen(rows) if self.earlier else rows


def run_names(sources: list[str]) -> list[str]:
    """A folder's name for each public set or file.

    >>> run_names(["anime", "exports/shop.csv.gz"])
    ['anime', 'shop']
    """
    names = [Path(source).name.partition(".")[0] for source in sources]
    if len(set(names)) < len(names) or not all(names):
        raise InputError(f"Runs are named after their data, and these clash: {', '.join(sources)}.")
    return names


def prepare(sources: Sources, config: Config) -> Inputs:
    own_splits = [split for split in (sources.test_file, sources.test_after) if split is not None]
    if len(own_splits) + (not config.test) > 1:
        raise InputError("Choose one of --test-file, --test-after and --no-test.")
    dataset = read_dataset(sources.ratings, sources.options)
    summary, identity = dataset.summary(), [dataset.fingerprint]
    check_ratings(dataset, config)

    model = None
    if sources.earlier is not None:
        model, digest = load_model(sources.earlier), manifest_digest(sources.earlier)
        dataset = numbered_after(model, dataset)
        identity.append(digest)

    test_keys = test_times = None
    if sources.test_file is not None:
        test = read_dataset(sources.test_file, sources.options)
        check_ratings(test, config)
        identity.append(test.fingerprint)
        test_times = test.times
        dataset, test_keys = _with_test_rows(dataset, test, summary["notes"])
    cutoff = None
    if sources.test_after is not None:
        cutoff = _cutoff(str(sources.test_after), sources.options.date_format, dataset)
        identity.append(str(cutoff))

    info = _item_info(sources, dataset.items, summary["notes"])
    texts = [] if info is None or info.texts is None else info.texts.to_pylist()
    wants_text = config.objective == "ranking" and any(map(reads_content, config.members.values()))
    lexicon = Lexicon.fit(texts) if wants_text and texts else None
    content = None
    if info is not None and lexicon is not None and lexicon.words:
        dataset = replace(dataset, items=dataset.items.extended(info.ids))
        texts = _aligned(info, info.texts, dataset.items).to_pylist()
        content = lexicon.count(texts)
        identity += [*dataset.items.ids.to_pylist(), *texts]
    elif wants_text and sources.items is not None:
        summary["notes"].append("The items have no text, so content members are left out.")

    users, items = dataset.users, dataset.items
    rows = Interactions.from_dataset(dataset, config.seed)
    del dataset  # as large as the rows themselves
    earlier = None if model is None else Earlier.of(model, users, rows)
    train, cases, test_users = rows, None, None
    if config.test:
        train, cases, listed = _split(rows, config, test_keys, cutoff, earlier, summary["notes"])
        if objective_of(config).ranks:
            later = cutoff is not None or lie_after(test_times, train)
            test_users = replace(listed, context=Context(later=later))
    titles = None
    if info is not None and info.titles is not None:
        titles = _aligned(info, info.titles, items)
        identity += titles.to_pylist()
    if model is None:
        config, notes = adapt(config, train, has_text=content is not None)
        summary["notes"] += notes
    else:
        check_refresh(model, train, has_text=content is not None)
    return Inputs(
        config,
        users,
        items,
        rows if test_keys is None else train,
        train,
        cases,
        summary,
        hashlib.sha256(repr(identity).encode()).hexdigest()[:16],
        titles,
        None if content is None else lexicon,
        content,
        earlier,
        test_users,
        text_roles(sources.ratings, summary["columns"]),
    )


def check_ratings(dataset: Dataset, config: Config) -> None:
    rated = dataset.ratings is not None and not np.isnan(dataset.ratings).all()
    if not rated and (config.objective == "rating" or config.min_rating is not None):
        wanting = "objective=rating" if config.objective == "rating" else "min_rating"
        raise InputError(f"{wanting} needs ratings, and this data has none.")


def _cutoff(text: str, date_format: str | None, dataset: Dataset) -> int:
    if dataset.times is None:
        raise InputError("--test-after needs a time column, and the ratings have none.")
    cutoff = parse_given_time(text, date_format)
    if not dataset.times.min() < cutoff <= dataset.times.max():
        first, last = dataset.summary()["time_range"]
        raise InputError(
            f"--test-after {text} is not within the ratings' times, {first} to {last}."
        )
    return cutoff


def _item_info(sources: Sources, rated: Vocabulary, notes: list[str]) -> ItemInfo | None:
    if sources.items is None:
        return public_items(sources.ratings) if isinstance(sources.ratings, str) else None
    info = read_items(sources.items, for_item_files(sources.options))
    absent = rated.ids.filter(Vocabulary(info.ids).nums(rated.ids) < 0)
    if len(absent) == len(rated):
        raise InputError(
            f"No id in --items is an item of the ratings: it has {shown(info.ids[0])}, and they "
            f"have {shown(absent[0])}. Ids are exact text, so leading zeros and case count."
        )
    notes += [f"--items: {note}" for note in info.notes]
    if len(absent):
        notes.append(
            f"--items lacks {len(absent):,} of the {len(rated):,} rated items, "
            f"such as {shown(absent[0])}."
        )
    return info


def _aligned(info: ItemInfo, column: pa.Array, items: Vocabulary) -> pa.Array:
    """A value for each item of the catalogue; empty where the file lacks the item."""
    places = Vocabulary(info.ids).nums(items.ids)
    return column.take(pa.array(places, mask=places < 0)).fill_null("").cast(pa.string())


def _with_test_rows(train: Dataset, test: Dataset, notes: list[str]) -> tuple[Dataset, np.ndarray]:
    users, items = train.users.extended(test.users.ids), train.items.extended(test.items.ids)
    test = renumbered(test, users, items)
    both = merged(train, test)
    if shared := len(train) + len(test) - len(both):
        notes.append(f"Kept {shared:,} pairs out of training, since the test file has them too.")
    return both, pair_keys(test.user_nums, test.item_nums)


def _split(
    rows: Interactions,
    config: Config,
    test_keys: np.ndarray | None,
    cutoff: int | None,
    earlier: Earlier | None,
    notes: list[str],
) -> tuple[Interactions, Cases, Cases]:
    """The training rows, the test rows that a model can rank or rate, and those for lists."""
    objective, rng = objective_of(config), generator(config.seed, "test")
    if test_keys is not None:
        holdout = hide_where(rows, np.isin(pair_keys(rows.entries()[0], rows.items), test_keys))
    elif cutoff is not None and rows.times is not None:
        holdout = hide_where(rows, rows.times >= cutoff)
    else:
        holdout = objective.test_holdout(rows, rng)
    if earlier is not None:
        holdout = Holdout(holdout.visible, earlier.unseen(holdout.hidden))
        notes.append("Only new rows are tested, since the earlier run may have learned the others.")
    train, asked = holdout.visible, objective.targets(holdout.hidden)
    fair = answerable(Holdout(train, asked), train.item_counts > 0)
    if not len(fair.hidden):
        raise InputError(
            "No rating can be tested: that takes a user with other ratings (two for the default "
            "split), and an item that is also in training. Pass --no-test, or bring more data."
        )
    if dropped := len(asked) - len(fair.hidden):
        where = " as single rows, but not in the figures for lists" if objective.ranks else ""
        notes.append(
            f"Left {dropped:,} of {len(asked):,} test rows unjudged{where}, since their user or "
            "item has no training row."
        )
    cases = Cases.of(fair).sample(config.evaluation.max_rows, rng)
    users = rng.permutation(np.flatnonzero(asked.lengths))[: config.evaluation.catalogue_rows]
    # `cases` are a random sample too, so they can stand in for their like, and be scored once.
    alike = np.flatnonzero(fair.hidden.lengths[users])
    if len(alike) <= len(cases):
        users[alike] = cases.user_nums[: len(alike)]
    return train, cases, Cases(users, holdout.select(users))
