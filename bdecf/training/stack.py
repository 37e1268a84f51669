"""The stack stage: training the meta-MLP, calibrating it, and judging it on validation rows."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bdecf.config.run import Config
from bdecf.ensemble.stack import Stack, fit_stack
from bdecf.io.files import replacing
from bdecf.objectives import objective_of
from bdecf.objectives.base import Calibrator
from bdecf.objectives.examples import Examples
from bdecf.training.folds import Fold
from bdecf.training.read import Inputs


class Stacked(NamedTuple):
    stack: Stack
    calibrator: Calibrator
    validation: dict[str, dict[str, float]]  # each model's figures


def stack_members(inputs: Inputs, folds: list[Fold], examples: Examples, file: Path) -> Stacked:
    """Also keeps the out-of-fold predictions in `file`."""
    config, objective = inputs.config, objective_of(inputs.config)
    stack, scores, scales = fit_stack(config, examples)
    answered = sum(len(fold.cases.holdout.hidden) for fold in folds)
    share = answered / sum(fold.asked for fold in folds)
    calibrator = objective.calibrate(examples, scores, scales, inputs.train, share)
    # The cold fold's examples come last, and only repeat the first fold's cases.
    examples, stacked = examples.select(slice(answered)), scores[:answered].numpy()
    write_predictions(file, inputs, examples, stacked)
    models = by_model(config, examples, stacked)
    validation = {name: objective.metrics(examples, own) for name, own in models.items()}
    return Stacked(stack, calibrator, validation)


def by_model(config: Config, examples: Examples, stacked: np.ndarray) -> dict[str, np.ndarray]:
    """Each model's (N, C) scores. `stacked` are the cross-fitted ones."""
    members = examples.features[..., : len(config.members)]
    own = dict(zip(config.members, np.moveaxis(members, 2, 0), strict=True))
    return {"ensemble": stacked, "mean": members.mean(2), **own}


def write_predictions(path: Path, inputs: Inputs, examples: Examples, stacked: np.ndarray) -> None:
    """One row for each candidate of each hidden rating."""
    real = examples.weights > 0
    cases, places = real.nonzero()
    columns = {
        "user": pa.DictionaryArray.from_arrays(examples.users[cases], inputs.users.ids),
        "item": pa.DictionaryArray.from_arrays(examples.items[real], inputs.items.ids),
        "hidden": places == 0,
        "weight": examples.weights[real],
    }
    scores = by_model(inputs.config, examples, stacked)
    table = pa.table(columns | {f"score/{name}": values[real] for name, values in scores.items()})
    with replacing(path) as partial:
        pq.write_table(table, partial, use_dictionary=["user", "item"])
