"""A run's folder: what lies where."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load

from bdecf.config.run import Config
from bdecf.data.interactions import Interactions
from bdecf.data.splits import Cases, Holdout
from bdecf.data.timeline import Context
from bdecf.errors import InputError
from bdecf.evaluation.baselines import Popularity
from bdecf.evaluation.segments import EvaluationSet
from bdecf.io.files import replacing, save_arrays, write_text
from bdecf.io.mirror import origin
from bdecf.members.learner.tower import part_of
from bdecf.model.model import Model
from bdecf.model.storage import MODEL_FOLDER, TEST, saved_test
from bdecf.training.metrics_file import read_metrics
from bdecf.training.output_folder import claimed

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return origin(self.path) / MODEL_FOLDER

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
    def test(self) -> Path:
        return saved_test(self.path) or self.path / TEST

    @property
    def is_finished(self) -> bool:
        return (self.path / "metrics.json").exists() and self.model.exists()

    def claim(self, config: Config, fingerprint: str) -> AbstractContextManager[None]:
        return claimed(self.path, "run", fingerprint, config.model_dump(mode="json"))

    def read_metrics(self) -> dict[str, Any]:
        if not self.is_finished:
            raise InputError(f"{self.path} is not a finished run. Make one with `bdecf train`.")
        return read_metrics(self.path / "metrics.json")

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        write_text(self.path / "metrics.json", json.dumps(metrics, indent=1))

    def write_outcomes(self, outcomes: pd.DataFrame) -> None:
        with replacing(self.outcomes) as partial:
            outcomes.to_parquet(partial)

    def write_test(self, cases: Cases, for_lists: EvaluationSet | None) -> None:
        arrays = _to_arrays(cases)
        if for_lists is not None:
            popularity = for_lists.popularity
            own = _to_arrays(for_lists.cases) | {
                "later": np.array([for_lists.cases.context.later]),
                "counts": popularity.counts,
                "n_users": np.array([popularity.n_users]),
                "half_life": np.array([popularity.half_life or 0.0]),
                **{f"scores.{name}": scores for name, scores in popularity.scores.items()},
            }
            arrays |= {f"lists.{name}": array for name, array in own.items()}
        self.write_test_arrays(arrays)

    def write_test_arrays(self, arrays: Arrays) -> None:
        with replacing(self.test) as partial:
            save_arrays(arrays, partial)

    def read_test(self, model: Model) -> Cases:
        return _from_arrays(self.test_arrays(), model)

    def read_test_for_lists(self, model: Model) -> EvaluationSet | None:
        """None for objective=rating, and for a run of format 1."""
        if not (arrays := part_of(self.test_arrays(), "lists")):
            return None
        cases = replace(
            _from_arrays(arrays, model), context=Context(later=bool(arrays["later"][0]))
        )
        # Items may have been added to the model since.
        added = (0, len(model.items) - len(arrays["counts"]))
        scores = {name: np.pad(x, added) for name, x in sorted(part_of(arrays, "scores").items())}
        n_users, half_life = int(arrays["n_users"][0]), float(arrays["half_life"][0]) or None
        counts = np.pad(arrays["counts"], added)
        return EvaluationSet(cases, Popularity(counts, n_users, scores, half_life))

    def test_arrays(self) -> Arrays:
        try:
            return load(self.test.read_bytes())
        except (OSError, SafetensorError):
            raise InputError(
                f"{self.path} holds no test rows. `evaluate` needs a run's folder, "
                "trained without --no-test, or else fresh rows with --on."
            ) from None


def _to_arrays(cases: Cases) -> Arrays:
    cases = cases.compact()
    arrays = {"user_nums": cases.user_nums}
    for part in ("visible", "hidden"):
        rows = getattr(cases.holdout, part)
        arrays |= {f"{part}.{name}": array for name, array in rows.to_arrays().items()}
    return arrays


def _from_arrays(arrays: Arrays, model: Model) -> Cases:
    parts = (
        Interactions.from_arrays(part_of(arrays, part), len(model.items), model.config.log)
        for part in ("visible", "hidden")
    )
    return Cases(arrays["user_nums"], Holdout(*parts))
