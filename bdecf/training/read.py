"""The read stage: from the user's files to training rows, test rows and settled settings."""

import hashlib
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from bdecf.config.adapting import adapt
from bdecf.config.protocol import Replayed, choose_protocol
from bdecf.config.run import Config
from bdecf.data.content import Lexicon
from bdecf.data.dataset import Dataset
from bdecf.data.features import FeatureEncoder, has_content
from bdecf.data.id_types import text_roles
from bdecf.data.interactions import Interactions
from bdecf.data.items import Columns, ItemInfo, updated_columns
from bdecf.data.merging import renumbered
from bdecf.data.partitions import Partitions, Stream
from bdecf.data.public import public_items
from bdecf.data.reading import read_dataset
from bdecf.data.splits import Cases, Holdout
from bdecf.data.survey import Mapper
from bdecf.data.timeline import Context
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.evaluation.segments import lie_after
from bdecf.io.reading import ReadOptions, Source, parse_given_time
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.model.model import Model
from bdecf.model.objectives import objective_of
from bdecf.model.storage import load_model, manifest_digest
from bdecf.training.read_items import (
    Catalogue,
    make_catalogue,
    read_item_table,
    scores_by_features,
    wants_text,
)
from bdecf.training.read_log import check_ratings, read_log
from bdecf.training.refresh import (
    Earlier,
    carried_titles,
    check_refresh,
    refresh_options,
    refreshed_features,
)
from bdecf.training.split import split_at, split_by_file, split_test
from bdecf.training.streams import Rest, TrainingRows, is_too_large_to_hold, partition
from bdecf.training.workload import Workload


@dataclass(frozen=True)
class Sources:
    ratings: Source
    items: Source | None = None
    test_file: Source | None = None
    test_after: str | date | None = None
    options: ReadOptions = DEFAULT_OPTIONS
    earlier: Path | None = None  # the run to refresh
    item_features: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Inputs:
    config: Config
    users: Vocabulary
    items: Vocabulary
    rows: Interactions  # for the saved model to read: all but a test file's
    train: Interactions  # no test row is in its arrays
    test: Cases | None
    summary: dict[str, Any]
    fingerprint: str  # of the ratings, the items' table and the user's own test split
    titles: pa.Array | None = None
    lexicon: Lexicon | None = None
    content: sparse.csr_array | None = None
    earlier: Earlier | None = None
    test_users: Cases | None = None  # for lists: with the rows that `test` cannot judge
    text_ids: tuple[str, ...] = ()  # as in `Model`
    item_columns: Columns = field(default_factory=dict)
    feature_encoder: FeatureEncoder | None = None
    features: sparse.csr_array | None = None
    rest: Rest | None = None  # if there is one, the users above are a sample
    options: ReadOptions = DEFAULT_OPTIONS  # as in `Model`
    partitions: Partitions | None = None  # of `rest`, with all of their rows
    replayed: Replayed | None = None  # under split=time
    # The training rows as they were read, if later ones replaced or took back earlier ones.
    unsettled: Dataset | None = None

    def up_to(self, time: int) -> Interactions:
        """The training rows as they stood then."""
        if self.unsettled is not None:
            settled = self.unsettled.before(time + 1).settled()
            return Interactions.from_dataset(settled, self.config.seed)
        assert self.train.times is not None
        return self.train.keep(self.train.times <= time)

    @cached_property
    def workload(self) -> Workload:
        return Workload.of(self.config, self.train, self.stream)

    @property
    def stream(self) -> Stream | None:
        return self.rest.stream if self.rest else None

    @property
    def described(self) -> np.ndarray | None:
        """(items,) bool: those that a member could score without ratings. None if no member can."""
        features = self.features if scores_by_features(self.config) else None
        if self.content is None and features is None:
            return None
        return has_content(self.content, features)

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


def wants_partitions(sources: Sources, config: Config) -> bool:
    can = sources.test_file is None and sources.earlier is None
    if config.partition_rows and not can:
        raise InputError("--test-file and --from need all rows at once. Leave out partition_rows.")
    return bool(config.partition_rows) or (can and is_too_large_to_hold(sources.ratings))


