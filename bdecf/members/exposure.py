"""Exposure: EASE on every row, liked or not, for a run with `min_rating`.

A user must meet an item to like it, and a low rating still shows where they are looking. The other
members count it against similar items, so the stack needs this one to weigh the two effects.
"""

from dataclasses import replace
from typing import Literal

from bdecf.members import ease


class ExposureSettings(ease.EaseSettings):
    kind: Literal["exposure"] = "exposure"  # type: ignore[assignment]


KIND = replace(
    ease.KIND,
    settings=ExposureSettings,
    applies=lambda shape: shape.dislikes,
    reads_ratings=True,
    predicts_ratings=False,
)
