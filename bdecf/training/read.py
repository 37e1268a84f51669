"""The read stage: from the user's files to training rows, test rows and settled settings."""

import hashlib
from dataclasses import dataclass, field, replace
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
from bdecf.data.impressions import Totals
from bdecf.data.interactions import Interactions
from bdecf.data.items import Columns, ItemInfo, updated_columns
from bdecf.data.merging import renumbered
from bdecf.data.population import Population, Rest
from bdecf.data.public import public_items
from bdecf.data.revisions import revised, rows_up_to
from bdecf.data.splits import Cases, Holdout
from bdecf.data.timeline import Context
from bdecf.data.user_features import UserFeatures
from bdecf.data.vocabulary import Vocabulary
from bdecf.distributed.jobs import Workers
from bdecf.distributed.mapping import WorkerMapper
from bdecf.errors import InputError
from bdecf.evaluation.segments import lie_after
from bdecf.io.live_store import Mark
from bdecf.io.reading import ReadOptions, parse_given_time
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.model.model import Model
from bdecf.model.objectives import objective_of
from bdecf.model.storage import load_model, manifest_digest
from bdecf.training.partitioning import Shared, read_partitions
from bdecf.training.read_impressions import digest_of, given_impressions, with_impressions
from bdecf.training.read_items import (
    Catalogue,
    make_catalogue,
    read_item_table,
    scores_by_features,
    wants_text,
)
from bdecf.training.read_log import check_ratings
from bdecf.training.read_users import notes_on_users, read_user_table
from bdecf.training.refresh import (
    Earlier,
    carried_titles,
    check_is_changed,
    check_refresh,
    refresh_options,
    refreshed_features,
)
from bdecf.training.sources import Sources, from_live_store, read_whole
from bdecf.training.split import check_cut, split_at, split_by_file, split_test
from bdecf.training.stored_rows import Others, Reading
from bdecf.training.workload import Workload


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
    options: ReadOptions = DEFAULT_OPTIONS  # as in `Model`
    replayed: Replayed | None = None  # under split=time
    raw: Dataset | None = None  # of `train`, the rows that `revised` gives
    # If the users above are a sample: the others, and how to read their training rows.
    others: tuple[Others, Reading] | None = None
    rest: Rest = field(default_factory=lambda: Rest(mapper=WorkerMapper()))
    user_features: UserFeatures | None = None
    live_mark: Mark | None = None  # as in `Model`
    impressions: Totals | None = None

    @cached_property
    def population(self) -> Population:
        """Of the training rows."""
        return Population(self.train, self.rest)

    @property
    def saved_population(self) -> Population:
        """Of the rows that the saved model reads. With partitions, of the training rows."""
        return self.population if self.others else Population(self.rows)

    def up_to(self, time: int) -> Population:
        """The training rows as they stood then."""
        rest = self.others[0].rest(self.others[1], time) if self.others else self.rest
        return Population(rows_up_to(time, self.train, self.raw, self.config.seed), rest)

    def sum_on(self, workers: Workers) -> None:
        """From now on, sums over the partitions are their jobs."""
        assert isinstance(self.rest.mapper, WorkerMapper)
        self.rest.mapper.workers = workers

    @cached_property
    def workload(self) -> Workload:
        return Workload.of(self.config, self.population)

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


