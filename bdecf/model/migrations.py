"""Bringing what an earlier release stored up to today's format."""

from bdecf.config.run import Config
from bdecf.members.protocol import Weights

# Format 1 kept both objectives' calibration among the stack's own arrays.
CALIBRATION_1 = {
    "ranking": {"temperature": "temperature", "mass": "in_catalogue"},
    "rating": {"reach": "multiple", "rating_range": "rating_range"},
}


def upgraded_stack(arrays: Weights, config: Config, version: int) -> Weights:
    if version > 1:
        return arrays
    calibration = {old for names in CALIBRATION_1.values() for old in names}
    stack = {name: array for name, array in arrays.items() if name not in calibration}
    stack["max_uncertainty"] = stack.pop("ceilings")
    calibrator = {new: arrays[old] for old, new in CALIBRATION_1[config.objective].items()}
    return {f"stack.{name}": array for name, array in stack.items()} | {
        f"calibrator.{name}": array for name, array in calibrator.items()
    }
