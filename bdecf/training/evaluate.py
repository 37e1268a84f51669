"""The evaluate stage. Each shard of users is a job, as in `training.score`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bdecf.data.splits import Cases
from bdecf.distributed.jobs import Job, Placement, Workers, gather
from bdecf.errors import InputError
from bdecf.evaluation.baselines import Popularity
from bdecf.evaluation.compared import Served
from bdecf.evaluation.list_summary import summarise_lists
from bdecf.evaluation.outcomes import make_outcomes
from bdecf.evaluation.segments import RETURNING, EvaluationSet, segments
from bdecf.evaluation.served import Lists, serve
from bdecf.evaluation.summary import LIST_LENGTH, summarise
from bdecf.model.ensemble import Ensemble
from bdecf.model.model import Model
from bdecf.training.read import Inputs
from bdecf.training.run_folder import RunFolder
from bdecf.training.score import shards

MOST_LISTED = 1 << 28  # users × models × length, which are all held at once


class Judged(NamedTuple):
    figures: dict[str, Any]
    outcomes: pd.DataFrame | None  # one row for each target
    served: dict[str, Served]  # by segment


def evaluate_test(model: Model, inputs: Inputs, run: RunFolder, workers: Workers) -> dict[str, Any]:
    assert inputs.test is not None
    for_lists = None
    if inputs.test_users is not None:
        timeline = model.ensemble.members.timeline
        popularity = Popularity.of(inputs.population, inputs.config.min_rating, timeline)
        for_lists = EvaluationSet(inputs.test_users, popularity)
    run.write_test(inputs.test, for_lists)
    judged = judge_test(model, inputs.test, for_lists, [LIST_LENGTH], workers)
    run.write_outcomes(judged.outcomes)
    return judged.figures


def judge_test(
    model: Model, cases: Cases, for_lists: EvaluationSet | None, ks: Sequence[int], workers: Workers
) -> Judged:
    listable = model.ensemble.members.listable
    outcomes, made = _outcomes_and_lists(model, cases, workers)
    if for_lists is None:
        return Judged(summarise(outcomes), outcomes, {})
    served = serve_segments(model, for_lists.cases, max(ks), workers, made)
    lists = summarise_lists(served, for_lists.popularity, listable, ks)
    return Judged({"lists": lists} | summarise(outcomes), outcomes, served)


def evaluate_cases(model: Model, cases: Cases, workers: Workers) -> pd.DataFrame:
    return _outcomes_and_lists(model, cases, workers)[0]


def serve_segments(
    model: Model,
    cases: Cases,
    k: int,
    workers: Workers,
    made: Sequence[Lists] = (),
) -> dict[str, Served]:
    """`made` are some users' top 10s for `next`, which need not be made again."""
    ensemble = model.ensemble
    asked, length = segments(cases, ensemble.members), max(LIST_LENGTH, min(k, len(model.items)))
    lists = sum(map(len, asked.values())) * (len(ensemble.members.weights) + 4)
    if length > LIST_LENGTH and lists * length > MOST_LISTED:
        raise InputError(f"For this many users, k can be at most {MOST_LISTED // lists:,}.")
    shared = workers.share(ensemble), workers.share(model.baseline)
    parts: dict[str, list[Lists]] = {name: [] for name in asked}
    if RETURNING in asked and not asked[RETURNING].context.later and length == LIST_LENGTH:
        parts[RETURNING] += made
    jobs = {}
    for name, own in asked.items():
        done = np.concatenate([[], *(part.user_nums for part in parts[name])])
        for shard in shards(own.select(np.flatnonzero(~np.isin(own.user_nums, done)))):
            jobs[Job("Evaluation", _lists, (*shared, shard, length))] = name
    for name, part in zip(jobs.values(), gather(workers, list(jobs)), strict=True):
        parts[name].append(part)
    return {
        name: Served(own, Lists.join(parts[name]).of_users(own.user_nums))
        for name, own in asked.items()
    }


def _outcomes_and_lists(
    model: Model, cases: Cases, workers: Workers
) -> tuple[pd.DataFrame, list[Lists]]:
    ensemble, baseline = workers.share(model.ensemble), workers.share(model.baseline)
    # The cases come in a random order, so the first of them are a fair sample.
    before = np.cumsum(cases.holdout.hidden.lengths) - cases.holdout.hidden.lengths
    ranked = int((before < model.config.evaluation.catalogue_rows).sum())
    jobs = [
        Job("Evaluation", _outcomes, (ensemble, baseline, shard, over_catalogue))
        for part, over_catalogue in ((slice(ranked), True), (slice(ranked, None), False))
        for shard in shards(cases.select(part))
    ]
    frames, lists = zip(*gather(workers, jobs), strict=True)
    outcomes = pd.concat(frames, ignore_index=True).copy()
    outcomes["user"] = model.users.take(outcomes["user"].to_numpy()).to_pandas()
    outcomes["item"] = model.items.take(outcomes["item"].to_numpy()).to_pandas()
    return outcomes, [part for parts in lists for part in parts]


def _outcomes(
    placement: Placement, ensemble: Ensemble, *arguments: Any
) -> Iterator[tuple[pd.DataFrame, list[Lists]]]:
    yield make_outcomes(ensemble.on(str(placement.device)), *arguments)


def _lists(placement: Placement, ensemble: Ensemble, *arguments: Any) -> Iterator[Lists]:
    yield serve(ensemble.on(str(placement.device)), *arguments)
