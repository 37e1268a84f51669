"""Scores for given pairs."""

import numpy as np
import torch

from bdecf.ensemble.ensemble import Ensemble
from bdecf.members.tensors import to_device, to_host
from bdecf.model.model import Model
from bdecf.nn.bayesian import weight_uncertainty
from bdecf.serving.audience import Audience
from bdecf.serving.engine import Columns

PAIRS_AT_A_TIME = 1 << 16


@torch.no_grad()
def score_pairs(
    ensemble: Ensemble, audience: Audience, places: np.ndarray, item_nums: np.ndarray
) -> Columns:
    """As `Engine.pairs`."""
    parts, device = [], ensemble.fitted.device
    for batch in ensemble.fitted.batches(len(audience)):
        scored = ensemble.fitted.score(audience.rows.select(batch), audience.context.select(batch))
        first, last = np.searchsorted(places, [batch.start, batch.stop])
        for start in range(first, last, PAIRS_AT_A_TIME):
            span = slice(start, min(start + PAIRS_AT_A_TIME, last))
            asked = places[span] - batch.start, item_nums[span].astype(np.int64)
            users, items = to_device(device, *asked)
            prediction = ensemble.predict(scored, users, items)
            found = {
                "score": prediction.score,
                "uncertainty": prediction.uncertainty,
                "weight_uncertainty": ensemble.weight_uncertainty(scored, users, items),
            } | ensemble.calibrator.pair_columns(prediction.score, prediction.scale)
            parts.append(dict(zip(found, to_host(*found.values()), strict=True)))
    return {name: np.concatenate([part[name] for part in parts]) for name in next(iter(parts), ())}


def unknown_pairs(model: Model, item_nums: np.ndarray) -> Columns:
    """The baseline, and the most uncertainty."""
    spread, variance = model.ensemble.max_uncertainty
    most, in_weights = to_host(spread, weight_uncertainty(variance))
    columns = model.ensemble.calibrator.unknown_columns(model.baseline, item_nums) | {
        "uncertainty": np.full(len(item_nums), float(most)),
        "weight_uncertainty": np.full(len(item_nums), float(in_weights)),
    }
    return {name: values.astype(np.float32) for name, values in columns.items()}
