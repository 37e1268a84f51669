"""A run on more rows than the driver should hold.

The driver holds a sample of the users, and treats it as all the data of a small run. The other
users lie in partitions, which add to the items' counts, and which the learners stream.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from bdecf.config.decisions import decide
from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.data.partitioning import Partitioned, Partitioner
from bdecf.data.partitions import Partitions, Stream
from bdecf.data.public import is_public
from bdecf.data.reading import for_events, found
from bdecf.data.seeds import generator
from bdecf.data.survey import Mapper, Pieces, survey
from bdecf.distributed.shared_storage import not_shared, on_shared_storage
from bdecf.io.files import writing_to
from bdecf.io.mirror import origin
from bdecf.io.reading.options import ReadOptions, Source
from bdecf.io.reading.parquet import Piece, is_parquet, pieces_of
from bdecf.io.reading.reader import readable
from bdecf.io.remote import as_path, remove_folder
from bdecf.model.objectives import objective_of
from bdecf.model.run_files import check_ours, sole_writer
from bdecf.training.read_log import Log, searching

PARTITION_ROWS, MOST_HELD_ROWS = 4_000_000, 200_000_000
ROWS_FOLDER = ".rows"


@contextmanager
def rows_folder(run: Path) -> Iterator[Path]:
    """Where the partitions lie until the model has its own copy. It is this process's alone."""
    with writing_to(run):
        check_ours(run)
        run.mkdir(parents=True, exist_ok=True)
    with sole_writer(run, f"{ROWS_FOLDER}.lock"):
        try:
            remove_folder(origin(run) / ROWS_FOLDER)  # left by a kill
            yield origin(run) / ROWS_FOLDER
        finally:
            remove_folder(origin(run) / ROWS_FOLDER)


def is_too_large_to_hold(source: Source) -> bool:
    """Only Parquet tells its size without being read, and can be read in pieces."""
    if (path := _parquet(source)) is None:
        return False
    with readable(path):
        return sum(piece.rows for piece in pieces_of(path)) > MOST_HELD_ROWS


def partition(
    source: Source,
    options: ReadOptions,
    config: Config,
    cut: int | None,
    folder: Path,
    mapper: Mapper,
) -> tuple[Log[Config], Partitioned]:
    """As `read_log`, whose rows are then those of a sample of the users."""
    size, sources = config.partition_rows or PARTITION_ROWS, list[Source | Piece]()
    folder, data = folder.absolute(), None
    if isinstance(source, str | Path) and not is_public(source) and as_path(source).exists():
        data = as_path(source).absolute()
    mapper = on_shared_storage(mapper, folder, data)
    if (path := _parquet(source)) is None:
        source = found(source)
        sources.append(as_path(source).absolute() if isinstance(source, str | Path) else source)
    else:
        with readable(path):
            sources += pieces_of(path.absolute(), size)
    pieces = Pieces(sources, for_events(searching(options, config), config.log))
    seen = survey(pieces, size, cut, mapper)
    decisions = decide(config, seen.sample, cut)
    config, options = decisions.settings, decisions.options(seen.pieces.options)
    pieces = replace(seen.pieces, options=options)
    partitioner = Partitioner.after(
        seen._replace(pieces=pieces), folder, config.log, config.seed, cut
    )
    read = partitioner.read(seen.sample.columns, mapper)
    read.summary["notes"][:0] = decisions.notes + seen.sample.notes
    return Log(read.sample, config, options), read


def _parquet(source: Source) -> Path | None:
    if not isinstance(source, str | Path) or is_public(source) or source == "":
        return None
    return path if (path := as_path(source)).exists() and is_parquet(path) else None


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Gives a partition's rows, less its test rows and any after a replay's cut."""

    partitions: Partitions
    like: Interactions
    config: Config
    hides_last: bool  # whether they still hold the test rows of the default split
    cut: int | None = None

    def __call__(self, number: int) -> Interactions:
        config, part = self.config, self.partitions.parts[number]
        if not part.stored.file.exists():  # on a node that has joined since they were checked
            raise not_shared(part.stored.file)
        rows = part.read(self.like).rows
        if self.hides_last:
            rng = generator(config.seed, "test", number)
            rows = objective_of(config).test_holdout(rows, rng).visible
        if self.cut is not None and rows.times is not None:
            rows = rows.keep(rows.times <= self.cut)
        return objective_of(config).for_members(rows)


@dataclass(frozen=True, eq=False)
class Rest:
    """The users outside the sample."""

    rows: TrainingRows
    stream: Stream
    mapper: Mapper

    @classmethod
    def counted(cls, rows: TrainingRows, mapper: Mapper) -> "Rest":
        counts, users, learnable = np.zeros((2, rows.like.n_items), np.int64), 0, []
        for own, filled, pairs in mapper(partial(_count, rows), range(len(rows.partitions.parts))):
            counts, users = counts + own, users + filled
            learnable.append(pairs)
        return cls(rows, Stream(rows, learnable, counts[0], counts[1], users), mapper)

    def under(self, config: Config) -> "Rest":
        """With the settled settings, which say how members read a rating."""
        rows = replace(self.rows, config=config)
        return Rest(rows, replace(self.stream, load=rows), self.mapper)

    def before(self, cut: int) -> Stream:
        return Rest.counted(replace(self.rows, cut=cut), self.mapper).stream


def _count(load: TrainingRows, number: int) -> tuple[np.ndarray, int, int]:
    rows = load(number)
    counts = np.stack([rows.item_counts, rows.successes(load.config.min_rating).item_counts])
    return counts, int((rows.lengths > 0).sum()), int((rows.lengths > 1).sum())
