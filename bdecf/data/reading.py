"""From a source to a `Dataset`: first as a raw log, and then with a model's kinds of event."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bdecf.data.dataset import NEW_USER, Dataset
from bdecf.data.events import RATINGS_ONLY, Events
from bdecf.data.public import PUBLIC_SETS, is_public, public_ratings
from bdecf.data.returns import UNKNOWN_RETURN
from bdecf.data.tally import COLUMNS, Removed
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.event_kinds import INPUT, MOST_KINDS, plain_kind, usual_weight
from bdecf.io.reading.columns import HISTORY, RATINGS
from bdecf.io.reading.options import AUTO, DEFAULT_OPTIONS, ReadOptions, Source
from bdecf.io.reading.raw import counted, listed, shown
from bdecf.io.reading.reader import Reader
from bdecf.io.reading.stray_times import Period, Times, possible_period

LEFT_OUT = -2


def read_dataset(
    source: Source, options: ReadOptions = DEFAULT_OPTIONS, events: Events = RATINGS_ONLY
) -> Dataset:
    """Read interactions from a file, a folder of Parquet files, a frame, or a public set's name."""
    return _with_notes(with_kinds(raw_log(open_log(source, options, events)), events).settled())


def read_history(
    source: Source, options: ReadOptions = DEFAULT_OPTIONS, events: Events = RATINGS_ONLY
) -> Dataset:
    """As `read_dataset`, where the user column is optional. Without it, the one user is "new"."""
    reader = Reader(source, HISTORY, for_events(options, events))
    log = raw_log(reader)
    # In a request, a kind that the model lacks is more likely a slip than a new one.
    if events.kinds and (unknown := [x for x in log.events.kinds if x not in events.kinds]):
        raise InputError(
            f"{reader.label} has an unknown kind of event: {listed(unknown)}. The model's kinds "
            f"are {listed(list(events.kinds))}."
        )
    history = _with_notes(with_kinds(log, events).settled())
    reader.notes = history.notes
    reader.log_notes()
    return history


def _with_notes(dataset: Dataset) -> Dataset:
    return replace(dataset, notes=dataset.all_notes(), removed=Removed())


def open_log(
    source: Source,
    options: ReadOptions,
    events: Events,
    period: Callable[[Times], Period] = possible_period,
) -> Reader:
    return Reader(found(source), RATINGS, for_events(options, events), period=period)


def found(source: Source) -> Source:
    """A public set's rows in place of its name."""
    if is_public(source):
        return public_ratings(str(source))
    if isinstance(source, str) and source == Path(source).stem and not os.path.lexists(source):
        raise InputError(
            f"There is no file or public set {source!r}. "
            f"The public sets are {', '.join(PUBLIC_SETS)}."
        )
    return source


def for_events(options: ReadOptions, events: Events) -> ReadOptions:
    wanted = (events.kinds or events.targets) and options.preferred("event") is None
    return options.model_copy(update={"event_column": AUTO}) if wanted else options


def raw_log(reader: Reader) -> Dataset:
    """Every row, in the source's order. Its kinds of event are its own, and each weighs 1."""
    read = reader.interactions()
    users, user_nums = read.users or ([NEW_USER], np.zeros(reader.row_count, np.int32))
    events, kinds = RATINGS_ONLY, None
    if read.kinds is not None:
        names, nums = np.unique([*map(plain_kind, read.kinds[0].to_pylist())], return_inverse=True)
        events, kinds = own_kinds(names.tolist(), reader.label), nums.astype(np.int8)[read.kinds[1]]
    ids = Vocabulary(users), Vocabulary(read.items[0]), user_nums, read.items[1]
    values: dict[str, Any] = {name: getattr(read, name) for name in COLUMNS} | {"kinds": kinds}
    return Dataset(*ids, columns=reader.columns, notes=reader.notes, events=events, **values)


def own_kinds(names: list[str], label: str) -> Events:
    if len(names) > MOST_KINDS:
        raise InputError(
            f"{label} has {len(names):,} kinds of event, over the limit of {MOST_KINDS}: "
            f"{listed(names)}. Choose another column with --event-column, or none."
        )
    return Events(kinds=dict.fromkeys(sorted(names), 1.0))


def with_kinds(log: Dataset, events: Events) -> Dataset:
    """A raw log with the kinds of `events`. One that those lack is read as the nearest of them."""
    if log.kinds is None:
        has_returns = log.weights is not None and (log.weights < 0).any()
        if events.is_against.any() and (has_returns or (events.weights > 0).sum() == 1):
            log = replace(log, kinds=np.full(len(log), events.strongest, np.int8))
        return replace(log, events=events)
    if not events.kinds:
        return replace(log, events=replace(events, kinds=log.events.kinds))
    order, notes = list(events.kinds), list(log.notes)
    numbers = np.array([_nearest(kind, events) for kind in log.events.kinds], np.int8)
    counts = np.bincount(log.kinds, minlength=len(numbers)).tolist()
    for kind, number, count in zip(log.events.kinds, numbers, counts, strict=True):
        if kind not in events.kinds:
            other = {LEFT_OUT: "left out", UNKNOWN_RETURN: "read as returns"}.get(int(number))
            notes.append(
                f"The model has no kind {shown(kind)}, so its {counted(count, 'row')} "
                f"{'is' if count == 1 else 'are'} {other or f'read as {shown(order[number])}'}."
            )
    kinds = numbers[log.kinds]
    log = replace(log, kinds=kinds, events=events, notes=notes)
    return log.take(kinds != LEFT_OUT) if LEFT_OUT in numbers else log


def _nearest(kind: str, events: Events) -> int:
    """A kind's own number, or that of one that means the same, or else the weakest input's."""
    order, usual = list(events.kinds), usual_weight(kind)
    if kind in events.kinds:
        return order.index(kind)
    if usual is not None and usual < 0:
        return UNKNOWN_RETURN
    if alike := [name for name in order if usual is not None and usual_weight(name) == usual]:
        return order.index(alike[0])
    inputs = np.flatnonzero(~events.is_target & (events.weights > 0))
    if usual == 0 or not len(inputs):
        return LEFT_OUT
    return int(inputs[np.abs(events.weights[inputs] - (usual or INPUT)).argmin()])
