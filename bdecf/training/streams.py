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

from bdecf.config.run import Config
from bdecf.data.dataset import found
from bdecf.data.interactions import Interactions
from bdecf.data.partitioning import Mapper, Partitioned, Partitioner
from bdecf.data.partitions import Partitions, Stream
from bdecf.data.public import is_public
from bdecf.data.seeds import generator
from bdecf.io.files import writing_to
from bdecf.io.mirror import origin
from bdecf.io.reading.options import ReadOptions, Source
from bdecf.io.reading.parquet import is_parquet, pieces_of
from bdecf.io.reading.reader import readable
from bdecf.io.remote import as_path, remove_folder
from bdecf.model.run_files import check_ours, sole_writer
from bdecf.objectives import objective_of
from bdecf.training.split import held_out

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
    source: Source, options: ReadOptions, config: Config, folder: Path, mapper: Mapper
) -> Partitioned:
    size = config.partition_rows or PARTITION_ROWS
    partitioner = Partitioner(folder.absolute(), size, options, config.log, config.seed)
    if (path := _parquet(source)) is None:
        source = found(source)
        whole = as_path(source).absolute() if isinstance(source, str | Path) else source
        return partitioner.read([whole], mapper)
    with readable(path):
        pieces = pieces_of(path.absolute(), size)
    return partitioner.read(pieces, mapper)


def _parquet(source: Source) -> Path | None:
    if not isinstance(source, str | Path) or is_public(source) or source == "":
        return None
    return path if (path := as_path(source)).exists() and is_parquet(path) else None


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Gives a partition's rows, less its test rows and any after a backtest's cut."""

    partitions: Partitions
    like: Interactions
    config: Config
    cutoff: int | None  # of --test-after
    cut: int | None = None

    def __call__(self, number: int) -> Interactions:
        config, rows = self.config, self.partitions.parts[number].read(self.like).rows
        if config.test:
            rng = generator(config.seed, "test", number)
            rows = held_out(rows, config, self.cutoff, rng).visible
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
