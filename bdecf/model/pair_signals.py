"""What counting says of a user, and of their own items, for a model that has `ItemSignals`.

Lengths of time are in horizons. Shapes: B users, C items for each.
"""

import numpy as np

from bdecf.data.interactions import Interactions
from bdecf.data.own_items import OwnItems
from bdecf.data.relevance import row_weights
from bdecf.data.timeline import Timeline, last_times, visit_starts
from bdecf.model.item_signals import SIGNALS, ItemSignals, log_periods, period_sizes

# A user's mean of each of these over their history is read too, and each item's distance from it.
TASTES = [SIGNALS.index(name) for name in ("age", "share inf", "quality")]
HABITS = 2 * len(TASTES) + 4
OWN_HALF_LIVES, OTHER_HALF_LIVES = (1, 3, 10, 40), (1 / 16, 1)
RHYTHM = len(OWN_HALF_LIVES) + len(OTHER_HALF_LIVES) + 3


class History:
    """Of a batch of users' compact rows, as seen from the (B,) times `now`."""

    def __init__(
        self, rows: Interactions, now: np.ndarray, signals: ItemSignals, timeline: Timeline
    ) -> None:
        assert timeline.horizon
        self.rows, self.signals, self.horizon = rows, signals, timeline.horizon
        self.users = users = rows.entries()[0]
        # A history without times is taken to be of this moment.
        times = now[users] if rows.times is None else rows.times
        self.ages = np.maximum(now[users] - times, 0) / self.horizon
        self.last = now if rows.times is None else np.fmin(last_times(rows), now)

        places = signals.places(rows.items)
        values = signals.values[places[:, None], TASTES].T
        values[0] = log_periods(times - signals.born[places], self.horizon)
        self.tastes = np.array([self._total(x) for x in values], "f4") / rows.lengths.clip(1)
        visits = self._total(visit_starts(rows)) if rows.times is not None else rows.lengths > 0
        away = log_periods(now - self.last, self.horizon)
        self.traits = np.log1p(visits), np.log1p(self._total(np.exp2(-self.ages / 4))), away

    def habits(self, items: np.ndarray, described: np.ndarray) -> list[np.ndarray]:
        """`HABITS` planes, from the items' (SIGNALS, B, C)."""
        tastes, has_rows = self.tastes[..., None], self.rows.lengths[:, None] > 0
        is_news = self.signals.born[self.signals.places(items)] > self.last[:, None]
        traits = (x[:, None] for x in self.traits)
        return [*tastes, *(described[TASTES] - tastes) * has_rows, *traits, is_news]

    def rhythm(self, own: OwnItems) -> np.ndarray:
        """(pairs, RHYTHM), all of them 0 or more. In order:

        - the item's share of the user's periods, at each half-life;
        - its faded count among the events that are no target;
        - the time since its latest row, that over its usual gap, and the time that its rows span.
        """
        rows, ages, pairs = self.rows, self.ages, own.pair_of
        success, liked = rows.is_success(None), rows.is_liked(None)
        success = np.ones(len(ages), bool) if success is None else success
        other = ~success if liked is None else liked & ~success
        sizes = period_sizes(self.users, ages.astype(int), success)
        worth, columns = success * row_weights(sizes), []

        def total(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(pairs, values, len(own.items))

        for life in OWN_HALF_LIVES:
            faded = worth * np.exp2(-ages / life)
            periods = self._total(faded / sizes.clip(1))[own.users]
            columns.append(np.log1p(50 * total(faded) / (periods + 0.2)))
        columns += [np.log1p(4 * total(other * np.exp2(-ages / x))) for x in OTHER_HALF_LIVES]
        idle, oldest = ages[own.latest], np.zeros(len(own.items))
        np.maximum.at(oldest, pairs, ages)
        due = idle * (total(None) - 1) / (oldest - idle + 1 / 7)
        return np.stack([*columns, *np.log1p([idle, due, oldest - idle])], 1, dtype=np.float32)

    def _total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.users, values, self.rows.n_users)
