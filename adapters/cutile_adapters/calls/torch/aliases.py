"""Tensors that share elements. If each has its own history, autograd cannot know that changing one changes another."""

import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from cutile.portable.symbolic import example
from cutile_adapters.calls.torch import modes, operators

_MOST_WORK = 1000
"""Of NumPy's search for an element in common."""


def separated(tensors: Sequence[Any]) -> list[Any]:
    """With a copy of each tensor that may share an element with an earlier one. The parts of a split share none."""
    found: list[Any] = []
    for tensor in tensors:
        for earlier in found:
            if tensor is not None and earlier is not None and _may_overlap(earlier, tensor):
                tensor = tensor.clone()
                break
        found.append(tensor)
    return found


def _may_overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """At any sizes that a graph may meet."""
    return operators.shares_memory(first, second) and (
        modes.is_tracing() or modes.is_transforming() or overlap(first, second)
    )


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """At the present sizes."""
    if not operators.shares_memory(first, second):
        return False
    return np.may_share_memory(_layout(first), _layout(second), max_work=_MOST_WORK)  # type: ignore[arg-type]


def _layout(tensor: torch.Tensor) -> Any:
    """An array that must not be read. NumPy refuses the address 0."""
    interface = {
        "version": 3,
        "data": ((1 << 12) + example(tensor.storage_offset()) * tensor.itemsize, True),
        "typestr": f"|V{tensor.itemsize}",
        "shape": tuple(map(example, tensor.shape)),
        "strides": tuple(example(stride) * tensor.itemsize for stride in tensor.stride()),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))
