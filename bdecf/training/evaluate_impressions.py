"""`evaluate --impressions`: asking a model what it would have shown, and estimating its clicks."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bdecf.data.keys import pair_keys
from bdecf.errors import InputError
from bdecf.evaluation.off_policy import estimate, named
from bdecf.io.ids import as_ids
from bdecf.io.live_store import NO_IMPRESSIONS, LiveStore, is_live_store, open_store
from bdecf.io.reading.impressions import read_impressions
from bdecf.io.reading.options import ReadOptions, Source
from bdecf.io.reading.raw import counted, shown
from bdecf.model.folders import open_engine
from bdecf.serving.arguments import reading
from bdecf.serving.engine import Engine
from bdecf.serving.known import Known
from bdecf.serving.lists import lists_frame
from bdecf.serving.request import read_request

MOST_LEARNED = 0.05  # of the clicked pairs
LISTED = ["user", "asked", "rank", "item"]


def evaluate_impressions(
    run: Path, against: Path | None, source: Source, k: int | None, options: ReadOptions
) -> dict[str, Any]:
    """A log's `asked` is, as JSON, what each request held besides its user."""
    engines, notes = [open_engine(x) for x in (run, against) if x is not None], list[str]()
    models = [engine.known for engine in engines]
    if is_served := is_live_store(source):
        log = _from_a_server(open_store(source), models, notes)
    else:
        columns = [name for known in models for name in known.context_columns]
        log = read_impressions(source, reading(models[0], options), columns)
    if k is not None and not len(log := log[log["rank"] <= k]):
        raise InputError(f"The log has no impression in the first {counted(k, 'slot')}.")
    notes += [note for known in models for note in _doubts(log, known)]

    lists = [(_as_served if is_served else _as_recommended)(log, engine) for engine in engines]
    logs = [_beside(log, own) for own in lists]
    if not (is_listed := np.all([x["own"].notna() for x in logs], 0)).any():
        raise InputError("The log has no impression in a slot that the model would fill.")
    if left := int((~is_listed).sum()):
        notes.append(
            f"Left out {counted(left, 'impression')} of slots that a model would leave empty, or "
            "of requests that it would refuse."
        )
    groups = _groups(log[is_listed])
    (own, first), *others = (estimate(x[is_listed].assign(group=groups)) for x in logs)
    figures = {"impressions": own, "notes": notes}
    for theirs, second in others:
        difference = named(first.less(second)) if first and second else None
        figures["against"] = {"impressions": theirs, "difference": difference}
    return figures


def _from_a_server(store: LiveStore, models: list[Known], notes: list[str]) -> pd.DataFrame:
    if not len(log := store.impressions()):
        raise InputError(f"{store.path} {NO_IMPRESSIONS}")
    is_later = log["time"] > max(known.timeline.end if known.timeline else 0 for known in models)
    if not is_later.any():
        raise InputError("All impressions came before the end of a model's data, so it knows them.")
    if learned := int((~is_later).sum()):
        notes.append(f"Left out {counted(learned, 'impression')} from before a model's data ends.")
    if store.last_event or any(store.cells(0)):
        notes.append(
            "The model is asked without the live events and the posted stock, which the server's "
            "lists reflected."
        )
    greedy = {text: json.dumps(json.loads(text) | {"explore": 0}) for text in log["body"].unique()}
    return log.assign(asked=log["body"].map(greedy), user=log["user"].fillna(""))[is_later]


def _as_served(log: pd.DataFrame, engine: Engine) -> list[tuple[Any, ...]]:
    from bdecf.server import answers, bodies

    rows = []
    for user, asked in log[["user", "asked"]].drop_duplicates().itertuples(index=False):
        with suppress(InputError):
            reply = answers.answer(answers.recommend, engine, bodies.Recommend(**json.loads(asked)))
            rows += [(user, asked, row["rank"], row["item"]) for row in reply["items"]]
    return rows


def _as_recommended(log: pd.DataFrame, engine: Engine) -> list[tuple[Any, ...]]:
    known, rows = engine.known, list[tuple[Any, ...]]()
    for asked, own in log.groupby("asked"):
        context = {x: y for x, y in json.loads(asked).items() if x in known.context_columns}
        request = read_request(known, own["user"].unique(), int(own["rank"].max()), context=context)
        lists = lists_frame(engine.lists(*request), known, "text").assign(asked=asked)
        rows += lists[LISTED].itertuples(index=False)
    return rows


def _beside(log: pd.DataFrame, rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    """With the columns that `estimate` needs of the model's lists."""
    lists = pd.DataFrame(rows, columns=LISTED).astype(log[LISTED].dtypes)
    log = log.merge(lists.rename(columns={"item": "own"}), "left", ["user", "asked", "rank"])
    return log.merge(lists.rename(columns={"rank": "own_rank"}), "left", ["user", "asked", "item"])


def _groups(log: pd.DataFrame) -> np.ndarray:
    """One user's clicks are alike. Each anonymous request, or else row, stands alone."""
    users, ids = pd.factorize(log["user"])
    others = pd.factorize(log["request"])[0] if "request" in log else np.arange(len(log))
    return pd.factorize(np.where(log["user"] == "", len(ids) + others, users))[0]


def _doubts(log: pd.DataFrame, known: Known) -> Iterator[str]:
    found, model = known.among(ids := as_ids(log["user"])), f"The model {known.model_id}"
    users, items = found.users.nums(ids), known.items.nums(log["item"])
    if (items < 0).all():
        raise InputError(
            f"{model} knows none of the log's items, such as {shown(log['item'].iloc[0])}."
        )
    if (is_unknown := (users < 0) & (log["user"] != "")).any():
        yield (
            f"{model} does not know the users of {is_unknown.mean():.0%} of the impressions, such "
            f"as {shown(log['user'][is_unknown].iloc[0])}, and gives them what is trending."
        )
    clicked = pair_keys(users, items)[log["click"] > 0]
    share = np.isin(clicked, found.rows.unlistable().pair_keys()).sum() / max(1, len(clicked))
    if share > MOST_LEARNED:
        yield (
            f"{model} already has {share:.0%} of the clicked pairs, and so no longer lists them. "
            "Judge it on impressions that came after its data."
        )
