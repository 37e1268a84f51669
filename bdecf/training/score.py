"""Stages that score many users: each shard of them is a job.

Shards have a fixed size, so the number of workers cannot change a result.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from bdecf.config.run import Config
from bdecf.data.splits import Cases
from bdecf.distributed.jobs import Job, Placement, Workers, gather
from bdecf.ensemble.ensemble import Ensemble
from bdecf.ensemble.examples import make_examples
from bdecf.ensemble.members import FittedMembers
from bdecf.evaluation.outcomes import make_outcomes
from bdecf.model.lists import make_lists
from bdecf.model.model import Model
from bdecf.objectives.examples import Examples
from bdecf.serving.rules import Request
from bdecf.training.fit import Fit, FitKey
from bdecf.training.folds import Fold

SHARD_USERS = 256
SHARDS_IN_MEMORY = 128  # of lists, while they wait their turn to be written


def out_of_fold(
    config: Config, folds: list[Fold], fits: dict[FitKey, Fit], workers: Workers
) -> Examples:
    """Each fold's hidden ratings, scored by that fold's fits alone."""
    jobs = []
    for fold in folds:
        own = {
            name: [fits.get((name, fold.name), fits[name, folds[0].name]).weights]
            for name in config.members
        }
        fitted = workers.share(FittedMembers(config, own, fold.rows.item_counts))
        jobs += [
            Job(f"Scoring {fold.name}", _examples, (fitted, shard, fold.rankable))
            for shard in _shards(fold.cases)
        ]
    return Examples.join(gather(workers, jobs))


def evaluate_cases(model: Model, cases: Cases, workers: Workers) -> pd.DataFrame:
    ensemble, baseline = workers.share(model.ensemble), workers.share(model.baseline)
    # The cases come in a random order, so the first of them are a fair sample.
    before = np.cumsum(cases.holdout.hidden.lengths) - cases.holdout.hidden.lengths
    ranked = int((before < model.config.evaluation.catalogue_rows).sum())
    jobs = [
        Job("Evaluation", _outcomes, (ensemble, shard, baseline, whole_catalogue))
        for part, whole_catalogue in ((slice(ranked), True), (slice(ranked, None), False))
        for shard in _shards(cases.select(part))
    ]
    outcomes = pd.concat(gather(workers, jobs), ignore_index=True).copy()
    outcomes["user"] = model.users.take(outcomes["user"].to_numpy()).to_pandas()
    outcomes["item"] = model.items.take(outcomes["item"].to_numpy()).to_pandas()
    return outcomes


def all_lists(model: Model, request: Request, workers: Workers) -> Iterator[pa.Table]:
    """Every known user's list, in the users' order and in bounded memory."""
    shared, firsts = workers.share(model), range(0, len(model.users), SHARD_USERS)
    for start in range(0, len(firsts), SHARDS_IN_MEMORY):
        wave = firsts[start : start + SHARDS_IN_MEMORY]
        yield from gather(workers, [Job("Lists", _lists, (shared, n, request)) for n in wave])


def _shards(cases: Cases) -> Iterator[Cases]:
    for first in range(0, len(cases), SHARD_USERS):
        yield cases.select(slice(first, first + SHARD_USERS)).compact()


def _examples(
    placement: Placement, fitted: FittedMembers, cases: Cases, rankable: np.ndarray
) -> Iterator[Examples]:
    yield make_examples(fitted.to(placement.device), cases, rankable)


def _outcomes(
    placement: Placement,
    ensemble: Ensemble,
    cases: Cases,
    baseline: np.ndarray,
    whole_catalogue: bool,
) -> Iterator[pd.DataFrame]:
    yield make_outcomes(ensemble.to(placement.device), cases, baseline, whole_catalogue)


def _lists(placement: Placement, model: Model, first: int, request: Request) -> Iterator[pa.Table]:
    model.ensemble.to(placement.device)
    shard = slice(first, first + SHARD_USERS)
    yield pa.concat_tables(
        make_lists(model, model.users.ids[shard], model.rows.select(shard), request)
    )
