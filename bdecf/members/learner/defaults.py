"""A learner's defaults, which follow the data. Without `deep`, they spend only what pays."""

from typing import Any

import numpy as np

from bdecf.errors import InputError
from bdecf.members.learner.settings import LearnerSettings
from bdecf.members.settings import ObjectiveName
from bdecf.members.shape import THIN_COLUMN, DataShape

Defaults = dict[str, Any]
WIDE_CATALOGUE, SCARCE_COLUMN = 20_000, 4  # at five ratings an item, a width of 32 loses a fifth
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
# Lists for a later visit gain nothing from longer training, and those for the next row little.
FOR_A_REPLAY = {"views": 20, "history": 32, "learning_rate": 0.01}
# The targets that a learner meets grow with this power of those beyond the first number.
ALL_TARGETS, GROWTH, FOR_AN_ITEM, USUAL_VIEWS = 1_200_000, 0.4, 20, 48
LARGE_BATCH = 64  # users
LEAN_ROWS = 1_500_000  # of short rows, that a lean learner reads in all its epochs
FAR_AHEAD = 8  # a horizon, in rows
# A learner that is given any of these has a head, so that the setting has its effect.
OF_THE_HEAD = {
    "head",
    "attention",
    "attention_dropout",
    "skip",
    "loss",
    "head_targets",
    "head_negatives",
}


def defaults_for(learner: LearnerSettings, shape: DataShape, objective: ObjectiveName) -> Defaults:
    defaults = _for_ratings(shape) if objective == "rating" else _for_ranking(learner, shape)
    if defaults.get("encoder") == "row" and "encoder" not in learner.model_fields_set:
        why = "objective=rating" if objective == "rating" else "data without an order in time"
        for name in ("gaps", "blocks"):
            if getattr(learner, name):
                raise InputError(
                    f"{name} needs an encoder that reads order, and {why} gets encoder=row."
                )
    if not (learner.deep or _attends(learner) or "epochs" in learner.model_fields_set):
        defaults |= _most_steps(learner.with_defaults(**defaults), shape, learner.model_fields_set)
    if shape.items > WIDE_CATALOGUE and shape.column_length < SCARCE_COLUMN and not learner.deep:
        # A few ratings cannot fill a long vector, and the items' tables are most of the model.
        defaults["width"] = 32 if shape.column_length >= SCARCE_COLUMN - 1 else 16
    return {"blocks": 1} | defaults if learner.encoder == "attention" else defaults


def _most_steps(learner: LearnerSettings, shape: DataShape, given: set[str]) -> Defaults:
    """Each further row teaches less, so on large data a learner meets a share of the users."""
    for_a_user = min(shape.ratings / shape.users, learner.views if learner.ordered else USUAL_VIEWS)
    targets = learner.epochs * shape.users * for_a_user
    most = max(ALL_TARGETS * (targets / ALL_TARGETS) ** GROWTH, FOR_AN_ITEM * shape.items)
    if targets <= max(most, 2 * ALL_TARGETS):
        return {}
    # So many steps can afford more users each, unless a replay will cut them into short fits.
    users = learner.batch_users
    if shape.period is None and not given & {"batch_users", "max_steps"}:
        users = max(users, LARGE_BATCH)
    return {
        "batch_users": users,
        "max_steps": round(max(most, 2 * ALL_TARGETS) / for_a_user / users),
    }


def _for_ranking(learner: LearnerSettings, shape: DataShape) -> Defaults:
    ordered = learner.ordered if "encoder" in learner.model_fields_set else shape.ordered
    defaults = _with_order(learner, shape) if ordered else _without_order(learner, shape)
    if learner.deep or _attends(learner) or learner.model_fields_set & OF_THE_HEAD:
        return defaults
    short = ordered and shape.period is not None and shape.ratings < SHORT_ROW * shape.users
    return defaults | {"head": "none", "temperature": None if short else 0.1}


def _without_order(learner: LearnerSettings, shape: DataShape) -> Defaults:
    defaults: Defaults = {"encoder": "row", "column": "spectral", "damping": 0.3, "dropout": 0.2}
    thin = shape.column_length < THIN_COLUMN
    if shape.ordered and not learner.deep:  # without columns, it can carry on through a replay
        defaults["column"], thin = "none", False
    if thin:
        defaults |= {"item_ids": False, "item_depth": 1, "learning_rate": 2e-3}
    if learner.deep:
        defaults["epochs"] = 3 if thin else _epochs(shape, 600, 3, 8)
        return defaults | {"views": 8, "history": 256, "negatives": 256, "width": 128}
    # The classical members make these lists, and the learners give the uncertainty.
    defaults |= {"views": 4, "hidden": 64, **_negatives(learner, 512)}
    if thin:
        return defaults | {"epochs": 2, "batch_users": 64, "learning_rate": 4e-3}
    return defaults | {
        "epochs": _epochs(shape, 300, 2, 8),
        "batch_users": 128,
        "learning_rate": 0.01,
    }


def _with_order(learner: LearnerSettings, shape: DataShape) -> Defaults:
    defaults: Defaults = {"epochs": _epochs(shape, 750, 3, 10), "gaps": shape.calendar}
    length = shape.ratings / shape.users
    is_short = length < SHORT_ROW
    if not (learner.deep or _attends(learner)):
        lean: Defaults = {"views": 48, "history": 64, "hidden": 64, "learning_rate": 7e-3}
        if shape.period is not None:
            lean |= FOR_A_REPLAY
            lean |= {"batch_users": 64} if is_short else {"epochs": _epochs(shape, 400, 2, 10)}
        elif is_short:
            return defaults | lean | _for_short_rows(shape) | _negatives(learner, 512)
        else:
            lean["epochs"] = _epochs(shape, 1200, 3, 10)
        if learner.horizon >= FAR_AHEAD:  # its targets must lie within its window
            lean |= {name: 2 * lean[name] for name in ("views", "history")}
        return defaults | lean | _negatives(learner, 1024 if is_short else 256)
    if _attends(learner):
        epochs = int(np.clip(ATTENDED_ROWS / (shape.users * min(length, LONG_HISTORY)), 3, 40))
        defaults |= {"encoder": "attention", "blocks": 1 if is_short else 3, "epochs": epochs}
        defaults |= {} if is_short else FOR_LONG_ROWS
    if is_short:
        defaults |= FOR_SHORT_ROWS | {"epochs": int(np.clip(SHORT_ROWS / shape.ratings, 3, 12))}
    return defaults


def _for_short_rows(shape: DataShape) -> Defaults:
    """A small log affords more passes, which would learn it by heart without dropout."""
    epochs = int(np.clip(round(LEAN_ROWS / shape.ratings), 2, 6))
    if epochs < 4:
        return {"epochs": epochs, "batch_users": 256, "learning_rate": 0.02}
    as_deep = ("width", "dropout", "input_dropout", "weight_decay")
    guards = {name: FOR_SHORT_ROWS[name] for name in as_deep} | {"hidden": 128}
    users = int(np.clip(shape.users // 160, 32, 128))
    return guards | {"epochs": epochs, "batch_users": users, "learning_rate": 0.01}


def _negatives(learner: LearnerSettings, if_shared: int) -> Defaults:
    """A count that is given is for each user, unless they are said to be shared."""
    if learner.shared_negatives or not learner.model_fields_set & {"shared_negatives", "negatives"}:
        return {"shared_negatives": True, "negatives": if_shared}
    return {}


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
