"""A model's counts of items, carried on through events as they come. Nothing is trained.

Only totals for each item are held, so memory does not grow with the events.
"""

from dataclasses import replace

import numpy as np

from bdecf.data.clock import fades
from bdecf.data.interactions import Interactions
from bdecf.data.items import updated_columns
from bdecf.data.seeds import hash_ids
from bdecf.data.vocabulary import Vocabulary
from bdecf.io.live_store import Event
from bdecf.model.engine import ModelEngine
from bdecf.model.item_signals import (
    HALF_LIVES,
    RETURNING,
    RISES,
    SHARES,
    SIGNALS,
    SMOOTHING,
    SOON,
    ItemSignals,
    log_periods,
    log_shares,
)
from bdecf.model.live_events import as_rows
from bdecf.model.model import Model

MOST_NEW_ITEMS = 100_000
FEWEST_USERS = 3  # before an item that the model lacks is listed, since an id may be a slip
USUAL_WORTH = 0.5  # of a returning user's row, whose period is not over
LIVES = np.array([*HALF_LIVES, *HALF_LIVES[RETURNING]])
AGE, IDLE, FIRST_RISE = (SIGNALS.index(name) for name in ("age", "idle", RISES[0]))


class LiveTrend:
    def __init__(self, engine: ModelEngine) -> None:
        """For a model that has `ItemSignals`. Its arrays get one more item, as theirs have."""
        self.base, self.known, members = engine.model, engine.known, engine.model.ensemble.members
        assert members.signals is not None and members.timeline is not None
        self.timeline, self.items, self.n_events = members.timeline, self.base.items, 0
        places = np.append(members.signals.places(np.arange(members.n_items)), -1)
        self.table, self.born = members.signals.values[places], members.signals.born[places]
        # The share of an item without rows gives the total, and so every item's count.
        shares = self.table[:, : len(SHARES)].astype(float)
        self.faded = SMOOTHING * np.expm1(shares - shares[-1]).clip(0)
        self.idle = (np.exp(self.table[:, IDLE], dtype=float) - SOON).clip(0)
        self.takers = np.zeros(len(places), np.uint64)  # a bit for each hash of a user
        self.counts, self.end = np.zeros(len(places), np.int64), self.timeline.end

    def add(self, events: list[Event]) -> None:
        self._grow([event.item for event in events])
        users = Vocabulary(list({event.user for event in events}))
        known = replace(self.known, items=self.items)
        if (log := as_rows(events, users, known)) is None or not len(log) or log.times is None:
            return
        arrays = log.arrays | {"starts": np.array([0]), "stops": np.array([len(log)])}
        rows = Interactions.from_arrays(arrays | {"items": log.item_nums}, 0, log.events)
        liked, success = (
            np.ones(len(log), bool) if mask is None else mask
            for mask in (rows.is_liked(known.min_rating), rows.is_success(known.min_rating))
        )
        is_known = known.among(users.ids).users.nums(users.ids)[log.user_nums] >= 0
        weights = np.where(
            np.arange(len(LIVES)) < len(HALF_LIVES),
            liked[:, None],
            USUAL_WORTH * (success & is_known)[:, None],
        )
        assert self.timeline.period_rows and self.timeline.horizon
        ages = np.arange(len(log), -1, -1) / self.timeline.period_rows
        self.faded *= fades(ages[:1], LIVES)
        np.add.at(self.faded, log.item_nums, weights * fades(ages[1:], LIVES))
        self.idle += ages[0]
        self.idle[log.item_nums] = ages[1:]
        # Time runs no faster than the events can show, or one late date would age every item.
        self.n_events += len(log)
        most = self.timeline.horizon * (1 + self.n_events / self.timeline.period_rows)
        self.end = int(np.clip(log.times.max(), self.end, self.timeline.end + most))
        is_unborn = np.append(self._item_counts(0), 0) == 0
        self.born[is_unborn] = self.end
        firsts = is_unborn[log.item_nums]
        np.minimum.at(self.born, log.item_nums[firsts], log.times[firsts].clip(self.timeline.end))
        self.counts += np.bincount(log.item_nums[liked], minlength=len(self.counts))
        takers = hash_ids(users, 0)[log.user_nums[liked]]
        np.bitwise_or.at(self.takers, log.item_nums[liked], np.uint64(1) << takers % np.uint64(64))

    def model(self) -> Model:
        base, table, added = self.base, self.table.copy(), len(self.items) - len(self.base.items)
        assert self.timeline.horizon
        table[:, : len(SHARES)], rises = (x.T for x in log_shares(self.faded))
        table[:, FIRST_RISE : FIRST_RISE + len(RISES)] = rises
        table[:, AGE] = log_periods(self.end - self.born, self.timeline.horizon)
        table[:, IDLE] = np.log(self.idle + SOON)
        members = base.ensemble.members.recounted(
            item_counts=self._item_counts(FEWEST_USERS),
            timeline=replace(self.timeline, end=self.end),
            signals=ItemSignals(table, self.born.copy()),
        )
        titles = base.titles and updated_columns({"": base.titles}, None, self.items)[""]
        return replace(
            base,
            ensemble=replace(base.ensemble, members=members),
            items=self.items,
            rows=replace(base.rows, n_items=len(self.items)),
            baseline=np.pad(base.baseline, (0, added)),
            titles=titles,
        )

    def _item_counts(self, fewest: int) -> np.ndarray:
        stored = self.base.ensemble.members.item_counts
        stored, live = np.pad(stored, (0, len(self.items) - len(stored))), self.counts[:-1]
        return stored + live * ((stored > 0) | (np.bitwise_count(self.takers[:-1]) >= fewest))

    def _grow(self, ids: list[str]) -> None:
        room = len(self.base.items) + MOST_NEW_ITEMS - len(self.items)
        distinct = list(dict.fromkeys(ids))
        nums = self.items.nums(distinct)
        if new := [id_ for id_, num in zip(distinct, nums, strict=True) if num < 0][:room]:
            self.items = self.items.extended(new)
            places = np.minimum(np.arange(len(self.items) + 1), len(self.born) - 1)
            for name in ("table", "born", "faded", "idle", "counts", "takers"):
                setattr(self, name, getattr(self, name)[places])
