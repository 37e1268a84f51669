"""Views of a window: which ratings the user tower may read, and which it must predict.

A target is never among its own view's inputs; otherwise the network learns to read the answer.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bdecf.nn.noise import Noise


class Views(NamedTuple):
    """V views for each of B users. Targets lie in the window's last S positions."""

    included: Tensor  # (B, V, L), 1 for an input
    targets: Tensor  # (B, V, S), each target's weight


def next_item(present: Tensor, views: int, horizon: float) -> Views:
    """Every prefix predicts the item after it. The window's last position is only a target.

    With a `horizon`, half of the weight goes to later items, fading with that half-life.
    """
    length = present.shape[1] - 1
    views = min(views, length)
    position = torch.arange(length, device=present.device)
    included = present[:, None, :-1] & (position <= position[-views:, None])
    ahead = position[:views] - position[:views, None]
    weights = ahead.eq(0).float()
    if horizon:
        later = ((ahead > 0) & (ahead <= 4 * horizon)) * torch.exp2(-ahead.clamp(min=0) / horizon)
        weights = weights + later / later.sum(1, keepdim=True).clamp(min=1e-9)
    return Views(included.float(), weights * present[:, -views - 1 : -1, None])


def masked(present: Tensor, views: int, hidden_share: float, noise: Noise) -> Views:
    """Each view hides its own random share of the row, up to `hidden_share`, and predicts it."""
    users, length = present.shape
    shares = hidden_share * (0.1 + 0.9 * noise.uniform(users, views, 1))
    hidden = noise.uniform(users, views, length) < shares
    targets = (present[:, None] & hidden).float()
    included = (present[:, None] & ~hidden).float()
    return Views(included, targets / targets.sum(2, keepdim=True).clamp(min=1))


def leave_one_out(present: Tensor, views: int, noise: Noise) -> Views:
    """Each view is the whole row but for one random rating, which it predicts."""
    users, length = present.shape
    chosen = (noise.uniform(users, length) + present).topk(min(views, length)).indices
    hidden = chosen[..., None] == torch.arange(length, device=present.device)
    return Views((present[:, None] & ~hidden).float(), (present[:, None] & hidden).float())
