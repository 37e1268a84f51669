"""Finding the columns that `--item-features` names, and reading each as what it holds."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, cast, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bdecf.errors import BadValue, InputError
from bdecf.io.reading.columns import positions_of
from bdecf.io.reading.item_values import TAG_SEPARATOR, holds_dates, to_dates, to_labels, to_numbers
from bdecf.io.reading.raw import Chunk, shown
from bdecf.io.reading.reader import Reader
from bdecf.io.reading.stray_times import DAY
from bdecf.io.reading.values import first_true, matches

FeatureType = Literal["category", "tags", "number", "vector"]
FEATURE_TYPES = get_args(FeatureType)
MAX_VECTOR_LENGTH = 8192

_MISSING = r"(?i)^(|nan|na|n/a|null|none|<na>|nat|-|\[\s*\])$"
_ID_NAME = re.compile(r"((^|[\W_])(?i:id|code|no|key)|[a-z](Id|ID|Code))s?$")
# A list as pandas, NumPy or JSON writes one into a CSV file.
_NUMBERS_AS_TEXT = re.compile(r"[\[(]\s*([-+.\d]|nan|np\.).*[\])]", re.DOTALL | re.IGNORECASE)
_WORDS_AS_TEXT = re.compile(r"""\[\s*(["']).*["']\s*\]""", re.DOTALL)
_QUOTED = re.compile(r"""(["'])(.*?)\1""")


class Feature(NamedTuple):
    """One column. Categories and tags are text; the rest is (items, length), NaN where missing."""

    type: FeatureType
    values: pa.Array | np.ndarray

    def take(self, places: np.ndarray) -> "Feature":
        """The rows at these places, with a missing value where the place is −1."""
        if isinstance(self.values, np.ndarray):
            values = np.where(places[:, None] < 0, np.nan, self.values[places])
        else:
            values = self.values.take(pa.array(places, mask=places < 0)).fill_null("")
        return Feature(self.type, values)


def feature_names(
    asked: str | Sequence[str] | None, flag: str = "item-features"
) -> tuple[str, ...]:
    """From "a,b" or ["a", "b"]."""
    if asked is None:
        return ()
    names = asked.split(",") if isinstance(asked, str) else asked
    if not (isinstance(names, Iterable) and all(isinstance(name, str) for name in names)):
        argument = flag.replace("-", "_")
        raise InputError(f'Give {argument} as names, such as ["brand"], not {shown(asked)}.')
    found = tuple(name.strip() for name in names if name.strip())
    if isinstance(asked, str) and not found:
        raise InputError(f"--{flag} names no column.")
    return found


def find_column(names: Sequence[str], asked: str) -> tuple[list[int], FeatureType | None]:
    """The positions that match `name` or `name:type`, and the type if one is given."""
    name, type_ = asked, None
    stem, _, ending = asked.rpartition(":")
    if stem and ending.strip().lower() in FEATURE_TYPES and asked not in names:
        name, type_ = stem.strip(), cast("FeatureType", ending.strip().lower())
    return positions_of(name, names), type_


def read_features(reader: Reader, asked: Sequence[str]) -> dict[str, Feature]:
    """By the columns' own names."""
    features: dict[str, Feature] = {}
    for wanted in asked:
        found, type_ = find_column(reader.names, wanted)
        if len(found) != 1:
            raise InputError(_not_found(reader, wanted, found))
        name = reader.names[found[0]]
        if name == reader.columns["item"]:
            raise InputError(f"--item-features names {shown(name)}, which is the item's own id.")
        if name in features:
            raise InputError(f"--item-features names {shown(name)} twice.")
        features[name] = reader.read(found[0], partial(_to_feature, name=name, type_=type_))
    return features


def _not_found(reader: Reader, wanted: str, found: list[int]) -> str:
    if found:
        return f"{reader.label} has {len(found)} columns called {shown(wanted)}. Keep only one."
    advice = ""
    if ":" in wanted:
        advice = f" After a colon comes one of {', '.join(FEATURE_TYPES)}."
    elif reader.has_header and (close := difflib.get_close_matches(wanted, reader.names, 1)):
        advice = f" Did you mean {shown(close[0])}?"
    return (
        f"{reader.label} has no column {shown(wanted)} (--item-features).{advice} {reader.listing}"
    )


def _to_feature(chunks: Iterable[Chunk], name: str, type_: FeatureType | None) -> Feature:
    chunks = list(chunks)
    labels = to_labels(chunks)
    if labels is None:
        cells = [cell for chunk in chunks for cell in _cells(chunk)]
        if type_ in (None, "vector"):
            return Feature("vector", _to_vectors(cells, name))
        labels = pa.array([_joined(row, cell) for row, cell in enumerate(cells)], pa.string())
    labels = pc.if_else(matches(labels, _MISSING), "", labels)
    present = labels.filter(pc.not_equal(labels, ""))
    first = present[0].as_py() if len(present) else ""

    if type_ == "vector" or (type_ is None and _NUMBERS_AS_TEXT.fullmatch(first)):
        return Feature("vector", _to_vectors(list(map(_split, labels.to_pylist())), name))
    are_names = _ID_NAME.search(name) or matches(labels, re.escape(TAG_SEPARATOR)).any()
    if type_ == "number" or (type_ is None and not are_names):
        numbers = _to_numbers(labels)
        bad = ~np.isfinite(numbers) & np.asarray(pc.not_equal(labels, ""), dtype=bool)
        if type_ or 2 * bad.sum() < len(present):
            if (row := first_true(bad)) is not None:
                raise BadValue(
                    row,
                    f"{shown(labels[row])} is no finite number. Leave the cell blank, or train "
                    f"with {name}:category if the column holds names.",
                )
            return Feature("number", numbers[:, None])
    if type_ != "category" and _WORDS_AS_TEXT.fullmatch(first):
        lists = ([tag for _, tag in _QUOTED.findall(x)] or [x] for x in labels.to_pylist())
        return Feature("tags", pa.array(map(TAG_SEPARATOR.join, lists), pa.string()))
    return Feature(type_ or "tags", labels)


def _cells(chunk: Chunk) -> Iterable[Any]:
    if isinstance(chunk, list):
        return chunk
    # Each vector as an array, since Python's floats would take eight times the memory.
    return chunk.to_numpy(zero_copy_only=False)


def _is_blank(cell: Any) -> bool:
    return pd.isna(cell) is True or (hasattr(cell, "__len__") and not len(cell))


def _joined(row: int, cell: Any) -> str:
    """A list of numbers, as tags."""
    if _is_blank(cell):
        return ""
    tags = to_labels([list(cell) if isinstance(cell, list | tuple | np.ndarray) else [cell]])
    if tags is None:
        raise BadValue(row, f"{shown(cell)} is not a list of tags.")
    return TAG_SEPARATOR.join(tags.to_pylist())


def _split(text: str) -> list[str]:
    return re.sub(r"np\.\w+|[\[\](),;|]", " ", text).split()


def _to_numbers(labels: pa.Array) -> np.ndarray:
    """NaN for what is no number. A date counts by its day."""
    return np.floor(to_dates(labels) / DAY) if holds_dates(labels) else to_numbers(labels)


def _to_vectors(cells: list[Any], name: str) -> np.ndarray:
    table = np.full((len(cells), 0), np.nan, np.float32)
    for row, cell in enumerate(cells):
        if _is_blank(cell):
            continue
        try:
            with np.errstate(over="ignore"):
                vector = np.asarray(cell, np.float32)
        except (TypeError, ValueError, OverflowError):
            vector = None
        if vector is None or vector.ndim != 1:
            cut = isinstance(cell, list) and any(isinstance(x, str) and x == "..." for x in cell)
            advice = " NumPy shortened it to print it. Save the table as Parquet." if cut else ""
            raise BadValue(row, f"{shown(cell)} is not a flat list of numbers.{advice}")
        if len(vector) > MAX_VECTOR_LENGTH:
            raise BadValue(row, f"The vector is longer than the limit of {MAX_VECTOR_LENGTH:,}.")
        if not table.shape[1]:
            table = np.full((len(cells), len(vector)), np.nan, np.float32)
        if len(vector) != table.shape[1]:
            raise BadValue(
                row,
                f"The vector has length {len(vector)}, and those above it {table.shape[1]}. "
                f"If the numbers name tags, train with {name}:tags.",
            )
        if not (np.isfinite(vector).all() or np.isnan(vector).all()):
            raise BadValue(
                row, "The vector holds NaN or infinity. If there is none, leave it blank."
            )
        table[row] = vector
    return table
