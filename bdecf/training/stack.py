"""The stack stage: training the meta-MLPs, calibrating them, and judging them on held-out rows."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bdecf.config.run import Config
from bdecf.data.moments import Situation
from bdecf.distributed.jobs import Job, Placement, Workers, gather
from bdecf.errors import InputError
from bdecf.evaluation.validation import validation_metrics
from bdecf.io.files import replacing
from bdecf.members.tables import Weights
from bdecf.model.calibration import Temperature, to_arrays
from bdecf.model.ensemble import OF_CONTEXT, Ensemble
from bdecf.model.examples import Examples, HeldOut
from bdecf.model.members import Members
from bdecf.model.objectives import objective_of
from bdecf.model.stack import (
    LATER_STACK,
    NEXT_STACK,
    blended,
    feature_sources,
    trending_sources,
    trending_weights,
)
from bdecf.trainers.calibration import fit_intervals, fit_temperature
from bdecf.trainers.leaning import best_of
from bdecf.trainers.stack import (
    StackNetwork,
    Start,
    fit_blend,
    start_stack,
    train_copy,
    with_copies,
)
from bdecf.trainers.tensors import torch_threads
from bdecf.trainers.visits import fit_visits
from bdecf.training.read import Inputs
from bdecf.training.records import Records

FEWEST_RETURNS = 20  # with a target that could be listed, for a stack of their own
CONTEXT_WEIGHTS = (1.0, 0.7, 0.4)  # under 1, since columns such as age and job say much the same


class Stacked(NamedTuple):
    ensemble: Ensemble
    held_out: HeldOut | None  # the examples of the next row that are `reported`


def stack_members(
    inputs: Inputs,
    members: Members,
    records: Records,
    workers: Workers,
    unread: Collection[str] = (),
    earlier: Ensemble | None = None,
    is_whole: bool = False,
    unseen: int | None = None,
) -> Stacked:
    """It carries on from an `earlier` ensemble. If `is_whole`, the records have that one's too,
    and those from the period `unseen` on are new to it.

    The meta-MLPs do not read the features whose sources are `unread`.
    """
    config, arrays = inputs.config, dict(earlier.arrays) if earlier else {}
    fewest = {NEXT_STACK: 1, LATER_STACK: 1 if LATER_STACK + ".base" in arrays else FEWEST_RETURNS}
    records = {x: own for x, own in records.items() if own.answerable.sum() >= fewest[x]}
    if not records and earlier:
        return Stacked(Ensemble(members, arrays, earlier.trending), None)
    if NEXT_STACK not in records and not earlier:
        raise InputError(
            "Every item that users took in the replayed periods was new in its period, so no list "
            "made beforehand could have held it. Give --items with their text or features, a "
            "shorter --horizon if the times allow one, or --set split=last-item."
        )
    is_read = np.array([source.name not in unread for source in feature_sources(members)])
    starts = {
        name: start_stack(
            config, examples, _network(config, arrays, name), is_whole, is_read, unseen
        )
        for name, examples in records.items()
    }
    held_out = {}
    for name, copies in _train_copies(config, starts, records, workers).items():
        stack, *scores = with_copies(config, starts[name], records[name], copies)
        arrays, held_out[name] = arrays | stack.to_arrays(name), HeldOut(records[name], *scores)

    before = None if is_whole else earlier
    following, trending = held_out.get(NEXT_STACK), earlier.trending if earlier else None
    if following and not (before and trending):
        trending, of_context = _trending(config, following.examples)
        arrays |= {OF_CONTEXT: np.array(of_context, np.float32)} if config.by_context else {}
    if following and trending:  # as `Ensemble.trending` will score them
        examples, empty = following.examples, following.examples.traits[:, 1] == 0
        weights = trending_weights(config, trending, float(arrays.get(OF_CONTEXT, 0)))
        following.scores[empty] = examples.features[empty, :, : len(weights)] @ weights
    arrays |= _calibration(inputs, list(held_out.values()), before)
    reported = following and following.select(following.examples.reported)
    return Stacked(Ensemble(members, arrays, trending), reported)


def validation_figures(
    inputs: Inputs, held_out: HeldOut | None, file: Path
) -> dict[str, dict[str, float]]:
    """Each model's. The scores are kept in `file`."""
    if held_out is None:
        return {}
    is_known = held_out.examples.traits[:, 0] == Situation.NEXT
    chosen = held_out.examples.answerable & (is_known | ~is_known.any())
    if not chosen.any():
        return {}
    examples, scores, _ = held_out.select(chosen)
    write_predictions(file, inputs, examples, scores)
    models = by_model(inputs.config, examples, scores)
    return {name: validation_metrics(inputs.config, examples, own) for name, own in models.items()}


