"""What an ensemble says of why it recommends an item."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bdecf.ensemble.ensemble import Ensemble
from bdecf.ensemble.members import MemberScores
from bdecf.ensemble.stack import feature_sources, features
from bdecf.serving.audience import Audience
from bdecf.serving.engine import Share

STEPS = 16  # of Gauss–Legendre quadrature, along each path
TINY = 1e-37


@dataclass(frozen=True, eq=False)
class EnsembleExplainer:
    """An `Explainer`."""

    ensemble: Ensemble

    @torch.no_grad()
    def levels(self, audience: Audience, items: np.ndarray) -> np.ndarray:
        """A ranking score is known only up to a shift for each row, which a probability is not."""
        ensemble, parts = self.ensemble, []
        for batch in ensemble.fitted.batches(len(audience)):
            own = audience.select(batch)
            scored = ensemble.fitted.score(own.rows, own.context)
            users, described = self._described(scored, items[batch])
            scores = ensemble.stacked(scored, users, described)[0].view(len(own), -1)
            if ensemble.objective.ranks:
                chances = ensemble.probability(scores, ensemble.rerank(scored))
                parts.append(chances.clamp(min=TINY).log())
            else:
                parts.append(ensemble.objective.from_members(scores))
        return torch.cat(parts).cpu().numpy()

    @torch.no_grad()
    def shares(self, user: Audience, items: np.ndarray, reference: np.ndarray) -> list[Share]:
        fitted = self.ensemble.fitted
        scored = fitted.score(user.rows, user.context)
        ends, starts = (self._described(scored, nums[None])[1] for nums in (items, reference))
        by_feature = torch.stack([self._integrated(scored, starts, end) for end in ends], 1)
        values, sources, shares = by_feature.cpu().numpy(), feature_sources(fitted), []
        for source in dict.fromkeys(sources):
            own = values[[other == source for other in sources]].sum(0)
            if source.is_member:
                is_trend = fitted.config.members[source.name].kind == "trend"
                shares.append(Share("trend" if is_trend else "member", source.name, own))
            elif own.any():
                shares.append(Share("stack", source.name, own))
        return shares

    def _described(self, scored: MemberScores, items: np.ndarray) -> tuple[Tensor, Tensor]:
        """For (users, any) items: each pair's user (P,), and its features (P, F)."""
        nums = torch.tensor(items.ravel(), dtype=torch.long, device=scored.fitted.device)
        users = torch.arange(len(items), device=nums.device).repeat_interleave(items.shape[1])
        return users, features(scored, users, nums)

    def _integrated(self, scored: MemberScores, starts: Tensor, end: Tensor) -> Tensor:
        """(F,): integrated gradients (Sundararajan et al. 2017), averaged over (R, F) `starts`."""
        nodes, weights = map(starts.new_tensor, np.polynomial.legendre.leggauss(STEPS))
        path = torch.lerp(starts, end, (nodes[:, None, None] + 1) / 2).requires_grad_()
        users = starts.new_zeros(path.shape[:2], dtype=torch.long)
        with torch.enable_grad():
            scores = self.ensemble.stacked(scored, users, path)[0]
            (slopes,) = torch.autograd.grad(
                self.ensemble.objective.from_members(scores).sum(), path
            )
        return (torch.einsum("s,srf->rf", weights / 2, slopes) * (end - starts)).mean(0)
