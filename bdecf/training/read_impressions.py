"""The impressions' part of the read stage: where they come from, and which count."""

import hashlib
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bdecf.config.durations import parse_duration
from bdecf.config.run import Config
from bdecf.data.dataset import Dataset
from bdecf.data.impressions import TOTALS, Totals, continues, pairs_of, totals_of, with_clicks
from bdecf.data.splits import Holdout
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.event_kinds import usual_weight
from bdecf.io.live_store import NO_IMPRESSIONS, is_live_store, open_store
from bdecf.io.reading.impressions import read_shown
from bdecf.io.reading.options import ReadOptions
from bdecf.io.reading.raw import counted, shown
from bdecf.members.learner.tower import part_of
from bdecf.training.sources import Sources

if TYPE_CHECKING:
    from bdecf.training.read import Inputs


def given_impressions(
    sources: Sources, options: ReadOptions, config: Config, log: Dataset, notes: list[str]
) -> pd.DataFrame | None:
    """With user and item, and any of rank, click and time.

    They are those of `--impressions`, or else of the store that is read, or else of the raw `log`.
    """
    source = sources.impressions
    if config.objective != "ranking":
        if source is not None:
            raise InputError("--impressions is for ranking, and not for objective=rating.")
        return None
    if source is None and is_live_store(sources.ratings):
        source = sources.ratings
    if source is None:
        return _in_the_log(log)
    if not is_live_store(source):
        return read_shown(source, options, notes)
    store = open_store(source)
    if len(found := store.impressions(with_requests=False)):
        return found.assign(user=found["user"].fillna(""))
    if sources.impressions is not None:
        raise InputError(f"{store.path} {NO_IMPRESSIONS}")
    return None


def _in_the_log(log: Dataset) -> pd.DataFrame | None:
    kinds = log.events.kinds.items()
    wanted = [n for n, (kind, weight) in enumerate(kinds) if weight == usual_weight(kind) == 0]
    if not wanted or log.kinds is None or not len(rows := log.take(np.isin(log.kinds, wanted))):
        return None
    ids = {"user": rows.users.take(rows.user_nums), "item": rows.items.take(rows.item_nums)}
    times = {} if rows.times is None else {"time": rows.times}
    return pd.DataFrame({role: x.to_pandas() for role, x in ids.items()} | times)


def digest_of(sources: Sources, impressions: pd.DataFrame | None) -> str:
    """To end a fingerprint. A store has none, since it grows while a run waits to be resumed."""
    if impressions is None or any(map(is_live_store, sources.inputs)):
        return ""
    hashes = np.sort(pd.util.hash_pandas_object(impressions, index=False))
    return f"~{hashlib.sha256(hashes.data).hexdigest()[:16]}"


def with_impressions(
    inputs: "Inputs", impressions: pd.DataFrame | None, cut: int | None, own: Holdout | None
) -> "Inputs":
    """Less any that tell of the test's rows: of the user's `own` split, or of the default one."""
    config, train, notes = inputs.config, inputs.train, inputs.summary["notes"]
    stored = part_of(inputs.earlier.ensemble.arrays, TOTALS) if inputs.earlier else {}
    earlier = Totals(**stored) if stored else None
    if impressions is None:
        return replace(inputs, impressions=earlier)
    found = _numbered(impressions, inputs.users, inputs.items, notes)
    if cut is not None and "time" in found:
        found = found[found["time"] < cut]
    if inputs.test is not None:
        hidden = own.hidden if own else inputs.rows.without(np.sort(train.keys()))
        found = found[~np.isin(pairs_of(found), hidden.pair_keys())]
    if "click" not in found:  # of others, such as those beyond the sample, no row is at hand
        found = with_clicks(found[found["user"] >= 0], train.liked(config.min_rating))
    besides = ", in place of the earlier run's" if earlier else ""
    adds = earlier is not None and continues(found, earlier)
    if earlier and adds:
        found, besides = found[found["time"] > earlier.span[1]], ", after the earlier run's"
    clicks = counted(int(found["click"].sum()), "click")
    notes.append(
        f"Exploring learns from {counted(len(found), 'impression')} with {clicks}{besides}."
    )
    if not len(found):
        return replace(inputs, impressions=earlier)
    horizon = parse_duration(config.horizon) if config.horizon else None
    totals = totals_of(found, horizon, len(inputs.items), earlier if adds else None)
    return replace(inputs, impressions=totals)


def _numbered(
    impressions: pd.DataFrame, users: Vocabulary, items: Vocabulary, notes: list[str]
) -> pd.DataFrame:
    """Less those of items outside the catalogue. An unknown user is −1."""
    found = impressions.assign(
        user=users.nums(impressions["user"]), item=items.nums(impressions["item"])
    )
    if (is_unknown := found["item"] < 0).any():
        example = shown(impressions["item"][is_unknown].iloc[0])
        if is_unknown.all():
            raise InputError(f"The data has none of the impressions' items, such as {example}.")
        left = counted(int(is_unknown.sum()), "impression")
        notes.append(f"Left out {left} of items that the data lacks, such as {example}.")
    return found[~is_unknown]
