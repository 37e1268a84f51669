"""From a model to its export, with figures on what that cost."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr

from bdecf.data.moments import Situation
from bdecf.data.splits import Cases
from bdecf.errors import InputError
from bdecf.evaluation.confidence import calibration_error
from bdecf.evaluation.list_metrics import accuracy, target_ranks
from bdecf.exporting import fitting, teaching
from bdecf.exporting.tables import make_tables, place_cold_items, scorers_of
from bdecf.exporting.teaching import LIST_LENGTH, Overview, Shortlists, joined
from bdecf.exporting.towers import to_onnx
from bdecf.exporting.vectors import item_vectors, user_vectors
from bdecf.members.learner.scorer import LearnerScorer
from bdecf.model.engine import ModelEngine
from bdecf.model.model import Model
from bdecf.objectives.temperature import Temperature
from bdecf.serving.export.engine import Export
from bdecf.serving.export.retrieval import NOTHING, best_of, in_order
from bdecf.serving.export.scoring import Scored, Student
from bdecf.serving.export.signals import Ties, second_stage, signals_of
from bdecf.serving.export.student import Blend
from bdecf.serving.export.users import UserEncoder

OVERVIEW_USERS = 400  # in each way of asking. The first stage has few weights.
TOWER_COLUMNS = 200  # by default, as many learners are kept as fit in these
KEPT_KINDS = ("ease", "neighbours", "trend", "repeat")
COPIED_KINDS = ("als", "cdl", "lda", "features", "lift")
MOST_COPIES, LEAST_GAIN = 2, 0.008  # in nats
log = logging.getLogger("bdecf")


class Distilled(NamedTuple):
    export: Export
    dot_weights: np.ndarray  # as `write_vectors` takes them


def distil(model: Model, validation: Cases | None, learners: int | None) -> Distilled:
    """Without `validation`, the export is judged only by how it agrees with the ensemble."""
    ensemble, calibrator = model.ensemble, model.ensemble.calibrator
    if not isinstance(calibrator, Temperature):
        raise InputError("An export serves lists, so it needs a run with objective=ranking.")
    eligible = {n: x for n, x in scorers_of(model, LearnerScorer).items() if x.settings.skip}
    if not (eligible or any(m.kind in KEPT_KINDS for m in model.config.members.values())):
        raise InputError(
            "An export is made of learners with skip=true and of the kinds "
            f"{', '.join(KEPT_KINDS)}, and this model has none of them."
        )
    ways = teaching.ways_of_asking(model, validation or teaching.stand_in_validation(model))
    few = [cases.select(slice(OVERVIEW_USERS)) for cases in ways.values()]

    log.info("Choosing learners.")
    by_way = [teaching.overview(ensemble, cases) for cases in few]
    overview = joined(by_way)
    towers = _chosen(model, eligible, overview, learners)
    design, tables = make_tables(model, towers, _worth_copying(model, list(towers), by_way))
    graph = to_onnx(list(towers.values()), model.rows, tables.inputs) if towers else None
    encode = UserEncoder(design, tables, graph, ensemble.fitted.timeline)
    unchanged = np.tile(np.float32([1, 0]), (len(Situation), 1))
    weights, dot_weights = _first_stage(model, encode, few, overview)
    student = Student(
        design, tables, Blend(weights, (), unchanged, calibrator.in_catalogue.numpy())
    )

    log.info("Distilling the ensemble on %s lists.", f"{sum(map(len, ways.values())):,}")
    parts = {way: teaching.shortlists(ensemble, student, encode, x) for way, x in ways.items()}
    layers = fitting.fit_second_stage(joined(list(parts.values())), model.config.seed)
    truth = None if validation is None else ways["next"]
    blend = replace(student.blend, layers=layers, calibration=_calibration(layers, parts, truth))
    export = Export(ModelEngine(model).known, replace(student, blend=blend), encode)
    figures = {way: _agreement(layers, own) for way, own in parts.items()}
    judged = None if truth is None else _on_validation(export, truth, parts["next"], dot_weights)
    export = replace(export, figures={"validation": judged, "agreement": figures})
    return Distilled(export, dot_weights)


def _chosen(
    model: Model, eligible: dict[str, LearnerScorer], overview: Overview, count: int | None
) -> dict[str, LearnerScorer]:
    names = list(model.config.members)
    if count is None:
        widest = max((scorer.settings.width for scorer in eligible.values()), default=1)
        count = int(np.clip(TOWER_COLUMNS // widest, 1, 3))
    elif count > len(eligible):
        raise InputError(f"--learners is {count}, but the model has {len(eligible)} to export.")
    sample = Overview(*(field[::3] for field in overview))
    kept = fitting.choose_learners(
        sample, list(map(names.index, eligible)), _of_kinds(model, KEPT_KINDS), count
    )
    return {names[member]: eligible[names[member]] for member in kept}


def _worth_copying(model: Model, towers: list[str], by_way: list[Overview]) -> list[str]:
    """Of the members that can be cut to a low rank, those that add most in some way of asking."""
    names = list(model.config.members)
    kept = [*map(names.index, towers), *_of_kinds(model, KEPT_KINDS)]
    gains = {
        names[member]: max(fitting.gain(own, kept, member) for own in by_way)
        for member in _of_kinds(model, COPIED_KINDS)
    }
    best = sorted(gains, key=gains.__getitem__, reverse=True)[:MOST_COPIES]
    return [name for name in best if gains[name] > LEAST_GAIN]


def _of_kinds(model: Model, wanted: tuple[str, ...]) -> list[int]:
    """The first member of each of these kinds, and all neighbour members, which share ties."""
    kinds = [member.kind for member in model.config.members.values()]
    return [
        m
        for m, kind in enumerate(kinds)
        if kind in wanted and (kind == "neighbours" or m == kinds.index(kind))
    ]


def _first_stage(
    model: Model, encode: UserEncoder, few: list[Cases], overview: Overview
) -> tuple[np.ndarray, np.ndarray]:
    """Its weights, and those of a plain dot product. This also places the cold items."""
    design, tables, fitted = encode.design, encode.tables, model.ensemble.fitted
    parts = [cases.select(batch) for cases in few for batch in fitted.batches(len(cases))]
    batches = [encode(part.holdout.visible, part.context) for part in parts]
    if len(cold := np.flatnonzero(fitted.on_device.cold)):
        vectors = np.concatenate([users.vectors for users in batches])
        place_cold_items(design, tables, cold, vectors, overview.cold_leads)
    candidates = np.split(overview.items, np.cumsum([len(part) for part in parts])[:-1])
    signals = np.concatenate(
        [
            signals_of(design, tables, users, Ties.of(tables, users), items)[: len(design.signals)]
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


def _logits(layers: tuple[np.ndarray, ...], own: Shortlists) -> tuple[np.ndarray, np.ndarray]:
    """Of the shortlists, before calibration, and the log of their uncertainty."""
    features = own.features[:, : own.items.shape[1]].transpose(2, 0, 1)
    correction, log_uncertainty = second_stage(layers, features)
    return np.where(own.items >= 0, own.first + correction, fitting.EXCLUDED), log_uncertainty


def _calibration(
    layers: tuple[np.ndarray, ...], parts: dict[str, Shortlists], truth: Cases | None
) -> np.ndarray:
    """`next` is held to the validation rows. The others have none, and follow the ensemble."""
    calibration = np.tile(np.float32([1, 0]), (len(Situation), 1))
    for way, own in parts.items():
        chances = own.chances
        if way == "next" and truth is not None:
            hidden = truth.holdout.hidden
            chances = (own.items == hidden.items[hidden.starts, None]).astype(np.float32)
        if way != "a given time":
            calibration[own.situations.max()] = fitting.calibrate(_logits(layers, own)[0], chances)
    return calibration


def _agreement(layers: tuple[np.ndarray, ...], own: Shortlists) -> dict[str, Any]:
    logits, log_uncertainty = _logits(layers, own)
    top = np.argsort(-logits, 1)[:, :LIST_LENGTH]
    items, chances, ours, theirs = (
        np.take_along_axis(x, top, 1)
        for x in (own.items, own.chances, log_uncertainty, own.uncertainty)
    )
    shared = (items[:, :, None] == own.best[:, None]).any(2)
    known = ~np.isnan(theirs)
    varies = known.any() and min(np.ptp(ours[known]), np.ptp(theirs[known])) > 0
    return {
        "users": len(top),
        "same items": float(shared.mean()),
        "chance kept": float(chances.sum() / max(own.promised.sum(), 1e-9)),
        "uncertainty": float(spearmanr(ours[known], theirs[known])[0]) if varies else None,
    }


def _on_validation(
    export: Export, truth: Cases, own: Shortlists, dot_weights: np.ndarray
) -> dict[str, Any]:
    design, tables, hidden = export.student.design, export.student.tables, truth.holdout.hidden
    catalogue, found, promised, by_dot = item_vectors(tables), [], [], []
    for batch in export.batches(len(truth)):
        users = export.encode(truth.holdout.visible.select(batch), truth.context)
        scored = Scored(export.student, users)
        found.append(items := scored.best(None, LIST_LENGTH))
        promised.append((np.exp(scored.pairs(items.clip(0)).scores) * (items >= 0)).sum(1))
        dots = user_vectors(design, users.vectors, dot_weights[Situation.NEXT]) @ catalogue.T
        allowed = tables.listable & ~users.rows.unlistable().taken()
        by_dot.append(in_order(best_of(np.where(allowed, dots, NOTHING), LIST_LENGTH), LIST_LENGTH))

    def judged(lists: np.ndarray, sums: np.ndarray | None) -> dict[str, float | None]:
        ranks = target_ranks(lists, hidden)
        means = {
            m: float(x.mean()) for m, x in accuracy(ranks, hidden.lengths, LIST_LENGTH).items()
        }
        error = None if sums is None else calibration_error(sums, np.isfinite(ranks[hidden.starts]))
        return {"NDCG@10": means["NDCG"], "HR@10": means["HR"], "calibration": error}

    return {
        "ensemble": judged(own.best, own.promised),
        "export": judged(np.concatenate(found), np.concatenate(promised)),
        "dot product": judged(np.concatenate(by_dot), None),
    }
