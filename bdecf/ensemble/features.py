"""What the meta-MLP is told about a pair. The members' scores come first, in their order."""

import torch
from torch import Tensor

from bdecf.ensemble.members import FittedMembers, MemberScores


def count_features(fitted: FittedMembers) -> int:
    context = 4 if fitted.config.stack.counts else 0
    return len(fitted.fits) + context + (1 + len(fitted.readers) if fitted.readers else 0)


def features(reading: MemberScores, users: Tensor, items: Tensor) -> Tensor:
    """(P,) users and items → (P, F)."""
    fitted, rows = reading.fitted, reading.rows
    scores = reading.scores(users, items)
    columns = [scores]
    if fitted.config.stack.counts:
        context = [
            fitted.counts[items].clamp(min=1).log(),
            scores.new_tensor(rows.lengths).clamp(min=1).log()[users],
            scores.new_tensor(rows.rating_deviations()).log1p()[users],
            reading.spread(scores),
        ]
        columns.append(torch.stack(context, 1))
    if fitted.readers:
        # Products with the flag let even the linear skip trust text more where it is all there is.
        cold = fitted.cold[items, None].float()
        columns += [cold, cold * scores[:, fitted.readers]]
    return torch.cat(columns, 1)
