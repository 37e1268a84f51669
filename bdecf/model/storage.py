"""The model's folder: safetensors and Parquet files, listed in a JSON manifest."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import date
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from bdecf.config.run import Config
from bdecf.data.content import Lexicon
from bdecf.data.features import FeatureEncoder
from bdecf.data.interactions import Interactions
from bdecf.data.partitions import Partition, Partitions
from bdecf.data.timeline import Timeline
from bdecf.data.user_features import Bands, UserFeatures
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.io.live_store import Mark
from bdecf.io.mirror import origin
from bdecf.io.parts import Content, Layout, Parts, checksum
from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions
from bdecf.members.kinds import installed_kinds, package_of
from bdecf.members.together import Together
from bdecf.model.ensemble import Ensemble
from bdecf.model.index import Index
from bdecf.model.item_signals import ItemSignals
from bdecf.model.members import Members
from bdecf.model.migrations.formats import upgraded_fit, upgraded_stack
from bdecf.model.model import Model
from bdecf.model.run_files import MODEL_FOLDER, figures_set_aside

FORMAT_VERSION = 3
# An export of format 1 or 2.
DISTILLED = Layout("export", "export.json", 2, "users|items|columns|rows|tables|blend|towers|index")
MANIFEST, TEST, SIGNALS = "manifest.json", "test.safetensors", "signals.safetensors"
USER_FEATURES, TOGETHER = "user-features.parquet", "together.safetensors"
LAYOUT = Layout(
    "model",
    MANIFEST,
    FORMAT_VERSION,
    "users|items|columns|features|words|ratings|signals|stack|test|together|user-features"
    "|member-.+|index-.+|rows-[0-9]+",
    first_checked=2,
    replaces=DISTILLED,
)


class Manifest(BaseModel):
    config: Config
    packages: dict[str, str] = {}  # that each kind of member came from
    timeline: Timeline | None = None
    trending: str | None = None
    text_ids: tuple[str, ...] = ()
    first_users: list[str] = []  # each partition's lowest key
    users_by_hash: bool = False
    partitioned_users: int = 0
    options: ReadOptions = DEFAULT_OPTIONS
    trained: date | None = None
    exact: bool = True  # as in `Members`; formats 1 and 2 do not say
    left_out_items: tuple[int, ...] = ()
    model_id: str | None = None  # in an export, that of its model
    user_bands: Bands = {}
    live_mark: Mark | None = None


def save_model(
    model: Model,
    folder: Path,
    by_user: bool = False,
    keep_id: bool = False,
    test: bytes | None = None,
) -> None:
    """`by_user` is for a save that is not a run's own, and so outdates any figures beside it.

    An export keeps its model's id, and may hold the file of its run's `test` cases.
    """
    manifest = Manifest(
        config=model.config,
        packages={member.kind: package_of(member.kind) for member in model.config.members.values()},
        timeline=model.ensemble.members.timeline,
        trending=model.ensemble.trending,
        text_ids=model.text_ids,
        options=model.options,
        trained=model.trained,
        left_out_items=model.left_out_items,
        exact=model.ensemble.members.exact,
        model_id=model.id if keep_id else None,
        user_bands=model.user_features.bands if model.user_features else {},
        live_mark=model.live_mark,
    )
    if model.partitions:
        manifest.first_users = [part.first for part in model.partitions.parts]
        manifest.users_by_hash = model.partitions.by_hash
        manifest.partitioned_users = model.partitions.n_users
    if_changed = partial(figures_set_aside, folder) if by_user else nullcontext
    parts = chain(_parts(model), [(TEST, test)] if test else [])
    LAYOUT.save(folder, json.loads(manifest.model_dump_json()), parts, if_changed)


def load_model(path: Path, device: str = "cpu") -> Model:
    """Open a model's folder, an export's or a run's. Only plug-ins score on the `device`."""
    if device != "cpu":
        _check_device(device)
    return LAYOUT.load(_model_folder(path), partial(_load, device=device))


