"""Top-k lists: retrieve by dot product, then rerank with the heads and the meta-MLP."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from bdecf.data.interactions import Interactions
from bdecf.data.seeds import derive_seed, hash_ids
from bdecf.data.timeline import NEXT, Context
from bdecf.data.vocabulary import Vocabulary
from bdecf.ensemble.candidates import Candidates
from bdecf.ensemble.ensemble import Prediction
from bdecf.ensemble.members import MemberScores
from bdecf.errors import InputError
from bdecf.model.model import Model
from bdecf.nn.noise import Noise
from bdecf.serving.rules import Request


def make_lists(
    model: Model, user_ids: pa.Array, rows: Interactions, request: Request, context: Context = NEXT
) -> Iterator[pa.Table]:
    """Lists for distinct users with these rows, a batch at a time. There is always one table."""
    if request.min_confidence and not model.ensemble.objective.ranks:
        raise InputError("min_confidence needs probabilities, which objective=rating lacks.")
    if not len(user_ids):
        yield next(make_lists(model, model.users.ids[:1], model.rows.select(slice(1)), request))[:0]
    for batch in model.ensemble.fitted.batches(len(user_ids)):
        yield _batch_lists(
            model, user_ids[batch], rows.select(batch), request, context.select(batch)
        )


@torch.no_grad()
def _batch_lists(
    model: Model, user_ids: pa.Array, rows: Interactions, request: Request, context: Context
) -> pa.Table:
    ensemble, fitted = model.ensemble, model.ensemble.fitted
    scored = fitted.score(rows, context)
    # Probabilities come from the unfiltered catalogue, whatever is asked for.
    shortlist = ensemble.rerank(scored)
    shift = None if request.thompson is None else _thompson(scored, user_ids, request.thompson)

    def sort_keys(top: Candidates, found: Prediction) -> Tensor:
        keys = found.score - request.caution * found.uncertainty
        keys = keys if shift is None else keys + shift(top, found)
        return ensemble.objective.sort_keys(keys, found.members)

    choices = (
        None if request.choices is None else torch.tensor(request.choices, device=fitted.device)
    )
    top, prediction = ensemble.top_k(scored, shortlist, request.k, choices, sort_keys)
    items, listed, scores = top.items, top.weights > 0, prediction.score
    chances = ensemble.probability(scores, shortlist)
    if request.min_confidence:
        listed &= (chances * listed).sum(1, keepdim=True) >= request.min_confidence

    users, ranks = listed.nonzero().unbind(1)
    columns = {
        "score": scores[listed],
        "uncertainty": prediction.uncertainty[listed],
        "weight_uncertainty": ensemble.weight_uncertainty(scored, users, items[listed]),
        "probability": chances[listed],
    }
    scales = prediction.scale[listed]
    columns |= ensemble.calibrator.pair_columns(scores[listed], scales)
    item_nums = items[listed].cpu().numpy()
    table = {
        "user": user_ids.take(users.cpu().numpy()),
        "rank": ranks.cpu().numpy() + 1,
        "item": model.items.take(item_nums),
    }
    return model.titled(
        pa.table(table | {k: v.cpu().numpy() for k, v in columns.items()}), item_nums
    )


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
