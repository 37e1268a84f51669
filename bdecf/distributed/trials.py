"""What a search is asked to do, and what it leaves behind. Nothing here needs Ray."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from bdecf.config.space import Axes

# A trial is judged after these ninths of its training. Only the best third passes each rung.
RUNGS = (1, 3, 9)


class Outcome(NamedTuple):
    """Of a trial, at one rung."""

    score: float
    kept: bytes | None = None  # once it has done all of its training: what the sweep stores of it


@dataclass
class Trial:
    search: str
    number: int  # 0 is the settings as they stand, which always runs to its end
    changes: dict[str, Any]
    state: Literal["running", "complete", "stopped", "failed"] = "running"
    scores: list[float] = field(default_factory=list)  # at each rung reached; higher is better
    seconds: float = 0.0  # in training and validation
    error: str = ""
    spent: float = 0.0  # the seconds of all the sweep's trials, when this one ended
    elapsed: float = 0.0  # the same by the clock, over all of the sweep's commands
    is_alone: bool = False  # judged by its own score, as in formats 1 and 2


@dataclass(frozen=True)
class Search:
    name: str
    axes: Axes
    seed: int
    trials: int
    finished: list[Trial]
    # The changes of trials 1, 2 and so on, with a value for every axis. They run to their end.
    portfolio: Sequence[dict[str, Any]] = ()