def prepare(sources: Sources, config: Config, shared: tuple[Path, Mapper] | None = None) -> Inputs:
    """With a `shared` folder and a way to map, the rows are read into partitions."""
    if config.partition_rows and shared is None:
        raise InputError("partition_rows is for `train`. Search on a sample of the users instead.")
    own_splits = [split for split in (sources.test_file, sources.test_after) if split is not None]
    if len(own_splits) + (not config.test) > 1:
        kept = sources.earlier is not None and not config.test
        raise InputError(
            "Choose one of --test-file, --test-after and --no-test."
            + (" A refresh keeps its run's --no-test until --set test=true." if kept else "")
        )
    if sources.item_features and sources.items is None:
        raise InputError("--item-features names columns of the --items table, so it needs one.")
    model, options, cut = None, sources.options, None
    if sources.earlier is not None:
        model = load_model(sources.earlier).whole()
        options = refresh_options(model, options)
    if sources.test_after is not None:
        cut = parse_given_time(str(sources.test_after), options.date_format)
    partitioned = None
    if shared is None:
        log = read_log(sources.ratings, options, config, cut, refresh=model is not None)
    else:
        log, partitioned = partition(sources.ratings, options, config, cut, *shared)
    dataset, config, options = log.rows.settled(), log.settings, log.options
    summary = dataset.summary() if partitioned is None else partitioned.summary
    notes, identity = summary["notes"], [summary["fingerprint"]]
    check_ratings(dataset, config)
    if sources.earlier is not None:
        identity.append(manifest_digest(sources.earlier))

    own = test_times = None
    if sources.test_file is not None:
        test = read_dataset(sources.test_file, sources.options.after(options), config.log)
        check_ratings(test, config)
        identity.append(test.fingerprint)
        own, test_times = split_by_file(log.rows, test, notes), test.times
        dataset = own.train
    if cut is not None:
        own = split_at(log.rows, cut, str(sources.test_after), summary["time_range"])
        identity.append(str(cut))
    raw, removed = (own.log, own.train.removed) if own else (log.rows, dataset.removed)
    # With kinds, even the order of a basket's rows depends on a pair's later ones.
    unsettled = raw if removed.merged or removed.taken_back or raw.kinds is not None else None
    del log, raw

    # Items keep the numbers that the earlier fits know them by.
    rated = dataset.items if model is None else model.items.extended(dataset.items.ids)
    info, catalogue = _item_info(sources, options, model, rated, notes), Catalogue(rated)
    if info is not None:
        catalogue = make_catalogue(info, rated, config, notes)
        identity += catalogue.identity
    has_text, has_features = catalogue.content is not None, catalogue.features is not None
    if sources.items is not None and wants_text(config) and not has_text:
        readers = "the members that read text" if has_features else "content members"
        notes.append(f"The items have no text, so {readers} are left out.")

    users, items = dataset.users, catalogue.items

    def numbered(part: Dataset) -> Dataset:
        return replace(part, items=items) if model is None else renumbered(part, users, items)

    def rows_of(part: Dataset) -> Interactions:
        return Interactions.from_dataset(numbered(part), config.seed)

    rows, holdout = rows_of(dataset), own and Holdout(rows_of(own.train), rows_of(own.test))
    del dataset, own  # as large as the rows themselves
    train, cases, test_users, rest = holdout.visible if holdout else rows, None, None, None
    if model is None:
        earlier, (config, replayed, decisions) = None, choose_protocol(config, train)
        notes += decisions
    else:
        assert sources.earlier is not None
        check_refresh(model, train, has_text)
        earlier = Earlier.of(model, users, rows, sources.earlier)
        replayed = earlier.replayed(config, train)
    # A replay tests its own last periods, and then learns from them.
    holds_out = config.test and (holdout is not None or replayed is None)
    if shared and partitioned and partitioned.before_cut:
        like, hides_last = rows.select(slice(0)).compact(), holds_out and cut is None
        others = TrainingRows(partitioned.before_cut, like, config, hides_last)
        rest = Rest.counted(others, shared[1])
        notes.append(
            f"The learners read all users, in {len(others.partitions.parts):,} partitions. The "
            f"other members, the stack and the test read a random {len(users):,} of them."
        )
    stream = rest.stream if rest else None
    if holds_out and (split := split_test(rows, holdout, config, earlier, notes, stream)):
        train, cases, listed = split
        if objective_of(config).ranks:
            later = cut is not None or lie_after(test_times, train)
            test_users = replace(listed, context=Context(later=later))
    titles = None
    if info is not None and info.titles is not None:
        titles = info.aligned(info.titles, items)
        identity += titles.to_pylist()
    elif model is not None:
        titles = carried_titles(model, items)
    if model is None:
        period = replayed.period_rows / len(train) if replayed else None
        config, decisions = adapt(config, train, has_text, has_features, stream, period)
        notes += decisions
        rest = rest and rest.under(config)
    columns = updated_columns(model.item_columns if model else {}, info, items)
    fingerprint = _digest(identity)
    if columns:  # apart, since a folder of format 1 knows only the first part
        fingerprint += "+" + _digest({name: x.to_pylist() for name, x in columns.items()})
    return Inputs(
        config,
        users,
        items,
        rows,
        train,
        cases,
        summary,
        fingerprint,
        titles,
        catalogue.lexicon,
        catalogue.content,
        earlier,
        test_users,
        text_roles(sources.ratings, summary["columns"]),
        columns,
        catalogue.encoder,
        catalogue.features,
        rest,
        options,
        partitioned.partitions if partitioned else None,
        replayed,
        numbered(unsettled) if unsettled and replayed else None,
    )


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _item_info(
    sources: Sources, options: ReadOptions, model: Model | None, rated: Vocabulary, notes: list[str]
) -> ItemInfo | None:
    features = sources.item_features
    if model is not None:
        features = refreshed_features(model, features, has_items=sources.items is not None)
    if sources.items is not None:
        return read_item_table(
            sources.items, sources.options.after(options), features, rated, notes
        )
    return public_items(sources.ratings) if isinstance(sources.ratings, str) else None
