"""A learner's state, and its parts."""

from typing import NamedTuple

from torch import Tensor

from bdecf.members.learner.windows import GapScale, RatingScale
from bdecf.members.protocol import State
from bdecf.nn.evidence import Evidence


class ItemVectors(NamedTuple):
    """All that scoring needs of the item tower. An item's vector is last(hidden) + offset."""

    inputs: Tensor  # (items, width): the item as a part of a user's row
    hidden: Tensor  # (items, width)
    offsets: Tensor  # (items, width)
    biases: Tensor  # (items,)


class LearnerState(NamedTuple):
    network: State
    items: ItemVectors
    scale: RatingScale
    gap_scale: GapScale
    knows: Tensor  # (items,) bool
    counts: Tensor | None  # (items,) ratings in the fit's rows; format 1 did not keep them
    evidence: Evidence | None = None

    @classmethod
    def unpack(cls, state: State) -> "LearnerState":
        def part(name: str) -> State:
            return {k.partition(".")[2]: v for k, v in state.items() if k.startswith(f"{name}.")}

        gap_scale = GapScale(**part("gap_scale")) if part("gap_scale") else GapScale.in_seconds()
        items, scale = ItemVectors(**part("items")), RatingScale(**part("scale"))
        evidence = Evidence(**part("evidence")) if part("evidence") else None
        knows, counts = state["knows"], state.get("counts")
        return cls(part("network"), items, scale, gap_scale, knows, counts, evidence)

    def pack(self) -> State:
        state = {f"network.{key}": value for key, value in self.network.items()}
        for part in ("items", "scale", "gap_scale", *(["evidence"] if self.evidence else [])):
            state |= {f"{part}.{key}": x for key, x in getattr(self, part)._asdict().items()}
        assert self.counts is not None
        return state | {"knows": self.knows, "counts": self.counts}
