"""The panel and the stack together: scores, uncertainties and lists, by row and item number."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from bdecf.ensemble.candidates import Candidates, retrieve, sample_rest
from bdecf.ensemble.features import features
from bdecf.ensemble.panel import Panel, Reading
from bdecf.ensemble.stack import Stack
from bdecf.nn.bayesian import weight_uncertainty


class Verdict(NamedTuple):
    """All that the ensemble says of some pairs. Every field starts with the pairs' shape."""

    score: Tensor
    uncertainty: Tensor
    scale: Tensor  # of a rating's error
    members: Tensor  # (..., M)


@dataclass(frozen=True, eq=False)
class Ensemble:
    panel: Panel
    stack: Stack

    def to(self, device: torch.device) -> Self:
        self.panel.to(device)
        self.stack.to(device)
        return self

    @property
    def shortlist(self) -> int | None:
        """How many items are reranked; None for all, as is cheap on a small catalogue."""
        settings = self.panel.config.stack
        if settings.shortlist and self.panel.n_items > 2 * (settings.shortlist + settings.sampled):
            return settings.shortlist
        return None

    def judge(self, reading: Reading, users: Tensor, items: Tensor) -> Verdict:
        described = features(reading, users, items)
        score, scale = self.stack(described)
        if self.panel.config.objective == "rating":
            score = score.clamp(*self.stack.rating_range)
        members = described[:, : len(self.panel.fits)]
        # Learners that never met an item agree on it only because they are silent.
        met = self.panel.met[items]
        uncertainty = torch.where(met, reading.spread(members), self.stack.ceilings[0])
        return Verdict(score, uncertainty, scale, members)

    def judge_lists(self, reading: Reading, candidates: Candidates) -> Verdict:
        verdict = self.judge(reading, *candidates.pairs())
        return Verdict(*(field.unflatten(0, candidates.items.shape) for field in verdict))

    def weight_uncertainty(self, reading: Reading, users: Tensor, items: Tensor) -> Tensor:
        panel = self.panel
        unmet = self.stack.ceilings[1] + reading.variance(panel.readers, users, items)
        met = reading.variance(panel.learners, users, items)
        return weight_uncertainty(torch.where(panel.met[items], met, unmet))

    def interval(self, score: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        reach, bounds = self.stack.reach * scale, self.stack.rating_range
        return (score - reach).clamp(*bounds), (score + reach).clamp(*bounds)

    def survey(self, reading: Reading, allowed: Tensor) -> "Survey":
        """Rerank each user's shortlist, and estimate the weight of all items beyond it."""
        keys, temperature = reading.retrieval_keys, self.stack.temperature
        top = retrieve(keys, allowed, self.shortlist)
        everything = top
        if self.shortlist and self.panel.config.objective == "ranking":
            everything += sample_rest(keys, allowed, top, self.panel.config.stack.sampled, 0.5)
        verdict = self.judge_lists(reading, everything)
        log_total = (verdict.score / temperature + everything.weights.log()).logsumexp(1)
        return Survey(
            top, Verdict(*(field[:, : top.items.shape[1]] for field in verdict)), log_total
        )

    def probability(self, scores: Tensor, survey: "Survey") -> Tensor:
        """(B, K) scores → the chance that each item is its user's next."""
        log_chances = scores / self.stack.temperature - survey.log_total[:, None]
        return self.stack.mass * log_chances.clamp(max=0).exp()


class Survey(NamedTuple):
    top: Candidates
    verdict: Verdict  # of `top`
    log_total: Tensor  # (B,): the softmax's normaliser over all allowed items
