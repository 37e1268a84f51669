"""A log of impressions: what was shown to whom, where, by what chance, and if it was clicked."""

import json
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bdecf.errors import BadValue, InputError
from bdecf.io.reading.columns import PAIRS, SHOWN, positions_of
from bdecf.io.reading.item_values import to_labels
from bdecf.io.reading.names import plain_name
from bdecf.io.reading.options import ReadOptions, Source
from bdecf.io.reading.raw import Chunk, shown
from bdecf.io.reading.reader import Reader
from bdecf.io.reading.stray_times import log_period
from bdecf.io.reading.values import first_true, to_likes, to_ratings

NAMES = {
    "rank": ("rank", "position", "slot"),
    "propensity": ("propensity", "propensityscore", "pscore"),
    "click": ("click", "clicked", "clicks", "isclick", "isclicked", "reward"),
}
MOST_RANKS = 1000


def read_impressions(source: Source, options: ReadOptions, contexts: Sequence[str]) -> pd.DataFrame:
    """With user, which may be blank, item, rank, propensity and click.

    `asked` holds, as JSON, each row's values of those `contexts` that the table has.
    """
    reader = Reader(source, PAIRS, options)
    places = _places(reader)
    if lacked := next((role for role in NAMES if role not in places), None):
        raise InputError(f"{reader.label} has no column {lacked!r}. {reader.listing}")
    told = {name: at[0] for name in contexts if (at := positions_of(name, reader.names))}
    table = pa.table({name: reader.read(at, to_labels) for name, at in told.items()})
    return _columns(reader, places).assign(asked=[*map(json.dumps, table.to_pylist())] or "{}")


def read_shown(source: Source, options: ReadOptions, notes: list[str]) -> pd.DataFrame:
    """With user and item, and those of rank, click and time that the table has.

    The `options` are the log's, and hold here only as far as they fit.
    """
    own = {name: getattr(options, name) for name in ("encoding", "bad_times")}
    reader = Reader(source, SHOWN, ReadOptions(**own, remembered=options), period=log_period)
    if not reader.has_header:
        raise InputError(f"{reader.label} needs a header that names its columns.")
    places = {role: at for role, at in _places(reader).items() if role != "propensity"}
    found = _columns(reader, places)
    notes += [f"--impressions: {x}" for x in reader.notes if not x.startswith("Ignored")]
    if "click" not in places:
        notes.append(
            f"--impressions has no 'click', so the data's rows are its clicks. {reader.listing}"
        )
    return found if reader.log_times is None else found.assign(time=reader.log_times)


def _places(reader: Reader) -> dict[str, int]:
    names = [*map(plain_name, reader.names)]
    found = {role: [name for name in usual if name in names] for role, usual in NAMES.items()}
    return {role: names.index(own[0]) for role, own in found.items() if own}


def _columns(reader: Reader, places: dict[str, int]) -> pd.DataFrame:
    users = reader.read(reader.names.index(reader.columns["user"]), to_labels)
    if users is None:
        raise InputError(f"{reader.label}: its column of users holds no ids.")
    found = pd.DataFrame({"user": users.to_pandas(), "item": reader.ids("item").to_pandas()})
    if "rank" in places:
        ranks = _checked(
            lambda x: (x >= 1) & (x <= MOST_RANKS) & (x % 1 == 0),
            f"rank. Those are whole numbers from 1 to {MOST_RANKS:,}",
        )
        found["rank"] = reader.read(places["rank"], ranks).astype(int)
    if "propensity" in places:
        chances = _checked(
            lambda x: (x > 0) & (x <= 1), "propensity, which is above 0 and at most 1"
        )
        found["propensity"] = reader.read(places["propensity"], chances)
    if "click" in places:
        labels = reader.read(places["click"], to_labels)
        # A join with a table of clicks leaves the others blank.
        if (
            labels is None
            or (clicks := to_likes([pc.replace_substring_regex(labels, "^$", "0")])) is None
        ):
            raise InputError(
                f"{reader.label}: its column of clicks must hold 1 and 0, or yes and no."
            )
        found["click"] = clicks
    return found


def _checked(
    passes: Callable[[np.ndarray], np.ndarray], wanted: str
) -> Callable[[Iterable[Chunk]], np.ndarray]:
    def read(chunks: Iterable[Chunk]) -> np.ndarray:
        try:
            numbers = to_ratings(chunks, "")
        except BadValue as error:
            raise BadValue(error.index, f"It is no {wanted}.") from None
        if (row := first_true(~passes(numbers))) is not None:
            raise BadValue(row, f"{shown(f'{numbers[row]:g}')} is no {wanted}.")
        return numbers.astype(float)

    return read