def prepare(sources: Sources, config: Config, shared: Shared | None = None) -> Inputs:
    """With a `shared` folder, the rows are read into partitions."""
    _check_flags(sources, config)
    model, options, cut = None, sources.options, None
    if sources.earlier is not None:
        model = load_model(sources.earlier)
        options = refresh_options(model, options)
    if sources.test_after is not None:
        cut = parse_given_time(str(sources.test_after), options.date_format)
    of_users = read_user_table(sources, options, config, model)
    live = from_live_store(sources, model)
    flags = live.options if live.live_mark else options
    if shared is None:
        read = read_whole(live, flags, config, model, cut, of_users)
    else:
        read = read_partitions(live, flags, config, model, cut, shared, of_users)
    (log, config, options), model, others = read.log, read.model, read.others
    if live.live_mark and model is not None:  # the shop's own files are still read as they were
        options = model.options
    dataset = log.settled()
    summary = read.summary or dataset.summary()
    notes, identity = summary["notes"], [summary["fingerprint"]]
    check_ratings(dataset, config)
    identity += filter(None, [sources.options.order_column])
    if of_users is not None:
        identity.append(of_users.digest)
        notes += notes_on_users(of_users, dataset.users)
    if sources.earlier is not None:
        identity.append(manifest_digest(sources.earlier))
    impressions = given_impressions(sources, options, config, log, notes)

    own = test_times = None
    if read.test is not None:
        check_ratings(read.test, config)
        identity.append(read.test_fingerprint)
        own, test_times = split_by_file(log, read.test), read.test.times
        notes += own.notes(others.in_both if others else own.in_both)
        dataset = own.train
    if cut is not None:
        check_cut(log, cut, str(sources.test_after), summary["time_range"])
        own = split_at(log, cut)
        identity.append(str(cut))
    raw = revised(own.log, own.train) if own else revised(log, dataset)
    del log, read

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
    # A guest of the sample has a history to be tested with, and is trained on from a partition.
    is_guest = np.isin(np.arange(len(users)), users.nums(others.guests) if others else [])

    def without_guests(part: Interactions) -> Interactions:
        return part.keep(np.repeat(~is_guest, part.lengths)) if is_guest.any() else part

    train, cases, test_users = without_guests(holdout.visible if holdout else rows), None, None
    if others and others.train and not len(train):
        raise InputError("The users are too few for so small a sample. Raise partition_rows.")
    raw = raw and numbered(raw.take(~is_guest[raw.user_nums]))
    if model is None:
        earlier, (config, replayed, decisions) = None, choose_protocol(config, train)
        notes += decisions
    else:
        assert sources.earlier is not None
        check_refresh(model, train, has_text)
        share = len(rows) / summary["rows"] if others else None
        if share is None and sources.impressions is None:
            check_is_changed(model, users, rows)
        earlier = Earlier.of(model, users, rows, sources.earlier, share)
        replayed = earlier.replayed(config, train)
    # A replay tests its own last periods, and then learns from them.
    holds_out = config.test and (holdout is not None or replayed is None)
    # A refresh's few new rows are what it is for, and only the sample's are tested.
    hides_last = holds_out and not (holdout or earlier)
    reading = Reading(config, items, rows.emptied(), hides_last)
    rest = others.rest(reading) if others else Rest(mapper=WorkerMapper())
    if others and others.train:
        notes.append(
            f"The members read all users, in {len(Population(train, rest).partitions):,} "
            f"partitions. The stack and the test read a random {(~is_guest).sum():,} of them."
        )
    if holds_out and (split := split_test(rows, holdout, config, earlier, notes, rest)):
        train, (cases, listed) = without_guests(split[0]), split[1:]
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
        population = Population(train, rest)
        period = replayed.period_rows / len(train) if replayed else None
        config, decisions = adapt(config, population, has_text, has_features, period)
        notes += decisions
        if replayed:
            growth = len(population) / len(train)
            replayed = replayed._replace(period_rows=growth * replayed.period_rows)
    columns = updated_columns(model.item_columns if model else {}, info, items)
    fingerprint = _digest(identity)
    if others is not None:
        fingerprint = f"{summary['fingerprint']}-{fingerprint}"
    if columns:  # apart, since a folder of format 1 knows only the first part
        fingerprint += "+" + _digest({name: x.to_pylist() for name, x in columns.items()})
    inputs = Inputs(
        config,
        users,
        items,
        rows,
        train,
        cases,
        summary,
        fingerprint + digest_of(sources, impressions),
        titles,
        catalogue.lexicon,
        catalogue.content,
        earlier,
        test_users,
        model.text_ids
        if model and live.live_mark
        else text_roles(live.ratings, summary["columns"]),
        columns,
        catalogue.encoder,
        catalogue.features,
        options,
        replayed,
        raw if replayed else None,
        (others, reading) if others else None,
        rest,
        of_users,
        live.live_mark,
    )
    return with_impressions(inputs, impressions, cut, holdout)


def _check_flags(sources: Sources, config: Config) -> None:
    own_splits = [split for split in (sources.test_file, sources.test_after) if split is not None]
    if len(own_splits) + (not config.test) > 1:
        kept = sources.earlier is not None and not config.test
        raise InputError(
            "Choose one of --test-file, --test-after and --no-test."
            + (" A refresh keeps its run's --no-test until --set test=true." if kept else "")
        )
    if sources.item_features and sources.items is None:
        raise InputError("--item-features names columns of the --items table, so it needs one.")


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
