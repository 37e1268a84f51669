"""Out-of-fold predictions: what the members make of ratings that were hidden from them."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from bdecf.data.seeds import mix
from bdecf.data.splits import Cases
from bdecf.ensemble.candidates import Candidates, retrieve, sample_rest
from bdecf.ensemble.features import features
from bdecf.ensemble.members import FittedMembers, MemberScores


@dataclass(frozen=True)
class Examples:
    """N hidden ratings, each with C candidates. The first is the hidden item itself."""

    users: np.ndarray  # (N,)
    ratings: np.ndarray  # (N,), NaN if there is none
    variances: np.ndarray  # (N,): the hidden pair's, from the learners' posteriors
    items: np.ndarray  # (N, C)
    weights: np.ndarray  # (N, C): how many items a candidate stands for
    features: np.ndarray  # (N, C, F)

    def __len__(self) -> int:
        return len(self.users)

    def select(self, chosen: np.ndarray | slice) -> "Examples":
        return Examples(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


@torch.no_grad()
def make_examples(fitted: FittedMembers, cases: Cases, rankable: np.ndarray) -> Examples:
    """Score each hidden rating, and for ranking its rivals among the `rankable` items."""
    user_nums, holdout, parts = cases.user_nums, cases.holdout, []
    for batch in fitted.batches(len(user_nums)):
        reading = fitted.read(holdout.visible.select(batch))
        hidden = holdout.hidden.select(batch).compact()
        owners = hidden.entries()[0]
        users = torch.tensor(owners, device=fitted.device)
        targets = torch.tensor(hidden.items, dtype=torch.long, device=fitted.device)
        candidates = Candidates(targets[:, None], torch.ones(len(targets), 1, device=fitted.device))
        if fitted.config.objective == "ranking":
            candidates += _rivals(reading, user_nums[batch], targets, rankable)
        lines, items = candidates.pairs()
        described = features(reading, users[lines], items).unflatten(0, candidates.items.shape)
        variances = reading.variance(fitted.learners, users, targets)
        ratings = np.full(len(owners), np.nan, "f4") if hidden.ratings is None else hidden.ratings
        arrays = (x.cpu().numpy() for x in (variances, *candidates, described))
        parts.append(Examples(user_nums[batch][owners], ratings, *arrays))
    return Examples.join(parts)


def _rivals(
    reading: MemberScores, user_nums: np.ndarray, targets: Tensor, rankable: np.ndarray
) -> Candidates:
    """For ranking, each user has exactly one target."""
    settings, keys = reading.fitted.config.stack, reading.retrieval_keys
    allowed = reading.unseen & torch.tensor(rankable, device=keys.device)
    allowed.scatter_(1, targets[:, None], False)
    top = retrieve(keys, allowed, settings.retrieved)
    phases = keys.new_tensor(mix(user_nums.astype(np.uint64)) % 1024 / 1024)[:, None]
    return top + sample_rest(keys, allowed, top, settings.sampled, phases)
