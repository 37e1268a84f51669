"""`--value`, `--boost` and `--pin`: ordering a list by more than what its user will like."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from bdecf.errors import InputError, about
from bdecf.io.reading.raw import shown
from bdecf.serving.caps import Ranker
from bdecf.serving.columns import ItemColumns
from bdecf.serving.filters import as_texts, passing

Boosts: TypeAlias = str | Mapping[str, float] | Iterable[str]
MOST_FACTOR = 1e6
WORTHLESS = 1e-12  # for an item with no value, which comes after those that have one


@dataclass(frozen=True, eq=False)
class Worth:
    """Each is (items,). A list is ordered by the chance of a hit times both."""

    values: np.ndarray | None = None  # NaN where an item has none
    factors: np.ndarray | None = None

    @cached_property
    def logs(self) -> np.ndarray:
        parts = (np.fmax(x, WORTHLESS) for x in (self.values, self.factors) if x is not None)
        return np.sum([np.log(x) for x in parts], 0).astype(np.float32)


def read_worth(value: str | None, boosts: Boosts | None, columns: ItemColumns) -> Worth | None:
    values = factors = None
    if value is not None:
        with about("value"):
            values = columns.named(str(value), "--value").numbers
    if isinstance(boosts, Mapping):
        boosts = [f"{condition}:{factor}" for condition, factor in boosts.items()]
    with about("boost"):
        for text in as_texts(boosts, "boost"):
            condition, factor = _boost(text)
            own = np.where(passing(condition, columns, "--boost"), factor, 1.0)  # type: ignore[arg-type]
            factors = own if factors is None else factors * own
    return None if values is None and factors is None else Worth(values, factors)


def _boost(text: str) -> tuple[str, float]:
    """
    >>> _boost("starts>=2024-05-01 12:00:1.5")
    ('starts>=2024-05-01 12:00', 1.5)
    """
    condition, _, number = text.rpartition(":")
    try:
        factor = float(number)
    except ValueError:
        factor = math.nan
    if not (condition and 1 / MOST_FACTOR <= factor <= MOST_FACTOR):
        raise InputError(
            f"--boost takes COLUMN=VALUE:FACTOR, with a factor from {1 / MOST_FACTOR:f} to "
            f"{MOST_FACTOR:,.0f}, not {shown(text)}."
        )
    return condition, factor


def pinning(rank: Ranker, pins: np.ndarray | None, takeable: np.ndarray | bool = True) -> Ranker:
    """With `pins` first, as far as they are allowed, and (users, pins) `takeable`."""
    if pins is None:
        return rank

    def ranked(allowed: np.ndarray | None, k: int) -> np.ndarray:
        items = rank(allowed, k + len(pins))
        passes = takeable & (True if allowed is None else allowed[..., pins])
        first = np.broadcast_to(np.where(passes, pins, -1), (len(items), len(pins)))
        both = np.hstack([first, np.where(np.isin(items, pins), -1, items)])
        return np.take_along_axis(both, (both < 0).argsort(1, kind="stable"), 1)[:, :k]

    return ranked
