"""What a task does with one partition, once the shuffle has brought its users' rows together."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bdecf.config.run import Config
from bdecf.data.dataset import Dataset
from bdecf.data.interactions import Interactions
from bdecf.data.merging import appended
from bdecf.data.partitions import Partition, UserRows, user_lots
from bdecf.data.revisions import revised
from bdecf.data.shuffle import Shuffle
from bdecf.data.survey import as_table
from bdecf.data.tally import Tally, decimal_id
from bdecf.training.split import OwnSplit, split_at, split_by_file
from bdecf.training.stored_rows import StoredRows

GUEST_ROWS = 2_000_000  # from all partitions together


class Sorted(NamedTuple):
    tally: Tally
    decimal_id: str | None
    digests: dict[str, int]  # by source
    sample: dict[str, pa.Table]  # the same: the raw rows of the users who go to the driver
    guests: pa.Array  # those of them who go only to be tested, and stay here too
    in_both: int  # rows of the data that the test file has too
    rows: Partition | None = None  # for the saved model
    train: StoredRows | None = None
    stored_users: int = 0  # in `rows`, and no guests


@dataclass(frozen=True, eq=False)
class Sorter:
    shuffle: Shuffle
    config: Config
    held: int  # how many partitions are the sample
    # Each source's shuffled files.
    data: list[Path]
    test: list[Path]
    earlier: list[Path]
    appends: bool  # whether the data is added to the earlier rows
    cut: int | None

    def sort(self, number: int) -> Sorted:
        files = {"data": self.data, "test": self.test, "earlier": self.earlier}
        logs = {name: self.shuffle.gather(own, number) for name, own in files.items() if own}
        if self.appends:
            logs["data"] = appended(logs["earlier"], logs["data"])
        log, settled = logs["data"], {name: own.settled() for name, own in logs.items()}
        dataset = settled["data"]
        split = OwnSplit(dataset, dataset.take(np.empty(0, int)), log)
        if self.test:
            split = split_by_file(log, settled["test"])
        elif self.cut is not None:
            split = split_at(log, self.cut)

        is_held = number < self.held
        guests = log.users.ids[:0] if is_held else self._guests(split.test, log)
        sample = {
            name: as_table(
                own if is_held else own.take(np.isin(own.user_nums, own.users.nums(guests)))
            )
            for name, own in logs.items()
        }
        digests = {name: own.digest() for name, own in settled.items()}
        found = Sorted(
            dataset.tally, decimal_id(log.users.ids), digests, sample, guests, split.in_both
        )
        if is_held:
            return found
        rows = train = self._written(f"train-{number}", split.train)
        if self.cut is not None:
            rows = self._written(f"rows-{number}", dataset)
        raw = revised(split.log, split.train) if log.times is not None else None
        stored = StoredRows.written(train, raw, self._path(f"raw-{number}")) if train else None
        saved = dataset if self.cut is not None else split.train
        users = np.setdiff1d(saved.user_nums, saved.users.nums(guests))
        return found._replace(rows=rows, train=stored, stored_users=len(users))

    def _guests(self, test: Dataset, log: Dataset) -> pa.Array:
        """The sample alone may have few of the test's users, so each partition adds its share."""
        limits, count, users = self.config.evaluation, self.shuffle.count, np.unique(test.user_nums)
        share = -(-max(limits.catalogue_rows, limits.max_rows) // count)
        users = users[user_lots(test.users)[users].argsort()[:share]]
        lengths = np.bincount(log.user_nums, minlength=len(test.users))[users]
        return test.users.take(users[lengths.cumsum() - lengths < GUEST_ROWS / count])

    def _written(self, name: str, dataset: Dataset) -> Partition | None:
        rows = UserRows(dataset.users, Interactions.from_dataset(dataset, self.config.seed))
        return Partition.written(rows, self._path(name)) if len(dataset) else None

    def _path(self, name: str) -> Path:
        return self.shuffle.folder.parent / f"{name}.parquet"
