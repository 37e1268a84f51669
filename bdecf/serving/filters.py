"""`--where`: conditions on items' columns."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bdecf.errors import InputError
from bdecf.io.reading.item_values import TAG_SEPARATOR
from bdecf.io.reading.raw import shown
from bdecf.serving.columns import Column, ItemColumns

Where: TypeAlias = str | Mapping[str, Any] | Iterable[str]

COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
CONDITION = re.compile(r"(.*?)(!=|<=|>=|==|=|<|>)(.*)", re.DOTALL)
log = logging.getLogger("bdecf")


class Condition(NamedTuple):
    column: str
    operator: str
    values: list[str]


def passing(where: Where | None, columns: ItemColumns) -> np.ndarray | None:
    """(items,): those that meet every condition. None if there is no condition."""
    mask = None
    for name, operator, values in conditions(where):
        column = columns.named(name, "--where")
        if operator in COMPARISONS:
            own = COMPARISONS[operator](column.numbers, _number(name, values[0]))
        elif operator == "!=":
            own = ~_having(column, values, required=False)
        else:
            own = _having(column, values, required=True)
        mask = own if mask is None else mask & own
    if mask is not None and not mask.any():
        log.warning("No item meets all of --where. For either of two values, write COLUMN=A,B.")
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


def _number(name: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise InputError(
            f"--where compares {shown(name)} with {shown(text)}, which is no number such as 19.5."
        )
    return number
