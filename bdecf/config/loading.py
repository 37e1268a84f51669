"""Build a Config from layers: a preset, then a file, then single overrides."""

import reprlib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from bdecf.config.run import Config, EvaluationSettings, RunSettings, StackSettings
from bdecf.config.safe_yaml import MOST_BYTES, MOST_DEPTH, parse_yaml
from bdecf.errors import InputError
from bdecf.members.kinds import find_kind

Layer = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)
PRESETS = ("quick", "default", "deep", "large", "paper")
NEED_ORDER = ("blocks", "gaps")


def load_config(
    preset: str | None = None,
    file: str | Path | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Config:
    """Later layers win. Keys of `overrides` are dotted, such as "members.ease.l2".

    In any layer, `learner` holds settings for every Bayesian member. A file's `members` replaces
    the preset's, and an override of one member to None drops it. In place of a `file`, a
    mapping gives what it would hold.
    """
    if not isinstance(file, str | Path | Mapping | None):
        raise InputError(f"config takes a file or a dictionary, not {reprlib.repr(file)}.")
    written = read_yaml(Path(file)) if isinstance(file, str | Path) else dict(file or {})
    named = written.pop("preset", None)
    return from_layers([read_preset(preset or named or "default"), written], overrides)


def from_layers(layers: list[Layer], overrides: Mapping[str, Any] | None = None) -> Config:
    merged: Layer = {"members": {}}
    shared: Layer = {}
    for layer in layers:
        _apply(layer, merged, shared, replace_members=True)
    for key, value in (overrides or {}).items():
        _apply(_nest(key, value), merged, shared, replace_members=key == "members")
    # First without the members, since importing their kinds takes seconds.
    validated(RunSettings, {key: value for key, value in merged.items() if key != "members"})
    return validated(Config, merged)


def run_settings(overrides: Mapping[str, Any]) -> RunSettings:
    """Those of these settings that are not a member's, without importing any kind of member."""
    merged: Layer = {"members": {}}
    for key, value in overrides.items():
        if not (layer := _nest(key, value)).keys() & {"members", "learner"}:
            _apply(layer, merged, {}, replace_members=False)
    del merged["members"]
    return validated(RunSettings, merged)


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read KEY=VALUE texts, with values in YAML.

    >>> parse_overrides(["folds=3", "members.ease=null"])
    {'folds': 3, 'members.ease': None}
    """
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key.strip() and equals and value.strip()):
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}.")
        overrides[key.strip()] = parse_yaml(value, f"The value of --set {key.strip()}")
    return overrides


def read_preset(name: str) -> Layer:
    if name not in PRESETS:
        raise InputError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
    return yaml.safe_load((resources.files("bdecf") / "presets" / f"{name}.yaml").read_bytes())


def read_yaml(path: Path) -> Layer:
    from bdecf.io.remote import as_path  # Arrow would delay the news of a mistyped --set

    path = as_path(path)
    try:
        with path.open("rb") as file:
            text = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return _mapping(parse_yaml(text, str(path)) or {}, str(path))


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False)


def validated(model: type[Model], values: Layer) -> Model:
    """Validate, turning pydantic's report into one line for each distinct mistake."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        mistakes: dict[str, str] = {}
        for problem in error.errors():
            path = [str(part) for part in problem["loc"]]
            advice = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                advice = _no_such_setting(path, values)
            # A mistake under `learner` comes back once for every member.
            once = f"{path[2:] if path[:1] == ['members'] else path} {advice}"
            mistakes.setdefault(once, f"{'.'.join(path) or 'settings'}: {advice}")
        raise InputError("Bad setting " + "\n".join(mistakes.values())) from None


def _no_such_setting(path: list[str], values: Layer) -> str:
    groups: dict[str, type[BaseModel]] = {"stack": StackSettings, "evaluation": EvaluationSettings}
    group = groups.get(path[0], Config)
    if path[0] == "members" and len(path) > 2:  # a search space has no `members`
        group = find_kind(values["members"][path[1]]["kind"]).settings
    close = get_close_matches(path[-1], sorted({*group.model_fields, "learner"}), n=1)
    if close == path[-1:]:
        return "no such setting here"
    if not close and path[-1] in find_kind("bayesian").settings.model_fields:
        if path[0] == "members":
            return "no such setting here"
        close = [f"learner.{path[-1]}"]
    return "no such setting" + (f"; did you mean {close[0]}?" if close else "")


def _apply(layer: Layer, merged: Layer, shared: Layer, replace_members: bool) -> None:
    layer = dict(layer)
    for_all = _mapping(layer.pop("learner", {}), "learner")
    shared.update(for_all)
    members = merged["members"]
    if replace_members and "members" in layer:
        members.clear()
    learners = [member for member in members.values() if member["kind"] == "bayesian"]
    is_mixed = any(learner.get("encoder") != "row" for learner in learners)

    def updated(member: Layer, changes: Layer) -> Layer:
        """The one learner that ignores order gives that up for a setting that needs an order."""
        if is_mixed and member.get("encoder") == "row" and any(map(changes.get, NEED_ORDER)):
            member = {key: x for key, x in member.items() if key != "encoder"}
        return member | changes

    members |= {name: updated(x, for_all) for name, x in members.items() if x["kind"] == "bayesian"}
    for name, changes in _mapping(layer.pop("members", {}), "members").items():
        adds_one = isinstance(changes, dict) and "kind" in changes
        if not (name in members or replace_members or adds_one):
            raise InputError(
                f"There is no member {name!r}; the members are {', '.join(members)}. "
                f"To add one, set members.{name}.kind first."
            )
        if changes is None:
            members.pop(name, None)
            continue
        kind = _mapping(changes, f"members.{name}").get("kind", "bayesian")
        fresh = {"kind": kind, **(shared if kind == "bayesian" else {})}
        members[name] = updated(members.get(name, fresh), changes)
    for key, value in layer.items():
        both_groups = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_groups else value


def _nest(dotted: str, value: Any) -> Layer:
    if not isinstance(dotted, str) or dotted.count(".") >= MOST_DEPTH:
        raise InputError(f"There is no setting {reprlib.repr(dotted)}.")
    key, _, rest = dotted.partition(".")
    return {key: _nest(rest, value) if rest else value}


def _mapping(value: Any, name: str) -> Layer:
    if not isinstance(value, dict):
        raise InputError(f"{name} must hold settings by name, not {reprlib.repr(value)}.")
    return value
