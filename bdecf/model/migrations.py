"""Bringing what an earlier release stored up to today's format."""

from typing import Any

import numpy as np

from bdecf.config.run import Config
from bdecf.members.protocol import Weights
from bdecf.members.tensors import to_weights
from bdecf.objectives.temperature import Temperature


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


def with_later_learner_settings(stored: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """A folder's settings, with those that learners have gained since at the values they had then.

    `evidence` changes no score, so it is taken as it is now asked for.
    """
    if not isinstance(stored.get("members"), dict):
        return stored
    then = {"deep": False, "blocks": 0, "input_dropout": 0.0, "temperature": None}
    then |= {"shared_negatives": False}
    members = dict(stored["members"])
    for name, member in asked.get("members", {}).items():
        if isinstance(members.get(name), dict) and "evidence" in member:
            members[name] = then | {"evidence": member["evidence"]} | members[name]
    return stored | {"members": members}
