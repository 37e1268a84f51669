"""Items' features as one matrix, by an encoder that is saved so that new items encode alike.

Each column becomes a block of the matrix, in which an item's row has unit length, or is empty if
its value is missing. So every column counts the same, whatever its type and its units.
"""

import unicodedata
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from scipy import sparse

from bdecf.errors import InputError
from bdecf.io.reading.features import Feature, FeatureType, find_column
from bdecf.io.reading.item_values import TAG_SEPARATOR
from bdecf.io.reading.raw import counted, shown

MOST_VALUES = 5000  # of one column of categories or tags
KNOTS = 9  # quantiles of a column of numbers
MOST_DIRECTIONS = 128  # of a vector
SAMPLED_VECTORS = 20_000  # from which those directions are found


@dataclass(frozen=True, eq=False)
class ColumnEncoder:
    name: str
    type: FeatureType
    # Each tag's rarity; or a number's knots; or the vectors' mean, above their leading directions.
    numbers: np.ndarray
    tags: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, name: str, feature: Feature) -> "ColumnEncoder":
        if isinstance(feature.values, np.ndarray):
            known = feature.values[~np.isnan(feature.values).all(1)]
            _check_varies(name, len(known), len(known) == len(feature.values), known)
            if feature.type == "vector":
                return cls(name, feature.type, _mean_and_directions(known))
            knots = np.quantile(known, np.linspace(0, 1, KNOTS), method="nearest")
            return cls(name, feature.type, np.unique(knots)[None])

        sets = _tag_sets(feature)
        known_sets = [tags for tags in sets if tags]
        _check_varies(name, len(known_sets), len(known_sets) == len(sets), known_sets)
        usage = Counter(tag for tags in sets for tag in tags)
        # A value that only one item has says no more than that item's id.
        tags = sorted((tag for tag in usage if usage[tag] > 1), key=lambda x: (-usage[x], x))
        if not tags:
            raise InputError(
                f"No two items share a value of {shown(name)}, such as {shown(min(usage))}, so it "
                "is like an id, and no feature. Separate tags with |, put a vector in [], and "
                "call a column of prose `text`."
            )
        counts = np.array([usage[tag] for tag in tags[:MOST_VALUES]])
        rarities = 1 + np.log((1 + len(sets)) / (1 + counts))
        return cls(name, feature.type, rarities[None], tags[:MOST_VALUES])

    def among(self, features: dict[str, Feature]) -> Feature | None:
        """This column in another table, which may spell its name otherwise."""
        found, _ = find_column(list(features), self.name)
        return list(features.values())[found[0]] if found else None

    def encode(self, feature: Feature) -> sparse.csr_array:
        if not isinstance(feature.values, np.ndarray):
            block = self._of_tags(_tag_sets(feature))
        elif self.type == "number":
            block = self._of_numbers(feature.values[:, 0])
        else:
            block = self._of_vectors(feature.values)
        return unit_rows(block)

    def describe(self) -> str:
        if self.type == "number":
            whole = (self.numbers % 1 == 0).all()
            return "numbers" + f" (if they are codes, train with {self.name}:category)" * bool(
                whole
            )
        if self.type == "vector":
            return f"vectors of {self.numbers.shape[1]:,}"
        return f"categories or tags, with {counted(len(self.tags), 'value')} that items share"

    def _of_tags(self, sets: list[list[str]]) -> sparse.csr_array:
        places = {tag: place for place, tag in enumerate(self.tags)}
        rows = [[places[tag] for tag in tags if tag in places] for tags in sets]
        columns = np.array([place for row in rows for place in row], np.int32)
        bounds = np.cumsum([0, *map(len, rows)])
        return sparse.csr_array(
            (self.numbers[0, columns], columns, bounds), (len(rows), len(places))
        )

    def _of_numbers(self, numbers: np.ndarray) -> sparse.csr_array:
        """A number is shared between the knots on either side, so near numbers get near rows."""
        knots = np.arange(self.numbers.shape[1])
        places = np.interp(numbers, self.numbers[0], knots)
        shares = (1 - np.abs(places[:, None] - knots)).clip(0)
        return sparse.csr_array(np.where(np.isnan(numbers)[:, None], 0, shares))

    def _of_vectors(self, vectors: np.ndarray) -> sparse.csr_array:
        mean, directions = self.numbers[0], self.numbers[1:]
        if np.isnan(vectors).all():
            return sparse.csr_array((len(vectors), len(directions)))
        if vectors.shape[1] != len(mean):
            raise InputError(
                f"The vectors in {shown(self.name)} have length {vectors.shape[1]:,}, and the "
                f"model was trained on length {len(mean):,}. Make them with the same encoder."
            )
        parts = np.array_split(vectors, 1 + len(vectors) // SAMPLED_VECTORS)
        return sparse.vstack(
            [sparse.csr_array(np.nan_to_num((part - mean) @ directions.T)) for part in parts], "csr"
        )


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """
    >>> colours = {"colour": Feature("tags", pa.array(["Red", "red|blue", "", "green"]))}
    >>> FeatureEncoder.fit(colours).encode(colours, 4).toarray().tolist()
    [[1.0], [1.0], [0.0], [0.0]]
    """

    columns: list[ColumnEncoder]

    @classmethod
    def fit(cls, features: dict[str, Feature]) -> "FeatureEncoder":
        return cls([ColumnEncoder.fit(name, features[name]) for name in sorted(features)])

    @property
    def names(self) -> tuple[str, ...]:
        """As `--item-features` takes them, so that another table's columns are read alike."""
        return tuple(f"{column.name}:{column.type}" for column in self.columns)

    def encode(self, features: dict[str, Feature], n_items: int) -> sparse.csr_array:
        """Items × features, in float32. A column that `features` lacks is missing throughout."""
        blocks = [
            column.encode(column.among(features) or _missing(column.type, n_items))
            for column in self.columns
        ]
        return sparse.hstack(blocks, "csr", np.float32)

    def notes(self, features: dict[str, Feature]) -> list[str]:
        """How each column was taken, and how many of these items it says nothing of."""
        notes = []
        for column in self.columns:
            if (feature := column.among(features)) is None:
                notes.append(f"The items lack the feature {shown(column.name)}, so it is blank.")
                continue
            known = has_content(column.encode(feature))
            note = f"Took the feature {shown(column.name)} as {column.describe()}."
            if not known.all():
                why = "is blank or has no such value" if column.tags else "is blank"
                note += f" It {why} for {np.count_nonzero(~known):,} of {len(known):,} items."
            if column.type == "tags" and (joined := _most_hold(",;", column.tags)):
                note += f" Only | separates tags, so {shown(joined)} is one value."
            notes.append(note)
        return notes

    def to_table(self) -> pa.Table:
        rows = [vars(column) | {"numbers": column.numbers.tolist()} for column in self.columns]
        return pa.Table.from_pylist(rows)

    @classmethod
    def from_table(cls, table: pa.Table) -> "FeatureEncoder":
        rows = [row | {"numbers": np.array(row["numbers"])} for row in table.to_pylist()]
        return cls([ColumnEncoder(**row) for row in rows])


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """In float32. An empty row stays empty."""
    lengths = np.sqrt(matrix.multiply(matrix).sum(axis=1)).clip(1e-30)
    values = (matrix.data / np.repeat(lengths, np.diff(matrix.indptr))).astype(np.float32)
    index = np.int32 if matrix.nnz < 2**31 else np.int64
    parts = values, matrix.indices.astype(index), matrix.indptr.astype(index)
    return sparse.csr_array(parts, matrix.shape)


def has_content(*matrices: sparse.csr_array | None) -> np.ndarray:
    """(items,) bool: those with a word or a feature in any of these matrices."""
    return np.any([np.diff(matrix.indptr) > 0 for matrix in matrices if matrix is not None], 0)


def _most_hold(marks: str, tags: list[str]) -> str | None:
    """One of the tags with such a mark, if most have one."""
    found = [tag for tag in tags if set(marks) & set(tag)]
    return found[0] if 2 * len(found) > len(tags) else None


def _missing(type_: FeatureType, n_items: int) -> Feature:
    is_text = type_ in ("category", "tags")
    return Feature(type_, pa.repeat("", n_items) if is_text else np.full((n_items, 1), np.nan))


def _tag_sets(feature: Feature) -> list[list[str]]:
    """Each item's distinct tags, in one case and one Unicode form. A category is one tag."""

    def tags(cell: str) -> list[str]:
        cell = unicodedata.normalize("NFKC", cell).casefold()
        parts = cell.split(TAG_SEPARATOR) if feature.type == "tags" else [cell]
        return sorted({" ".join(part.split()) for part in parts} - {""})

    return list(map(tags, feature.values.tolist()))


def _check_varies(name: str, count: int, is_full: bool, known: np.ndarray | list) -> None:
    """Among tags and numbers, a blank may be the other value, as in a column of flags."""
    if not count:
        raise InputError(f"The feature {shown(name)} is blank for every item.")
    is_vector = isinstance(known, np.ndarray) and known.shape[1] > 1
    if (is_full or is_vector) and all(np.array_equal(value, known[0]) for value in known):
        raise InputError(f"The feature {shown(name)} is the same for every item. Leave it out.")


def _mean_and_directions(vectors: np.ndarray) -> np.ndarray:
    sample = vectors[:: 1 + len(vectors) // SAMPLED_VECTORS].astype(float)
    mean = sample.mean(0)
    if len(mean) <= MOST_DIRECTIONS:
        return np.vstack([mean, np.eye(len(mean))])
    # Imported here because it takes a second, and serving never needs it.
    from sklearn.utils.extmath import randomized_svd

    return np.vstack([mean, randomized_svd(sample - mean, MOST_DIRECTIONS, random_state=0)[2]])
