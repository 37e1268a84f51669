"""Bringing what an earlier release stored up to today's format."""

from typing import Any

import numpy as np

from bdecf.config.run import Config
from bdecf.members.protocol import Weights
from bdecf.members.tensors import to_weights
from bdecf.objectives.temperature import Temperature

LEARNERS_THEN = {
    "deep": False,
    "blocks": 0,
    "input_dropout": 0.0,
    "temperature": None,
    "shared_negatives": False,
}
SWEEPS_THEN = {"protocol": "sampled"}
# Added since, and no reason to refuse a folder that lacks them.
AS_ASKED = ("evidence", "step", "ties")
CHANGED_DEFAULTS = (
    "views",
    "history",
    "width",
    "hidden",
    "head",
    "negatives",
    "batch_users",
    "epochs",
    "learning_rate",
)


def upgraded_stack(arrays: Weights, config: Config, version: int) -> Weights:
    """Format 1 kept the calibration of both objectives among the stack's own arrays."""
    if version > 1:
        return arrays
    stack = dict(arrays)
    stack["max_uncertainty"] = stack.pop("ceilings")
    temperature, mass, reach, rating_range = (
        stack.pop(name) for name in ("temperature", "mass", "reach", "rating_range")
    )
    calibrator = {"multiple": reach, "rating_range": rating_range}
    if config.objective == "ranking":
        calibrator = to_weights(Temperature().state_dict())
        calibrator["coefficients"][:, 0] = np.log(temperature)
        calibrator["in_catalogue"][:] = mass
    parts = {"stack": stack, "calibrator": calibrator}
    return {f"{part}.{name}": array for part in parts for name, array in parts[part].items()}


def as_in_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    """Less what has been added since, so that the command that made an old folder still fits it."""
    stack = {key: x for key, x in settings["stack"].items() if key not in ("timed", "newcomers")}
    members = {
        name: {key: value for key, value in member.items() if key != "gaps"}
        for name, member in settings["members"].items()
        if member["kind"] not in ("trend", "lift", "repeat", "exposure")
    }
    by_data = ("log_ratings", "lowest_rating")
    run = {key: value for key, value in settings.items() if key not in by_data}
    return run | {"stack": stack, "members": members}


def with_later_member_settings(stored: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """A folder's settings, with those that members have gained since at the values they had then.

    Those in `AS_ASKED` are taken as they are now asked for.
    """
    if not isinstance(stored.get("members"), dict):
        return stored
    members, earlier = dict(stored["members"]), _earlier_learners(stored)
    for name in members.keys() & asked.get("members", {}).keys():
        if isinstance(members[name], dict):
            added = {key: x for key, x in asked["members"][name].items() if key in AS_ASKED}
            members[name] = (LEARNERS_THEN if name in earlier else {}) | added | members[name]
    return stored | {"members": members}


def with_earlier_defaults(config: Config, stored: dict[str, Any]) -> Config:
    """What the same command meant when a folder with the `stored` settings was made."""
    if not (earlier := _earlier_learners(stored)):
        return config
    members = {
        name: member
        for name, member in config.members.items()
        if name in stored["members"] or member.kind != "transitions"
    }
    for name in earlier.keys() & config.learners.keys():
        then = {key: x for key, x in earlier[name].items() if key in CHANGED_DEFAULTS}
        members[name] = members[name].with_defaults(shared_negatives=False, **then)
    return config.model_copy(update={"members": members})


def with_earlier_widths(settled: Config, asked: Config, stored: dict[str, Any]) -> Config:
    """A wide catalogue's default width has changed, so the folder's holds unless one is given."""
    then = stored["members"] if isinstance(stored.get("members"), dict) else {}
    kept = {
        name: learner.model_copy(update={"width": then[name]["width"]})
        for name, learner in settled.learners.items()
        if "width" not in asked.members[name].model_fields_set
        and isinstance(then.get(name), dict)
        and then[name].get("width") in (16, 32)
    }
    return settled.model_copy(update={"members": settled.members | kept})


def _earlier_learners(stored: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Those of a folder that is older than `evidence`, which came with today's defaults."""
    members = stored["members"] if isinstance(stored.get("members"), dict) else {}
    return {
        name: member
        for name, member in members.items()
        if isinstance(member, dict)
        and member.get("kind") == "bayesian"
        and "evidence" not in member
    }
