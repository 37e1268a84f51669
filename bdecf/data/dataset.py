"""Ratings in one canonical form, whatever file they came from."""

import hashlib
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bdecf.data.events import MOST_KINDS, RATINGS_ONLY, Events, plain_kind
from bdecf.data.public import PUBLIC_SETS, is_public, public_ratings
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.reading.columns import AUTO, HISTORY, RATINGS, listed
from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions, Source
from bdecf.io.reading.raw import counted, shown
from bdecf.io.reading.reader import Reader

NEW_USER = "new"
VALUES = ("ratings", "times", "kinds", "weights")  # what a row may have besides its pair
MANY_REPEATS, REPEATED_SHARE = 10, 0.02  # past both, they are hardly slips


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows sorted by user number and then item number. A pair has one, unless `events` allows more.

    Both vocabularies are sorted by id, so nothing here depends on the order of the input.
    """

    users: Vocabulary
    items: Vocabulary
    user_nums: NDArray[np.int32]
    item_nums: NDArray[np.int32]
    ratings: NDArray[np.float32] | None = None
    """NaN means "seen, not rated"."""
    times: NDArray[np.int64] | None = None
    """Microseconds since 1970, in UTC."""
    columns: dict[str, str] = field(default_factory=dict)
    """The column taken for each role, such as user, item, rating and time."""
    notes: list[str] = field(default_factory=list)
    """What was merged, skipped or assumed, as sentences for the user."""
    kinds: NDArray[np.int8] | None = None
    """Places in `events.kinds`."""
    weights: NDArray[np.float32] | None = None
    events: Events = RATINGS_ONLY

    def __len__(self) -> int:
        return len(self.user_nums)

    def take(self, rows: np.ndarray) -> "Dataset":
        columns = {name: getattr(self, name) for name in ("user_nums", "item_nums", *VALUES)}
        return replace(self, **{name: x[rows] for name, x in columns.items() if x is not None})

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the ids and the rows' values, and of nothing else."""
        digest = hashlib.sha256()
        for ids in (self.users.ids, self.items.ids):
            digest.update(f"{len(ids)};".encode())
            digest.update(pc.binary_length(ids).to_numpy().tobytes())
            digest.update("".join(ids.to_pylist()).encode())
        for values in (self.user_nums, self.item_nums, self.ratings, self.times):
            digest.update(f"{None if values is None else len(values)};".encode())
            if values is not None:
                digest.update(np.ascontiguousarray(values).data)
        for name in ("kinds", "weights"):
            if (values := getattr(self, name)) is not None:
                digest.update(repr((name, *self.events.kinds)).encode() + values.tobytes())
        return digest.hexdigest()[:16]

    def summary(self) -> dict[str, Any]:
        """What was read, ready for JSON. A range is None where there are no such values."""
        rating_range = time_range = None
        if self.ratings is not None and not np.isnan(self.ratings).all():
            # Going through text gives 0.1, where a cast gives 0.10000000149.
            rating_range = [float(str(end(self.ratings))) for end in (np.nanmin, np.nanmax)]
        if self.times is not None and len(self):
            ends = np.array([self.times.min(), self.times.max()], "datetime64[us]")
            time_range = np.datetime_as_string(ends, unit="s", timezone="UTC").tolist()
        kinds = {}
        if self.kinds is not None:
            counts = np.bincount(self.kinds, minlength=len(self.events.kinds)).tolist()
            kinds["kinds"] = dict(zip(self.events.kinds, counts, strict=True))
        return {
            "users": len(self.users),
            "items": len(self.items),
            "rows": len(self),
            "columns": dict(self.columns),
            "rating_range": rating_range,
            "time_range": time_range,
            **kinds,
            "notes": list(self.notes),
            "fingerprint": self.fingerprint,
        }


def columns_taken(summary: dict[str, Any]) -> str:
    return ", ".join(f"{role} from {name!r}" for role, name in summary["columns"].items())


def read_dataset(
    source: Source, options: ReadOptions = DEFAULT_OPTIONS, events: Events = RATINGS_ONLY
) -> Dataset:
    """Read ratings from a file, a folder of Parquet files, a frame, or a public set's name."""
    if is_public(source):
        source = public_ratings(str(source))
    elif isinstance(source, str) and source == Path(source).stem and not os.path.lexists(source):
        raise InputError(
            f"There is no file or public set {source!r}. "
            f"The public sets are {', '.join(PUBLIC_SETS)}."
        )
    return _assemble(Reader(source, RATINGS, _for_events(options, events)), events)


def read_history(
    source: Source, options: ReadOptions = DEFAULT_OPTIONS, events: Events = RATINGS_ONLY
) -> Dataset:
    """Read ratings in which the user column is optional. Without it, the one user is "new"."""
    reader = Reader(source, HISTORY, _for_events(options, events))
    history = _assemble(reader, events)
    reader.log_notes()
    return history


