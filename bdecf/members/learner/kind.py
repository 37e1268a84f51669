"""The kind `bayesian`, and the cost of a fit."""

from bdecf.members.kinds import Kind, on_demand
from bdecf.members.learner.defaults import defaults_for
from bdecf.members.learner.scorer import LearnerScorer
from bdecf.members.learner.settings import GAP_BUCKETS, LearnerSettings
from bdecf.members.shape import FLOAT, SPARSE_COPY, Cost, DataShape

FLOATS_IN_ATTENTION = 600  # for each pair, whatever the width
WORK_TO_LAUNCH = 6e8  # a step's several hundred small operations


def _cost(learner: LearnerSettings, shape: DataShape) -> Cost:
    width, hidden, users = learner.width, learner.hidden, min(learner.batch_users, shape.users)
    steps = min(learner.epochs * shape.users / users, learner.max_steps or float("inf"))
    channels = 1 if learner.encoder in ("row", "attention") else len(learner.half_lives) + 1
    row = shape.ratings / shape.users
    history, views = min(learner.history, row), min(learner.views, row)
    reading = channels * width * (history + hidden) + 2 * learner.depth * hidden**2
    reading += learner.blocks * width * (4 * width + 2 * history)
    view = reading + width * (learner.negatives + history)
    drawn = learner.negatives * (1 if learner.shared_negatives else users)
    in_use = min(shape.items, users * history + drawn)
    work = steps * (10 * (users * views * view + 4 * in_use * width**2) + WORK_TO_LAUNCH)

    touched = min(shape.items, users * (learner.history + learner.negatives))
    tables = FLOAT * width * (10 * shape.items + shape.held * shape.users)
    floats_in_view = channels * width + (2 + 4 * learner.depth) * hidden + 6 * learner.history
    batch = 3 * FLOAT * users * learner.views * (floats_in_view + 3 * learner.negatives)
    pairs = learner.head_targets * (1 + learner.head_negatives)
    head = pairs * (8 * width + FLOATS_IN_ATTENTION) + 3 * learner.head_targets * learner.negatives
    embedded = 3 * width * (learner.history + learner.negatives)
    fades = channels * learner.history * min(learner.views, learner.history)
    attention = learner.blocks * learner.history * (16 * width + 4 * learner.history)
    batch += FLOAT * users * (head + embedded + fades + attention)
    tables += 4 * FLOAT * width * learner.item_depth * touched
    copies = 4 * SPARSE_COPY * shape.in_memory * (learner.column == "full")
    copies += 4 * SPARSE_COPY * shape.in_memory * (learner.resample == "bootstrap")
    weights = FLOAT * (channels * width * hidden + 2 * learner.depth * hidden**2 + 4 * width**2)
    weights += FLOAT * (2 * learner.item_depth + 16 * (learner.attention == "batch")) * width**2
    weights += 4 * FLOAT * learner.blocks * width**2
    weights += 3 * FLOAT * hidden * (GAP_BUCKETS + hidden * (learner.encoder == "recurrent"))
    parts = {"width": tables, "batch_users": batch, "hidden": 4 * weights, "column": copies}
    stored = 3 * FLOAT * width * shape.items + weights
    return Cost(work, sum(parts.values()), stored, max(parts, key=parts.__getitem__))


def _carries_on(learner: LearnerSettings) -> bool:
    """A state holds the items' vectors, and these are the whole item tower only in this case."""
    return learner.column == "none" and learner.item_ids and not learner.item_depth


KIND = Kind(
    LearnerSettings,
    on_demand("bdecf.trainers.learner.trainer:LearnerTrainer"),
    LearnerScorer,
    arrays=True,
    defaults=defaults_for,
    cost=_cost,
    carries_on=_carries_on,
    reads_ratings=True,
    predicts_ratings=True,
)
