"""Out-of-fold predictions: what the members make of ratings that were hidden from them."""

import numpy as np
import torch
from torch import Tensor

from bdecf.data.seeds import mix
from bdecf.data.splits import Cases
from bdecf.ensemble.candidates import Candidates, retrieve, sample_rest
from bdecf.ensemble.members import FittedMembers, MemberScores
from bdecf.ensemble.stack import features
from bdecf.objectives import objective_of
from bdecf.objectives.examples import Examples


@torch.no_grad()
def make_examples(fitted: FittedMembers, cases: Cases, rankable: np.ndarray) -> Examples:
    """Score each hidden rating, and for ranking its negatives among the `rankable` items."""
    user_nums, holdout, parts = cases.user_nums, cases.holdout, []
    for batch in fitted.batches(len(user_nums)):
        scored = fitted.score(holdout.visible.select(batch))
        hidden = holdout.hidden.select(batch).compact()
        owners = hidden.entries()[0]
        users = torch.tensor(owners, device=fitted.device)
        targets = torch.tensor(hidden.items, dtype=torch.long, device=fitted.device)
        candidates = Candidates(targets[:, None], torch.ones(len(targets), 1, device=fitted.device))
        if objective_of(fitted.config).ranks:
            candidates += _negatives(scored, user_nums[batch], targets, rankable)
        lines, items = candidates.pairs()
        described = features(scored, users[lines], items).unflatten(0, candidates.items.shape)
        variances = scored.variance(fitted.learners, users, targets)
        ratings = np.full(len(owners), np.nan, "f4") if hidden.ratings is None else hidden.ratings
        arrays = (x.cpu().numpy() for x in (variances, *candidates, described))
        parts.append(Examples(user_nums[batch][owners], ratings, *arrays))
    return Examples.join(parts)


def _negatives(
    scored: MemberScores, user_nums: np.ndarray, targets: Tensor, rankable: np.ndarray
) -> Candidates:
    """For ranking, each user has exactly one target."""
    settings, keys = scored.fitted.config.stack, scored.retrieval_keys
    allowed = scored.unseen & torch.tensor(rankable, device=keys.device)
    allowed.scatter_(1, targets[:, None], False)
    top = retrieve(keys, allowed, settings.retrieved)
    phases = keys.new_tensor(mix(user_nums.astype(np.uint64)) % 1024 / 1024)[:, None]
    return top + sample_rest(keys, allowed, top, settings.sampled, phases)
