"""Who may write to an output folder: one process, with the same data, until it is finished."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from bdecf.config.loading import read_yaml
from bdecf.data.tally import SUMMED, summed_fingerprint
from bdecf.errors import InputError
from bdecf.io.files import read_json, write_text, writing_to
from bdecf.model.run_files import (
    FIGURES,
    IDENTITY,
    METRICS,
    MODEL_FOLDER,
    SUPERSEDED,
    check_ours,
    is_superseded,
    sole_writer,
)
from bdecf.model.storage import FORMAT_VERSION, TEST
from bdecf.training.records import RECORDS

CONFIG = "config.yaml"
log = logging.getLogger("bdecf")


@contextmanager
def claimed(path: Path, kind: str, fingerprint: str, settings: dict[str, Any]) -> Iterator[None]:
    """Start a run, sweep or reproduction in a new or empty folder, or resume the same one.

    An unfinished run takes other settings too, since each of its fits is named after its own.
    """
    identity, config = path / IDENTITY, path / CONFIG
    with writing_to(path):
        path.mkdir(parents=True, exist_ok=True)
        check_ours(path)
    with sole_writer(path):
        resumes = identity.exists() and config.exists()
        if resumes and (change := _change(path, kind, fingerprint, settings)):
            if kind != "run" or (path / METRICS).exists():
                raise InputError(
                    f"{path} is a {kind} with other settings: {change}. Choose another --out."
                )
            log.info("This unfinished run had other settings: %s.", change)
            _discard_outdated(path, read_yaml(config), settings)
            resumes = False
        if not resumes:
            write_text(
                identity,
                json.dumps({"kind": kind, "fingerprint": fingerprint, "format": FORMAT_VERSION}),
            )
            write_text(config, yaml.safe_dump(settings, sort_keys=False))
        with writing_to(path):
            for partial in path.glob("fits/.*.partial"):  # left by a kill
                partial.unlink()
        yield


def stored_settings(path: Path) -> dict[str, Any]:
    """Those of the run or sweep in a folder; none if it holds neither."""
    if not ((path / IDENTITY).is_file() and (path / CONFIG).is_file()):
        return {}
    stored = read_yaml(path / CONFIG)
    # Before a sweep stored its protocol, there was only this one.
    return {"protocol": "sampled"} | stored if "search" in stored else stored


def is_unfinished_run(path: Path) -> bool:
    return bool(stored_settings(path)) and kind_of(path) == "run" and not (path / METRICS).exists()


def kind_of(path: Path) -> str | None:
    """Refuses a run whose model has been replaced, since it is no longer that run."""
    if is_superseded(path):
        raise InputError(
            f"The model in {path} was replaced after training. The old one's figures are in "
            f"{path / SUPERSEDED}, and `bdecf evaluate` judges the new one. To train again, choose "
            f"another --out, or move {path / MODEL_FOLDER} away."
        )
    return read_json(path / IDENTITY).get("kind") if (path / IDENTITY).is_file() else None


def _change(path: Path, kind: str, fingerprint: str, settings: dict[str, Any]) -> str | None:
    """The first setting that differs from the folder's. Other work or data is refused."""
    old = read_json(path / IDENTITY)
    if kind_of(path) != kind:
        raise InputError(f"{path} is a {old.get('kind')}, not a {kind}. Choose another --out.")
    if old.get("format", 1) < 3:  # which read no impressions
        fingerprint = fingerprint.partition("~")[0]
    if "format" not in old:  # format 1 did not keep the items' other columns
        fingerprint = fingerprint.partition("+")[0]
    is_same = old.get("fingerprint") == fingerprint
    if old.get("format", 1) < 3 and fingerprint.startswith(SUMMED):
        # Its own would take all rows in one order, so only a finished run's sizes can be compared.
        metrics = read_json(path / METRICS) if (path / METRICS).exists() else {}
        is_same = "data" not in metrics or fingerprint.startswith(
            summed_fingerprint(metrics["data"])
        )
    if not is_same:
        raise InputError(f"{path} is a {kind} on other data. Choose another --out.")
    stored = stored_settings(path)
    if kind != "reproduction":  # which stores only what was asked for
        settings = _less_newer(settings, stored)
    return next(differences(stored, settings), None)


def _less_newer(settings: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """A folder stores every setting, so one that it lacks was added by a later release."""

    def known(new: Any, old: Any) -> Any:
        both = isinstance(new, dict) and isinstance(old, dict)
        return {key: value for key, value in new.items() if key in old} if both else new

    kept, members = known(settings, stored), stored.get("members")
    kept |= {key: known(kept[key], stored[key]) for key in kept.keys() & {"stack", "evaluation"}}
    if isinstance(members, dict):
        kept["members"] = {x: known(own, members.get(x)) for x, own in kept["members"].items()}
    return kept


def _discard_outdated(run: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    """Figures and test rows, which the run makes again, and the curves of changed members."""
    changed = {key for key in new if old.get(key) != new[key]}
    all_refit = bool(changed - {"members", "stack", "evaluation"})
    with writing_to(run):
        for name in (*FIGURES, TEST, RECORDS):
            (run / name).unlink(missing_ok=True)
        for curves in run.glob("tensorboard/*-*"):
            member = curves.name.rpartition("-")[0]
            if all_refit or old.get("members", {}).get(member) != new["members"].get(member):
                shutil.rmtree(curves)


def differences(old: Any, new: Any, only_new: bool = False, key: str = "") -> Iterator[str]:
    """In words. With `only_new`, a setting that `new` leaves out is no difference."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in new if only_new else old | new:
            inner = f"{key}.{name}".lstrip(".")
            yield from differences(old.get(name), new.get(name), only_new, inner)
    elif isinstance(old, dict) or isinstance(new, dict):
        yield f"{key} is in only one of the two"
    elif old != new:
        yield f"{key} was {old}, not {new}"
