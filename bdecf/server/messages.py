"""Refusals and warnings, in the terms of a request's fields."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from bdecf.errors import InputError
from bdecf.io.printable import plain

LONGEST_MESSAGE, MOST_NOTES = 600, 20
# The library's messages are written for the command line.
REWORDINGS = {
    r"pass --unknown trending": 'set `unknown` to "trending"',
    r"the history of 'new'": "the history",
    r"Give a table of them with --items": "They come from the table of items in training",
    r"(Give it|Choose|If they do not, give the unit) with --date-format.*": (
        "Write it as 2024-05-13T09:30:00Z, or as seconds since 1970."
    ),
    r" (To read no times|If not), pass --.*": "",
    r"(day numbers), pass --.*": r"\1, write them as dates.",
    r"--context\b(?!-)": "`context`",
    r"--(where|cap|when|value|boost|pin|by)\b": r"`\1`",
}

_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


class Refused(InputError):
    """A bad request."""

    def __init__(self, field: str | None, problem: str, status: int = 422) -> None:
        super().__init__(_shortened(f"{field}: {problem}" if field else problem))
        self.field, self.status = field and _shortened(field), status


def from_library(error: InputError) -> Refused:
    return Refused(error.field or "body", reworded(str(error)))


def from_pydantic(error: Mapping[str, Any]) -> Refused:
    """
    >>> print(from_pydantic({"type": "missing", "loc": ("body", "pairs", 2, "item"), "msg": ""}))
    pairs[2].item: It is required.
    """
    kind, path = error["type"], error["loc"][1:]
    if kind == "json_invalid":
        problem = f"{error['ctx']['error']} at character {path[0]}"
        return Refused("body", f"It is not valid JSON. {problem}.", 400)
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    problem = {
        "missing": "It is required.",
        "extra_forbidden": "There is no such field. /docs lists the fields.",
        "model_attributes_type": "It must be a JSON object.",
        "string_unicode": "It is not valid Unicode.",
    }.get(kind, error["msg"].removeprefix("Value error, ").removesuffix(".") + ".")
    return Refused(field[1:] or "body", problem.replace(" after validation", ""))


def reworded(message: str) -> str:
    for pattern, words in REWORDINGS.items():
        message = re.sub(pattern, words, message)
    return message


@contextmanager
def taking_notes() -> Iterator[list[str]]:
    """Divert the library's warnings from the log, for this task or thread alone."""
    logging.getLogger("bdecf").addFilter(_divert)  # which adds it only once
    notes: list[str] = []
    before = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(before)


def _divert(record: logging.LogRecord) -> bool:
    notes = _notes.get()
    if notes is not None and record.levelno >= logging.WARNING and len(notes) < MOST_NOTES:
        notes.append(_shortened(reworded(record.getMessage())))
    return notes is None


def _shortened(text: str) -> str:
    """A message may quote the request, which can be long, and need not be valid Unicode."""
    if len(text) > LONGEST_MESSAGE:
        text = f"{text[: LONGEST_MESSAGE // 2]}…{text[-LONGEST_MESSAGE // 2 :]}"
    return plain(text)
