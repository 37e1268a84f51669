"""Rough costs of a fit, known before it starts: to order jobs, and to refuse hopeless ones."""

from typing import NamedTuple

from bdecf.config.members import (
    AlsSettings,
    EaseSettings,
    LearnerSettings,
    MemberSettings,
    NeighbourSettings,
)
from bdecf.members.rules import DataShape

FLOAT = 4
SPARSE_COPY = 8  # bytes for each rating


class Cost(NamedTuple):
    work: float  # multiplications, weighted by how slowly this kind does them
    memory: float  # bytes at the peak of the fit
    stored: float  # bytes of weights
    setting: str  # the one that most lowers the memory


def cost(member: MemberSettings, shape: DataShape) -> Cost:
    if isinstance(member, LearnerSettings):
        return _learner(member, shape)
    if isinstance(member, EaseSettings):
        side = min(shape.users, shape.items, member.max_side)
        memory = 3 * FLOAT * side**2 + 4 * SPARSE_COPY * shape.ratings
        work = side**3 + 50 * shape.ratings**2 / shape.users
        return Cost(work, memory, FLOAT * side**2, "max_side")
    if isinstance(member, NeighbourSettings):
        stored = SPARSE_COPY * shape.items * min(member.neighbours, shape.items)
        memory = 2 * stored + 3 * SPARSE_COPY * shape.ratings
        return Cost(50 * shape.ratings**2 / shape.users, memory, stored, "neighbours")
    factors, epochs = getattr(member, "factors", 64), getattr(member, "epochs", 1)
    memory = 4 * FLOAT * factors * (shape.users + shape.items) + 3 * SPARSE_COPY * shape.ratings
    work = 4 * epochs * shape.ratings * factors**2
    # Content members also run a network over every item.
    work += 0 if isinstance(member, AlsSettings) else 1e7 * epochs * shape.items
    return Cost(work, memory, FLOAT * factors * shape.items, "factors")


def _learner(learner: LearnerSettings, shape: DataShape) -> Cost:
    width, hidden, users = learner.width, learner.hidden, min(learner.batch_users, shape.users)
    steps = min(learner.epochs * shape.users / users, learner.max_steps or float("inf"))
    channels = 1 if learner.encoder == "row" else len(learner.half_lives) + 1
    reading = channels * width * (learner.history + hidden) + 2 * learner.depth * hidden**2
    view = reading + width * (learner.negatives + learner.history)
    touched = min(shape.items, users * (learner.history + learner.negatives))
    work = 10 * steps * (users * learner.views * view + 4 * touched * width**2)

    tables = FLOAT * width * (10 * shape.items + shape.users)
    floats_in_view = channels * width + (2 + 4 * learner.depth) * hidden + 6 * learner.history
    batch = 3 * FLOAT * users * learner.views * (floats_in_view + 3 * learner.negatives)
    copies = 4 * SPARSE_COPY * shape.ratings * (learner.column == "full")
    copies += 4 * SPARSE_COPY * shape.ratings * (learner.resample == "bootstrap")
    weights = FLOAT * (channels * width * hidden + 2 * learner.depth * hidden**2 + 4 * width**2)
    parts = {"width": tables, "batch_users": batch, "hidden": 4 * weights, "column": copies}
    stored = 3 * FLOAT * width * shape.items + weights
    return Cost(work, sum(parts.values()), stored, max(parts, key=parts.__getitem__))
