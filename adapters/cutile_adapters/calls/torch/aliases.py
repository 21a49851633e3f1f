"""Tensors that share elements. If each has its own history, autograd cannot know that changing one changes another."""

import itertools
import types
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from cutile.portable.symbolic import example
from cutile_adapters.calls.torch import modes, operators
from cutile_adapters.torch import base_of

_MOST_WORK = 1000
"""Of NumPy's search for an element in common."""


def separated(tensors: Sequence[Any], before: Sequence[Any] = ()) -> list[Any]:
    """With a copy of each tensor that may share an element with an earlier one. The parts of a split share none."""
    found = list(before)
    for tensor in tensors:
        for earlier in found:
            if tensor is not None and earlier is not None and _may_overlap(earlier, tensor):
                tensor = tensor.clone()
                break
        found.append(tensor)
    return found[len(before) :]


def _may_overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """At any sizes that a graph may meet."""
    if modes.is_transforming():
        first, second = _unwrapped(first), _unwrapped(second)
    return operators.shares_memory(first, second) and (modes.is_tracing() or overlap(first, second))


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """At the present sizes."""
    if modes.is_transforming():
        first, second = _unwrapped(first), _unwrapped(second)
    if not operators.shares_memory(first, second):
        return False
    return np.may_share_memory(_layout(first), _layout(second), max_work=_MOST_WORK)  # type: ignore[arg-type]


def merged(tensors: Sequence[Any], written: Iterable[int]) -> list[Any]:
    """For a kernel that works on a copy of each tensor. Of two that overlap, one would miss or undo a write."""
    found = list(tensors)
    for position, other in itertools.product(written, range(len(found))):
        target, tensor = found[position], found[other]
        if isinstance(tensor, torch.Tensor) and tensor is not target and overlap(target, tensor):
            if not _are_alike(target, tensor):
                raise NotImplementedError(
                    "A kernel writes a tensor that overlaps another argument, which PyTorch cannot trace or transform "
                    "here. Pass the same tensor for both, or a copy"
                )
            found[other] = target
    return found


def for_a_graph(written: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """An operator's mutated tensors, in a form that survives functionalization.

    That copies each base by itself, and makes the views anew by their strides alone.
    """
    found = list(written)
    for tensor in written:
        group = [i for i, each in enumerate(found) if operators.shares_memory(each, tensor)]
        members, base = [found[i] for i in group], base_of(tensor)
        if any(base_of(each) is not base or each.dtype is not base.dtype for each in members):
            own = {id(each): each if each._base is None else each.detach() for each in members}
            for i, each in zip(group, merged([own[id(x)] for x in members], range(len(group))), strict=True):
                found[i] = each
    return found


def _are_alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two tensors of one storage are the same view of it."""
    views = [
        (each.dtype, each.is_conj(), each.storage_offset(), each.shape, each.stride())
        for each in (first, _unwrapped(first), second, _unwrapped(second))
    ]
    return views[:2] == views[2:]


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """The wrappers of `torch.func` hide the storage."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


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