def _for_events(options: ReadOptions, events: Events) -> ReadOptions:
    wanted = (events.kinds or events.targets) and options.event_column is None
    return options.model_copy(update={"event_column": AUTO}) if wanted else options


def _assemble(reader: Reader, events: Events) -> Dataset:
    if "user" in reader.columns:
        user_ids, user_nums = reader.encoded_ids("user")
    else:
        user_ids, user_nums = pa.array([NEW_USER]), np.zeros(reader.row_count, np.int32)
    item_ids, item_nums = reader.encoded_ids("item")
    values: dict[str, Any] = {"user_nums": user_nums, "item_nums": item_nums}
    del user_nums, item_nums
    values |= {"ratings": reader.ratings(), "times": reader.times(), "weights": reader.weights()}
    if named := reader.kinds():
        events, numbers = _numbered(named[0], events, reader.label)
        values["kinds"] = numbers[named[1]]

    rows = rows_to_keep(values, events)
    # One at a time, so that only one column is ever held twice.
    for name, column in values.items():
        values[name] = None if column is None else column[rows]

    notes, ratings = reader.notes, values["ratings"]
    if merged := reader.row_count - len(rows):
        rules = {"kinds": "the kind that weighs most", "times": "the latest"}
        rules |= {"ratings": "the higher rating", "weights": "the higher weight"}
        rule = ", then ".join(rules[name] for name in rules if values.get(name) is not None)
        notes.append(f"Merged {counted(merged, 'repeated row')}, keeping {rule or 'one of each'}.")
        if merged > max(MANY_REPEATS, REPEATED_SHARE * reader.row_count):
            notes.append("If users take an item more than once, train with --set repeats=true.")
    if ratings is not None and (unrated := int(np.isnan(ratings).sum())):
        notes.append(f'Took {counted(unrated, "row")} as "seen, not rated".')
    for role, ids in (("user", user_ids), ("item", item_ids)):
        if pc.all(pc.match_substring_regex(ids, r"^\d+\.0$")).as_py():
            notes.append(f"Ids are exact text, so {role}s such as {shown(ids[0])} keep their .0.")
    # Where many are negative, that is the scale.
    if ratings is not None and 0 < (negative := int((ratings < 0).sum())) < len(ratings) / 4:
        notes.append(
            f"Found {counted(negative, 'rating')} below 0. For returns or dislikes, pass "
            '--set min_rating=0, and for "not rated", --unrated.'
        )
    users, items = Vocabulary(user_ids), Vocabulary(item_ids)
    return Dataset(users, items, columns=reader.columns, notes=notes, events=events, **values)


def _numbered(names: pa.Array, events: Events, label: str) -> tuple[Events, np.ndarray]:
    """The number of each of these kinds. If none has a weight yet, each is given 1."""
    plain = [plain_kind(name) for name in names.to_pylist()]
    if not events.kinds:
        events = replace(events, kinds=dict.fromkeys(sorted(plain), 1.0))
    order = list(events.kinds)
    if len(order) > MOST_KINDS:
        raise InputError(
            f"{label} has {len(order):,} kinds of event, over the limit of {MOST_KINDS}: "
            f"{listed(order)}. Is --event-column the right one?"
        )
    if unknown := sorted(set(plain) - set(order)):
        raise InputError(
            f"{label} has an unknown kind of event: {listed(unknown)}. The setting `events` has "
            f"a weight for {listed(order)}."
        )
    if absent := [kind for kind in events.targets if kind not in order]:
        raise InputError(
            f"`targets` names {shown(absent[0])}, but the kinds in {label} are {listed(order)}."
        )
    return events, np.array([order.index(kind) for kind in plain], np.int8)


def rows_to_keep(values: dict[str, Any], events: Events) -> NDArray[np.intp]:
    """In sorted order. Where a pair may have only one row, it is the strongest, then the latest.

    `values` are a dataset's columns, by name. Events that are no target are never merged.
    """
    pairs = values["user_nums"].astype(np.int64)
    pairs <<= 32
    pairs |= values["item_nums"]
    order = np.argsort(pairs)
    pairs.sort()
    is_last = np.append(pairs[1:] != pairs[:-1], True)
    if is_last.all():
        return order
    # Sorting by several keys is slow, so it is kept to the pairs that repeat.
    is_repeated = ~is_last | ~np.roll(is_last, 1)
    rows, kinds = order[is_repeated], values.get("kinds")
    keys = [
        np.nan_to_num(values[name][rows], nan=-np.inf)
        for name in ("kinds", "weights", "ratings", "times")
        if values.get(name) is not None
    ]
    if kinds is not None:
        keys += [events.strengths[kinds[rows]], events.is_target[kinds[rows]]]
    order[is_repeated] = rows[np.lexsort([*keys, pairs[is_repeated]])]
    if events.repeats:
        return order
    return order[is_last if kinds is None else is_last | ~events.is_target[kinds[order]]]
