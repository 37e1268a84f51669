"""`evaluate --impressions`: asking a model what it would have shown, and estimating its clicks."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bdecf.data.keys import pair_keys
from bdecf.errors import InputError
from bdecf.evaluation.off_policy import estimate, named
from bdecf.io.ids import as_ids
from bdecf.io.live_store import LiveStore, is_live_store
from bdecf.io.reading.impressions import read_impressions
from bdecf.io.reading.options import ReadOptions, Source
from bdecf.model.answers import Tables
from bdecf.model.folders import open_engine
from bdecf.serving.arguments import reading
from bdecf.serving.engine import Engine
from bdecf.serving.lists import lists_frame

FEWEST_USERS = 50  # for users to be the independent groups, and not rows
MOST_LEARNED = 0.5  # of the clicked pairs


def evaluate_impressions(
    run: Path, against: Path | None, source: Source, k: int | None, options: ReadOptions
) -> dict[str, Any]:
    engines = [open_engine(folder) for folder in (run, against) if folder is not None]
    if is_live_store(source):
        log = _from_a_server(LiveStore(Path(str(source)).expanduser()))
    else:
        log = read_impressions(source, reading(engines[0].known, options))
        log["asked"] = log["user"]
    log = log if k is None else log[log["rank"] <= k]
    logs = [_with_own_lists(log, engine) for engine in engines]
    if not (is_listed := np.all([x["own"].notna() for x in logs], 0)).any():
        raise InputError("The log has no impression in a slot that the model would fill.")
    notes = [note for engine in engines if (note := _note_if_learned(log, engine))]
    groups = _groups(log[is_listed])
    (own, first), *others = (estimate(x[is_listed].assign(group=groups)) for x in logs)
    figures = {"impressions": own, "notes": notes}
    for theirs, second in others:
        difference = named(first.less(second)) if first and second else None
        figures["against"] = {"impressions": theirs, "difference": difference}
    return figures


def _from_a_server(store: LiveStore) -> pd.DataFrame:
    """`asked` is each request's body, less what makes it explore."""
    if not len(log := store.impressions()):
        raise InputError(f"{store.path} has no impressions. Start the server with --impressions.")
    bodies = {
        text: json.dumps(json.loads(text) | {"explore": 0, "seed": None, "thompson": None})
        for text in log["body"].unique()
    }
    return log.assign(asked=log["body"].map(bodies), user=log["user"].fillna(""))


def _with_own_lists(log: pd.DataFrame, engine: Engine) -> pd.DataFrame:
    asked = log["asked"].unique().tolist()
    if "body" in log:
        lists = pd.concat([_answer(engine, body) for body in asked])
    else:
        requests = Tables(engine).requests(asked, int(log["rank"].max()))[1]
        batches = (lists for request in requests for lists in engine.lists(*request))
        lists = lists_frame(batches, engine.known, "text").rename(columns={"user": "asked"})
    lists = lists[["asked", "rank", "item"]]
    log = log.merge(lists.rename(columns={"item": "own"}), "left", ["asked", "rank"])
    return log.merge(lists.rename(columns={"rank": "own_rank"}), "left", ["asked", "item"])


def _answer(engine: Engine, body: str) -> pd.DataFrame:
    from bdecf.server import answers, bodies

    rows = answers.answer(answers.recommend, engine, bodies.Recommend.model_validate_json(body))
    return pd.DataFrame(rows["items"], columns=["rank", "item"]).assign(asked=body)


def _groups(log: pd.DataFrame) -> np.ndarray:
    """One user's clicks are alike. Each anonymous row, or request, stands alone."""
    users, ids = pd.factorize(log["user"])
    others = pd.factorize(log["request"])[0] if "request" in log else np.arange(len(log))
    is_alone = (log["user"] == "").to_numpy() | (len(ids) < FEWEST_USERS)
    return pd.factorize(np.where(is_alone, len(ids) + others, users))[0]


def _note_if_learned(log: pd.DataFrame, engine: Engine) -> str | None:
    known, clicked = engine.known, log[log["click"] > 0]
    found = known.among(ids := as_ids(clicked["user"]))
    pairs = pair_keys(found.users.nums(ids), known.items.nums(clicked["item"]))
    if known.events.repeats or not len(pairs):
        return None
    if (share := np.isin(pairs, found.rows.pair_keys()).mean()) <= MOST_LEARNED:
        return None
    return (
        f"The model {known.model_id} already has {share:.0%} of the clicked pairs, and so no "
        "longer lists them. Judge it on impressions that came after its data."
    )
