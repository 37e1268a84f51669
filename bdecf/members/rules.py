"""Defaults that follow a file's size and density. A setting that anyone has set is left alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bdecf.config.members import (
    AlsSettings,
    CdlSettings,
    EaseSettings,
    LearnerSettings,
    MemberSettings,
    NeighbourSettings,
)
from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.errors import InputError
from bdecf.members.kinds import KINDS, reads_content

# Times count as an order if at least this share of ratings comes later than the one before.
ORDERED_SHARE = 0.05
# With fewer ratings than this for each item, an item's own weights only memorise them.
THIN_COLUMN = 10
# With more than this, ratings say most of what there is to know, and text needs little room.
LONG_COLUMN = 50
Defaults = dict[str, Any]


@dataclass(frozen=True)
class DataShape:
    users: int
    items: int
    ratings: int
    ordered: bool

    @classmethod
    def of(cls, rows: Interactions) -> "DataShape":
        sample = rows.select(slice(None, None, 1 + len(rows) // 1_000_000))
        users, places = sample.entries()
        ordered = False
        if rows.times is not None:
            later = (np.diff(rows.times[places]) > 0)[np.diff(users) == 0]
            ordered = bool(later.sum() > ORDERED_SHARE * len(later))
        sizes = (int(np.count_nonzero(counts)) for counts in (rows.lengths, rows.item_counts))
        return cls(next(sizes), next(sizes), len(rows), ordered)

    @property
    def column_length(self) -> float:
        return self.ratings / self.items

    @property
    def density(self) -> float:
        return self.column_length / self.users


def adapt(config: Config, rows: Interactions, has_text: bool) -> tuple[Config, list[str]]:
    """The config with every setting decided, and what the user should know of the decisions."""
    shape, notes, rating = DataShape.of(rows), [], config.objective == "rating"
    members = {
        name: member.with_defaults(**_defaults(member, shape, rating))
        for name, member in config.members.items()
        if (
            KINDS[member.kind].predicts_ratings if rating else has_text or not reads_content(member)
        )
    }
    if not members:
        lack = "predicts ratings" if rating else "can do without text, which needs --items"
        raise InputError(f"None of the members {lack}.")
    if rows.times is not None and not shape.ordered:
        notes.append("Nearly all of a user's ratings share one time, so order is not learned.")
    if config.stack.rows == "in-sample":
        notes.append("With stack.rows=in-sample, validation figures are on training rows.")
    for name, member in members.items():
        if isinstance(member, EaseSettings) and min(shape.users, shape.items) > member.max_side:
            notes.append(f"{name} keeps the {member.max_side:,} most rated items (max_side).")
    return config.model_copy(update={"members": members}), notes


def _defaults(member: MemberSettings, shape: DataShape, rating: bool) -> Defaults:
    if isinstance(member, LearnerSettings):
        return _for_ratings(shape) if rating else _for_ranking(member, shape)
    if isinstance(member, EaseSettings):
        if rating:
            return {"l2": 600.0}
        l2 = 1000.0 if shape.column_length < THIN_COLUMN else 400.0
        return {"l2": l2, "damping": 0.25, "half_life": 3.0 if shape.ordered else None}
    if isinstance(member, NeighbourSettings):
        return {"half_life": 1.0 if shape.ordered else None}
    if isinstance(member, AlsSettings):
        if rating:
            return {"factors": 32, "l2": 15.0}
        # The sparser the matrix, the more a rated cell must weigh against the unrated ones.
        confidence = round(float(np.clip((0.06 / shape.density) ** 1.5, 2, 100)), 1)
        return {"confidence": confidence, "l2": round(25 * confidence**0.58)}
    if isinstance(member, CdlSettings) and shape.column_length > LONG_COLUMN:
        return {"factors": 48, "hidden": [128], "epochs": 5}
    return {}


def _for_ranking(learner: LearnerSettings, shape: DataShape) -> Defaults:
    ordered = learner.encoder != "row" if "encoder" in learner.model_fields_set else shape.ordered
    if ordered:
        return {"epochs": _epochs(shape, 750, 3, 10)}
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


def _for_ratings(shape: DataShape) -> Defaults:
    return {"encoder": "row", "views": 4, "history": 256, "epochs": _epochs(shape, 750, 3, 8)}


def _epochs(shape: DataShape, steps: int, fewest: int, most: int) -> int:
    """Enough passes for about this many steps of 32 users."""
    return int(np.clip(round(steps * 32 / shape.users), fewest, most))
