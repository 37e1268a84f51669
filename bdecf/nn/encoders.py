"""The user tower's first layer: from a row of item embeddings to one vector for each view.

A view is a part of the row that the tower may read, such as everything up to some position.
Shapes: B users, L positions, V views, D the embedding width, H the tower's width.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bdecf.members.learner.settings import GAP_BUCKETS, GAP_STEP
from bdecf.nn.attention import AttentionBlocks
from bdecf.nn.noise import Noise


class Window(NamedTuple):
    """A stretch of each user's row, right-aligned. Every field starts with (B, L)."""

    items: Tensor
    present: Tensor
    ratings: Tensor
    levels: Tensor  # the rating's level, as an index
    gaps: Tensor  # bucket of the time since the rating before; 0 means the same moment
    times: Tensor
    # Only a log of events has these.
    baskets: Tensor | None = None  # numbered upwards
    kinds: Tensor | None = None
    strengths: Tensor | None = None
    contexts: Tensor | None = None  # (B, L, columns), as `value_numbers`

    def map(self, change: Callable[[Tensor], Tensor]) -> "Window":
        fields = self._asdict().items()
        return self._replace(**{name: change(x) for name, x in fields if x is not None})


def _log_count(included: Tensor) -> Tensor:
    return included.sum(2, keepdim=True).clamp(min=1).log() - 3


def _at(vectors: Tensor, places: Tensor) -> Tensor:
    return vectors.gather(1, places[..., None].expand(-1, -1, vectors.shape[2]))


