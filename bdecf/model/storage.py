"""The model folder: safetensors and Parquet files, listed in a JSON manifest. No pickle.

A file's name holds its checksum, so a new model's files never disturb the old one's, and
replacing the manifest switches from one to the other in a single step. Saves take turns under a
lock. A load takes none, so it needs no right to write, and starts again if a save overtakes it.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from filelock import FileLock
from pydantic import BaseModel
from safetensors.numpy import load_file
from torch import nn

from bdecf.config.run import Config
from bdecf.data.content import Lexicon
from bdecf.data.features import FeatureEncoder
from bdecf.data.interactions import Interactions
from bdecf.data.timeline import Timeline
from bdecf.data.vocabulary import Vocabulary
from bdecf.ensemble.ensemble import Ensemble
from bdecf.ensemble.later_stack import LaterStack
from bdecf.ensemble.members import FittedMembers
from bdecf.ensemble.stack import Stack, count_features
from bdecf.errors import InputError
from bdecf.io.files import LOCK, flush, save_arrays, visible_names, write_text, writing_to
from bdecf.members.kinds import installed_kinds, package_of
from bdecf.members.protocol import Weights
from bdecf.members.tensors import to_state, to_weights
from bdecf.model.migrations import upgraded_stack
from bdecf.model.model import Model
from bdecf.model.run_files import MODEL_FOLDER, figures_set_aside
from bdecf.objectives import objective_of

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
STAGING = ".partial"  # within the model's folder, since a rename cannot cross a mount point
PART = re.compile(
    r"(users|items|columns|features|words|ratings|stack|member-.+)\.[0-9a-f]{12}\.(parquet|safetensors)"
)


class Manifest(BaseModel):
    format_version: int
    config: Config
    packages: dict[str, str] = {}  # that each kind of member came from
    timeline: Timeline | None = None
    text_ids: tuple[str, ...] = ()
    checksums: dict[str, str]  # of each part, by its name with the suffix

    def file_name(self, part: str) -> str:
        stem, _, suffix = Path(part).name.rpartition(".")
        return f"{stem}.{self.checksums[part][:12]}.{suffix}"


def save_model(model: Model, folder: Path, by_user: bool = False) -> None:
    """`by_user` is for a save that is not a run's own, and so outdates any figures beside it."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        names = visible_names(folder)
        if MANIFEST in names:
            _read_manifest(folder)  # refuses another program's file, and a later release's
        elif not all(map(PART.fullmatch, names)):  # a first save may be under way, or cut short
            raise InputError(f"{folder} holds other files. Choose an empty folder for the model.")
        staging = folder / STAGING
        with FileLock(folder / LOCK):
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                _write_parts(model, staging)
                old, new = folder / MANIFEST, staging / MANIFEST
                same = old.exists() and old.read_bytes() == new.read_bytes()
                with figures_set_aside(folder) if by_user and not same else nullcontext():
                    _switch(staging, folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)


def load_model(path: Path, device: str = "cpu") -> Model:
    """Open a model folder, or a run's."""
    try:
        place = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {device!r}: {error}") from None
    folder = _model_folder(path)
    while True:
        before = _last_save(folder)
        try:
            return _load(folder, place)
        except (InputError, OSError) as error:
            if _last_save(folder) != before:
                continue
            if isinstance(error, OSError):
                raise InputError(f"Cannot read the model in {folder}: {error}") from None
            raise


def _switch(staging: Path, folder: Path) -> None:
    parts = visible_names(staging) - {MANIFEST}
    for name in (*parts, MANIFEST):
        (staging / name).replace(folder / name)
    for name in filter(PART.fullmatch, visible_names(folder) - parts):
        with suppress(OSError):  # the model is saved, and the next save tries again
            (folder / name).unlink()


def _last_save(folder: Path) -> tuple[int, int] | None:
    """Tells saves apart, even two of one model with another between them."""
    try:
        status = (folder / MANIFEST).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _load(folder: Path, place: torch.device) -> Model:
    manifest = _read_manifest(folder)
    config = manifest.config

    def verified(part: str) -> Path:
        file = folder / (manifest.file_name(part) if part in manifest.checksums else part)
        if not file.is_file():
            raise InputError(f"The model in {folder} is damaged: {file.name} is missing.")
        if _checksum(file) != manifest.checksums.get(part):
            raise InputError(f"The model in {folder} is damaged: {file.name} has changed.")
        return file

    users, items = (pq.read_table(verified(f"{part}.parquet")) for part in ("users", "items"))
    fits = {
        name: [load_file(verified(_fit_part(name, fold))) for fold in range(config.folds)]
        for name in config.members
    }
    fitted = FittedMembers(config, fits, items["count"].to_numpy(), manifest.timeline)
    arrays = load_file(verified("stack.safetensors"))
    ensemble = _ensemble(fitted, upgraded_stack(arrays, config, manifest.format_version))
    words, columns, features = (
        pq.read_table(verified(part)) if part in manifest.checksums else None
        for part in ("words.parquet", "columns.parquet", "features.parquet")
    )
    return Model(
        ensemble.to(place),
        Vocabulary(users["user"]),
        Vocabulary(items["item"]),
        Interactions.from_arrays(
            load_file(verified("ratings.safetensors")), len(items), config.log
        ),
        items["baseline"].to_numpy(),
        items["title"].combine_chunks() if "title" in items.column_names else None,
        None if words is None else Lexicon(words["word"].to_pylist()),
        manifest.text_ids,
        {name: columns[name].combine_chunks() for name in columns.column_names} if columns else {},
        None if features is None else FeatureEncoder.from_table(features),
    )


