"""The stack's examples from a replay, which a run keeps so that a refresh can add to them."""

import logging
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load

from bdecf.config.run import Config
from bdecf.data.periods import FEWEST_PERIODS
from bdecf.data.seeds import hash_ids
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.files import replacing, save_arrays
from bdecf.io.mirror import origin
from bdecf.members.learner.tower import part_of
from bdecf.model.ensemble import Ensemble
from bdecf.model.examples import Examples
from bdecf.model.stack import LATER_STACK, NEXT_STACK

Records = dict[str, Examples]  # by the name of the stack that learns from them, oldest first
RECORDS = "records.safetensors"
# Of the stored examples. A stack that has learned from them all would only lose by fewer.
LEAST_KEPT = 0.5
log = logging.getLogger("bdecf")


class Erased(NamedTuple):
    """What a refresh's data lacks. An example goes with any row of its user's history."""

    users: np.ndarray  # those who lost a row
    rows: int


NOTHING = Erased(np.empty(0, int), 0)


def joined(parts: list[Records]) -> Records:
    """A stack that has no example is left out."""
    found = {
        name: [x[name] for x in parts if len(x.get(name, ()))] for name in (NEXT_STACK, LATER_STACK)
    }
    # On a small catalogue, examples have more candidates once it has grown.
    return {name: Examples.join(_as_wide(own)) for name, own in found.items() if own}


def latest(records: Records, config: Config) -> Records:
    """No more than one run can make, however often it is refreshed."""
    stack = config.stack
    following = 2 * (stack.max_rows + stack.newcomers)  # with those that have cold items
    most = {
        NEXT_STACK: following,
        LATER_STACK: max(stack.periods, FEWEST_PERIODS) * stack.timed,
    }
    return {name: own.select(slice(-most[name], None)) for name, own in records.items()}


def write_records(run: Path, records: Records, ensemble: Ensemble, users: Vocabulary) -> None:
    """With no id: a user is known by a hash, so that their examples can be erased with them."""
    arrays, hashes = {"centre": ensemble.arrays["stack.centre"]}, hash_ids(users, 0)
    for name, examples in records.items():
        own = vars(examples) | {"users": hashes[examples.users]}
        arrays |= {f"{name}.{key}": x for key, x in own.items() if key != "items"}
    with replacing(run / RECORDS) as partial:
        save_arrays(arrays, partial)


def read_records(
    run: Path, ensemble: Ensemble, users: Vocabulary, erased: Erased = NOTHING
) -> Records | None:
    """Those of these users. None if this ensemble learned from others, or if most must go."""
    if not (path := origin(run) / RECORDS).is_file():
        return None
    try:
        arrays = load(path.read_bytes())
    except SafetensorError:
        raise InputError(f"{path} is damaged. Delete it, and the refresh does without.") from None
    if not np.array_equal(arrays.get("centre", ()), ensemble.arrays["stack.centre"]):
        return None
    records, hashes, stored = {}, pd.Index(hash_ids(users, 0)), 0
    for name in (NEXT_STACK, LATER_STACK):
        if own := part_of(arrays, name):
            nums, items = hashes.get_indexer(own["users"]), np.zeros(own["weights"].shape, np.int32)
            own["rows_before"] = (own["rows_before"] - erased.rows).clip(0)
            examples = Examples(**own | {"users": nums, "items": items})
            kept, stored = (nums >= 0) & ~np.isin(nums, erased.users), stored + len(nums)
            records[name] = examples.select(kept).marked(reported=False)
    if sum(map(len, records.values())) < LEAST_KEPT * stored:
        log.info("Most of the earlier run's records tell of rows that are gone, so none is used.")
        return None
    return records


def _as_wide(parts: list[Examples]) -> list[Examples]:
    width = max(part.weights.shape[1] for part in parts)

    def widened(part: Examples) -> Examples:
        if not (missing := width - part.weights.shape[1]):
            return part
        names = ("items", "weights", "features", "outcomes", "retrieved")
        own = {x.name: getattr(part, x.name) for x in fields(part) if x.name in names}
        padding = ((0, 0), (0, missing), (0, 0))
        return replace(part, **{name: np.pad(x, padding[: x.ndim]) for name, x in own.items()})

    return list(map(widened, parts))
