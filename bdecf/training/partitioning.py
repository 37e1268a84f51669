"""Reading data that no one process should hold, into partitions by user. Each step is many tasks.

1. Each piece of the source is checked, and gives its items and the rows of a few users, from which
   the driver decides what the rows mean.
2. The pieces are shuffled by user. So are a test file's, and the rows of a model that is refreshed.
3. Each partition is settled and split by the rules of a small file. The first go to the driver as
   its sample, and the others to files.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from bdecf.config.decisions import Decisions, decide
from bdecf.config.run import Config
from bdecf.data.dataset import Dataset
from bdecf.data.events import Events
from bdecf.data.interactions import Interactions
from bdecf.data.merging import as_dataset
from bdecf.data.partitions import Partition, UserRows
from bdecf.data.population import MOST_IN_ONE, Rest
from bdecf.data.public import is_public
from bdecf.data.reading import for_events, found, with_kinds
from bdecf.data.shuffle import Shuffle
from bdecf.data.sums import Mapper
from bdecf.data.survey import SAMPLE_ROWS, Pieces, from_table, survey
from bdecf.data.tally import decimal_id, summed_fingerprint
from bdecf.data.user_features import UserFeatures, with_features
from bdecf.data.vocabulary import Vocabulary
from bdecf.distributed.mapping import WorkerMapper
from bdecf.distributed.shared_storage import on_shared_storage
from bdecf.distributed.start import open_mapper
from bdecf.errors import InputError
from bdecf.io.files import writing_to
from bdecf.io.mirror import origin
from bdecf.io.reading.options import ReadOptions, Source
from bdecf.io.reading.parquet import Piece, is_parquet, pieces_of
from bdecf.io.reading.reader import readable
from bdecf.io.reading.stray_times import log_period, possible_period
from bdecf.io.remote import as_path, remove_folder
from bdecf.model.model import Model
from bdecf.model.run_files import check_ours, sole_writer
from bdecf.model.storage import saved_partitions, saved_rows
from bdecf.training.read_log import Log, searching
from bdecf.training.refresh import NOTHING_NEW, check_columns, holds_only_new_rows
from bdecf.training.sorting import Sorted, Sorter
from bdecf.training.sources import Read, Sources
from bdecf.training.stored_rows import Others

PARTITION_ROWS = 4_000_000
MOST_UNSHARED = 200_000_000  # rows that the driver will hold, where nodes cannot share its folder
ROWS_FOLDER = ".rows"
log = logging.getLogger("bdecf")


class Shared(NamedTuple):
    folder: Path
    mapper: Mapper


@contextmanager
def room_for_partitions(
    sources: Sources, config: Config, out: Path, address: str | None, workers: int | None
) -> Iterator[Shared | None]:
    """None if the data is one partition. The files last until the model has its own copy."""
    rows = sum(x.rows for x in _pieces(sources.ratings, PARTITION_ROWS) if isinstance(x, Piece))
    must = bool(config.partition_rows)
    if sources.earlier is not None:
        rows = max(rows, saved_rows(sources.earlier))
        must |= saved_partitions(sources.earlier) is not None
    if not must and rows <= MOST_IN_ONE:
        yield None
        return
    with ExitStack() as until_done:
        folder = until_done.enter_context(_rows_folder(out)).absolute()
        mapper, shared = until_done.enter_context(open_mapper(address, workers)), None
        try:
            shared = Shared(folder, on_shared_storage(mapper, folder, _path(sources.ratings)))
        except InputError as error:
            if must or rows > MOST_UNSHARED:
                raise
            log.warning("The driver will hold all rows. %s", error)
        yield shared


@contextmanager
def _rows_folder(out: Path) -> Iterator[Path]:
    """It is this process's alone."""
    with writing_to(out):
        check_ours(out)
        out.mkdir(parents=True, exist_ok=True)
    with sole_writer(out, f"{ROWS_FOLDER}.lock"):
        try:
            remove_folder(origin(out) / ROWS_FOLDER)  # left by a kill
            yield origin(out) / ROWS_FOLDER
        finally:
            remove_folder(origin(out) / ROWS_FOLDER)


def _path(source: Source) -> Path | None:
    if not isinstance(source, str | Path) or is_public(source) or source == "":
        return None
    return path.absolute() if (path := as_path(source)).exists() else None


def _pieces(source: Source, size: int) -> list[Source | Piece]:
    """Only Parquet tells its size without being read, and can be read in pieces."""
    if (path := _path(source)) is None or not is_parquet(path):
        return [path or source]
    with readable(path):
        return [*pieces_of(path, size)]


