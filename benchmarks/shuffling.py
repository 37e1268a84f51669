"""One way to bring each user's rows together, for `scale.py shuffle` to measure.

Ray Data is given the easier task. Its ids stay integers, where ours are checked and become text.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer

from bdecf.data.events import RATINGS_ONLY
from bdecf.data.shuffle import Shuffle
from bdecf.data.survey import Pieces
from bdecf.data.vocabulary import Vocabulary
from bdecf.distributed.start import open_mapper
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.io.reading.parquet import pieces_of
from bdecf.training.partitioning import PARTITION_ROWS

ITEMS = 200_000


def size_of(shuffle: Shuffle, files: list[Path], number: int) -> int:
    return len(shuffle.gather(files, number))


def main(way: str, data: Path, address: str) -> None:
    pieces = pieces_of(data, PARTITION_ROWS)
    rows = sum(pq.read_metadata(file).num_rows for file in data.iterdir())
    count = -(-rows // PARTITION_ROWS)
    with open_mapper(address, None) as mapper, tempfile.TemporaryDirectory() as folder:
        if way == "files":
            shuffle = Shuffle(Path(folder), count, Vocabulary(np.arange(ITEMS)), RATINGS_ONLY)
            read = Pieces(pieces, DEFAULT_OPTIONS).read
            files = shuffle.scatter("data", read, range(len(pieces)), mapper)
            found = sum(mapper(partial(size_of, shuffle, files), range(count)))
        else:
            import ray.data

            table = ray.data.read_parquet(str(data), override_num_blocks=count)
            table = table.sort("user") if way == "sort" else table.repartition(count, keys=["user"])
            sizes = table.map_batches(
                lambda block: pa.table({"rows": [len(block)]}),
                batch_size=None,
                batch_format="pyarrow",
            )
            found = sum(own["rows"] for own in sizes.take_all())
    assert found == rows


if __name__ == "__main__":
    typer.run(main)
