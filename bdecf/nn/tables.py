"""An embedding table whose cost per step depends on the batch, not on the table's length."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.adam import adam

BETAS = (0.9, 0.99)


def round_size(size: int) -> int:
    """Round up to one of four sizes in each doubling.

    A bf16 product on a CPU is compiled for each new shape, which costs more than running it.

    >>> sorted({round_size(size) for size in range(1, 129)})
    [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128]
    """
    step = max(8, 1 << size.bit_length() >> 3)
    return -(-size // step) * step


def distinct(ids: Tensor, table_length: int) -> tuple[Tensor, Tensor]:
    """The distinct ids, and each id's place among them.

    Spare places at the end hold the table's last row, which must be one that no id names.
    """
    if not ids.is_cpu:
        return distinct_padded(ids, table_length)
    rows, inverse = torch.unique(ids, return_inverse=True)
    return F.pad(rows, (0, round_size(len(rows)) - len(rows)), value=table_length - 1), inverse


def distinct_padded(ids: Tensor, table_length: int) -> tuple[Tensor, Tensor]:
    """`distinct` with a size known in advance, so that the host need not wait for the device."""
    ordered, order = ids.flatten().sort()
    places = ordered.diff(prepend=ordered[:1]).ne(0).cumsum(0)
    rows = ids.new_full((min(ids.numel(), table_length),), table_length - 1)
    inverse = torch.empty_like(places).scatter_(0, order, places)
    return rows.scatter_(0, places, ordered), inverse.view(ids.shape)


class RowTable(nn.Module):
    """Rows of weights with their own AdamW, which reads and writes only the rows in a batch."""

    weights: Tensor
    moments: Tensor
    steps: Tensor

    def __init__(self, initial: Tensor) -> None:
        super().__init__()
        weights = torch.cat([initial, torch.zeros_like(initial[:1])])  # the spare row
        self.register_buffer("weights", weights)
        self.register_buffer("moments", weights.new_zeros(2, *weights.shape))
        self.register_buffer("steps", weights.new_zeros(()))

    def borrow(self, rows: Tensor) -> Tensor:
        """A copy of these rows that collects a gradient, to be handed to `update`."""
        return self.weights.index_select(0, rows).requires_grad_()

    @torch.no_grad()
    def update(
        self, rows: Tensor, borrowed: Tensor, rate: float | Tensor, weight_decay: float
    ) -> None:
        if borrowed.grad is None:
            return
        first, second = (moment.index_select(0, rows) for moment in self.moments)
        adam(
            [borrowed],
            [borrowed.grad],
            [first],
            [second],
            [],
            [self.steps],
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )
        self.weights.index_copy_(0, rows, borrowed)
        self.moments[0].index_copy_(0, rows, first)
        self.moments[1].index_copy_(0, rows, second)
