"""The members, the stack and the calibrator together. Users and items go by number here."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from bdecf.ensemble.candidates import Candidates, retrieve, sample_rest
from bdecf.ensemble.members import FittedMembers, MemberScores
from bdecf.ensemble.stack import Stack, features
from bdecf.nn.bayesian import weight_uncertainty
from bdecf.objectives import objective_of
from bdecf.objectives.base import Calibrator, Objective
from bdecf.objectives.examples import Situation


class Prediction(NamedTuple):
    """All that the ensemble says of some pairs. Every field starts with the pairs' shape."""

    score: Tensor
    uncertainty: Tensor
    scale: Tensor  # of a rating's error
    members: Tensor  # (..., M)


class Shortlist(NamedTuple):
    top: Candidates
    prediction: Prediction  # of `top`
    log_total: Tensor  # (B,): the softmax's normaliser over all allowed items
    traits: Tensor  # as in `MemberScores`


@dataclass(frozen=True, eq=False)
class Ensemble:
    fitted: FittedMembers
    stack: Stack
    calibrator: Calibrator
    later_stack: Stack | None = None  # for users who return after the data ends

    def to(self, device: torch.device) -> Self:
        for part in (self.fitted, self.stack, self.calibrator, self.later_stack):
            if part is not None:
                part.to(device)
        return self

    @property
    def objective(self) -> Objective:
        return objective_of(self.fitted.config)

    @property
    def shortlist_size(self) -> int | None:
        """How many items are reranked; None for all, as is cheap on a small catalogue."""
        settings = self.fitted.config.stack
        if settings.shortlist and self.fitted.n_items > 2 * (settings.shortlist + settings.sampled):
            return settings.shortlist
        return None

    def predict(self, scored: MemberScores, users: Tensor, items: Tensor) -> Prediction:
        described = features(scored, users, items)
        score, scale = self.stack(described)
        if self.later_stack is not None and Situation.LATER in scored.moments.situations:
            later = scored.traits[users, 0] == Situation.LATER
            score = torch.where(later, self.later_stack(described)[0], score)
        members = described[:, : len(self.fitted.fits)]
        # Learners agree on an item that they never saw only because each gives it the average.
        known = self.fitted.on_device.known_to_learners[items]
        uncertainty = torch.where(known, scored.spread(members), self.stack.max_uncertainty[0])
        return Prediction(self.calibrator.bounded(score), uncertainty, scale, members)

    def predict_lists(self, scored: MemberScores, candidates: Candidates) -> Prediction:
        prediction = self.predict(scored, *candidates.pairs())
        return Prediction(*(field.unflatten(0, candidates.items.shape) for field in prediction))

    def weight_uncertainty(self, scored: MemberScores, users: Tensor, items: Tensor) -> Tensor:
        fitted = self.fitted
        by_text = scored.variance(fitted.content_members, users, items)
        variance = torch.where(
            fitted.on_device.known_to_learners[items],
            scored.variance(fitted.learners, users, items),
            self.stack.max_uncertainty[1] + by_text,
        )
        return weight_uncertainty(variance)

    def rerank(self, scored: MemberScores, allowed: Tensor) -> Shortlist:
        """Score each user's shortlist, and estimate the weight of all items beyond it."""
        keys = scored.retrieval_keys
        top = everything = retrieve(keys, allowed, self.shortlist_size)
        if self.shortlist_size and self.objective.ranks:
            everything += sample_rest(keys, allowed, top, self.fitted.config.stack.sampled, 0.5)
        prediction = self.predict_lists(scored, everything)
        log_total = self.calibrator.log_total(prediction.score, everything.weights, scored.traits)
        of_top = Prediction(*(field[:, : top.items.shape[1]] for field in prediction))
        return Shortlist(top, of_top, log_total, scored.traits)

    def probability(self, scores: Tensor, shortlist: Shortlist) -> Tensor:
        """(B, K) scores → the chance that each item is its user's next."""
        return self.calibrator.probability(scores, shortlist.log_total, shortlist.traits)
