"""A second torch device that computes on the CPU, and refuses what CUDA would refuse.

It raises for tensors or generators on different devices, and notes where the host would have to
wait for a GPU. It says nothing of NCCL, cuDNN, a card's memory, or speed.

Importing this registers the device, which cannot be undone, so it needs a process of its own.
Torch has no public way to write a device in Python, hence the private names.
"""

from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch._decomp import decomposition_table
from torch.utils import _foreach_utils, backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

backend_registration._setup_privateuseone_for_python_backend("card")
torch.card.get_amp_supported_dtype = lambda: [torch.bfloat16]  # asked even if autocast is off
CARD, CPU = torch.device("card", 0), torch.device("cpu")

aten, HostGenerator = torch.ops.aten, torch.Generator
COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
FILLS = {aten.fill_, aten.masked_fill_}
READS_BACK = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
CHECKED_ON_HOST = {aten._linalg_check_errors, aten.cholesky_inverse}

_card_generators = set()  # by address: the dispatcher hands over a new Python object
_tally = SimpleNamespace(
    calls=Counter(),  # by operator and the type of its result
    waits=Counter(),  # by operator; a copy between host and card is one too
)


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        self = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=CARD
        )
        self.host = host
        return self

    def __repr__(self):
        return f"OnCard({self.host})"

    def tolist(self):  # torch refuses this for any subclass
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


class Generator(HostGenerator):
    """A Python backend cannot make generators, so this is the CPU's with another label.

    Unlike CUDA's, it draws the CPU's numbers, so results on the two devices can be compared.
    """

    device = CARD

    def __new__(cls, device=CPU):
        return HostGenerator() if torch.device(device).type == "cpu" else super().__new__(cls)

    def __init__(self, device):
        _card_generators.add(self._cdata)

    def __del__(self):
        _card_generators.discard(self._cdata)


class _Mode(TorchDispatchMode):
    """Sees the factories too, which have no tensor to dispatch on."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


@contextmanager
def stand_in():
    """Make the card usable. Yields a tally of what then happens on it."""
    _tally.calls.clear()
    _tally.waits.clear()
    with (
        patch.object(torch, "Generator", Generator),
        torch.autograd.set_multithreading_enabled(False),
        _Mode(),
    ):
        yield _tally


def _run(op, args, kwargs):
    name, target, generator = op.overloadpacket, kwargs.get("device"), kwargs.get("generator")
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    from_card = any(isinstance(x, OnCard) for x in tensors)
    to_card = from_card if target is None else target.type == CARD.type
    if name is aten.copy_:
        to_card, from_card = (isinstance(x, OnCard) for x in args[:2])
    if generator is not None and (generator._cdata in _card_generators) != to_card:
        raise RuntimeError(f"{op}: the generator is on the wrong device")
    if not (from_card or to_card):
        return op(*args, **kwargs)

    if name not in COPIES and _misplaced(op, args, tensors):
        raise RuntimeError(f"{op}: expected all tensors on one device, found {CARD} and cpu")
    if from_card != to_card if name in COPIES else _waits(op, args, kwargs):
        _tally.waits[op] += 1

    host_args, host_kwargs = tree_map(lambda x: getattr(x, "host", x), (args, kwargs))
    result = op(*host_args, **host_kwargs | ({} if target is None else {"device": CPU}))
    _tally.calls[name, getattr(result, "dtype", None)] += 1
    if not to_card:
        return args[0] if name is aten.copy_ else result
    result = tree_map(lambda x: OnCard(x) if isinstance(x, torch.Tensor) else x, result)
    return result if result is None else return_and_correct_aliasing(op, args, kwargs, result)


def _misplaced(op, args, tensors):
    """CUDA takes only indices from the host, and single numbers for element-wise operators."""
    on_host = [x for x in tensors if not isinstance(x, OnCard)]
    if op.overloadpacket in INDEXING and isinstance(args[0], OnCard):
        return any(x.dim() and not any(x is index for index in args[1]) for x in on_host)
    takes_numbers = torch.Tag.pointwise in op.tags or op.overloadpacket in FILLS
    written = args[0] if op._schema.is_mutable else None
    return any(x.dim() or not takes_numbers or x is written for x in on_host)


def _waits(op, args, kwargs):
    if op.overloadpacket in INDEXING:
        indices = [x for x in args[1] if x is not None]
        return any(not isinstance(x, OnCard) or x.dtype == torch.bool for x in indices)
    reads_back = not READS_BACK.isdisjoint(op.tags) and not kwargs.get("output_size")
    return reads_back or op.overloadpacket in CHECKED_ON_HOST


def _empty_strided(size, stride, dtype=None, **_):
    return OnCard(torch.empty_strided(size, stride, dtype=dtype))


def _copy_from(source, destination, non_blocking=False):
    return _run(aten.copy_.default, (destination, source), {})


_kernels = torch.library.Library("aten", "IMPL")
# torch.tensor(..., device=) and list indices switch Python dispatch off, and so end up here.
_kernels.impl("empty_strided", _empty_strided, "PrivateUse1")
_kernels.impl("_copy_from", _copy_from, "PrivateUse1")
# Off the CPU, a GRU asks for a fused cell that only CUDA has.
_kernels.impl("gru.input", decomposition_table[aten.gru.input], "AutogradPrivateUse1")
_foreach_utils._foreach_supported_types.append(OnCard)  # or a norm is one call for each tensor
