"""The space that `bdecf tune` searches without a file. It lies around the members as they stand.

A learner has too many settings for a few random trials to beat it. So its search starts with a
portfolio of changes, as Auto-sklearn 2 and AutoGluon do. These were chosen on ML-1M.
"""

from collections.abc import Callable
from typing import Any

from bdecf.config.run import Config
from bdecf.config.space import Axes, Range
from bdecf.errors import InputError
from bdecf.members.als import AlsSettings
from bdecf.members.ease import EaseSettings
from bdecf.members.learner.settings import ENCODERS, LearnerSettings
from bdecf.members.neighbours import NeighbourSettings

HALF_LIVES = [[0.5, 3.0, 24.0], [1.0, 8.0, 1000.0], [4.0, 32.0, 1000.0], [16.0, 1000.0]]
LONGEST_MEMORY = 300.0  # in rows, for a half-life
LONGER = 3  # times a learner's training
FAR_AHEAD = {"horizon": 32.0, "history": 128, "views": 80}


def default_search(config: Config) -> dict[str, Axes]:
    found = {
        name: AXES[member.kind](member, config.objective == "ranking")
        for name, member in config.members.items()
        if member.kind in AXES
    }
    if not found:
        raise InputError("None of these members has a built-in space, so give one with --space.")
    for name, axes in found.items():
        for changes in portfolio(config, name):
            axes |= {key: _widened(axes[key], value) for key, value in changes.items()}
    return found


def portfolio(config: Config, name: str) -> list[dict[str, Any]]:
    """A learner trained for longer, and for a later visit the same looking far ahead."""
    if (own := config.learners.get(name)) is None or own.deep:
        return []
    length, count = _length(own)
    longer = own.model_dump(include=set(_learner(own, config.objective == "ranking")))
    longer[length] = LONGER * count
    if config.split != "time" or not own.ordered:
        return [longer]
    return [longer, longer | {key: max(longer[key], far) for key, far in FAR_AHEAD.items()}]


def _widened(axis: Range | list[Any], value: Any) -> Range | list[Any]:
    if isinstance(axis, Range):
        return Range(low=min(axis.low, value), high=max(axis.high, value), log=axis.log)
    return axis if value in axis else [*axis, value]


def _length(own: LearnerSettings) -> tuple[str, int]:
    return ("max_steps", own.max_steps) if own.max_steps else ("epochs", own.epochs)


def _around(value: float, below: float, above: float) -> Range:
    return Range(low=float(value / below), high=float(value * above), log=True)


def _learner(own: LearnerSettings, ranks: bool) -> Axes:
    length, count = _length(own)
    axes: Axes = {
        length: Range(low=count, high=(2 if own.deep else 4) * count, log=True),
        "learning_rate": _around(own.learning_rate, 3, 1.5),
        "history": [max(1, own.history // 2), own.history, min(4096, 2 * own.history)],
        "width": [own.width, 2 * own.width],
        "dropout": Range(low=0.0, high=0.4),
        "input_dropout": Range(low=0.0, high=0.4),
    }
    if not ranks:
        return axes
    if own.skip and own.loss == "softmax":  # the others meet few negatives, and seldom win
        axes |= {"loss": ["softmax", "pairwise"], "temperature": [None, 0.1, 0.2]}
    if not own.ordered:
        return axes | {
            "hidden_share": Range(low=0.1, high=0.8),
            "damping": Range(low=0.0, high=0.7),
        }
    return axes | {
        "encoder": list(ENCODERS),
        "half_lives": HALF_LIVES,
        "views": [own.views, 2 * own.views],
        "horizon": [0.0, 2.0, 8.0, 32.0],
    }


def _memory(half_life: float | None) -> Axes:
    """Rows without an order have none."""
    if half_life is None:
        return {}
    return {"half_life": Range(low=half_life / 4, high=max(half_life, LONGEST_MEMORY), log=True)}


def _ease(own: EaseSettings, ranks: bool) -> Axes:
    axes: Axes = {"l2": _around(own.l2, 10, 10)}
    return axes | {"damping": Range(low=0.0, high=0.9)} | _memory(own.half_life) if ranks else axes


def _als(own: AlsSettings, ranks: bool) -> Axes:
    factors = Range(low=max(1, own.factors // 8), high=2 * own.factors, log=True)
    axes: Axes = {"l2": _around(own.l2, 6, 4), "factors": factors}
    return axes | {"confidence": _around(own.confidence, 20, 3)} if ranks else axes


def _neighbours(own: NeighbourSettings, ranks: bool) -> Axes:
    kept = Range(low=max(1, own.neighbours // 4), high=3 * own.neighbours, log=True)
    axes: Axes = {"power": Range(low=1.0, high=8.0, log=True), "neighbours": kept}
    return axes | _memory(own.half_life)


def _transitions(own: NeighbourSettings, ranks: bool) -> Axes:
    return _neighbours(own, ranks) | {"distance": Range(low=1, high=32, log=True)}


AXES: dict[str, Callable[[Any, bool], Axes]] = {
    "bayesian": _learner,
    "ease": _ease,
    "exposure": _ease,
    "als": _als,
    "neighbours": _neighbours,
    "transitions": _transitions,
    "lift": lambda own, _: {"hits": [128, 512, 1024], "shrinkage": _around(own.shrinkage, 5, 10)},
    "repeat": lambda own, _: {"baskets": [1, 2, 4], "steps": [own.steps, 3 * own.steps]},
}
