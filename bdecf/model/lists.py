"""Top-k lists: retrieve by dot product, then rerank with the heads and the meta-MLP."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from bdecf.data.interactions import Interactions
from bdecf.data.seeds import derive_seed, hash_ids
from bdecf.data.vocabulary import Vocabulary
from bdecf.ensemble.candidates import Candidates, retrieve
from bdecf.ensemble.ensemble import Prediction
from bdecf.ensemble.members import MemberScores
from bdecf.errors import InputError
from bdecf.model.model import Model
from bdecf.nn.noise import Noise

MAX_K = 1_000_000


@dataclass(frozen=True, eq=False)
class Request:
    """What kind of list is wanted."""

    k: int = 10
    choices: np.ndarray | None = None  # (items,) bool: the items that may be listed
    caution: float = 0.0  # rank by score − caution · uncertainty
    thompson: int | None = None  # the seed of a posterior draw to rank by
    min_confidence: float = 0.0  # no list unless its probabilities sum to this

    def __post_init__(self) -> None:
        check_k(self.k)
        if not np.isfinite(self.caution):
            raise InputError(f"caution must be a finite number, not {self.caution}.")
        if not 0 <= self.min_confidence <= 1:
            raise InputError(f"min_confidence must be from 0 to 1, not {self.min_confidence}.")


def check_k(k: int) -> None:
    if not (isinstance(k, Integral) and 1 <= int(k) <= MAX_K):
        raise InputError(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")


def make_lists(
    model: Model, user_ids: pa.Array, rows: Interactions, request: Request
) -> Iterator[pa.Table]:
    """Lists for distinct users with these rows, a batch at a time. There is always one table."""
    if request.min_confidence and model.config.objective == "rating":
        raise InputError("min_confidence needs probabilities, which objective=rating lacks.")
    if not len(user_ids):
        yield next(make_lists(model, model.users.ids[:1], model.rows.select(slice(1)), request))[:0]
    for batch in model.ensemble.fitted.batches(len(user_ids)):
        yield _batch_lists(model, user_ids[batch], rows.select(batch), request)


@torch.no_grad()
def _batch_lists(
    model: Model, user_ids: pa.Array, rows: Interactions, request: Request
) -> pa.Table:
    ensemble, fitted = model.ensemble, model.ensemble.fitted
    reading = fitted.read(rows)
    # Probabilities come from the unfiltered catalogue, whatever is asked for.
    survey = ensemble.survey(reading, reading.unseen)
    top, verdict, _ = survey
    wide = ensemble.shortlist and max(ensemble.shortlist, 4 * request.k)
    if request.choices is not None or wide != ensemble.shortlist:
        allowed = reading.unseen
        if request.choices is not None:
            allowed = allowed & torch.tensor(request.choices, device=fitted.device)
        top = retrieve(reading.retrieval_keys, allowed, wide)
        verdict = ensemble.judge_lists(reading, top)

    keys = verdict.score - request.caution * verdict.uncertainty
    if request.thompson is not None:
        keys += _posterior_shift(reading, user_ids, top, verdict, request.thompson)
    if model.config.objective == "rating":
        keys += 1e-4 * verdict.members.mean(2)  # orders the scores that the rating scale clips
    keys = keys.masked_fill(top.weights == 0, -torch.inf)
    places = keys.argsort(dim=1, descending=True, stable=True)[:, : request.k]
    items, listed = top.items.gather(1, places), top.weights.gather(1, places) > 0
    scores = verdict.score.gather(1, places)
    chances = torch.full_like(scores, torch.nan)
    if model.config.objective == "ranking":
        chances = ensemble.probability(scores, survey)
        listed &= (chances * listed).sum(1, keepdim=True) >= request.min_confidence

    users, ranks = listed.nonzero().unbind(1)
    columns = {
        "score": scores[listed],
        "uncertainty": verdict.uncertainty.gather(1, places)[listed],
        "weight_uncertainty": ensemble.weight_uncertainty(reading, users, items[listed]),
        "probability": chances[listed],
    }
    if model.config.objective == "rating":
        scales = verdict.scale.gather(1, places)[listed]
        columns["low"], columns["high"] = ensemble.interval(scores[listed], scales)
    item_nums = items[listed].cpu().numpy()
    table = {
        "user": user_ids.take(users.cpu().numpy()),
        "rank": ranks.cpu().numpy() + 1,
        "item": model.items.take(item_nums),
    }
    return model.titled(
        pa.table(table | {k: v.cpu().numpy() for k, v in columns.items()}), item_nums
    )


def _posterior_shift(
    reading: MemberScores, user_ids: pa.Array, top: Candidates, verdict: Prediction, seed: int
) -> Tensor:
    """How far one draw from the posterior lies from its mean, for Thompson sampling.

    The posterior is a mixture: a draw picks a learner for each user, and samples its weights.
    """
    fitted = reading.fitted
    if not fitted.learners:
        raise InputError("Thompson sampling needs a Bayesian member, and this model has none.")
    seed = derive_seed(seed, "thompson")
    drawn = fitted.read(reading.rows, Noise(torch.Generator(fitted.device).manual_seed(seed)))
    scores = drawn.scores(*top.pairs()).view_as(verdict.members)[..., fitted.learners]
    picks = (hash_ids(Vocabulary(user_ids), seed) % len(fitted.learners)).astype(np.int64)
    picked = scores.take_along_dim(torch.tensor(picks, device=fitted.device)[:, None, None], 2)
    return picked[..., 0] - verdict.members[..., fitted.learners].mean(2)
