"""Bringing each user's rows together, from the pieces of a source into partitions.

A hash of the id places a user, so every partition is a random sample of the users. Each piece
writes one Arrow file with a batch for each partition, and each partition reads its batch of every
file. Files are whole and have fixed names, so a task that is run again changes nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bdecf.data.dataset import Dataset
from bdecf.data.events import Events
from bdecf.data.partitions import user_lots
from bdecf.data.sums import Mapper
from bdecf.data.survey import as_table, from_table
from bdecf.data.vocabulary import Vocabulary
from bdecf.io.files import replacing
from bdecf.io.remote import reaching

Read = Callable[[Any], Dataset | None]  # a piece's rows, if it has any


@dataclass(frozen=True, eq=False)
class Shuffle:
    folder: Path  # which every machine can reach
    count: int  # of partitions
    items: Vocabulary
    events: Events

    def scatter(self, name: str, read: Read, pieces: Sequence[Any], mapper: Mapper) -> list[Path]:
        """The files that `gather` takes."""
        named = [(self.folder / f"{name}-{n}.arrow", piece) for n, piece in enumerate(pieces)]
        return [*filter(None, mapper(partial(self._scatter, read), named))]

    def gather(self, files: list[Path], number: int) -> Dataset:
        table = pa.Table.from_batches([*_batches(files, number)])
        return from_table(table, self.items, self.events)

    def _scatter(self, read: Read, named: tuple[Path, Any]) -> Path | None:
        path, piece = named
        if (log := read(piece)) is None:
            return None
        log = replace(log, item_nums=self.items.nums(log.items.ids)[log.item_nums])
        numbers = (user_lots(log.users) * self.count).astype(np.int32)[log.user_nums]
        (batch,) = as_table(log.take(numbers.argsort(kind="stable"))).to_batches()
        bounds = np.append(0, np.bincount(numbers, minlength=self.count).cumsum())
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            replacing(path) as own,
            pa.ipc.new_file(str(own), batch.schema, options=options) as file,
        ):
            for first, stop in pairwise(bounds):
                file.write_batch(batch[first:stop])
        return path


def _batches(files: list[Path], number: int) -> Iterator[pa.RecordBatch]:
    for path in files:
        with reaching(path) as (store, key), store.open_input_file(key) as stream:
            yield pa.ipc.open_file(stream).get_batch(number)
