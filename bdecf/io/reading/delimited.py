"""Text with one row to a line: CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from functools import reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from bdecf.errors import InputError
from bdecf.io.reading.columns import Shape, find_start, names_required_roles
from bdecf.io.reading.options import MAX_CELLS, MAX_LINE_LENGTH, ReadOptions
from bdecf.io.reading.raw import SAMPLE_ROWS, RawTable, counted, positions

# On a tie the earlier wins: a comma is the likeliest of these to be part of a value.
_SEPARATORS = ("::", "\t", ";", "|", ",")
# Parsers split on one character, so `::` is replaced by the ASCII unit separator.
_UNIT_SEPARATOR = "\x1f"
_SAMPLE_FIELD_LENGTH = 10_000
_BLOCK_BYTES = 2**24
_LISTS_ADVICE = " If each line holds a user and then their items, pass --layout lists."


def read_delimited(content: bytes, label: str, shape: Shape, options: ReadOptions) -> RawTable:
    """Find the separator and the header in the first lines, then parse the rest as text."""
    _check_line_lengths(content, label)
    sample = list(islice(io.BytesIO(content), SAMPLE_ROWS))
    separator = _find_separator(sample, shape, options)
    rows = _split(sample, separator)
    start, has_header = find_start(rows, shape, options)
    names = rows[start] if has_header else positions(len(rows[start]) or 1)
    notes = []
    if titles := sum(any(row) for row in rows[:start]):
        notes.append(f"Skipped {counted(titles, 'line')} above the table.")

    _check_empty_lines(content, len(names), separator, label)
    skipped = start + has_header
    body, delimiter = _tidy(content[sum(map(len, sample[:skipped])) :], separator)
    if _escapes_quotes(body, delimiter):
        body = re.sub(rb'\\(["\\])', lambda found: b'""' if found[1] == b'"' else b"\\", body)
        notes.append('Read \\" inside quotes as a quote.')
    may_be_lists = {"user", "item"} <= set(shape.required) and (not has_header or len(names) == 2)
    advice = _LISTS_ADVICE if may_be_lists else ""
    table, lines = _parse(body, delimiter, len(names), skipped + 1, label, advice)
    fillers = {"empty row": [""] * len(names)}
    if has_header and len(names) > 1:
        fillers["repeated header"] = names
    for noun, cells in fillers.items():
        is_filler = np.asarray(reduce(pc.and_, map(pc.equal, table.columns, cells)), dtype=bool)
        if is_filler.any():
            table, lines = table.filter(~is_filler), lines[~is_filler]
            notes.append(f"Skipped {counted(int(is_filler.sum()), noun)}.")
    return RawTable(
        label,
        names,
        len(table),
        chunks=lambda position: table.column(position).chunks,
        place=lambda row: f"line {lines[row]}",
        has_header=has_header,
        notes=notes,
    )


def _check_line_lengths(content: bytes, label: str) -> None:
    start = 0
    while start < len(content):
        end = content.rfind(b"\n", start, start + MAX_LINE_LENGTH + 1)
        if end < 0:
            end = content.index(b"\n", start)
            # A character takes up to four bytes.
            line = content[start : min(end, start + 4 * (MAX_LINE_LENGTH + 1))]
            if len(line.decode(errors="ignore")) > MAX_LINE_LENGTH:
                number = content.count(b"\n", 0, start) + 1
                raise InputError(
                    f"{label}: line {number} is longer than the limit of "
                    f"{MAX_LINE_LENGTH:,} characters."
                )
        start = end + 1


def _check_empty_lines(content: bytes, width: int, separator: str, label: str) -> None:
    """A written cell takes a byte at least, while an empty line is given a whole row of cells."""
    written = len(content) - sum(content.count(gap.encode()) for gap in " \t\n" if gap != separator)
    if width * content.count(b"\n") > written + MAX_CELLS:
        raise InputError(f"{label} has more than the limit of {MAX_CELLS:,} cells in empty lines.")


def _escapes_quotes(body: bytes, delimiter: str) -> bool:
    """Whether a quoted field holds a backslash and a quote where CSV's own rules allow no quote."""
    if delimiter == _UNIT_SEPARATOR or b'\\"' not in body:
        return False
    edge = f"[{delimiter}\n]"
    field = f'(?:^|(?<={edge}))"[^"\n]*+(?<=\\\\)"(?:(?!"|{edge})|"\n|"[{delimiter}]"(?!"))'
    return re.search(field.encode(), body) is not None


