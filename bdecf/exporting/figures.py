"""What an export has lost, beside the ensemble and on validation rows."""

from typing import Any

import numpy as np
from scipy.stats import spearmanr

from bdecf.data.moments import Situation
from bdecf.data.splits import Cases
from bdecf.evaluation.confidence import calibration_error
from bdecf.evaluation.list_metrics import accuracy, target_ranks
from bdecf.exporting import fitting
from bdecf.exporting.teaching import LIST_LENGTH, Shortlists
from bdecf.exporting.vectors import item_vectors, user_vectors
from bdecf.serving.export.engine import Export
from bdecf.serving.export.retrieval import NOTHING, best_of, in_order
from bdecf.serving.export.scoring import Scored


def agreement(layers: tuple[np.ndarray, ...], own: Shortlists) -> dict[str, Any]:
    logits, log_uncertainty = fitting.second_logits(layers, own)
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


def on_validation(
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
