"""A sweep's folder. A trial is a file as soon as it ends, which is all that resuming needs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from safetensors import SafetensorError
from safetensors.numpy import load_file

from bdecf.config.loading import from_layers, read_yaml, to_yaml
from bdecf.config.run import Config
from bdecf.config.space import STACK, Space, changed
from bdecf.distributed.trials import Trial
from bdecf.errors import InputError
from bdecf.io.files import read_json, replacing, save_arrays, write_text
from bdecf.io.mirror import delete, origin
from bdecf.io.writing import write_table
from bdecf.members.learner.tower import part_of
from bdecf.members.tables import Weights
from bdecf.model.examples import Examples
from bdecf.model.run_files import METRICS, SWEEP, SWEEPS_RUN
from bdecf.training.output_folder import claimed, differences, stored_settings
from bdecf.training.records import Records
from bdecf.training.run_folder import RunFolder

CHOICES = ("search", "protocol", "validation_users")
MOST_OFFERED = 500  # trials, since choosing takes memory for each pair of them


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def best(self) -> Path:
        return self.path / "best.yaml"

    @property
    def summary(self) -> Path:
        return self.path / SWEEP

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.path / SWEEPS_RUN)

    @contextmanager
    def claim(self, config: Config, space: Space, fingerprint: str) -> Iterator[None]:
        """The budget may grow from one command to the next; all else must stay."""
        searched = space.model_dump(mode="json", exclude={"trials", "minutes"})
        with claimed(self.path, "sweep", fingerprint, config.model_dump(mode="json") | searched):
            for name in ("trials", "scores"):
                (self.path / name).mkdir(exist_ok=True)
            yield

    def with_own_choices(self, space: Space) -> Space:
        """What a space leaves open is as it was when the sweep began."""
        stored = stored_settings(self.path)
        return space.with_defaults(**{key: stored[key] for key in CHOICES if key in stored})

    def record(self, trial: Trial, scores: bytes | None = None) -> None:
        if scores:
            with replacing(self._scores(trial)) as partial:
                partial.write_bytes(scores)
        name = f"{trial.search}.{trial.number}.json"
        write_text(self.path / "trials" / name, json.dumps(asdict(trial)))

    def trials(self, search: str = "*") -> list[Trial]:
        files = (self.path / "trials").glob(f"{search}.[0-9]*.json")
        trials = (Trial(**dict[str, Any](is_alone=True) | read_json(file)) for file in files)
        return sorted(trials, key=lambda trial: (trial.search, trial.number))

    def resumed(self, search: str) -> list[Trial]:
        """Trials of formats 1 and 2 count against the budget, but cannot guide the search."""
        return [
            replace(x, state="failed", scores=[]) if x.is_alone else x for x in self.trials(search)
        ]

    def best_so_far(self, start: Config) -> Config:
        """What an earlier command chose, which a longer sweep has to beat."""
        if not self.best.exists():
            return start
        chosen = {key: x for key, x in read_yaml(self.best).items() if key in ("members", STACK)}
        return from_layers([start.model_dump(mode="json"), chosen])

    def with_earlier_winners(self, config: Config) -> Config:
        """A sweep of format 1 or 2 kept no scores, so it goes on from the members that it chose."""
        for name in config.members:
            if best := best_of([trial for trial in self.trials(name) if trial.is_alone]):
                config = changed(config, name, best.changes)
        return config

    def outcome(self, search: str) -> dict[str, Any]:
        trials = self.trials(search)
        alike = [x for x in trials if x.is_alone == trials[-1].is_alone]
        first, best = best_of([x for x in alike if not x.number]), best_of(alike)
        return {
            "trials": len(trials),
            "before": first and first.scores[-1],
            "after": best and best.scores[-1],
            "changes": best.changes if best else {},
        }

    def judged(self, records: Records) -> Records:
        """Those that the first command made. Another CPU's rounding would pick other candidates."""
        if not (file := self.path / "scores" / "records.safetensors").exists():
            arrays = {f"{x}.{key}": y for x, own in records.items() for key, y in vars(own).items()}
            with replacing(file) as partial:
                save_arrays(arrays, partial)
        arrays = _read(file, "The trials' scores belong to it, so choose another --out.")
        stored = {x: Examples(**own) for x in records if (own := part_of(arrays, x))}
        if not all(
            x in stored and np.array_equal(stored[x].users, records[x].users) for x in records
        ):
            raise InputError(f"{self.path} was judged on other users. Choose another --out.")
        return stored

    def kept_scores(self) -> list[tuple[Trial, Weights]]:
        """Of the trials that ran to their end; if they are very many, of those that added most."""
        trials = [trial for trial in self.trials() if self._scores(trial).exists()]
        trials.sort(key=lambda trial: -trial.scores[-1])
        advice = "Delete it, and the sweep does without."
        return [(trial, _read(self._scores(trial), advice)) for trial in trials[:MOST_OFFERED]]

    def stack_on(self, config: Config) -> None:
        """A larger budget can change the members, and scores on the old ones would then mislead."""
        stacked, now = self.path / "stacked.yaml", config.model_dump(mode="json")
        before = read_yaml(stacked) if stacked.exists() else {"members": {}}
        if before["members"].keys() != now["members"].keys() or any(
            differences(now, before, only_new=True)
        ):
            for file in (self.path / "trials").glob(f"{STACK}.*.json"):
                delete(file)
            write_text(stacked, to_yaml(config))

    def run_for(self, config: Config) -> RunFolder:
        """One with other settings becomes unfinished, and keeps its model until it has another."""
        if any(differences(stored_settings(self.run.path), config.model_dump(mode="json"))):
            delete(self.run.path / METRICS)
        return self.run

    def _scores(self, trial: Trial) -> Path:
        return self.path / "scores" / f"{trial.search}.{trial.number}.safetensors"

    def table(self) -> pd.DataFrame:
        """A row for each trial, with its last score and a column for each setting."""
        rows = [
            {"search": trial.search, "trial": trial.number, "state": trial.state}
            | {"score": trial.scores[-1] if trial.scores else None, "seconds": trial.seconds}
            | trial.changes
            | {"error": trial.error}
            for trial in self.trials()
        ]
        return pd.DataFrame(rows)

    def finish(self, best: Config, summary: dict[str, Any]) -> None:
        write_table(pa.table(self.table().astype("string")), self.path / "trials.csv")
        write_text(self.best, to_yaml(best))
        write_text(self.summary, json.dumps(summary, indent=1))


def best_of(trials: list[Trial]) -> Trial | None:
    complete = (trial for trial in trials if trial.state == "complete")
    return max(complete, key=lambda trial: trial.scores[-1], default=None)


def _read(file: Path, advice: str) -> Weights:
    try:
        return load_file(file)
    except SafetensorError:
        raise InputError(f"{origin(file)} is damaged. {advice}") from None


def score_name(summary: dict[str, Any]) -> str:
    """
    >>> score_name({"score": "NDCG@10", "protocol": "catalogue"})
    'NDCG@10 (catalogue)'
    """
    protocol = summary.get("protocol")
    return f"{summary['score']} ({protocol})" if protocol else summary["score"]
