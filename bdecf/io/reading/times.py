"""Turning a raw column into microseconds since 1970, in UTC."""

import contextlib
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bdecf.errors import BadValue, InputError
from bdecf.io.reading.raw import Chunk, shown
from bdecf.io.reading.values import NUMBER, MissingValue, first_true, matches, whole_column

Times = NDArray[np.int64]

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# Between 1973 and 5138, a count's size tells its unit.
_FIRST_SECOND, _LAST_SECOND = 10**8, 10**11
_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR_LAST = r"^(?P<first>\d{1,2})[-/. ] ?(?P<second>\d{1,2})[-/., ] ?(?P<year>\d{4}|\d{2})\b"
# Spreadsheets count days from the end of 1899. These are the first days of 1970 and 2050.
_DAYS, _FIRST_DAY, _LAST_DAY = "excel", 25_569, 54_789
_UTC = pa.timestamp("us", "UTC")


def parse_time(text: str, date_format: str | None = None) -> int:
    """One time, read as a time column is, in microseconds since 1970.

    >>> parse_time("1970-01-02")
    86400000000
    """
    try:
        return int(to_times([[str(text)]], date_format, [])[0])
    except MissingValue:
        raise InputError("The time is empty. Give a date such as 2024-05-13.") from None
    except BadValue as error:
        raise InputError(error.problem) from None


def parse_given_time(text: str, date_format: str | None) -> int:
    """A time in an argument: spelled as a file's times are, or in any way that needs no format."""
    try:
        return parse_time(text, date_format)
    except InputError:
        return parse_time(text)


def to_times(
    chunks: Iterable[Chunk], date_format: str | None, notes: list[str], *, dates: bool = False
) -> Times:
    """Read a column of times, and add to `notes` whatever had to be assumed.

    `dates` says that the column is unlikely to be a mere counter.
    """
    column = whole_column(chunks)
    if (index := first_true(column.is_null(nan_is_null=True))) is not None:
        raise MissingValue(index, " To read no times, pass --time-column none.")
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _microseconds(column)
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        column = column.cast(pa.string())
    if date_format is not None and date_format not in (*_PER_SECOND, _DAYS):
        return _from_format(column.cast(pa.string()), date_format)
    if column.type != pa.string():
        return _from_counts(np.asarray(column), date_format, notes, dates)
    with contextlib.suppress(pa.ArrowInvalid):
        return _from_counts(np.asarray(column.cast(pa.int64())), date_format, notes, dates)
    if date_format is not None or matches(pc.replace_substring(column[:1], ",", "."), NUMBER)[0]:
        numbers = pc.replace_substring(column, ",", ".")
        _refuse(column, ~matches(numbers, NUMBER), "is not a count since 1970, as other times are.")
        return _from_counts(np.asarray(numbers.cast(pa.float64())), date_format, notes, dates)
    return _from_dates(column, notes)


def _refuse(values: pa.ChunkedArray | NDArray, wrong: NDArray[np.bool_], problem: str) -> None:
    if (index := first_true(wrong)) is not None:
        raise BadValue(index, f"{shown(values[index])} {problem}")


def _microseconds(column: pa.ChunkedArray) -> Times:
    return np.asarray(column.cast(_UTC, safe=False).cast(pa.int64()))


