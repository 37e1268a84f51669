"""What `bdecf tune` searches: a range or a list of choices for each setting, and a budget."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from bdecf.config.loading import NEED_ORDER, read_yaml, validated
from bdecf.config.run import Config, ProtocolName
from bdecf.errors import InputError
from bdecf.members.settings import Settings

STACK = "stack"
FIXED = ("kind", "depth", "prior")  # what keeps the learners unlike each other
# The stack's other settings decide what it is shown, so they would need fresh fits or scores.
STACK_SETTINGS = ("loss", "skip", "depth", "hidden", "steps", "learning_rate", "penalty")
USUAL_MINUTES, UNLIMITED = 30, 10_000  # without a file; the second is of trials


class Range(Settings):
    """Whole numbers if both ends are whole."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("low must not exceed high, and with log it must be above 0")
        return self


Axes = dict[str, Range | Annotated[list[Any], Field(min_length=1)]]


class Space(Settings):
    # By member's name; `learner` stands for every Bayesian member, and `stack` for the meta-MLP.
    # With none, the sweep makes its own.
    search: dict[str, Annotated[Axes, Field(min_length=1)]] = Field(default={}, min_length=1)
    trials: PositiveInt = 20  # for each search
    minutes: PositiveFloat | None = None
    validation_users: PositiveInt = 2000
    protocol: ProtocolName = "catalogue"

    def axes(self, config: Config) -> dict[str, Axes]:
        """Each search's axes, once every end and choice has passed as a setting."""
        if config.objective == "rating" and "protocol" in self.model_fields_set:
            raise InputError(
                "protocol is for rankings. With objective=rating, RMSE judges a trial."
            )
        shared = self.search.get("learner")
        axes = dict.fromkeys(config.learners, shared) if shared else {}
        rows = [name for name, learner in config.learners.items() if not learner.ordered]
        if shared and "encoder" not in shared and len(rows) < len(axes):
            for name in rows:  # the settings of an order are for the other learners
                axes[name] = {key: x for key, x in shared.items() if key not in NEED_ORDER}
            axes = {name: own for name, own in axes.items() if own}
        for name, own in self.search.items():
            if name in (STACK, *config.members):
                axes[name] = axes.get(name, {}) | own
            elif name != "learner":
                raise InputError(
                    f"The space names {name!r}. Choose from learner, stack, "
                    f"{', '.join(config.members)}."
                )
        if not axes:
            raise InputError("The space is for learners, and there is no Bayesian member.")
        for name, own in axes.items():
            for key in own:
                if key not in STACK_SETTINGS if name == STACK else key in FIXED:
                    raise InputError(
                        f"{name}.{key} cannot be searched. Members keep their {', '.join(FIXED)}; "
                        f"the stack can search {', '.join(STACK_SETTINGS)}."
                    )
        extremes(config, axes)
        return axes


def load_space(path: Path | None, trials: int | None = None, minutes: float | None = None) -> Space:
    budget = {k: v for k, v in {"trials": trials, "minutes": minutes}.items() if v is not None}
    if path is None:
        return validated(Space, {"trials": UNLIMITED} | (budget or {"minutes": USUAL_MINUTES}))
    return validated(Space, read_yaml(path) | budget)


def ready_for(config: Config, axes: dict[str, Axes]) -> Config:
    """A search of a head's settings needs a head, and the stack's `mse` rules out a replay."""
    from bdecf.members.learner.defaults import OF_THE_HEAD

    searched = {
        name: learner.with_defaults(head="product")
        for name, learner in config.learners.items()
        if axes.get(name, {}).keys() & OF_THE_HEAD
    }
    changes: dict[str, Any] = {"members": config.members | searched}
    if isinstance(losses := axes.get(STACK, {}).get("loss"), list) and "mse" in losses:
        changes["split"] = "last-item"
    return config.model_copy(update=changes)


def extremes(config: Config, axes: dict[str, Axes]) -> list[Config]:
    """The config at each end and choice of each axis, but for members that it has lost."""
    return [
        changed(config, name, _in_every_trial(own) | {key: value})
        for name, own in axes.items()
        if name in (STACK, *config.members)
        for key, axis in own.items()
        for value in ((axis.low, axis.high) if isinstance(axis, Range) else axis)
    ]


def _in_every_trial(axes: Axes) -> dict[str, Any]:
    """Axes with one choice. Another may depend on them, as `blocks` does on `encoder`."""
    return {key: axis[0] for key, axis in axes.items() if isinstance(axis, list) and len(axis) == 1}


def changed(config: Config, name: str, changes: dict[str, Any]) -> Config:
    """The config with these settings of one member, or of the stack."""
    values = config.model_dump()
    own = (values if name == STACK else values["members"])[name]
    own.update(_with_its_encoder(own, changes) if name in config.learners else changes)
    return validated(Config, values)


def _with_its_encoder(learner: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    if (encoder := changes.get("encoder", learner["encoder"])) == learner["encoder"]:
        return changes
    return {
        "blocks": int(encoder == "attention"),
        "gaps": learner["gaps"] and encoder != "row",
    } | changes
