"""Test cases put to every model: the table that `evaluation.summary` reads."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bdecf.data.splits import Cases
from bdecf.ensemble.candidates import Candidates, retrieve
from bdecf.ensemble.ensemble import Ensemble, Prediction, Shortlist
from bdecf.ensemble.members import MemberScores
from bdecf.evaluation.ranking import fixed_negatives, rank_among
from bdecf.evaluation.summary import LIST_LENGTH

# A member's head moves an item only a few places, so its own top 10 lies within this many.
MEMBER_SHORTLIST = 32
Columns = dict[str, Tensor]


@torch.no_grad()
def make_outcomes(
    ensemble: Ensemble,
    cases: Cases,
    baseline: np.ndarray,
    whole_catalogue: bool,
) -> pd.DataFrame:
    """One row for each hidden rating. `baseline` is each item's popularity or mean rating."""
    fitted, config = ensemble.fitted, ensemble.fitted.config
    by_item = torch.tensor(baseline, dtype=torch.float32, device=fitted.device)
    user_nums, frames = cases.user_nums, []
    for batch in fitted.batches(len(user_nums)):
        part = cases.holdout.select(batch)
        reading, hidden = fitted.read(part.visible), part.hidden.compact()
        owners = hidden.entries()[0]
        users = torch.tensor(owners, device=fitted.device)
        targets = torch.tensor(hidden.items, dtype=torch.long, device=fitted.device)
        verdict = ensemble.judge(reading, users, targets)
        own = _by_model(ensemble, verdict, by_item[targets])
        columns = {
            "pair_uncertainty": verdict.uncertainty,
            "pair_weight_uncertainty": ensemble.weight_uncertainty(reading, users, targets),
        }
        if config.objective == "rating":
            columns |= {f"predicted/{name}": scores for name, scores in own.items()}
            columns["low"], columns["high"] = ensemble.interval(verdict.score, verdict.scale)
            columns["rating"] = torch.tensor(hidden.ratings)
        else:
            rated, count = fitted.item_counts > 0, config.evaluation.negatives
            parts = [part.visible, part.hidden]
            drawn = fixed_negatives(user_nums[batch], parts, rated, count, config.seed)
            negatives = torch.tensor(drawn, device=fitted.device)
            rivals = Candidates(negatives.clamp(min=0), negatives >= 0)
            theirs = _by_model(
                ensemble, ensemble.judge_lists(reading, rivals), by_item[rivals.items]
            )
            columns |= {
                f"sampled/{name}": rank_among(own[name], theirs[name][users], rivals.weights[users])
                for name in own
            }
            if whole_catalogue:
                columns |= _over_catalogue(ensemble, reading, users, targets, own, by_item)
        context = {
            "user": user_nums[batch][owners],
            "item": hidden.items,
            "user_count": part.visible.lengths[owners],
            "item_count": fitted.item_counts[hidden.items],
            "rating_deviation": reading.rows.rating_deviations()[owners],
        }
        frames.append(pd.DataFrame(context | {k: v.cpu().numpy() for k, v in columns.items()}))
    return pd.concat(frames, ignore_index=True)


def _by_model(ensemble: Ensemble, verdict: Prediction, baseline: Tensor) -> Columns:
    members = dict(zip(ensemble.fitted.fits, verdict.members.unbind(-1), strict=True))
    name = "item-mean" if ensemble.fitted.config.objective == "rating" else "popularity"
    return {"ensemble": verdict.score, "mean": verdict.members.mean(-1), **members, name: baseline}


def _over_catalogue(
    ensemble: Ensemble,
    reading: MemberScores,
    users: Tensor,
    targets: Tensor,
    own: Columns,
    popularity: Tensor,
) -> Columns:
    """Ranks as each model would serve them: infinite for a target that it did not retrieve."""
    allowed = reading.unseen

    def rank(name: str, top: Candidates, scores: Tensor) -> Tensor:
        is_target = top.items[users] == targets[:, None]
        ranks = rank_among(own[name], scores[users], top.weights[users] * ~is_target)
        return torch.where(is_target.any(1), ranks, torch.inf)

    survey = ensemble.survey(reading, allowed)
    surveyed = _by_model(ensemble, survey.verdict, popularity[survey.top.items])
    ranks = {name: rank(name, survey.top, scores) for name, scores in surveyed.items()}
    if ensemble.shortlist:
        for member, (name, settings) in enumerate(ensemble.fitted.config.members.items()):
            if getattr(settings, "skip", True):
                top = retrieve(reading.catalogue(member), allowed, MEMBER_SHORTLIST)
                scores = reading.member_scores(member, *top.pairs()).view(top.items.shape)
                ranks[name] = rank(name, top, scores)
        everything = popularity.expand_as(allowed)
        ranks["popularity"] = rank("popularity", retrieve(everything, allowed, None), everything)
    signals = _list_signals(ensemble, reading, survey)
    return {f"catalogue/{name}": value for name, value in ranks.items()} | {
        name: value[users] for name, value in signals.items()
    }


def _list_signals(ensemble: Ensemble, reading: MemberScores, survey: Shortlist) -> Columns:
    """Figures of each user's top-10 list that might foretell whether it hits."""
    scores = survey.verdict.score.masked_fill(survey.top.weights == 0, -torch.inf)
    scores, places = scores.topk(min(LIST_LENGTH, scores.shape[1]))
    listed = Candidates(survey.top.items.gather(1, places), scores.isfinite())

    def mean(values: Tensor) -> Tensor:
        return (values.view_as(scores) * listed.weights).sum(1) / listed.weights.sum(1)

    return {
        "probability": ensemble.probability(scores, survey).sum(1),
        "uncertainty": mean(survey.verdict.uncertainty.gather(1, places)),
        "weight_uncertainty": mean(ensemble.weight_uncertainty(reading, *listed.pairs())),
        "list_item_count": mean(ensemble.fitted.counts[listed.items]),
        "score_margin": scores[:, 0] - scores.nan_to_num(neginf=torch.inf).amin(1),
    }