def _from_counts(counts: NDArray, unit: str | None, notes: list[str], dates: bool) -> Times:
    _refuse(counts, ~np.isfinite(counts), "is not a time.")
    low, high = int(counts.min()), int(counts.max())
    may_be_days = unit is None and _FIRST_DAY <= low <= high < _LAST_DAY
    if may_be_days and dates:
        unit = _DAYS
        notes.append("Read times as a spreadsheet's day numbers. If not, pass --date-format s.")
    elif may_be_days:
        notes.append(f"If the times are a spreadsheet's day numbers, pass --date-format {_DAYS}.")
    if unit == _DAYS:
        seconds = (counts.astype(np.float64) - _FIRST_DAY) * 86_400
        _refuse(counts, np.abs(seconds) >= _LAST_SECOND, "is out of range for a day number.")
        # Spreadsheets keep milliseconds, and the rest is rounding error.
        return np.rint(seconds * 1000).astype(np.int64) * 1000
    if unit is None:
        compact = _COMPACT_FORMATS.get(len(str(high)))
        if compact and len(str(low)) == len(str(high)) and "19" <= str(low) <= str(high) < "21":
            with contextlib.suppress(BadValue):
                times = _from_format(pa.chunked_array([counts]).cast(pa.string()), compact)
                notes.append(f"Read times as dates of the form {compact}.")
                return times
        fitting = (u for u, rate in _PER_SECOND.items() if max(high, -low) < _LAST_SECOND * rate)
        unit = next(fitting, "ns")
        if unit != "s":
            _refuse(
                counts,
                (counts >= _FIRST_SECOND) & (counts < _FIRST_SECOND * _PER_SECOND[unit]),
                f"is far smaller than {high}, so the times seem to mix units. "
                "If they do not, give the unit with --date-format: s, ms, us or ns.",
            )
        if unit != "s" or high < _FIRST_SECOND:
            notes.append(f"Read times as {_UNIT_NAMES[unit]} since 1970.")
    rate = _PER_SECOND[unit]
    if max(high, -low) >= _LAST_SECOND * rate:
        out_of_range = np.abs(counts.astype(np.float64)) >= float(_LAST_SECOND * rate)
        _refuse(counts, out_of_range, f"is out of range for {_UNIT_NAMES[unit]} since 1970.")
    if counts.dtype.kind == "f":
        return np.rint(counts.astype(np.float64) * (10**6 / rate)).astype(np.int64)
    if unit == "ns":
        return (counts // 1000).astype(np.int64)
    return counts.astype(np.int64, copy=False) * (10**6 // rate)


def _from_format(text: pa.ChunkedArray, date_format: str) -> Times:
    try:
        if "%" not in date_format:
            raise ValueError("it has no field such as %Y")
        times = _parse(text, date_format)
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format {date_format!r} is not usable: {error}.") from None
    _refuse(text, np.isnat(times), f"does not match --date-format {date_format!r}.")
    return times.view(np.int64)


def _parse(text: pa.ChunkedArray, date_format: str) -> NDArray[np.datetime64]:
    """Times in UTC, with NaT where the text does not fit."""
    # pandas reads "now" and "today" as the present, whatever the format.
    dated = pc.if_else(matches(text, r"\d"), text, None).to_pandas()
    times = pd.to_datetime(dated, format=date_format, utc=True, errors="coerce")
    return times.dt.tz_localize(None).to_numpy().astype("datetime64[us]")


def _from_dates(text: pa.ChunkedArray, notes: list[str]) -> Times:
    with contextlib.suppress(pa.ArrowInvalid):
        return _microseconds(text.cast(_UTC))
    with contextlib.suppress(pa.ArrowInvalid):
        return _microseconds(text.cast(pa.timestamp("us")))
    ordered = _year_first(text, notes)
    # The lenient parser would take GMT+2 for two hours behind, as POSIX does.
    ordered = pc.replace_substring_regex(ordered, r" ?(?:UTC|GMT)([-+]\d)", r" \1")
    times = _parse(ordered, "ISO8601")
    # It is also slow, makes up a year where there is none, and takes a 13th month for a day.
    spelled = np.isnat(times) & matches(ordered, r"\b\d{4}\b|^\d\d?-[[:alpha:]]{3}-\d\d\b")
    spelled &= ~matches(ordered, r"^\d{4}[-/.](1[3-9]|[2-9]\d)")
    if spelled.any():
        times[spelled] = _parse(ordered.filter(spelled), "mixed")
    _refuse(
        text,
        np.isnat(times),
        "is not a date in a known form. Give it with --date-format, such as '%d/%m/%Y %H:%M'.",
    )
    return times.view(np.int64)


def _year_first(text: pa.ChunkedArray, notes: list[str]) -> pa.ChunkedArray:
    """Rewrite 13/05/2024 as 2024-05-13, in the one order of day and month that fits every row."""
    parts = pc.extract_regex(text, _YEAR_LAST)
    if parts.null_count == len(parts):
        return text
    first, second = (
        np.asarray(pc.struct_field(parts, name).cast(pa.int8()).fill_null(0))
        for name in ("first", "second")
    )
    day_first, month_first = bool((first > 12).any()), bool((second > 12).any())
    if day_first and month_first:
        other = shown(text[int((first > 12).argmax())])
        _refuse(text, second > 12, f"has the month first, but {other} has the day first.")
    if not (day_first or month_first):
        _refuse(
            text,
            first != second,
            "can be read two ways, day first or month first. Choose with --date-format, "
            "such as '%d/%m/%Y' or '%m/%d/%Y'.",
        )
    notes.append(f"Read dates as {'day, month' if day_first else 'month, day'}, year.")
    text = pc.replace_substring_regex(text, _YEAR_LAST, r"\3-\2-\1" if day_first else r"\3-\1-\2")
    # Two-digit years run from 1969 to 2068, as in `strptime`.
    text = pc.replace_substring_regex(text, r"^(69|[7-9]\d)(-\d)", r"19\1\2")
    return pc.replace_substring_regex(text, r"^(\d\d-\d)", r"20\1")
