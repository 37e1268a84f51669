"""What a log's rows mean: whether a pair may come again, and which kinds of event there are."""

from dataclasses import dataclass, field

import numpy as np

MOST_KINDS = 32


@dataclass(frozen=True)
class Events:
    """The default is a log of ratings: one row for each pair, all of one kind."""

    repeats: bool = False  # a user may take an item again
    kinds: dict[str, float] = field(default_factory=dict)  # each one's weight, in number order
    targets: tuple[str, ...] = ()  # the kinds to predict; all of them if none is named

    @property
    def sequences(self) -> bool:
        """Whether a pair may have several rows, such as a view and then a purchase."""
        return self.repeats or bool(self.targets)

    @property
    def strengths(self) -> np.ndarray:
        """By kind: its weight, as a share of the largest."""
        weights = np.array(list(self.kinds.values()), np.float32)
        return weights / weights.max()

    @property
    def is_target(self) -> np.ndarray:
        """By kind."""
        return np.array([kind in (self.targets or self.kinds) for kind in self.kinds])

    @property
    def strongest(self) -> int:
        """The kind that a row is taken for when it has none: the target that weighs most."""
        return int(np.argmax(self.strengths + self.is_target))


RATINGS_ONLY = Events()


def plain_kind(name: str) -> str:
    """`Purchase` and `purchase ` are one kind."""
    return name.strip().casefold()
