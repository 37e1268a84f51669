"""`--where`: conditions on items' columns."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from bdecf.errors import InputError
from bdecf.io.reading.by_values import DATE
from bdecf.io.reading.item_values import TAG_SEPARATOR, to_dates
from bdecf.io.reading.raw import shown
from bdecf.io.reading.stray_times import DAY
from bdecf.serving.columns import Column, ItemColumns

Where: TypeAlias = str | Mapping[str, Any] | Iterable[str]

COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
CONDITION = re.compile(r"(.*?)(!=|<=|>=|==|=|<|>)(.*)", re.DOTALL)
_BETWEEN_DATES = re.compile(r"\||(?<=\d{4}),|(?<=-\d\d),")  # and not inside May 13, 2024
log = logging.getLogger("bdecf")


class Condition(NamedTuple):
    column: str
    operator: str
    values: list[str]


def passing(where: Where | None, columns: ItemColumns, flag: str = "--where") -> np.ndarray | None:
    """(items,): those that meet every condition. None if there is no condition."""
    mask = None
    for name, operator, values in conditions(where):
        column = columns.named(name, flag)
        if operator in COMPARISONS:
            own = _compared(column, operator, values[0])
        elif operator == "!=":
            own = ~_having(column, values, required=False)
        else:
            own = _having(column, values, required=True)
        mask = own if mask is None else mask & own
    if mask is not None and not mask.any():
        log.warning("No item meets all of %s. For either of two values, write COLUMN=A,B.", flag)
    return mask


def conditions(where: Where | None) -> Iterator[Condition]:
    """
    >>> [tuple(found) for found in conditions({"size": ["S", "M"], "price": "<20"})]
    [('size', '=', ['S', 'M']), ('price', '<', ['20'])]
    """
    if not isinstance(where, Mapping):
        yield from map(_from_text, as_texts(where, "where"))
        return
    for name, given in where.items():
        values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        texts = ["" if value is None else str(value).strip() for value in values]
        if not (texts and all(texts)):
            raise InputError(f"--where has no value for {shown(name)}.")
        compared = [text for text in texts if (m := CONDITION.fullmatch(text)) and not m[1]]
        for text in compared:
            yield _from_text(f"_{text}")._replace(column=str(name))
        if wanted := [text for text in texts if text not in compared]:
            yield Condition(str(name), "=", wanted)


def as_texts(given: Any, name: str) -> list[str]:
    """An argument that takes what its flag takes, once or several times."""
    if given is None:
        return []
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{name} takes a dict by column, text, or a list of texts: not {given!r}.")
    return texts


def _from_text(text: str) -> Condition:
    match = CONDITION.fullmatch(text)
    if not (match and match[1].strip() and match[3].strip()):
        raise InputError(
            f"--where takes COLUMN=VALUE, or one of != < <= > >= for the =, not {shown(text)}."
        )
    return Condition(match[1].strip(), match[2], [match[3].strip()])


def _having(column: Column, values: list[str], *, required: bool) -> np.ndarray:
    """(items,): those with any of the values. A comma parts values, unless an item's has it."""
    if (dated := _on_dates(column, values)) is not None:
        return dated
    found: dict[str, int | None] = {}
    for value in (part for text in values for part in text.split(TAG_SEPARATOR)):
        whole = column.find(value)
        if whole is None:
            found |= {part.strip(): column.find(part) for part in value.split(",")}
        else:
            found[value] = whole
    if absent := [value for value, num in found.items() if num is None]:
        problem = (
            f"No item has {' or '.join(map(shown, absent))} in column {shown(column.name)}, "
            f"which holds {column.examples() or 'nothing'}."
        )
        if required and len(absent) == len(found):
            raise InputError(problem)
        log.warning("%s", problem)
    return column.having(frozenset(num for num in found.values() if num is not None))


def _compared(column: Column, operator: str, text: str) -> np.ndarray:
    number = _number(text)
    if number is not None and not column.is_dated:
        return COMPARISONS[operator](column.numbers, number)
    if (period := _period(text)) is None:
        wanted = "" if column.is_dated else "number such as 19.5, and no "
        raise InputError(
            f"--where compares {shown(column.name)} with {shown(text)}, "
            f"which is no {wanted}date such as 2024-05-13."
        )
    first, last = period
    return COMPARISONS[operator](column.dates, first if operator in ("<", ">=") else last)


def _on_dates(column: Column, values: list[str]) -> np.ndarray | None:
    """(items,): those on any of these dates. None unless they are dates, and some item is."""
    texts = [part.strip() for text in values for part in _BETWEEN_DATES.split(text)]
    if not (column.is_dated or all(map(DATE.fullmatch, texts))):
        return None
    periods = [period for text in texts if (period := _period(text))]
    with suppress(InputError):  # the column's text may still be matched as it stands
        mask = np.zeros(len(column.dates), bool)
        for first, last in periods:
            mask |= (column.dates >= first) & (column.dates <= last)
        if len(periods) == len(texts) and mask.any():
            return mask
    return None


def _number(text: str) -> float | None:
    with suppress(ValueError):
        if not math.isnan(number := float(text)):
            return number
    return None


def _period(text: str) -> tuple[int, int] | None:
    """The first and last microsecond of a year, a month, a day or a moment.

    >>> _period("1970-01-02"), _period("1970-01-01 00:01")
    ((86400000000, 172799999999), (60000000, 60000000))
    """
    with suppress(ValueError):
        if re.fullmatch(r"[12]\d{3}(-\d\d)?", text):
            start = np.datetime64(text)
            first, end = np.array([start, start + 1], "datetime64[us]").view(np.int64).tolist()
            return first, end - 1
        if not np.isnan(time := to_dates(pa.array([text]))[0]):
            is_day = ":" not in text and int(time) % DAY == 0
            return int(time), int(time) + is_day * (DAY - 1)
    return None
