"""A folder resumes from its own `config.yaml`, whatever the defaults have become since."""

from pathlib import Path
from typing import Any

from bdecf.config.decisions import DECIDED
from bdecf.config.loading import from_layers, read_preset
from bdecf.config.protocol import with_replay_defaults
from bdecf.config.run import Config, RunSettings
from bdecf.errors import InputError
from bdecf.training.output_folder import differences, stored_settings

BY_DATA = (*DECIDED, "lowest_rating", "log_ratings", "split", "horizon")
RECHOSEN = ("half_lives", "horizon", "damping", "encoder", "hidden_share")


def resumed(folder: Path, asked: Config) -> Config:
    """The folder's settings if they agree with those that are asked for, and otherwise `asked`."""
    stored = {key: x for key, x in stored_settings(folder).items() if key in Config.model_fields}
    is_released = "split" not in stored  # of format 1 or 2
    if stored:  # one from before there was a choice holds out each user's last item
        stored["split"] = stored.get("split") or "last-item"
    # A setting that is newer than the folder has the value at which its model is loaded, unless
    # the stack is given another, as a preset may do.
    newer = {"stack": asked.stack.model_dump(mode="json", exclude_unset=True)}
    try:
        own: dict[str, Any] = from_layers([newer, stored]).model_dump(mode="json")
    except InputError:
        return asked
    given = asked.model_dump(mode="json", exclude_unset=True)
    fixed = set(RunSettings.model_fields) - set(BY_DATA)
    usual = with_replay_defaults(asked) if own["split"] == "time" else asked
    given |= usual.model_dump(mode="json", include=fixed)
    # A preset also names members that this data gave the run no use for.
    others = {
        name: given["members"].pop(name) for name in asked.members if name not in own["members"]
    }
    if is_released:  # the default preset had other learners then
        for name, preset in read_preset("default")["members"].items():
            asked_for = given["members"].get(name, {}).items()
            for key in [key for key, x in asked_for if key in RECHOSEN and preset.get(key) == x]:
                del given["members"][name][key]
    if own["members"].keys() != given["members"].keys() or any(
        differences(own, given, only_new=True)
    ):
        return asked
    return from_layers([own | {"members": own["members"] | others}])
