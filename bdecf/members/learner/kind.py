"""The kind `bayesian`: its defaults, which follow the data, and the cost of a fit."""

from typing import Any

import numpy as np

from bdecf.errors import InputError
from bdecf.members.kinds import Kind
from bdecf.members.learner.scorer import LearnerScorer
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.learner.trainer import LearnerTrainer
from bdecf.members.settings import ObjectiveName
from bdecf.members.shape import FLOAT, SPARSE_COPY, THIN_COLUMN, Cost, DataShape
from bdecf.nn.encoders import ENCODERS, GAP_BUCKETS

Defaults = dict[str, Any]
SHORT_ROW, LONG_HISTORY = 20, 200
ATTENDED_ROWS, SHORT_ROWS = 38_000_000, 4_000_000  # that a deep learner reads in all its epochs
FOR_LONG_ROWS = {
    "history": LONG_HISTORY,
    "views": LONG_HISTORY,
    "negatives": 256,
    "dropout": 0.15,
    "temperature": 0.08,
}
# Short rows are soon learned by heart. A step needs many of them, which can share their negatives.
FOR_SHORT_ROWS = {
    "history": 50,
    "views": 50,
    "width": 128,
    "batch_users": 256,
    "negatives": 1024,
    "shared_negatives": True,
    "dropout": 0.3,
    "input_dropout": 0.5,
    "weight_decay": 0.3,
}
FLOATS_IN_ATTENTION = 600  # for each pair, whatever the width


def _defaults(learner: LearnerSettings, shape: DataShape, objective: ObjectiveName) -> Defaults:
    defaults = _for_ratings(shape) if objective == "rating" else _for_ranking(learner, shape)
    if defaults.get("encoder") == "row" and "encoder" not in learner.model_fields_set:
        why = "objective=rating" if objective == "rating" else "data without an order in time"
        for name in ("gaps", "blocks"):
            if getattr(learner, name):
                raise InputError(
                    f"{name} needs an encoder that reads order, and {why} gets encoder=row."
                )
    return {"blocks": 1} | defaults if learner.encoder == "attention" else defaults


def _for_ranking(learner: LearnerSettings, shape: DataShape) -> Defaults:
    ordered = learner.ordered if "encoder" in learner.model_fields_set else shape.ordered
    if ordered:
        return _for_order(learner, shape)
    defaults: Defaults = {
        "encoder": "row",
        "column": "spectral",
        "views": 8,
        "history": 256,
        "negatives": 256,
        "damping": 0.3,
        "width": 128,
        "dropout": 0.2,
        "epochs": _epochs(shape, 600, 3, 8),
    }
    if shape.column_length < THIN_COLUMN:
        defaults |= {"item_ids": False, "item_depth": 1, "learning_rate": 2e-3, "epochs": 3}
    return defaults


def _for_order(learner: LearnerSettings, shape: DataShape) -> Defaults:
    defaults: Defaults = {"epochs": _epochs(shape, 750, 3, 10), "gaps": shape.calendar}
    length = shape.ratings / shape.users
    is_short = length < SHORT_ROW
    if _attends(learner):
        epochs = int(np.clip(ATTENDED_ROWS / (shape.users * min(length, LONG_HISTORY)), 3, 40))
        defaults |= {"encoder": "attention", "blocks": 1 if is_short else 3, "epochs": epochs}
        defaults |= {} if is_short else FOR_LONG_ROWS
    if is_short and (learner.deep or _attends(learner)):
        defaults |= FOR_SHORT_ROWS | {"epochs": int(np.clip(SHORT_ROWS / shape.ratings, 3, 12))}
    return defaults


def _attends(learner: LearnerSettings) -> bool:
    given = learner.model_fields_set
    if "encoder" in given:
        return learner.encoder == "attention"
    return learner.blocks > 0 if "blocks" in given else learner.deep


def _for_ratings(shape: DataShape) -> Defaults:
    return {"encoder": "row", "views": 4, "history": 256, "epochs": _epochs(shape, 750, 3, 8)}


def _epochs(shape: DataShape, steps: int, fewest: int, most: int) -> int:
    """Enough passes for about this many steps of 32 users."""
    return int(np.clip(round(steps * 32 / shape.users), fewest, most))


def _cost(learner: LearnerSettings, shape: DataShape) -> Cost:
    width, hidden, users = learner.width, learner.hidden, min(learner.batch_users, shape.users)
    steps = min(learner.epochs * shape.users / users, learner.max_steps or float("inf"))
    channels = ENCODERS[learner.encoder].channels(learner.half_lives)
    reading = channels * width * (learner.history + hidden) + 2 * learner.depth * hidden**2
    reading += learner.blocks * width * (4 * width + 2 * learner.history)
    view = reading + width * (learner.negatives + learner.history)
    touched = min(shape.items, users * (learner.history + learner.negatives))
    work = 10 * steps * (users * learner.views * view + 4 * touched * width**2)

    tables = FLOAT * width * (10 * shape.items + shape.users)
    floats_in_view = channels * width + (2 + 4 * learner.depth) * hidden + 6 * learner.history
    batch = 3 * FLOAT * users * learner.views * (floats_in_view + 3 * learner.negatives)
    pairs = learner.head_targets * (1 + learner.head_negatives)
    head = pairs * (8 * width + FLOATS_IN_ATTENTION) + 3 * learner.head_targets * learner.negatives
    embedded = 3 * width * (learner.history + learner.negatives)
    fades = channels * learner.history * min(learner.views, learner.history)
    attention = learner.blocks * learner.history * (16 * width + 4 * learner.history)
    batch += FLOAT * users * (head + embedded + fades + attention)
    tables += 4 * FLOAT * width * learner.item_depth * touched
    copies = 4 * SPARSE_COPY * shape.ratings * (learner.column == "full")
    copies += 4 * SPARSE_COPY * shape.ratings * (learner.resample == "bootstrap")
    weights = FLOAT * (channels * width * hidden + 2 * learner.depth * hidden**2 + 4 * width**2)
    weights += FLOAT * (2 * learner.item_depth + 16 * (learner.attention == "batch")) * width**2
    weights += 4 * FLOAT * learner.blocks * width**2
    weights += 3 * FLOAT * hidden * (GAP_BUCKETS + hidden * (learner.encoder == "recurrent"))
    parts = {"width": tables, "batch_users": batch, "hidden": 4 * weights, "column": copies}
    stored = 3 * FLOAT * width * shape.items + weights
    return Cost(work, sum(parts.values()), stored, max(parts, key=parts.__getitem__))


def _note(learner: LearnerSettings, shape: DataShape) -> str | None:
    if learner.deep and not learner.ordered:
        return "reads no order, so it is trained as it would be without `deep`."
    return None


def _carries_on(learner: LearnerSettings) -> bool:
    """A state holds the items' vectors, and these are the whole item tower only in this case."""
    return learner.column == "none" and learner.item_ids and not learner.item_depth


KIND = Kind(
    LearnerSettings,
    LearnerTrainer,
    LearnerScorer,
    defaults=_defaults,
    cost=_cost,
    note=_note,
    carries_on=_carries_on,
    reads_ratings=True,
    predicts_ratings=True,
)
