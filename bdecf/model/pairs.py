"""Scores for given pairs of ids."""

import numpy as np
import pyarrow as pa
import torch

from bdecf.io.reading.options import DEFAULT_OPTIONS, ReadOptions
from bdecf.model.known import known_by
from bdecf.model.model import Model
from bdecf.nn.bayesian import weight_uncertainty
from bdecf.serving.when import When, context_for

PAIRS_AT_A_TIME = 1 << 16


@torch.no_grad()
def predict_pairs(
    model: Model, pairs: pa.Table, when: When = "next", options: ReadOptions = DEFAULT_OPTIONS
) -> pa.Table:
    """One row for each pair, in order."""
    ensemble, device = model.ensemble, model.ensemble.fitted.device
    user_nums, item_nums = model.users.nums(pairs["user"]), model.items.nums(pairs["item"])
    known = (user_nums >= 0) & (item_nums >= 0)
    columns = _for_unknown(model, item_nums)

    by_user = np.flatnonzero(known)
    by_user = by_user[np.argsort(user_nums[by_user], kind="stable")]
    distinct, slots = np.unique(user_nums[by_user], return_inverse=True)
    rows = model.rows.select(distinct)
    context = context_for(known_by(model), when, model.users.take(distinct), rows, options)
    for batch in ensemble.fitted.batches(len(distinct)):
        scored = ensemble.fitted.score(rows.select(batch), context.select(batch))
        first, last = np.searchsorted(slots, [batch.start, batch.stop])
        for start in range(first, last, PAIRS_AT_A_TIME):
            span = slice(start, min(start + PAIRS_AT_A_TIME, last))
            users = torch.tensor(slots[span] - batch.start, device=device)
            items = torch.tensor(item_nums[by_user[span]], dtype=torch.long, device=device)
            prediction = ensemble.predict(scored, users, items)
            found = {
                "score": prediction.score,
                "uncertainty": prediction.uncertainty,
                "weight_uncertainty": ensemble.weight_uncertainty(scored, users, items),
            } | ensemble.calibrator.pair_columns(prediction.score, prediction.scale)
            for name, values in found.items():
                columns[name][by_user[span]] = values.cpu().numpy()

    shared = {name: columns.pop(name) for name in ("score", "uncertainty", "weight_uncertainty")}
    ids = {"user": pairs["user"], "item": pairs["item"]}
    return pa.table(ids | shared | {"known": known} | columns)


def _for_unknown(model: Model, item_nums: np.ndarray) -> dict[str, np.ndarray]:
    """Every column as it is for an unknown user or item: the baseline, and the most uncertainty."""
    spread, variance = model.ensemble.stack.max_uncertainty
    columns = model.ensemble.calibrator.unknown_columns(model.baseline, item_nums) | {
        "uncertainty": np.full(len(item_nums), float(spread)),
        "weight_uncertainty": np.full(len(item_nums), float(weight_uncertainty(variance))),
    }
    return {name: values.astype(np.float32) for name, values in columns.items()}
