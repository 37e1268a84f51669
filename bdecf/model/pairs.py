"""Scores for given pairs of ids."""

import numpy as np
import pyarrow as pa
import torch

from bdecf.model.model import Model
from bdecf.nn.bayesian import weight_uncertainty

UNKNOWN_ITEM_SCORE = -1e4
PAIRS_AT_A_TIME = 1 << 16


@torch.no_grad()
def predict_pairs(model: Model, pairs: pa.Table) -> pa.Table:
    """One row for each pair, in order."""
    ensemble, device = model.ensemble, model.ensemble.fitted.device
    user_nums, item_nums = model.users.nums(pairs["user"]), model.items.nums(pairs["item"])
    known = (user_nums >= 0) & (item_nums >= 0)
    columns = _for_strangers(model, item_nums)

    by_user = np.flatnonzero(known)
    by_user = by_user[np.argsort(user_nums[by_user], kind="stable")]
    distinct, slots = np.unique(user_nums[by_user], return_inverse=True)
    for batch in ensemble.fitted.batches(len(distinct)):
        reading = ensemble.fitted.read(model.rows.select(distinct[batch]))
        first, last = np.searchsorted(slots, [batch.start, batch.stop])
        for start in range(first, last, PAIRS_AT_A_TIME):
            span = slice(start, min(start + PAIRS_AT_A_TIME, last))
            users = torch.tensor(slots[span] - batch.start, device=device)
            items = torch.tensor(item_nums[by_user[span]], dtype=torch.long, device=device)
            verdict = ensemble.judge(reading, users, items)
            found = (
                verdict.score,
                verdict.uncertainty,
                ensemble.weight_uncertainty(reading, users, items),
                *ensemble.interval(verdict.score, verdict.scale),
            )
            for column, values in zip(columns.values(), found, strict=False):
                column[by_user[span]] = values.cpu().numpy()

    intervals = {name: columns.pop(name) for name in ("low", "high") if name in columns}
    ids = {"user": pairs["user"], "item": pairs["item"]}
    return pa.table(ids | columns | {"known": known} | intervals)


def _for_strangers(model: Model, item_nums: np.ndarray) -> dict[str, np.ndarray]:
    """Every column as it is for an unknown user or item: the baseline, and the most doubt."""
    stack = model.ensemble.stack
    columns = {
        "uncertainty": float(stack.ceilings[0]),
        "weight_uncertainty": float(weight_uncertainty(stack.ceilings[1])),
    }
    if model.config.objective == "rating":
        columns["low"], columns["high"] = stack.rating_range.tolist()
        by_item, last = model.baseline, columns["low"]
    else:
        by_item, last = (
            np.log((model.baseline + 1) / (model.baseline + 1).sum()),
            UNKNOWN_ITEM_SCORE,
        )
    scores = np.where(item_nums >= 0, by_item[item_nums], last).astype(np.float32)
    return {"score": scores} | {name: np.full_like(scores, x) for name, x in columns.items()}