def read_partitions(
    sources: Sources,
    options: ReadOptions,
    config: Config,
    model: Model | None,
    cut: int | None,
    shared: Shared,
    features: UserFeatures | None = None,
) -> Read:
    """As `read_whole`, whose rows are then those of a sample of the users."""
    (folder, mapper), size = shared, config.partition_rows or PARTITION_ROWS
    options = options if model else searching(options, config)
    pieces = Pieces(_pieces(found(sources.ratings), size), for_events(options, config.log))
    seen = survey(pieces, partial(log_period, cut=cut), mapper)
    decisions = Decisions(config, []) if model else decide(config, seen.sample, cut)
    config, options = decisions.settings, decisions.options(seen.pieces.options)
    sample, items = with_kinds(seen.sample, config.log), Vocabulary(seen.items)
    notes, rows, tested = decisions.notes + sample.notes, seen.rows, None
    if sources.test_file is not None:
        flags = for_events(sources.options.after(options), config.log)
        tested = survey(
            Pieces(_pieces(found(sources.test_file), size), flags), possible_period, mapper
        )
        items = items.extended(tested.items)
    appends = False
    if model is not None:
        check_columns(model, sample)
        items = model.items.extended(items.ids)
        appends = bool(sources.live_mark) or holds_only_new_rows(model, sample, seen.share, notes)
        if appends:
            rows += int(model.ensemble.members.item_counts.sum())

    shuffle = Shuffle(folder / "work", -(-rows // size), items, config.log)

    def scattered(name: str, pieces: Pieces) -> list[Path]:
        read = partial(_read_piece, pieces, config.log, features)
        return shuffle.scatter(name, read, range(len(pieces.sources)), mapper)

    sorter = Sorter(
        shuffle,
        config,
        held=max(1, SAMPLE_ROWS // size),
        data=scattered("data", replace(seen.pieces, options=options)),
        test=scattered("test", tested.pieces) if tested else [],
        earlier=_scatter_model(model, shuffle, size, mapper) if model else [],
        appends=appends,
        cut=cut,
    )
    parts = list(mapper(sorter.sort, range(shuffle.count)))
    remove_folder(shuffle.folder)

    digests = {name: sum(x.digests[name] for x in parts) % 2**64 for name in parts[0].digests}
    if digests.get("earlier") == digests["data"] and sources.impressions is None:
        raise InputError(NOTHING_NEW)
    summary = _summary(parts, items.ids if appends else seen.items, sample, digests["data"])
    summary["notes"][:0] = notes

    def sampled(name: str) -> Dataset:
        return from_table(pa.concat_tables(x.sample[name] for x in parts), items, config.log)

    raw, test = replace(sampled("data"), columns=sample.columns), None
    if tested is not None:
        test = replace(sampled("test").settled(), notes=tested.sample.notes)
    if model is not None:
        old = sampled("earlier").settled()
        old_rows = Interactions.from_dataset(replace(old, items=model.items), model.config.seed)
        model = replace(model, users=old.users, rows=old_rows, partitions=None)
    others = Others(
        tuple(x.train for x in parts if x.train),
        tuple(x.rows for x in parts if x.rows),
        sum(x.stored_users for x in parts),
        pa.concat_arrays([x.guests for x in parts]),
        sum(x.in_both for x in parts),
        Rest(size=size, mapper=WorkerMapper(mapper)),
    )
    return Read(Log(raw, config, options), test, f"{digests.get('test')}", model, summary, others)


def _summary(parts: list[Sorted], items: pa.Array, sample: Dataset, digest: int) -> dict[str, Any]:
    """As `Dataset.summary`, less the notes of reading."""
    tally = reduce(add, (x.tally for x in parts))
    decimals = [x.decimal_id for x in parts if x.tally.users]
    decimal_ids = {"user": decimals[0] if all(decimals) else None, "item": decimal_id(items)}
    summary = tally.summary(len(items), sample.columns, sample.events)
    fingerprint = summed_fingerprint(summary, digest)
    return summary | {"notes": tally.notes(decimal_ids), "fingerprint": fingerprint}


def _read_piece(
    pieces: Pieces, events: Events, features: UserFeatures | None, number: int
) -> Dataset | None:
    rows = pieces.read(number)
    return None if rows is None else with_features(with_kinds(rows, events), features)


def _scatter_model(model: Model, shuffle: Shuffle, size: int, mapper: Mapper) -> list[Path]:
    users, rows = model.users, model.rows
    held = [UserRows(Vocabulary(users.ids[x]), rows.part(x)) for x in rows.blocks(size)]
    read = partial(_read_stored, UserRows(users, rows.emptied()), model.items)
    stored = model.partitions.parts if model.partitions else ()
    return shuffle.scatter("earlier", read, [*held, *stored], mapper)


def _read_stored(held: UserRows, items: Vocabulary, piece: UserRows | Partition) -> Dataset | None:
    users, rows = piece if isinstance(piece, UserRows) else piece.beyond(held)
    return as_dataset(rows, users, items) if len(rows) else None
