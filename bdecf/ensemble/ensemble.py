"""The fitted and the stack together: scores, uncertainties and lists, by row and item number."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from bdecf.ensemble.candidates import Candidates, retrieve, sample_rest
from bdecf.ensemble.features import features
from bdecf.ensemble.members import FittedMembers, MemberScores
from bdecf.ensemble.stack import Stack
from bdecf.nn.bayesian import weight_uncertainty


class Prediction(NamedTuple):
    """All that the ensemble says of some pairs. Every field starts with the pairs' shape."""

    score: Tensor
    uncertainty: Tensor
    scale: Tensor  # of a rating's error
    members: Tensor  # (..., M)


@dataclass(frozen=True, eq=False)
class Ensemble:
    fitted: FittedMembers
    stack: Stack

    def to(self, device: torch.device) -> Self:
        self.fitted.to(device)
        self.stack.to(device)
        return self

    @property
    def shortlist(self) -> int | None:
        """How many items are reranked; None for all, as is cheap on a small catalogue."""
        settings = self.fitted.config.stack
        if settings.shortlist and self.fitted.n_items > 2 * (settings.shortlist + settings.sampled):
            return settings.shortlist
        return None

    def judge(self, reading: MemberScores, users: Tensor, items: Tensor) -> Prediction:
        described = features(reading, users, items)
        score, scale = self.stack(described)
        if self.fitted.config.objective == "rating":
            score = score.clamp(*self.stack.rating_range)
        members = described[:, : len(self.fitted.fits)]
        # Learners that never met an item agree on it only because they are silent.
        met = self.fitted.met[items]
        uncertainty = torch.where(met, reading.spread(members), self.stack.ceilings[0])
        return Prediction(score, uncertainty, scale, members)

    def judge_lists(self, reading: MemberScores, candidates: Candidates) -> Prediction:
        verdict = self.judge(reading, *candidates.pairs())
        return Prediction(*(field.unflatten(0, candidates.items.shape) for field in verdict))

    def weight_uncertainty(self, reading: MemberScores, users: Tensor, items: Tensor) -> Tensor:
        fitted = self.fitted
        unmet = self.stack.ceilings[1] + reading.variance(fitted.readers, users, items)
        met = reading.variance(fitted.learners, users, items)
        return weight_uncertainty(torch.where(fitted.met[items], met, unmet))

    def interval(self, score: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        reach, bounds = self.stack.reach * scale, self.stack.rating_range
        return (score - reach).clamp(*bounds), (score + reach).clamp(*bounds)

    def survey(self, reading: MemberScores, allowed: Tensor) -> "Shortlist":
        """Rerank each user's shortlist, and estimate the weight of all items beyond it."""
        keys, temperature = reading.retrieval_keys, self.stack.temperature
        top = retrieve(keys, allowed, self.shortlist)
        everything = top
        if self.shortlist and self.fitted.config.objective == "ranking":
            everything += sample_rest(keys, allowed, top, self.fitted.config.stack.sampled, 0.5)
        verdict = self.judge_lists(reading, everything)
        log_total = (verdict.score / temperature + everything.weights.log()).logsumexp(1)
        return Shortlist(
            top, Prediction(*(field[:, : top.items.shape[1]] for field in verdict)), log_total
        )

    def probability(self, scores: Tensor, survey: "Shortlist") -> Tensor:
        """(B, K) scores → the chance that each item is its user's next."""
        log_chances = scores / self.stack.temperature - survey.log_total[:, None]
        return self.stack.mass * log_chances.clamp(max=0).exp()


class Shortlist(NamedTuple):
    top: Candidates
    verdict: Prediction  # of `top`
    log_total: Tensor  # (B,): the softmax's normaliser over all allowed items
