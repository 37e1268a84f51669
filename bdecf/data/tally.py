"""What was read, as counts that add up over the parts of the data, and what to say of them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bdecf.data.events import Events
from bdecf.io.reading.raw import counted, shown

VALUES = ("ratings", "times", "kinds", "weights")  # what a row may have besides its pair
# Tokens, which tell no two events apart. A row has one for each context column, and its order's.
TOKENS = ("contexts", "orders")
COLUMNS = (*VALUES, *TOKENS)
SUMMED = "sum-"


class Removed(NamedTuple):
    """The rows that settling a log took out."""

    left_out: int = 0  # of kinds that weigh 0
    taken_back: int = 0
    merged: int = 0


@dataclass(frozen=True)
class Tally:
    users: int
    rows: int
    values: tuple[str, ...]  # those of `VALUES` that the rows have
    unrated: int
    ratings: tuple[float, ...]  # among which are the lowest and the highest
    times: tuple[int, ...]
    kinds: tuple[int, ...]  # rows of each
    removed: Removed

    @classmethod
    def of(
        cls, users: int, rows: int, values: dict[str, Any], events: Events, removed: Removed
    ) -> "Tally":
        ratings, times, kinds = (values.get(name) for name in VALUES[:3])
        unrated = 0 if ratings is None else int(np.isnan(ratings).sum())
        rated: tuple[float, ...] = ()
        if ratings is not None and unrated < rows:
            # Going through text gives 0.1, where a cast gives 0.10000000149.
            rated = tuple(float(str(end(ratings))) for end in (np.nanmin, np.nanmax))
        timed = () if times is None or not rows else (int(times.min()), int(times.max()))
        counts = [] if kinds is None else np.bincount(kinds, minlength=len(events.kinds)).tolist()
        present = tuple(name for name in VALUES if values.get(name) is not None)
        return cls(users, rows, present, unrated, rated, timed, tuple(counts), removed)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.users + other.users,
            self.rows + other.rows,
            self.values,
            self.unrated + other.unrated,
            self.ratings + other.ratings,
            self.times + other.times,
            tuple(map(sum, zip(self.kinds, other.kinds, strict=True))),
            Removed(*map(sum, zip(self.removed, other.removed, strict=True))),
        )

    def notes(self, decimal_ids: dict[str, str | None]) -> list[str]:
        """`decimal_ids` has each role's `decimal_id`."""
        notes = []
        if left_out := self.removed.left_out:
            notes.append(f"Left out {counted(left_out, 'row')} of kinds that weigh 0.")
        if taken_back := self.removed.taken_back:
            notes.append(f"Returns took back {counted(taken_back, 'row')}.")
        if merged := self.removed.merged:
            rules = {"kinds": "the kind that weighs most", "times": "the latest"}
            rules |= {"ratings": "the higher rating", "weights": "the higher weight"}
            rule = ", then ".join(rules[name] for name in rules if name in self.values)
            notes.append(
                f"Merged {counted(merged, 'repeated row')}, keeping {rule or 'one of each'}."
            )
        if self.unrated:
            notes.append(f'Took {counted(self.unrated, "row")} as "seen, not rated".')
        notes += [
            f"Ids are exact text, so {role}s such as {shown(id_)} keep their .0."
            for role, id_ in decimal_ids.items()
            if id_
        ]
        return notes

    def summary(self, items: int, columns: dict[str, str], events: Events) -> dict[str, Any]:
        """Ready for JSON. A range is None where there are no such values."""
        time_range = None
        if self.times:
            ends = np.array([min(self.times), max(self.times)], "datetime64[us]")
            time_range = np.datetime_as_string(ends, unit="s", timezone="UTC").tolist()
        kinds = {"kinds": dict(zip(events.kinds, self.kinds, strict=True))} if self.kinds else {}
        return {
            "users": self.users,
            "items": items,
            "rows": self.rows,
            "columns": dict(columns),
            "rating_range": [min(self.ratings), max(self.ratings)] if self.ratings else None,
            "time_range": time_range,
            **kinds,
        }


def decimal_id(ids: pa.Array) -> str | None:
    """The first id, if all of them end in .0, as whole numbers do that have been floats."""
    return ids[0].as_py() if pc.all(pc.match_substring_regex(ids, r"^\d+\.0$")).as_py() else None


def summed_fingerprint(summary: dict[str, Any], digest: int | None = None) -> str:
    """Of data in partitions. Without the digest, it is how every such fingerprint begins."""
    sizes = "x".join(str(summary[name]) for name in ("rows", "users", "items"))
    return f"{SUMMED}{sizes}-{'' if digest is None else f'{digest:016x}'}"
