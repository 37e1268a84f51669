"""Users' and items' vectors, whose plain dot product ranks items, for a vector database.

They are the dense signals of the export's first stage, with weights that are fitted to do without
the others. The last column is the latest trend.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bdecf.data.moments import Situation
from bdecf.io.files import replacing, writing_to
from bdecf.serving.export.engine import Export
from bdecf.serving.export.student import Design, ItemTables

COLUMNS = {"vector": Situation.NEXT, "vector_later": Situation.LATER}  # as the stored contexts


def item_vectors(tables: ItemTables) -> np.ndarray:
    return np.column_stack([tables.vectors, tables.trend[-1]])


def user_vectors(design: Design, vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From (users, D) vectors, and a weight for each block and then for the trend."""
    return np.column_stack([vectors * weights[design.block_of], np.full(len(vectors), weights[-1])])


def write_vectors(export: Export, weights: np.ndarray, folder: Path) -> None:
    """`weights` are by `Situation`."""
    known, design, tables = export.known, export.student.design, export.student.tables
    assert export.encode.stored is not None
    listable = np.flatnonzero(tables.listable)
    items = {
        "item": known.items.take(listable),
        "vector": _as_lists(item_vectors(tables)[listable]),
    }
    users = {"user": known.users.ids} | {
        name: _as_lists(user_vectors(design, stored[:, : len(design.block_of)], weights[situation]))
        for (name, situation), stored in zip(COLUMNS.items(), export.encode.stored, strict=False)
    }
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for name, table in (
        ("items", known.titled(pa.table(items), listable)),
        ("users", pa.table(users)),
    ):
        with replacing(folder / f"{name}.parquet") as partial:
            pq.write_table(table, partial)


def _as_lists(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.astype(np.float32).ravel(), vectors.shape[1])
