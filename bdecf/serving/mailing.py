"""`users-for`: the users who are most likely to take an item.

A list's probabilities are for one visit. How many a user will make within a horizon is forecast by
a Poisson regression on how lately and how often they came, which is fitted to the data's last one.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from bdecf.data.interactions import Interactions
from bdecf.data.timeline import last_times, visit_starts
from bdecf.members.regression import regression
from bdecf.serving.known import Known

HALF_LIVES = (1, 4, 16)  # in horizons
FEWEST_RETURNS, FITTED_ROWS = 20, 2_000_000
FIGURES = ("score", "uncertainty", "visit_probability")


def likeliest_users(known: Known, lists: Iterable[pa.Table], count: int) -> pa.Table:
    """From every user's list of the items in question. No more than a few batches are held."""
    weights, best, waiting = _visit_weights(known), [], 0
    for table in lists:
        ids, visits = table["user"].combine_chunks(), np.ones(len(table), np.float32)
        if weights is not None and known.timeline is not None and len(table):
            found = known.among(ids)
            rows = found.rows.select(found.users.nums(ids)).compact()
            visits = np.exp(_habits(known, rows, known.timeline.end) @ weights).astype(np.float32)
        frame = table.select(["item", "user", *FIGURES]).to_pandas()
        best.append(frame.assign(expected_visits=visits))
        if (waiting := waiting + len(frame)) > 100_000:
            best, waiting = [_best(known, best, count)], 0
    frame = _best(known, best, count)
    frame.insert(1, "rank", frame.groupby("item").cumcount() + 1)
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    for name in ("item", "user"):
        table = table.set_column(
            table.column_names.index(name), name, table[name].cast(pa.string())
        )
    return table


def _best(known: Known, frames: list[pd.DataFrame], count: int) -> pd.DataFrame:
    frame = pd.concat(frames, ignore_index=True)
    keys = frame["visit_probability"] * frame["expected_visits"] if known.ranks else frame["score"]
    ordered = frame.assign(key=-keys).sort_values(["item", "key", "user"]).drop(columns="key")
    return ordered.groupby("item").head(count)


def _visit_weights(known: Known) -> np.ndarray | None:
    """None without a replay's horizon, or with too few users who came back."""
    if known.timeline is None or known.timeline.horizon is None:
        return None
    rows = known.rows.select(slice(None, None, 1 + len(known.rows) // FITTED_ROWS)).compact()
    assert rows.times is not None
    before = rows.keep(rows.times <= (cut := known.timeline.end - known.timeline.horizon))
    users = np.flatnonzero(before.lengths)
    is_later = visit_starts(rows) & (rows.times > cut)
    visits = np.bincount(rows.entries()[0], is_later, rows.n_users)[users]
    if np.count_nonzero(visits) < FEWEST_RETURNS:
        return None
    return regression("poisson", _habits(known, before.select(users).compact(), cut), visits)


def _habits(known: Known, rows: Interactions, now: float) -> np.ndarray:
    """(users, any), from compact rows."""
    assert known.timeline and known.timeline.horizon and rows.times is not None
    horizon, starts = known.timeline.horizon, visit_starts(rows)
    users, ages = rows.entries()[0][starts], (now - rows.times[starts]).clip(0) / horizon
    visits = (np.bincount(users, np.exp2(-ages / life), rows.n_users) for life in HALF_LIVES)
    away = np.nan_to_num(now - last_times(rows)).clip(0) / horizon
    return np.column_stack([np.ones(rows.n_users), np.log1p(away), *map(np.log1p, visits)])