def _check_device(device: str) -> None:
    try:
        import torch

        torch.empty(0, device=device)
    except (ImportError, RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {device!r}: {error}") from None


def _load(parts: Parts, device: str) -> Model:
    manifest = _manifest(parts)
    config, users, items = (
        manifest.config,
        parts.table("users.parquet"),
        parts.table("items.parquet"),
    )
    version, folds = parts.manifest["format_version"], range(config.folds)
    fits = {
        name: [upgraded_fit(member, parts.arrays(_fit_part(name, n)), version) for n in folds]
        for name, member in config.members.items()
    }
    indexes = {
        part.removeprefix("index-").removesuffix(".safetensors"): Index.from_arrays(
            parts.arrays(part)
        )
        for part in parts.checksums
        if part.startswith("index-")
    }
    counts = items["count"].to_numpy()
    signals = ItemSignals.from_arrays(parts.arrays(SIGNALS)) if config.split == "time" else None
    members = Members(
        config, fits, counts, manifest.timeline, manifest.exact, indexes, device, signals
    )
    arrays = upgraded_stack(parts.arrays("stack.safetensors"), config, version)
    words, columns, features, of_users = (
        parts.table(part) if part in parts else None
        for part in ("words.parquet", "columns.parquet", "features.parquet", USER_FEATURES)
    )
    return Model(
        Ensemble(members, arrays, manifest.trending),
        Vocabulary(users["user"]),
        Vocabulary(items["item"]),
        Interactions.from_arrays(parts.arrays("ratings.safetensors"), len(items), config.log),
        items["baseline"].to_numpy(),
        items["title"].combine_chunks() if "title" in items.column_names else None,
        None if words is None else Lexicon(words["word"].to_pylist()),
        manifest.text_ids,
        {name: columns[name].combine_chunks() for name in columns.column_names} if columns else {},
        None if features is None else FeatureEncoder.from_table(features),
        _partitions(parts, manifest),
        manifest.options,
        manifest.trained,
        manifest.model_id or parts.id(without="trained"),
        manifest.left_out_items,
        None if of_users is None else UserFeatures.from_table(of_users, manifest.user_bands),
        Together.from_arrays(parts.arrays(TOGETHER)) if TOGETHER in parts else None,
        manifest.live_mark,
    )


def _partitions(parts: Parts, manifest: Manifest) -> Partitions | None:
    firsts = enumerate(manifest.first_users)
    stored = tuple(Partition(parts.stored(f"rows-{n}.parquet"), first) for n, first in firsts)
    return (
        Partitions(stored, manifest.partitioned_users, manifest.users_by_hash) if stored else None
    )


def saved_partitions(path: Path) -> Partitions | None:
    parts = LAYOUT.open(_model_folder(path))
    return _partitions(parts, _manifest(parts))


def saved_rows(path: Path) -> int:
    """How many the model was trained on."""
    return int(LAYOUT.open(_model_folder(path)).table("items.parquet")["count"].to_numpy().sum())


def saved_id(path: Path) -> str:
    return LAYOUT.open(_model_folder(path)).id(without="trained")


def saved_config(path: Path) -> Config:
    return _manifest(LAYOUT.open(_model_folder(path))).config


def saved_test(path: Path) -> Path | None:
    """The file of test cases in an export."""
    if not (path / MANIFEST).is_file():
        return None
    parts = LAYOUT.open(path)
    return parts.stored(TEST).file if TEST in parts else None


def manifest_digest(path: Path) -> str:
    """Tells one saved model from another, since the manifest holds each file's checksum."""
    return checksum(_model_folder(path) / MANIFEST)


def _model_folder(path: Path) -> Path:
    path = origin(path)
    folder = path / MODEL_FOLDER if (path / MODEL_FOLDER).is_dir() else path
    if not (folder / MANIFEST).is_file():
        if (folder / DISTILLED.manifest).is_file():
            raise InputError(
                f"{folder} is a distilled export, of format 1 or 2, which can only make lists and "
                "scores. Give the run that it came from, or export that again."
            )
        raise InputError(f"There is no trained model in {folder}. Make one with `bdecf train`.")
    return folder


def _parts(model: Model) -> Iterator[tuple[str, Content]]:
    fitted = model.ensemble.members
    items = {"item": model.items.ids, "count": fitted.item_counts, "baseline": model.baseline}
    yield "users.parquet", pa.table({"user": model.users.ids})
    yield "items.parquet", model.titled(pa.table(items), np.arange(fitted.n_items))
    if model.item_columns:
        yield "columns.parquet", pa.table(model.item_columns)
    if model.feature_encoder is not None:
        yield "features.parquet", model.feature_encoder.to_table()
    if model.lexicon is not None:
        yield "words.parquet", pa.table({"word": model.lexicon.words})
    if model.user_features is not None:
        yield USER_FEATURES, model.user_features.to_table()
    if model.together is not None:
        yield TOGETHER, model.together.to_arrays()
    yield "ratings.safetensors", model.rows.to_arrays()
    for number, part in enumerate(model.partitions.parts if model.partitions else ()):
        yield f"rows-{number}.parquet", part.stored
    yield "stack.safetensors", model.ensemble.arrays
    if fitted.signals is not None:
        yield SIGNALS, fitted.signals.to_arrays()
    for name, index in fitted.indexes.items():
        yield f"index-{name}.safetensors", index.to_arrays()
    for name, fits in fitted.weights.items():
        for fold, weights in enumerate(fits):
            yield _fit_part(name, fold), weights


def _manifest(parts: Parts) -> Manifest:
    try:
        for kind, package in dict(parts.manifest.get("packages", {})).items():
            if kind not in installed_kinds():
                raise InputError(
                    f"The model in {parts.folder} has a member of the kind {kind!r}. "
                    f"Install the package {package!r}, which provides it."
                )
        return Manifest.model_validate(parts.manifest)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise LAYOUT.damaged(parts.folder, f"{MANIFEST} is unreadable") from None


def _fit_part(member: str, fold: int) -> str:
    return f"member-{member}-{fold}.safetensors"