def _find_separator(sample: list[bytes], shape: Shape, options: ReadOptions) -> str:
    """The separator that reveals a header or, failing that, splits the most lines alike."""

    def merit(separator: str) -> tuple[bool, float]:
        rows = [row for row in _split(sample, separator) if any(row)]
        wide = [row for row in rows if len(row) > 1]
        if not wide:
            return False, 0
        has_header = any(names_required_roles(row, shape, options) for row in wide)
        return has_header, max(Counter(map(len, wide)).values()) / len(rows)

    best = max(_SEPARATORS, key=merit)
    has_header, best_share = merit(best)
    if has_header or best_share > 0.5:
        return best
    # Spaces are the last resort, as a one-column list may have them in its ids.
    has_header, share = merit(" ")
    if len(shape.required) > 1:
        # Ragged lines are split too, so that the message is about their lengths.
        return " " if share > 0.5 or share > best_share else best if best_share else ","
    return " " if share > 0.5 and has_header else ","


def _split(sample: list[bytes], separator: str) -> list[list[str]]:
    """The cells of each line on its own, so that row and line numbers agree."""
    tidied = (_tidy(line.replace(b"\r", b" "), separator) for line in sample)
    return [
        next(csv.reader([line.decode()[:_SAMPLE_FIELD_LENGTH]], delimiter=delimiter))
        for line, delimiter in tidied
    ]


def _tidy(content: bytes, separator: str) -> tuple[bytes, str]:
    """The content with a one-character delimiter, and no spaces around fields outside quotes."""
    if separator == "::":
        content, separator = content.replace(b"::", _UNIT_SEPARATOR.encode()), _UNIT_SEPARATOR
    elif separator == " ":
        content = content.replace(b"\t", b" ")
    padding = (f"{separator} ", f" {separator}", "\n ", " \n")
    if content.startswith(b" ") or any(text.encode() in content for text in padding):
        inside = f"[^{separator}\n]"
        quoted, leading = f'(?<!{inside}) *+((?:"[^"]*+")++)', f"(?<!{inside}) ++"
        trailing = f"(?<! ) ++(?!{inside})"
        content = re.sub(f"{quoted}|{leading}|{trailing}".encode(), rb"\1", content)
    return content, separator


def _parse(
    body: bytes, delimiter: str, width: int, first_line: int, label: str, advice: str
) -> tuple[pa.Table, NDArray[np.int64]]:
    """The rows as columns of text, and the line on which each row starts."""
    schema = pa.schema([(name, pa.string()) for name in positions(width)])
    if not body:
        return schema.empty_table(), np.empty(0, np.int64)
    blank: list[int] = []
    ragged: list[arrow_csv.InvalidRow] = []

    def on_wrong_width(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(f"{delimiter} \t"):
            ragged.append(row)
            return "error"
        blank.append(row.number - 1)
        return "skip"

    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            # Rows are numbered only when they are read on one thread.
            arrow_csv.ReadOptions(
                column_names=schema.names, use_threads=False, block_size=_BLOCK_BYTES
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=delimiter != _UNIT_SEPARATOR and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_wrong_width,
            ),
            arrow_csv.ConvertOptions(column_types=schema),
        )
    except pa.ArrowInvalid:
        row_count = ragged[0].number if ragged else None
        lines = _start_lines(body, delimiter, first_line, label, row_count)
        if not ragged:
            raise
        found = ragged[0].actual_columns
        raise InputError(
            f"{label}: line {lines[-1]} has too {'few' if found < width else 'many'} fields: "
            f"{found}, where the table has {width}.{advice}"
        ) from None
    row_count = len(table) + len(blank)
    ends_in_quote = len(table) > 0 and table.columns[-1][-1].as_py().endswith("\n")
    if row_count == body.count(b"\n") and not ends_in_quote:
        lines = np.arange(first_line, first_line + row_count)
    else:
        lines = _start_lines(body, delimiter, first_line, label, row_count)
    return table, np.delete(lines, blank)


def _start_lines(
    body: bytes, delimiter: str, first_line: int, label: str, row_count: int | None
) -> NDArray[np.int64]:
    """The first line of each row, where quoted values may span lines.

    Arrow lets a stray quote swallow the rows below it, so here a quote must end its field.
    """
    edge = f"[{delimiter}\n]"
    spanning = re.compile(f'(?:^|(?<={edge}))(?:"[^"]*+(?:"|\\Z))++'.encode())
    lines = np.arange(first_line, first_line + body.count(b"\n"))
    continued: list[int] = []
    offset = index = 0
    for field in spanning.finditer(body) if delimiter != _UNIT_SEPARATOR else ():
        if breaks := field[0].count(b"\n"):
            index += body.count(b"\n", offset, field.start())
            offset = field.start()
            if row_count is not None and index - len(continued) >= row_count:
                break
            if body[field.end() : field.end() + 1] not in (delimiter.encode(), b"\n"):
                raise InputError(f"{label}: line {lines[index]} opens a quote and never closes it.")
            continued.extend(range(index + 1, index + 1 + breaks))
    return np.delete(lines, continued)[:row_count]
