"""Users' attributes, from `--users`. Each is read as one more context column of their rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bdecf.data.dataset import Dataset
from bdecf.data.partitions import from_arrow, to_arrow
from bdecf.data.vocabulary import Vocabulary, first_repeated
from bdecf.errors import InputError
from bdecf.io.reading.circumstances import MOST_CONTEXT_COLUMNS
from bdecf.io.reading.columns import USERS
from bdecf.io.reading.features import find_column
from bdecf.io.reading.item_values import to_labels, to_numbers
from bdecf.io.reading.options import ReadOptions, Source
from bdecf.io.reading.raw import shown
from bdecf.io.reading.reader import Reader
from bdecf.io.reading.tokens import to_tokens
from bdecf.io.reading.values import matches

MOST_CODES, BANDS = 32, 8  # more distinct numbers than the first are amounts, and are banded
Bands = dict[str, list[float]]  # for each column, where its bands meet; nothing for categories


@dataclass(frozen=True, eq=False)
class UserFeatures:
    users: Vocabulary
    tokens: np.ndarray  # (users, columns)
    bands: Bands

    @classmethod
    def from_table(cls, table: pa.Table, bands: Bands) -> "UserFeatures":
        return cls(Vocabulary(table["user"]), from_arrow(table["tokens"].combine_chunks()), bands)

    def to_table(self) -> pa.Table:
        return pa.table({"user": self.users.ids, "tokens": to_arrow(self.tokens)})

    def emptied(self) -> "UserFeatures":
        return replace(self, users=Vocabulary([]), tokens=self.tokens[:0])

    def of(self, ids: pa.Array) -> np.ndarray:
        """Blanks for a user whom the table lacks."""
        nums, found = self.users.nums(ids), np.zeros((len(ids), len(self.bands)), np.uint32)
        found[nums >= 0] = self.tokens[nums[nums >= 0]]
        return found

    @property
    def digest(self) -> str:
        return hashlib.sha256(
            repr(self.users.ids.tolist()).encode() + self.tokens.tobytes()
        ).hexdigest()


def with_features(log: Dataset, features: UserFeatures | None) -> Dataset:
    if features is None:
        return log
    own = features.of(log.users.ids)[log.user_nums]
    return replace(log, contexts=own if log.contexts is None else np.hstack([log.contexts, own]))


def banded(column: str, labels: pa.Array, edges: list[float]) -> np.ndarray:
    """The tokens of a column's values, each as the band that it lies in if there are `edges`."""
    if edges:
        numbers = to_numbers(labels)
        labels = pa.array(np.searchsorted(edges, numbers, "right"), mask=np.isnan(numbers))
    return to_tokens([labels], column)


def read_user_features(
    source: Source, names: Sequence[str], options: ReadOptions, earlier: Bands | None = None
) -> UserFeatures:
    """`options` are the log's. A refresh keeps the `earlier` run's bands."""
    named = options.preferred("user") or ""
    remembered = ReadOptions(user_column=None if named.isdigit() else named or None)
    reader = Reader(source, USERS, ReadOptions(encoding=options.encoding, remembered=remembered))
    if not 0 < len(names) <= MOST_CONTEXT_COLUMNS:
        raise InputError(
            f"--users needs --user-features, with 1 to {MOST_CONTEXT_COLUMNS} of its columns. "
            + reader.listing
        )
    if (repeated := first_repeated(ids := reader.ids("user"))) is not None:
        raise InputError(
            f"{reader.label} lists the user {shown(repeated)} more than once. Keep only one row."
        )
    bands, columns = Bands(), []
    for asked in names:
        found, type_ = find_column(reader.names, asked)
        if len(found) != 1 or (name := reader.names[found[0]]) in (*bands, reader.columns["user"]):
            raise InputError(
                f"--user-features names {shown(asked)}, which must be one column of "
                f"{reader.label}, named once, and not the user's id. {reader.listing}"
            )
        if (labels := reader.read(found[0], to_labels)) is None or type_ in ("tags", "vector"):
            raise InputError(f"The users' column {shown(name)} must hold categories or numbers.")
        name = name if earlier is None else asked
        bands[name] = _edges(labels, type_) if earlier is None else earlier[name]
        columns.append(banded(name, labels, bands[name]))
    order = pc.sort_indices(ids).to_numpy()
    return UserFeatures(Vocabulary(ids.take(order)), np.column_stack(columns)[order], bands)


def _edges(labels: pa.Array, type_: str | None) -> list[float]:
    if type_ == "category" or (not type_ and matches(labels, r"\pL").mean() > 0.5):
        return []
    numbers = to_numbers(labels)
    numbers = numbers[~np.isnan(numbers)]
    is_amount = (
        len(np.unique(numbers)) > MOST_CODES and 2 * len(numbers) > matches(labels, r"\S").sum()
    )
    if not (len(numbers) and (type_ or is_amount)):
        return []
    return np.unique(np.quantile(numbers, np.arange(1, BANDS) / BANDS, method="higher")).tolist()
