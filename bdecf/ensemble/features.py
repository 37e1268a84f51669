"""What the meta-MLP is told about a pair. The members' scores come first, in their order."""

import torch
from torch import Tensor

from bdecf.ensemble.panel import Panel, Reading


def count_features(panel: Panel) -> int:
    context = 4 if panel.config.stack.counts else 0
    return len(panel.fits) + context + (1 + len(panel.readers) if panel.readers else 0)


def features(reading: Reading, users: Tensor, items: Tensor) -> Tensor:
    """(P,) users and items → (P, F)."""
    panel, rows = reading.panel, reading.rows
    scores = reading.scores(users, items)
    columns = [scores]
    if panel.config.stack.counts:
        context = [
            panel.counts[items].clamp(min=1).log(),
            scores.new_tensor(rows.lengths).clamp(min=1).log()[users],
            scores.new_tensor(rows.rating_deviations()).log1p()[users],
            reading.spread(scores),
        ]
        columns.append(torch.stack(context, 1))
    if panel.readers:
        # Products with the flag let even the linear skip trust text more where it is all there is.
        cold = panel.cold[items, None].float()
        columns += [cold, cold * scores[:, panel.readers]]
    return torch.cat(columns, 1)
