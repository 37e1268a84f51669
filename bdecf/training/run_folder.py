"""A run's folder: what lies where."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file

from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.data.splits import Cases, Holdout
from bdecf.errors import InputError
from bdecf.io.files import read_json, replacing, save_arrays, write_text
from bdecf.model.storage import MODEL_FOLDER
from bdecf.training.output_folder import claimed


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

    def claim(self, config: Config, fingerprint: str) -> AbstractContextManager[None]:
        return claimed(self.path, "run", fingerprint, config.model_dump(mode="json"))

    def read_metrics(self) -> dict[str, Any]:
        if not self.is_finished:
            raise InputError(f"{self.path} is not a finished run. Make one with `bdecf train`.")
        return read_json(self.path / "metrics.json")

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
            save_arrays(arrays, partial)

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
