"""The one place where ids become row numbers."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bdecf.errors import InputError
from bdecf.io.ids import Ids, as_ids


class Vocabulary:
    """Distinct ids, numbered from 0 in the order given.

    >>> items = Vocabulary(["b", "007", "7"])
    >>> items.nums([7, "b", "c"]).tolist()
    [2, 0, -1]
    >>> items.extended(["c", "b", "a"]).ids.to_pylist()
    ['b', '007', '7', 'a', 'c']
    """

    def __init__(self, ids: Ids) -> None:
        self._ids = as_ids(ids)
        if (repeated := first_repeated(self._ids)) is not None:
            raise InputError(f"The id {repeated!r} is listed more than once.")

    @property
    def ids(self) -> pa.Array:
        return self._ids

    def nums(self, ids: Ids) -> NDArray[np.int32]:
        """The number of each id, or -1 where it is unknown."""
        wanted = as_ids(ids)
        # Arrow hashes the whole vocabulary on every call, which only a long query repays.
        if len(wanted) * 16 >= len(self):
            return np.array(pc.index_in(wanted, self._ids).fill_null(-1), dtype=np.int32)
        return np.array([self._num_of.get(id_, -1) for id_ in wanted.to_pylist()], dtype=np.int32)

    def take(self, nums: Sequence[int] | NDArray[np.integer]) -> pa.Array:
        """The id of each number."""
        return self._ids.take(np.asarray(nums, dtype=np.int64))

    def extended(self, ids: Ids) -> "Vocabulary":
        """A vocabulary with the unknown ids appended in sorted order. Old numbers stay."""
        distinct = as_ids(ids).unique()
        unknown = distinct.filter(self.nums(distinct) < 0).sort()
        return Vocabulary(pa.concat_arrays([self._ids, unknown])) if len(unknown) else self

    @cached_property
    def _num_of(self) -> dict[str, int]:
        return {id_: num for num, id_ in enumerate(self._ids.to_pylist())}

    def __len__(self) -> int:
        return len(self._ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self._ids.equals(other._ids)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} ids)"

    def __getstate__(self) -> dict[str, pa.Array]:
        # The index is many times the size of the ids, and is rebuilt on demand.
        return {"_ids": self._ids}


def first_repeated(ids: pa.Array) -> str | None:
    """The first id that occurs more than once, if any does."""
    counts = ids.value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    return repeated[0].as_py() if len(repeated) else None
