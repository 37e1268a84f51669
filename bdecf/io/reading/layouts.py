"""Text that holds ratings in another form than a table with one to a row."""

import re
from io import BytesIO

import numpy as np
import pyarrow as pa

from bdecf.errors import InputError
from bdecf.io.reading.columns import USER_IDS, has_role
from bdecf.io.reading.options import DEFAULT_OPTIONS
from bdecf.io.reading.raw import RawTable, counted, positions, shown


def read_user_lists(content: bytes, label: str) -> RawTable:
    """Each line holds a user and then their items. An item's place in the line is its time."""
    # Where commas part the ids, a space may be part of one.
    separator = re.compile(r"[,;\t]" if b"," in content or b";" in content else r"\s")
    lines: dict[str, int] = {}
    items, notes = [], []
    for number, line in enumerate(map(bytes.decode, BytesIO(content)), 1):
        if mark := re.search(r'["\[]', line):
            raise InputError(
                f"{label}: line {number} holds {shown(mark[0])}, and --layout lists takes "
                "bare ids with spaces or commas between them."
            )
        user, *own = map(str.strip, separator.split(line.strip()))
        user, own = user.removesuffix(":"), list(filter(None, own))
        if number == 1 and has_role(user, USER_IDS, DEFAULT_OPTIONS):
            notes.append("Skipped line 1 as a header.")
        elif user in lines:
            raise InputError(
                f"{label}: lines {lines[user]} and {number} both start with {shown(user)}. "
                "With --layout lists, each line starts with the id of a different user."
            )
        elif user or own:
            lines[user] = number
            items.append(pa.array(own, pa.string()))
    lengths = np.array([len(own) for own in items], np.int64)
    owners, numbers = np.repeat(np.arange(len(lengths)), lengths), list(lines.values())
    if alone := int((lengths == 0).sum()):
        notes.append(f"Skipped {counted(alone, 'line')} with a user and no item.")
    columns = [
        pa.array(list(lines), pa.string()).take(owners),
        pa.chunked_array(items, pa.string()).combine_chunks(),
        pa.array(np.arange(len(owners)) - (lengths.cumsum() - lengths)[owners] + 1),
    ]
    notes.append(
        "Took each line's items to be oldest first, and their places for times. "
        "If they are in no order, pass --time-column none."
    )
    return RawTable(
        label,
        ["user", "item", "time"],
        len(owners),
        chunks=lambda position: [columns[position]],
        place=lambda row: f"line {numbers[owners[row]]}",
        notes=notes,
    )


def read_matrix_market(content: bytes, label: str) -> RawTable:
    """A matrix's entries as row, column and value, numbered from 1 as they are in the file."""
    # Imported here because they are slow to load, and this format is rare.
    from scipy import sparse
    from scipy.io import mminfo, mmread

    try:
        _, _, entries, _, field, _ = mminfo(BytesIO(content))
        # SciPy sets memory aside for as many entries as the file declares.
        if entries > len(content):
            raise ValueError(f"It is too short for the {entries:,} entries that it declares.")
        if field == "complex":
            raise ValueError("Its values are complex numbers.")
        matrix = sparse.coo_array(mmread(BytesIO(content)))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{label} cannot be read as a Matrix Market file: {error}") from None
    columns = [matrix.row + 1, matrix.col + 1, *([] if field == "pattern" else [matrix.data])]
    return RawTable(
        label,
        positions(len(columns)),
        matrix.nnz,
        chunks=lambda position: [pa.array(columns[position])],
        place=lambda row: f"entry {row + 1}",
        has_header=False,
    )
