"""From a model to its export, with figures on what that cost."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bdecf.data.moments import Situation
from bdecf.data.splits import Cases
from bdecf.errors import InputError
from bdecf.exporting import fitting, teaching
from bdecf.exporting.choosing import choose_copies, choose_towers, eligible_learners, needs_ties
from bdecf.exporting.figures import agreement, on_validation
from bdecf.exporting.projection import with_merged
from bdecf.exporting.tables import make_tables, place_cold_items
from bdecf.exporting.teaching import Overview, Shortlists, joined
from bdecf.exporting.towers import to_onnx
from bdecf.model.engine import ModelEngine
from bdecf.model.model import Model
from bdecf.objectives.temperature import Temperature
from bdecf.serving.export.engine import Export
from bdecf.serving.export.scoring import Student
from bdecf.serving.export.signals import Signals
from bdecf.serving.export.student import Blend
from bdecf.serving.export.users import UserEncoder, Users

OVERVIEW_USERS = 400  # in each way of asking. The first stage has few weights.
UNCALIBRATED = np.array([[1, 0]] * len(Situation), np.float32)
log = logging.getLogger("bdecf")


class Distilled(NamedTuple):
    export: Export
    dot_weights: np.ndarray  # as `write_vectors` takes them
    ways: list[Cases]  # of asking, which it learned from


def distil(model: Model, validation: Cases | None, learners: int | None) -> Distilled:
    """Without `validation`, the export is judged only by how it agrees with the ensemble."""
    ensemble, calibrator = model.ensemble, model.ensemble.calibrator
    if not isinstance(calibrator, Temperature):
        raise InputError("An export serves lists, so it needs a run with objective=ranking.")
    eligible = eligible_learners(model)
    ways = teaching.ways_of_asking(model, validation or teaching.stand_in_validation(model))
    few = [cases.select(slice(OVERVIEW_USERS)) for cases in ways.values()]

    log.info("Choosing learners.")
    by_way = [teaching.overview(ensemble, cases) for cases in few]
    overview = joined(by_way)
    tied = learners == 0 or needs_ties(model, eligible, overview)
    towers = choose_towers(model, eligible, overview, learners, tied)
    design, tables = make_tables(model, towers, choose_copies(model, list(towers), by_way), tied)
    graph = to_onnx(list(towers.values()), model.rows, tables.inputs) if towers else None
    encode = UserEncoder(design, tables, graph, ensemble.fitted.timeline)
    batches = [
        encode(part.holdout.visible, part.context)
        for cases in few
        for part in map(cases.select, ensemble.fitted.batches(len(cases)))
    ]
    weights, dot_weights = _first_stage(model, encode, batches, overview)
    queries = [x.vectors * weights[x.situations][:, design.block_of] for x in batches]
    tables = with_merged(tables, np.concatenate(queries), ensemble.fitted.item_counts)
    student = Student(
        design, tables, Blend(weights, (), UNCALIBRATED, calibrator.in_catalogue.numpy())
    )

    log.info("Distilling the ensemble on %s lists.", f"{sum(map(len, ways.values())):,}")
    parts = {way: teaching.shortlists(ensemble, student, encode, x) for way, x in ways.items()}
    layers = fitting.fit_second_stage(joined(list(parts.values())), model.config.seed)
    truth = None if validation is None else ways["next"]
    blend = replace(student.blend, layers=layers, calibration=_calibration(layers, parts, truth))
    export = Export(ModelEngine(model).known, replace(student, blend=blend), encode)
    figures = {way: agreement(layers, own) for way, own in parts.items()}
    judged = None if truth is None else on_validation(export, truth, parts["next"], dot_weights)
    export = replace(export, figures={"validation": judged, "agreement": figures})
    return Distilled(export, dot_weights, list(ways.values()))


def _first_stage(
    model: Model, encode: UserEncoder, batches: list[Users], overview: Overview
) -> tuple[np.ndarray, np.ndarray]:
    """Its weights, and those of a plain dot product. This also places the cold items."""
    design, tables, fitted = encode.design, encode.tables, model.ensemble.fitted
    if len(cold := np.flatnonzero(fitted.on_device.cold)):
        vectors = np.concatenate([users.vectors for users in batches])
        place_cold_items(design, tables, cold, vectors, overview.cold_leads)
    candidates = np.split(overview.items, np.cumsum([len(x.vectors) for x in batches])[:-1])
    signals = np.concatenate(
        [
            Signals(design, tables, users).of(items)[: len(design.signals)]
            for users, items in zip(batches, candidates, strict=True)
        ],
        1,
    ).transpose(1, 2, 0)
    situations = np.concatenate([users.situations for users in batches])
    latest_trend = tables.trend[-1, overview.items, None]
    dense = np.concatenate([signals[..., : len(design.blocks)], latest_trend], 2)

    def fit(signals: np.ndarray) -> np.ndarray:
        weights = np.zeros((len(Situation), signals.shape[2]), np.float32)
        for situation in np.unique(situations):
            own = Overview(*(field[situations == situation] for field in overview))
            weights[situation] = fitting.softmax_weights(signals[situations == situation], own)[0]
        return weights

    return fit(signals), fit(dense)


def _calibration(
    layers: tuple[np.ndarray, ...], parts: dict[str, Shortlists], truth: Cases | None
) -> np.ndarray:
    """`next` is held to the validation rows. The others have none, and follow the ensemble."""
    calibration = UNCALIBRATED.copy()
    for way, own in parts.items():
        chances = own.chances
        if way == "next" and truth is not None:
            hidden = truth.holdout.hidden
            chances = (own.items == hidden.items[hidden.starts, None]).astype(np.float32)
        if way != "a given time":
            calibration[own.situations.max()] = fitting.calibrate(
                fitting.second_logits(layers, own)[0], chances
            )
    return calibration
