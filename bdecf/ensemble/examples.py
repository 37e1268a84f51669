"""Out-of-fold predictions: what the members make of ratings that were hidden from them."""

import numpy as np
import torch
from torch import Tensor

from bdecf.data.interactions import Interactions
from bdecf.data.relevance import row_weights
from bdecf.data.seeds import mix
from bdecf.data.splits import Cases
from bdecf.ensemble.candidates import Candidates, retrieve, sample_rest
from bdecf.ensemble.members import FittedMembers, MemberScores
from bdecf.ensemble.stack import features
from bdecf.members.tensors import to_device, to_host
from bdecf.objectives import objective_of
from bdecf.objectives.examples import Examples

MOST_TARGETS = 16  # of a basket, or of a returning user's hidden rows
MOST_ROWS = 100  # that count towards a user's weight, so that no one user decides the fit


@torch.no_grad()
def make_examples(fitted: FittedMembers, cases: Cases, rankable: np.ndarray) -> Examples:
    """Score the hidden rows, and for ranking their negatives among the `rankable` items."""
    parts, several = [], cases.context.later or fitted.config.log.sequences
    for batch in fitted.batches(len(cases)):
        part = cases.select(batch)
        scored, hidden = fitted.score(part.holdout.visible, part.context), part.holdout.hidden
        if objective_of(fitted.config).ranks:
            owners = np.arange(len(part))
            places, present = _spread(hidden, MOST_TARGETS if several else 1)
        else:
            owners, every = hidden.entries()
            places, present = every[:, None], np.ones((len(every), 1), bool)
        phases = (mix(part.user_nums.astype(np.uint64)) % 1024 / 1024).astype("f4")
        asked = owners, hidden.items[places].astype(np.int64), present.astype("f4")
        users, targets, weights, *for_negatives = to_device(fitted.device, *asked, phases, rankable)
        candidates = Candidates(targets, weights)
        if objective_of(fitted.config).ranks:
            candidates += _negatives(scored, targets, *for_negatives)
        lines, items = candidates.pairs()
        described = features(scored, users[lines], items).unflatten(0, candidates.items.shape)
        variances = scored.variance(fitted.learners, users, targets[:, 0])
        unrated = np.full(len(owners), np.nan, "f4")
        ratings = unrated if hidden.ratings is None else hidden.ratings[places[:, 0]]
        shares = (present / present.sum(1, keepdims=True)).astype("f4")
        if several:
            shares *= (hidden.lengths.clip(max=MOST_ROWS) * row_weights(hidden.lengths))[:, None]
        arrays = to_host(variances, scored.traits[users], *candidates, described)
        parts.append(Examples(part.user_nums[owners], ratings, shares, *arrays))
    return Examples.join(parts)


def _spread(hidden: Interactions, count: int) -> tuple[np.ndarray, np.ndarray]:
    """(users, count) places spread evenly over each row from its first on, and which are real."""
    lengths, slots = hidden.lengths[:, None], np.arange(count)
    present = slots < lengths
    return hidden.starts[:, None] + slots * lengths.clip(count) // count * present, present


def _negatives(
    scored: MemberScores, targets: Tensor, phases: Tensor, rankable: Tensor
) -> Candidates:
    settings, keys = scored.fitted.config.stack, scored.retrieval_keys
    allowed = scored.unseen & rankable
    allowed.scatter_(1, targets, False)
    top = retrieve(keys, allowed, settings.retrieved)
    return top + sample_rest(keys, allowed, top, settings.sampled, phases[:, None])
