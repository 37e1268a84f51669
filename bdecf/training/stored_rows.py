"""The training rows of the users outside the sample, which tasks read from their files."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bdecf.config.run import Config
from bdecf.data.dataset import Dataset
from bdecf.data.interactions import Interactions
from bdecf.data.partitions import Partition, Partitions
from bdecf.data.population import Rest
from bdecf.data.revisions import rows_up_to
from bdecf.data.seeds import generator
from bdecf.data.survey import as_table, from_table
from bdecf.data.vocabulary import Vocabulary
from bdecf.distributed.shared_storage import not_shared
from bdecf.io.files import replacing
from bdecf.io.reading.parquet import open_parquet
from bdecf.model.objectives import objective_of


@dataclass(frozen=True)
class StoredRows:
    """Of one partition."""

    settled: Partition
    raw: Path | None  # the rows that `revised` gives

    @classmethod
    def written(cls, settled: Partition, raw: Dataset | None, path: Path) -> "StoredRows":
        if raw is not None:
            with replacing(path) as partial_file:
                pq.write_table(as_table(raw), partial_file, use_dictionary=False)
        return cls(settled, None if raw is None else path)

    def load(self, reading: "Reading", cut: int | None) -> Interactions:
        config, raw = reading.config, None
        if not self.settled.stored.file.exists():  # on a node that has joined since the check
            raise not_shared(self.settled.stored.file)
        users, rows = self.settled.read(reading.like)
        if reading.hides_last:
            rng = generator(config.seed, "test", self.settled.first)
            return objective_of(config).test_holdout(rows, rng).visible
        if cut is None:
            return rows
        if self.raw is not None:
            with open_parquet(self.raw) as file:
                raw = from_table(file.read(use_threads=False), reading.items, rows.events)
            users = users.extended(raw.users.ids)  # by any whose rows were all taken back
            ends = np.full(len(users) - rows.n_users, len(rows))
            rows = rows.between(np.append(rows.starts, ends), np.append(rows.stops, ends))
            raw = replace(raw, users=users, user_nums=users.nums(raw.users.ids)[raw.user_nums])
        return rows_up_to(cut, rows, raw, config.seed)


@dataclass(frozen=True, eq=False)
class Reading:
    config: Config
    items: Vocabulary
    like: Interactions  # with no row
    hides_last: bool = False  # whether the files still hold the test rows of the default split


@dataclass(frozen=True, eq=False)
class Others:
    """What the read stage knows beyond the driver's sample."""

    train: tuple[StoredRows, ...]
    rows: tuple[Partition, ...]  # for the saved model
    n_users: int  # who are not in the sample
    guests: pa.Array  # users who are in the sample only to be tested, and train from their files
    in_both: int  # rows of the data that the test file has too
    empty: Rest

    def rest(self, reading: Reading, cut: int | None = None) -> Rest:
        return replace(self.empty, loaders=tuple(partial(x.load, reading, cut) for x in self.train))

    @property
    def partitions(self) -> Partitions | None:
        return Partitions(self.rows, self.n_users, True) if self.rows else None