def _network(config: Config, arrays: Weights, name: str) -> StackNetwork | None:
    return StackNetwork.from_arrays(config, arrays, name) if f"{name}.base" in arrays else None


def _train_copies(
    config: Config, starts: dict[str, Start], records: Records, workers: Workers
) -> dict[str, list[Weights]]:
    shared, copies = {x: workers.share(own) for x, own in records.items()}, config.stack.cross_fits
    jobs = [
        Job("The meta-MLP", _copy, (config, start, shared[name], copy))
        for name, start in starts.items()
        for copy in range(copies)
    ]
    trained = iter(gather(workers, jobs))
    return {name: [next(trained) for _ in range(copies)] for name in starts}


def _copy(
    placement: Placement, config: Config, start: Start, examples: Examples, copy: int
) -> Iterator[Weights]:
    yield train_copy(config, start, examples, copy, placement.device)


def _trending(config: Config, examples: Examples) -> tuple[str | None, float]:
    """Of what could rank for a stranger, the source that best foretells newcomers' rows, and the
    weight of their context beside it."""
    is_new = examples.traits[:, 0] == Situation.NEWCOMER
    examples = examples.select(is_new | ~is_new.any())

    def best(options: list[tuple[str, float]]) -> tuple[str, float]:
        weights = np.array([trending_weights(config, *option) for option in options])
        return options[best_of(examples, weights) if len(options) > 1 else 0]

    if not (sources := trending_sources(config)):
        return None, 0.0
    source = best([(name, 0.0) for name in sources])[0]
    return best([(source, x) for x in (CONTEXT_WEIGHTS if config.by_context else (0.0,))])


def _calibration(inputs: Inputs, held_out: list[HeldOut], earlier: Ensemble | None) -> Weights:
    config, objective, by_situation = inputs.config, objective_of(inputs.config), {}
    for own in held_out:
        for situation in Situation:
            chosen = own.examples.calibrates & (own.examples.traits[:, 0] == situation)
            if own.examples.answerable[chosen].any():
                by_situation[situation] = own.select(chosen)
    if not objective.ranks:
        return to_arrays(fit_intervals(objective, by_situation[Situation.NEXT], inputs.train))
    before = earlier and earlier.calibrator
    assert before is None or isinstance(before, Temperature)
    with torch_threads(config.threads):
        temperature = fit_temperature(by_situation, before)
        visits = fit_visits(by_situation, temperature, earlier.visits if earlier else None)
    arrays = to_arrays(temperature) | to_arrays(visits, "visits")
    if config.stack.loss == "listwise" and by_situation:
        arrays["blend"] = _blends(
            config, by_situation, earlier.arrays.get("blend") if earlier else None
        )
    return arrays


def _blends(
    config: Config, held_out: dict[Situation, HeldOut], earlier: np.ndarray | None
) -> np.ndarray:
    """A situation without examples keeps its earlier blend, or else takes the first fitted one."""
    sizes = len(blended(config)), len(config.members)
    fitted = {key: fit_blend(own, *sizes) for key, own in held_out.items()}
    # A history that is passed in gets a known user's list, so both need the same candidates.
    if following := [fitted[key] for key in fitted if key is not Situation.LATER]:
        fitted[Situation.NEXT] = fitted[Situation.NEWCOMER] = np.mean(following, 0)
    otherwise = [fitted[min(fitted)]] * len(Situation) if earlier is None else earlier
    return np.stack([fitted.get(situation, otherwise[situation]) for situation in Situation])


def by_model(config: Config, examples: Examples, stacked: np.ndarray) -> dict[str, np.ndarray]:
    """Each model's (N, C) scores. `stacked` are the cross-fitted ones."""
    members = examples.features[..., : len(config.members)].astype(np.float32)
    own = dict(zip(config.members, np.moveaxis(members, 2, 0), strict=True))
    return {"ensemble": stacked, "mean": members.mean(2), **own}


def write_predictions(path: Path, inputs: Inputs, examples: Examples, stacked: np.ndarray) -> None:
    """One row for each candidate of each hidden rating."""
    real = examples.weights > 0
    cases, places = real.nonzero()
    columns = {
        "user": pa.DictionaryArray.from_arrays(examples.users[cases], inputs.users.ids),
        "item": pa.DictionaryArray.from_arrays(examples.items[real], inputs.items.ids),
        "hidden": places < examples.targets.shape[1],
        "weight": examples.weights[real],
    }
    scores = by_model(inputs.config, examples, stacked)
    table = pa.table(columns | {f"score/{name}": values[real] for name, values in scores.items()})
    with replacing(path) as partial:
        pq.write_table(table, partial, use_dictionary=["user", "item"])