def saved_config(path: Path) -> Config:
    return _read_manifest(_model_folder(path)).config


def manifest_digest(path: Path) -> str:
    """Tells one saved model from another, since the manifest holds each file's checksum."""
    return _checksum(_model_folder(path) / MANIFEST)


def _model_folder(path: Path) -> Path:
    return path / MODEL_FOLDER if (path / MODEL_FOLDER).is_dir() else path


def _ensemble(fitted: FittedMembers, arrays: Weights) -> Ensemble:
    with torch.random.fork_rng(devices=[]):
        stack = Stack(fitted.config, count_features(fitted))
    calibrator = objective_of(fitted.config).calibrator()
    later = LaterStack(fitted.config) if "later_stack.weights" in arrays else None
    ensemble = Ensemble(fitted, stack, calibrator, later)
    _above_members(ensemble).requires_grad_(False).load_state_dict(to_state(arrays))
    return ensemble


def _above_members(ensemble: Ensemble) -> nn.Module:
    parts = {name: getattr(ensemble, name) for name in ("stack", "calibrator", "later_stack")}
    return nn.ModuleDict({name: part for name, part in parts.items() if part is not None})


def _parts(model: Model) -> Iterator[tuple[str, pa.Table | Weights]]:
    fitted = model.ensemble.fitted
    items = {"item": model.items.ids, "count": fitted.item_counts, "baseline": model.baseline}
    yield "users.parquet", pa.table({"user": model.users.ids})
    yield "items.parquet", model.titled(pa.table(items), np.arange(fitted.n_items))
    if model.item_columns:
        yield "columns.parquet", pa.table(model.item_columns)
    if model.feature_encoder is not None:
        yield "features.parquet", model.feature_encoder.to_table()
    if model.lexicon is not None:
        yield "words.parquet", pa.table({"word": model.lexicon.words})
    yield "ratings.safetensors", model.rows.to_arrays()
    yield (
        "stack.safetensors",
        to_weights(_above_members(model.ensemble).state_dict()),
    )
    for name, fits in fitted.fits.items():
        for fold, weights in enumerate(fits):
            yield _fit_part(name, fold), weights


def _write_parts(model: Model, folder: Path) -> None:
    packages = {member.kind: package_of(member.kind) for member in model.config.members.values()}
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        config=model.config,
        packages=packages,
        timeline=model.ensemble.fitted.timeline,
        text_ids=model.text_ids,
        checksums={},
    )
    for part, content in _parts(model):
        if isinstance(content, pa.Table):
            pq.write_table(content, folder / part)
        else:
            save_arrays(content, folder / part)
        flush(folder / part)
        manifest.checksums[part] = _checksum(folder / part)
        (folder / part).rename(folder / manifest.file_name(part))
    content = json.loads(manifest.model_dump_json())
    write_text(folder / MANIFEST, json.dumps(content | {"checksum": _digest(content)}, indent=1))


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"There is no trained model in {folder}. Make one with `bdecf train`.")
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"The model in {folder} has format version {version}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade bdecf."
            )
        stated = content.pop("checksum", None)  # format 1 has none
        if (stated or version > 1) and stated != _digest(content):
            raise InputError(f"The model in {folder} is damaged: {MANIFEST} has changed.")
        for kind, package in dict(content.get("packages", {})).items():
            if kind not in installed_kinds():
                raise InputError(
                    f"The model in {folder} has a member of the kind {kind!r}. "
                    f"Install the package {package!r}, which provides it."
                )
        return Manifest.model_validate(content)
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, RecursionError):
        raise InputError(f"The model in {folder} is damaged: {MANIFEST} is unreadable.") from None


def _fit_part(member: str, fold: int) -> str:
    return f"member-{member}-{fold}.safetensors"


def _digest(content: dict[str, Any]) -> str:
    """Of the values as stored, whatever their layout. The members' order is among them."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
