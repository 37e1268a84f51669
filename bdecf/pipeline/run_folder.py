"""A run's folder: what lies where, and who may write to it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from bdecf.config.loading import read_yaml, to_yaml, validated
from bdecf.config.run import Config
from bdecf.data.files import replacing, write_text, writing_to
from bdecf.data.interactions import Interactions
from bdecf.data.splits import Cases, Holdout
from bdecf.ensemble.storage import MODEL_FOLDER
from bdecf.errors import InputError

LOCK = ".lock"


@contextmanager
def locked(path: Path, marker: str) -> Iterator[None]:
    """Sole use of a folder, which must be new, empty, or ours by its `marker` file."""
    with writing_to(path):
        path.mkdir(parents=True, exist_ok=True)
        if not (path / marker).exists() and any(not p.name.startswith(".") for p in path.iterdir()):
            raise InputError(f"{path} holds other files. Choose a new or empty folder.")
        lock = FileLock(path / LOCK)  # the system frees it if the process is killed
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another run is using {path}.") from None
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / MODEL_FOLDER

    @property
    def fits(self) -> Path:
        return self.path / "fits"

    @property
    def events(self) -> Path:
        return self.path / "tensorboard"

    @property
    def out_of_fold(self) -> Path:
        return self.path / "out_of_fold.parquet"

    @property
    def outcomes(self) -> Path:
        return self.path / "outcomes.parquet"

    @property
    def is_finished(self) -> bool:
        return (self.path / "metrics.json").exists() and self.model.exists()

    @contextmanager
    def claim(self, config: Config, fingerprint: str) -> Iterator[None]:
        """Start a run here, or resume the one with the same data and settings."""
        identity, settings = self.path / "data.json", self.path / "config.yaml"
        with locked(self.path, identity.name):
            if identity.exists() and settings.exists():
                if self._read_json(identity).get("fingerprint") != fingerprint:
                    raise InputError(f"{self.path} is a run on other data. Choose another --out.")
                old = validated(Config, read_yaml(settings))
                if change := next(_differences(old.model_dump(), config.model_dump()), None):
                    raise InputError(
                        f"{self.path} is a run with other settings: {change}. Choose another --out."
                    )
            else:
                write_text(identity, json.dumps({"fingerprint": fingerprint}))
                write_text(settings, to_yaml(config))
            yield

    def read_metrics(self) -> dict[str, Any]:
        if not self.is_finished:
            raise InputError(f"{self.path} is not a finished run. Make one with `bdecf train`.")
        return self._read_json(self.path / "metrics.json")

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        write_text(self.path / "metrics.json", json.dumps(metrics, indent=1))

    def write_outcomes(self, outcomes: pd.DataFrame) -> None:
        with replacing(self.outcomes) as partial:
            outcomes.to_parquet(partial)

    def write_test(self, cases: Cases) -> None:
        cases = cases.compact()
        arrays = {"user_nums": cases.user_nums}
        for part in ("visible", "hidden"):
            rows = getattr(cases.holdout, part)
            arrays |= {f"{part}.{name}": array for name, array in rows.to_arrays().items()}
        with replacing(self.path / "test.safetensors") as partial:
            save_file(arrays, partial)

    def read_test(self, n_items: int) -> Cases:
        try:
            arrays = load_file(self.path / "test.safetensors")
        except (OSError, SafetensorError):
            raise InputError(
                f"{self.path} holds no test rows. `evaluate` needs a run's folder, "
                "trained without --no-test."
            ) from None

        def rows(part: str) -> Interactions:
            own = {key.removeprefix(f"{part}."): x for key, x in arrays.items() if part in key}
            return Interactions.from_arrays(own, n_items)

        return Cases(arrays["user_nums"], Holdout(rows("visible"), rows("hidden")))

    @staticmethod
    def _read_json(path: Path) -> dict[str, Any]:
        try:
            return json.loads(path.read_bytes())
        except (OSError, ValueError):
            raise InputError(f"{path} is damaged.") from None


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif isinstance(old, dict) or isinstance(new, dict):
        yield f"{key} is in only one of the two"
    elif old != new:
        yield f"{key} was {old}, not {new}"
