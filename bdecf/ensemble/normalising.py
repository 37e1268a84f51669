"""Putting a member's scores on a scale that means the same for every user.

A user's scores are normalised over the items that they have not seen, and never over the items
that were asked for, so a pair's score does not depend on its batch. An item that the member does
not know gets the user's average score.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from bdecf.members.protocol import Scale, Scores

# A member that scores only pairs is normalised on this many of its items, evenly spaced.
REFERENCE_ITEMS = 256
# Takes scores, which it may change, and an index of the user that each belongs to.
Transform = Callable[[Tensor, Tensor | tuple[slice, None]], Tensor]
BY_ROW = (slice(None), None)


def normalised(
    scores: Scores, scale: Scale, knows: Tensor, unknown: Tensor, unseen: Tensor
) -> Scores:
    """`knows` (I,) marks the member's items, `unknown` lists the rest, and `unseen` is (B, I)."""
    if scores.catalogue is None:
        return _normalised_pairs(scores, scale, knows, unseen)
    table = scores.catalogue
    if table.shape[1] < len(knows):
        table = F.pad(table, (0, len(knows) - table.shape[1]))
    mean, transform = _fit(table, _weights(unseen, knows.float()), scale)
    table[:, unknown] = mean[:, None]
    return replace(scores, catalogue=transform(table, BY_ROW))


def _normalised_pairs(scores: Scores, scale: Scale, knows: Tensor, unseen: Tensor) -> Scores:
    raw = scores.pairs
    if raw is None:
        raise TypeError("A member's Scores must have a catalogue, pairs or both.")
    known = knows.nonzero()[:, 0]
    sample = known[:: -(-len(known) // REFERENCE_ITEMS)]
    users = torch.arange(len(unseen), device=unseen.device)
    table = raw(users.repeat_interleave(len(sample)), sample.repeat(len(users))).view(
        len(users), -1
    )
    stands_for = table.new_full((len(sample),), len(known) / len(sample))
    mean, transform = _fit(table, _weights(unseen[:, sample], stands_for), scale)

    def pairs(users: Tensor, items: Tensor) -> Tensor:
        found = raw(users, torch.where(knows[items], items, known[0]))
        return transform(torch.where(knows[items], found, mean[users]), users)

    return replace(scores, pairs=pairs)


def _weights(unseen: Tensor, by_item: Tensor) -> Tensor:
    # The tiny weight on seen items matters only to a user who has seen them all.
    return torch.where(unseen, by_item, by_item * 1e-20)


def _fit(table: Tensor, weights: Tensor, scale: Scale) -> tuple[Tensor, Transform]:
    """Each user's mean score, and the function that normalises their scores."""
    total = weights.sum(1).clamp(min=1e-30)
    mean = torch.linalg.vecdot(table, weights) / total
    if scale == "log-softmax":
        peak = torch.where(weights > 0, table, mean[:, None]).amax(1)
        # The floor keeps exp away from denormals, which are very slow.
        mass = torch.linalg.vecdot((table - peak[:, None]).clamp_(-40, 0).exp_(), weights)
        log_mass = mass.clamp(min=1e-30).log()
        return mean, lambda scores, users: scores.sub_(peak[users]).sub_(log_mass[users])
    if scale == "z-score":
        variance = torch.linalg.vecdot((table - mean[:, None]).square_(), weights) / total
        unit = variance.sqrt() + 1e-6
        return mean, lambda scores, users: _asinh(scores.sub_(mean[users]).div_(unit[users]))
    return mean, lambda scores, users: scores


def _asinh(scores: Tensor) -> Tensor:
    """Brings linear models' long tail close to log-odds. torch.asinh is several times slower."""
    scores = scores.clamp_(-1e3, 1e3)
    return (scores.square().add_(1).sqrt_() + scores.abs()).log_().copysign_(scores)