def _small_embedding(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(0.02 * torch.randn(rows, width), freeze=False)


class EncoderSize(NamedTuple):
    width: int
    hidden: int
    half_lives: list[float]
    blocks: int = 0
    dropout: float = 0.0


class Encoded(NamedTuple):
    hidden: Tensor  # (B, V, H)
    pooled: Tensor | None = None  # (B, V, D), from an encoder that `pools`


class Encoder(nn.Module):
    """To add an encoder, subclass this, and score it in `members.learner.tower`."""

    # Whether it also gives a vector in the embeddings' own space, for the tower to correct.
    pools: ClassVar[bool] = False

    def __init__(self, size: EncoderSize) -> None:
        super().__init__()

    def amplify(self) -> None:
        """Scale the starting weights for a tower that has no normalisation of its own."""

    def forward(
        self, embedded: Tensor, window: Window, included: Tensor, noise: Noise | None = None
    ) -> Encoded:
        """`embedded` is (B, L, D), and `included` (B, V, L) marks what each view may read.

        `noise` is for dropout.
        """
        raise NotImplementedError


class GapGate(nn.Module):
    """Scales and shifts an encoder's output by the time until its list is shown.

    Bucket 0, for an unknown time, changes nothing. Bucket b + 1 is for a gap in bucket b. Each
    adds a step to the one below, so that rare long gaps learn from their neighbours.
    """

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.steps = nn.Parameter(torch.zeros(GAP_BUCKETS, 2 * hidden))

    def forward(self, hidden: Tensor, buckets: Tensor) -> Tensor:
        table = F.pad(GAP_STEP * self.steps.cumsum(0), (0, 0, 1, 0)).to(hidden.dtype)
        scale, shift = F.embedding(buckets, table).chunk(2, -1)
        return torch.addcmul(hidden + shift, hidden, scale)


class RowEncoder(Encoder):
    """The direction of the included embeddings' sum, which ignores their order."""

    pools = True

    def __init__(self, size: EncoderSize) -> None:
        super().__init__(size)
        self.project = nn.Linear(size.width + 1, size.hidden)

    def amplify(self) -> None:
        directions = self.project.weight.data[:, :-1]
        directions *= directions.shape[1] ** 0.5

    def forward(
        self, embedded: Tensor, window: Window, included: Tensor, noise: Noise | None = None
    ) -> Encoded:
        pooled = F.normalize(included @ embedded, dim=-1, eps=1e-3)
        return Encoded(self.project(torch.cat([pooled, _log_count(included)], -1)), pooled)


class RecencyEncoder(Encoder):
    """Sums of the embeddings so far, faded at several half-lives, and of the latest session.

    View v ends at position L − V + v. Each sum's weights are scaled to unit norm.
    """

    def __init__(self, size: EncoderSize) -> None:
        super().__init__(size)
        self.rates: Tensor
        self.register_buffer("rates", 1 / torch.tensor(size.half_lives), persistent=False)
        self.project = nn.Linear((len(size.half_lives) + 1) * size.width + 2, size.hidden)
        self.pause = _small_embedding(GAP_BUCKETS, size.hidden)

    def forward(
        self, embedded: Tensor, window: Window, included: Tensor, noise: Noise | None = None
    ) -> Encoded:
        users, views, length = included.shape
        position = torch.arange(length, device=included.device)
        halvings = (position[-views:, None] - position)[:, None] * self.rates[:, None]
        # Weights too small to matter are cut to zero, since denormal products are very slow.
        fade = ((halvings >= 0) & (halvings < 14)) * torch.exp2(-halvings.clamp(0, 14))
        present = window.present.to(fade.dtype)
        norms = (present @ fade.flatten(0, 1).square().T).clamp(min=0.1).rsqrt()
        sessions = window.gaps.clamp(max=1).cumsum(1)
        together = included * (sessions[:, -views:, None] == sessions[:, None])

        # All sums are one product, whose weights need no gradient and are smaller than its result.
        weights = included.new_empty(users, views, len(self.rates) + 1, length)
        torch.mul(fade, norms.float().view(users, views, -1, 1), out=weights[:, :, :-1])
        weights[:, :, -1] = together * together.sum(2, keepdim=True).clamp(min=1).rsqrt()
        sums = (weights.flatten(1, 2) @ (embedded * present[..., None])).view(users, views, -1)

        counts = torch.cat([_log_count(included), _log_count(together)], -1)
        of_sums, of_counts = self.project.weight.split([sums.shape[2], 2], 1)
        others = F.linear(counts, of_counts, self.project.bias) + self.pause(
            window.gaps[:, -views:]
        )
        # One fp32 operand would promote all that follows from bf16, and double its traffic.
        return Encoded(F.linear(sums, of_sums) + others.to(sums.dtype))


class AttentionEncoder(Encoder):
    """Blocks of gated attention. Each row comes with the gap since the one before it."""

    def __init__(self, size: EncoderSize) -> None:
        super().__init__(size)
        self.gaps = _small_embedding(GAP_BUCKETS, size.width)
        self.attention = AttentionBlocks(size.width, size.blocks, size.dropout)
        self.project = nn.Linear(size.width, size.hidden)

    def forward(
        self, embedded: Tensor, window: Window, included: Tensor, noise: Noise | None = None
    ) -> Encoded:
        states = (embedded + self.gaps(window.gaps)) * window.present[..., None]
        states = self.attention(states, window.present, noise)
        return Encoded(self.project(states[:, -included.shape[1] :]))


class RecurrentEncoder(Encoder):
    """A GRU over the row, which the paper leaves as future work."""

    def __init__(self, size: EncoderSize) -> None:
        super().__init__(size)
        self.gru = nn.GRU(size.width, size.hidden, batch_first=True)
        self.pause = _small_embedding(GAP_BUCKETS, size.hidden)

    def forward(
        self, embedded: Tensor, window: Window, included: Tensor, noise: Noise | None = None
    ) -> Encoded:
        views, length = included.shape[1:]
        # Padding is rolled to the end, where it cannot reach a real position's state.
        padding = length - window.present.long().sum(1, keepdim=True)
        position = torch.arange(length, device=padding.device)
        left_aligned = _at(embedded, (position + padding) % length)
        # Under CUDA's autocast, cuDNN would run it in fp16, whatever type was asked for.
        with torch.autocast(left_aligned.device.type, enabled=False):
            states, _ = self.gru(left_aligned.float())
        ends = (position[-views:] - padding) % length
        # An empty row has only padding, whose state would depend on the rows beside it.
        latest = _at(states, ends) * window.present[:, -views:, None]
        return Encoded(latest + self.pause(window.gaps[:, -views:]))


ENCODERS: dict[str, type[Encoder]] = {
    "attention": AttentionEncoder,
    "recency": RecencyEncoder,
    "recurrent": RecurrentEncoder,
    "row": RowEncoder,
}
