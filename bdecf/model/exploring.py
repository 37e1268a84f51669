"""`--explore`: the last slots of a list, filled by Thompson sampling among the candidates.

A score's posterior is normal, with the item's `uncertainty` as its standard deviation, and any
impressions update it. A fixed set of draws stands for it, and the seed picks one of them. So an
item's share of those draws is exactly its chance of being shown in that slot.
Shapes: B users, C candidates, D draws, N slots.
"""

from functools import cache

import numpy as np
import pyarrow as pa

from bdecf.data.seeds import derive_seed, generator, hash_ids
from bdecf.data.vocabulary import Vocabulary
from bdecf.errors import InputError
from bdecf.members.forms import sorted_top
from bdecf.model.ranker import DEPTH, Prediction, Ranker, SortKeys
from bdecf.serving.caps import continued, without_full_values
from bdecf.serving.rules import Request, Rules

DRAWS, NOISES = 256, 4093  # items whose numbers differ by the second share their noise
# Among hundreds of candidates, the highest of full draws is nearly always an unknown item's.
TEMPERING = 0.6


def explored(
    ranker: Ranker, best: Prediction, request: Request, users: pa.Array, sort_keys: SortKeys
) -> tuple[Prediction, np.ndarray]:
    """From the `best` lists: those to show, and each item's propensity."""
    assert request.seed is not None
    if not ranker.ensemble.members.learners:
        raise InputError("Exploring needs a Bayesian member, and this model has none.", "explore")
    rules, length = request.rules, best.items.shape[1]
    items, propensities = np.where(best.present, best.items, -1), np.ones(best.items.shape, "f4")
    pinned = np.isin(items, () if rules.pins is None else rules.pins).sum(1)
    is_kept = np.arange(length) < np.maximum(request.k - request.explore, pinned)[:, None]
    found = _candidates(ranker, np.where(is_kept, items, -1), rules, request.k)
    means, deviations = sort_keys(found), ranker.columns(found)["uncertainty"]
    if (responses := ranker.ensemble.responses) is not None:
        shifts, deviations = responses.posterior(found.items, deviations)
        means, deviations = means + shifts, TEMPERING * deviations
    picks = hash_ids(Vocabulary(users), derive_seed(int(request.seed), "explore")) % DRAWS
    for user in np.flatnonzero((best.present & ~is_kept).any(1)):
        own, drawn = found.items[user, offered := found.present[user]], ~is_kept[user]
        keys = means[user, offered] + deviations[user, offered] * _noise()[:, own % NOISES]
        orders = own[sorted_top(keys, len(own) if rules.caps else drawn.sum())]
        slots = continued(items[user, ~drawn], orders, drawn.sum(), rules.caps)
        items[user, drawn] = slots[picks[user]]
        propensities[user, drawn] = (slots == slots[picks[user]]).mean(0)
    return ranker.predict(np.maximum(items, 0), items >= 0), propensities


def _candidates(ranker: Ranker, kept: np.ndarray, rules: Rules, k: int) -> Prediction:
    """The usual, the newest and the promising ones, if they may follow the (B, any) `kept`."""
    scored, ensemble = ranker.scored, ranker.ensemble
    allowed = without_full_values(rules.allowed(scored.rows), kept, rules.caps)
    size, bonus = max(ensemble.n_candidates, DEPTH * k), rules.worth.logs if rules.worth else None
    usual, new = ranker.shortlist(size, allowed, rules.admits_seen, bonus), ensemble.members.newest
    if ensemble.responses is not None:
        new = np.union1d(new, ensemble.responses.promising)
    newest = np.tile(new, (len(kept), 1))
    passes = (True if allowed is None else allowed[..., new]) & (
        rules.admits_seen | ~scored.is_blocked(newest)
    )
    passes &= ~_among(newest, np.where(usual.present, usual.items, -1))
    found = Prediction.join([usual, ranker.predict(newest, passes)])
    return found._replace(present=found.present & ~_among(found.items, kept))


def _among(items: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.array([np.isin(*own) for own in zip(items, others, strict=True)])


@cache
def _noise() -> np.ndarray:
    return generator(0, "explore").standard_normal((DRAWS, NOISES), np.float32)
