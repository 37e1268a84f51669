"""CUDA's autocast policy for the stand-in device, read from torch's own header."""

import re
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map

HEADER = Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h"
POLICIES = ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE")
KEY = "AutocastPrivateUse1"


@contextmanager
def cuda_autocast_policy():
    with (
        torch.library._scoped_library("aten", "IMPL") as listed,
        torch.library._scoped_library("_", "IMPL") as others,
    ):
        others.fallback(torch.library.fallthrough_kernel, KEY)
        for policy in POLICIES:
            for op in _operators(policy):
                listed.impl(op, _casting(op, policy), KEY)
        yield


def _operators(policy):
    macro = re.search(rf"#define AT_FORALL_{policy}\(_\)(.*?)\n\n", HEADER.read_text(), re.S)[1]
    for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", macro):
        if op := getattr(getattr(torch.ops.aten, name, None), overload or "default", None):
            yield op


def _casting(op, policy):
    autocast = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, KEY))

    def kernel(*args, **kwargs):
        wide = any(_is_cast(x) and x.dtype == torch.float32 for x in tree_leaves(args))
        narrow = policy == "LOWER_PRECISION_FP" or (policy == "PROMOTE" and not wide)
        dtype = torch.bfloat16 if narrow else torch.float32
        with torch._C._ExcludeDispatchKeyGuard(autocast):
            return op(*tree_map(lambda x: x.to(dtype) if _is_cast(x) else x, args), **kwargs)

    return kernel


def _is_cast(x):
    on_card = isinstance(x, torch.Tensor) and not x.is_cpu
    return on_card and x.is_floating_point() and x.dtype != torch.float64
