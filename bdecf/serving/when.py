"""From `--when` to the time at which each user's list is shown."""

import logging
import os
import time
from datetime import date
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from bdecf.data.interactions import Interactions
from bdecf.data.timeline import NEXT, Context, has_calendar, last_times
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.reading import ReadOptions, Source, parse_given_time, read_user_times
from bdecf.io.reading.raw import counted
from bdecf.serving.known import Known

When: TypeAlias = Source | date | np.datetime64
YEARS = np.datetime64("1000", "us"), np.datetime64("9999", "us")
log = logging.getLogger("bdecf")


def default_context(known: Known, brings_history: bool) -> Context:
    """A history is a visit that is under way, while a stored user has yet to come back."""
    return NEXT if brings_history or known.timeline is None else Context(later=True)


def context_for(
    known: Known, when: When, user_ids: pa.Array, rows: Interactions, options: ReadOptions
) -> Context:
    word = when.strip().casefold() if isinstance(when, str) else None
    if word == "next":
        return NEXT
    if word == "later":
        context = Context(later=True)
    elif word == "now":
        context = Context(np.full(len(user_ids), time.time() * 1e6))
    elif isinstance(when, date | np.datetime64) or (word is not None and not names_a_file(when)):
        context = Context(np.full(len(user_ids), float(_one_time(when, options))))
    else:
        context = Context(_from_table(when, user_ids, options, known.partitions is not None))

    if known.timeline is None:
        log.warning("--when can change nothing, since %s.", _why_timeless(known))
        return NEXT
    end = known.timeline.end
    if not known.knows_later and (context.times is None or (context.times > end).any()):
        log.warning(
            "With split=last-item, or too few users who came back, the model has not learned what "
            "a later visit is like, "
            "so `probability` is calibrated only for `next`, and may promise too much."
        )
    if context.times is not None and rows.times is None:
        log.warning(
            "The history has no times, so --when cannot tell how long its users have been away. "
            "For a later visit, ask for `later`."
        )
    if context.times is not None and (early := int((context.times < last_times(rows)).sum())):
        log.warning(
            "For %s, --when is before their latest row. All of their rows are still read.",
            counted(early, "user"),
        )
    return context


def names_a_file(when: object) -> bool:
    """Whether it is text that names a file, and not one of the words or a date."""
    if not isinstance(when, str) or when.strip().casefold() in ("next", "later", "now"):
        return False
    if when.startswith(("s3://", "gs://")):
        return True
    # Path takes empty text for the working folder, and raises on the home of an unknown user.
    return os.path.lexists(os.path.expanduser(when))  # noqa: PTH111


def _one_time(when: When, options: ReadOptions) -> int:
    if isinstance(when, np.datetime64):
        when = when.astype("datetime64[us]")
        if YEARS[0] <= when < YEARS[1]:  # it needs no parsing, which is slow beside a list
            return int(when.astype(np.int64))
    text = str(when)
    try:
        return parse_given_time(text, options.date_format)
    except InputError as error:
        raise InputError(
            f"--when takes next, later, now, a date or a file, and there is no file {text!r}. "
            f"As a date, {error}"
        ) from None


def _from_table(
    source: Source, user_ids: pa.Array, options: ReadOptions, is_part: bool
) -> np.ndarray:
    listed, times = read_user_times(source, options)
    places = Vocabulary(listed).nums(user_ids)
    if len(places) and (places < 0).all() and not is_part:
        raise InputError("--when has a time for none of these users.")
    if missing := int((places < 0).sum()):
        log.warning("--when has no time for %s, who are given `next`.", counted(missing, "user"))
    return np.where(places >= 0, times[places], np.nan)


def _why_timeless(known: Known) -> str:
    if known.rows.times is None:
        return "the model was trained without times"
    if not has_calendar(known.rows):
        return "the model's times are only places in each user's sequence"
    if not known.ranks:
        return "objective=rating takes no notice of when a rating is given"
    return (
        "the model was not told the time: it is of format 1, or was trained with "
        "stack.timed=0 or stack.rows=in-sample. Train a new one"
    )
