"""Top-k lists: retrieve by dot product, then rerank with the heads and the meta-MLP."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from bdecf.data.seeds import derive_seed, hash_ids
from bdecf.data.vocabulary import Vocabulary
from bdecf.ensemble.candidates import Candidates
from bdecf.ensemble.ensemble import Ensemble, Prediction
from bdecf.ensemble.members import MemberScores
from bdecf.errors import InputError
from bdecf.members.tensors import to_host
from bdecf.model.model import Model
from bdecf.nn.noise import Noise
from bdecf.serving.audience import Audience
from bdecf.serving.caps import capped
from bdecf.serving.lists import Listed, Lists
from bdecf.serving.rules import Request

Ranked = tuple[Candidates, Prediction]


def lists_for(model: Model, audience: Audience, request: Request) -> Iterator[Lists]:
    """A batch of users at a time, in their order. There is always one batch."""
    if not len(audience):
        anyone = Audience(model.users.ids[:1], model.rows.select(slice(1)), np.zeros(1, bool))
        yield Lists(audience, _batch_lists(model, anyone, Request(1)).take(slice(0)))
    for batch in model.ensemble.fitted.batches(len(audience)):
        users, own = audience.select(batch), request.select(batch)
        parts = [(at, _batch_lists(model, part, own.select(at))) for at, part in users.parts()]
        yield Lists.of_parts(users, parts)


@torch.no_grad()
def _batch_lists(model: Model, audience: Audience, request: Request) -> Listed:
    user_ids = audience.ids
    ensemble, fitted = model.ensemble, model.ensemble.fitted
    scored = fitted.score(audience.rows, audience.context)
    # Probabilities come from the unfiltered catalogue, whatever is asked for.
    shortlist = ensemble.rerank(scored)
    shift = None if request.thompson is None else _thompson(scored, user_ids, request.thompson)

    def sort_keys(top: Candidates, found: Prediction) -> Tensor:
        keys = found.score - request.caution * found.uncertainty
        keys = keys if shift is None else keys + shift(top, found)
        return ensemble.objective.sort_keys(keys, found.members)

    def best(allowed: Tensor | None, k: int) -> Ranked:
        if audience.trending is not None and audience.trending.all() and _needs_a_row(model):
            return _most_popular(model, scored, allowed, k)
        return ensemble.top_k(scored, shortlist, k, allowed, sort_keys)

    top, prediction = _ruled(ensemble, scored, request, best)
    items, listed, scores = top.items, top.weights > 0, prediction.score
    # Without repeats, an item that the user has cannot come next.
    chances = ensemble.probability(scores, shortlist) * scored.unseen.gather(1, items)
    if request.min_confidence:
        listed &= (chances * listed).sum(1, keepdim=True) >= request.min_confidence

    columns = {
        "score": scores,
        "uncertainty": prediction.uncertainty,
        "weight_uncertainty": ensemble.weight_uncertainty(scored, *top.pairs()).view(items.shape),
        "probability": chances,
    } | ensemble.calibrator.pair_columns(scores, prediction.scale)
    kept, numbers, *values = to_host(listed, items, *columns.values())
    users, ranks = kept.nonzero()
    figures = {name: own[kept] for name, own in zip(columns, values, strict=True)}
    return Listed(users, ranks, numbers[kept], figures)


def _needs_a_row(model: Model) -> bool:
    """Members such as ALS and EASE give every item the same score when a row is empty."""
    return not any(member.kind in ("bayesian", "trend") for member in model.config.members.values())


def _most_popular(model: Model, scored: MemberScores, allowed: Tensor | None, k: int) -> Ranked:
    ensemble, allowed = model.ensemble, scored.listable if allowed is None else allowed
    counts = model.baseline if ensemble.objective.ranks else ensemble.fitted.item_counts
    keys = torch.where(allowed, torch.tensor(counts, device=allowed.device), -1)
    items = keys.argsort(dim=1, descending=True, stable=True)[:, :k]
    top = Candidates(items, allowed.gather(1, items).float())
    return top, ensemble.predict_lists(scored, top)


def _ruled(
    ensemble: Ensemble,
    scored: MemberScores,
    request: Request,
    top_k: Callable[[Tensor | None, int], Ranked],
) -> Ranked:
    """`top_k`, under the request's rules."""
    rules, fitted, offered = request.rules, ensemble.fitted, scored.listable
    if rules.admits_seen:
        offered = ((fitted.on_device.counts > 0) | fitted.on_device.cold).expand_as(offered)

    def best(mask: np.ndarray | None, k: int) -> Ranked:
        if mask is None:
            return top_k(offered if rules.admits_seen else None, k)
        return top_k(offered & torch.tensor(mask, device=fitted.device), k)

    def rank(mask: np.ndarray | None, k: int) -> np.ndarray:
        top, _ = best(mask, k)
        return top.items.masked_fill(top.weights == 0, -1).cpu().numpy()

    mask = rules.allowed(scored.rows)
    if not rules.caps:
        return best(mask, request.k)
    items = torch.tensor(capped(rank, mask, request.k, rules.caps), device=fitted.device)
    top = Candidates(items.clamp(min=0), (items >= 0).float())
    return top, ensemble.predict_lists(scored, top)


def _thompson(
    scored: MemberScores, user_ids: pa.Array, seed: int
) -> Callable[[Candidates, Prediction], Tensor]:
    """Gives how far one draw from the posterior moves candidates' scores from their mean.

    The posterior is a mixture: a draw picks a learner for each user, and samples its weights.
    """
    fitted = scored.fitted
    if not fitted.learners:
        raise InputError("Thompson sampling needs a Bayesian member, and this model has none.")
    seed = derive_seed(seed, "thompson")
    drawn = fitted.score(
        scored.rows, scored.context, Noise(torch.Generator(fitted.device).manual_seed(seed))
    )
    picks = (hash_ids(Vocabulary(user_ids), seed) % len(fitted.learners)).astype(np.int64)

    def shift(top: Candidates, found: Prediction) -> Tensor:
        scores = drawn.pairs(*top.pairs()).view_as(found.members)[..., fitted.learners]
        picked = scores.take_along_dim(torch.tensor(picks, device=fitted.device)[:, None, None], 2)
        return picked[..., 0] - found.members[..., fitted.learners].mean(2)

    return shift
