"""What the out-of-fold predictions say of each model, and the file that keeps them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from bdecf.config.run import Config
from bdecf.ensemble.examples import Examples
from bdecf.evaluation.ranking import expected_ndcg, rank_among, ranking_metrics
from bdecf.evaluation.summary import rating_errors
from bdecf.io.files import replacing
from bdecf.training.read import Inputs


def by_model(config: Config, examples: Examples, stacked: np.ndarray) -> dict[str, np.ndarray]:
    """Each model's (N, C) scores. `stacked` are the cross-fitted ones."""
    members = examples.features[..., : len(config.members)]
    own = dict(zip(config.members, np.moveaxis(members, 2, 0), strict=True))
    return {"ensemble": stacked, "mean": members.mean(2), **own}


def validation_metrics(config: Config, examples: Examples, scores: np.ndarray) -> dict[str, float]:
    """Rating errors, or whole-catalogue metrics as the weighted candidates estimate them."""
    if config.objective == "rating":
        return rating_errors(scores[:, 0] - examples.ratings)
    return ranking_metrics(_ranks(examples, scores))


def tuning_score(config: Config, examples: Examples, scores: np.ndarray) -> float:
    """The one figure that tuning raises. Against sampled negatives, every case has a say in it."""
    if config.objective == "rating":
        return -validation_metrics(config, examples, scores)["RMSE"]
    rivals = examples.weights[:, 1:].sum(1)
    return expected_ndcg(_ranks(examples, scores), rivals, config.evaluation.negatives)


def _ranks(examples: Examples, scores: np.ndarray) -> np.ndarray:
    table, weights = torch.tensor(scores), torch.tensor(examples.weights)
    return rank_among(table[:, 0], table[:, 1:], weights[:, 1:]).numpy()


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
