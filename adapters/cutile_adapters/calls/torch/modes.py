"""Asks PyTorch what is tracing or differentiating the caller. It has public names for few of these questions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

_KEYS = torch._C._TorchDispatchModeKey

is_transforming = torch._C._are_functorch_transforms_active


def is_recording() -> bool:
    """Whether a graph is being traced above autograd, as by `torch.export`. It may be differentiated later."""
    return _python_dispatch._is_in_torch_dispatch_mode and bool(torch._ops._len_torch_dispatch_stack_pre_dispatch())


def may_be_replayed() -> bool:
    """Whether the graph that is being traced may be run under autograd later, as those of `make_fx` and export may."""
    if not _python_dispatch._is_in_torch_dispatch_mode or is_transforming():
        return False
    is_lowering = torch.compiler.is_compiling() or is_compiling()
    return is_recording() or (torch._C._get_dispatch_mode(_KEYS.PROXY) is not None and not is_lowering)


def is_compiling() -> bool:
    """Whether any stage of `torch.compile` is tracing. PyTorch 2.11's own test knows only the first."""
    return torch._guards.TracingContext.try_get() is not None and not (is_recording() or torch.compiler.is_exporting())


def dynamo_translator() -> Any:
    """That of the frame which `torch.compile` is compiling, if any."""
    if not is_compiling():
        return None
    from torch._dynamo import symbolic_convert  # which takes seconds, unless it is compiling

    return getattr(symbolic_convert.tls, "current_tx", None)


def is_tracing() -> bool:
    """Whether a graph is being traced, or tensors are fake."""
    modes = (torch._C._get_dispatch_mode(key) for key in (_KEYS.FAKE, _KEYS.PROXY, _KEYS.FUNCTIONAL))
    return is_recording() or any(mode is not None for mode in modes)


def is_functionalizing() -> bool:
    """Whether the graph that is being traced gets copies in place of mutations."""
    return _python_dispatch._is_in_torch_dispatch_mode and torch._C._get_dispatch_mode(_KEYS.FUNCTIONAL) is not None


def is_observed() -> bool:
    """Whether anything needs to see a call as an operator."""
    return torch._C._len_torch_dispatch_stack() > 0 or is_transforming() or is_recording()


def is_tracked(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether a function of these tensors may be differentiated. A transform's wrappers hide the answer."""
    return needs_gradient(tensors) or is_transforming() or has_tangent(tensors)


def needs_gradient(tensors: Sequence[torch.Tensor]) -> bool:
    for tensor in tensors:  # every call pays for this, and a generator would cost more
        if tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


def has_tangent(tensors: Sequence[torch.Tensor]) -> bool:
    if forward_ad._current_level < 0 or not forward_ad._is_fwd_grad_enabled():
        return False
    return any(forward_ad.unpack_dual(each).tangent is not None for each in tensors)


def alive(tensor: Any) -> Any:
    """Without the wrappers of transforms that have ended, such as the `torch.func.vjp` whose function is running."""
    while tensor is not None and (inner := torch._C._functorch.unwrap_if_dead(tensor)) is not tensor:
        tensor = inner
    return tensor


def primal(tensor: torch.Tensor) -> torch.Tensor:
    """Without its tangent of the innermost forward mode."""
    functorch = torch._C._functorch
    if not functorch.is_batchedtensor(tensor):
        return forward_ad.unpack_dual(tensor).primal  # type: ignore[no-any-return]
    axis, level = functorch.maybe_get_bdim(tensor), functorch.maybe_get_level(tensor)
    return functorch._add_batch_dim(primal(functorch.get_unwrapped(tensor)), axis, level)


def refuse_jit_trace() -> None:
    if torch._C._is_tracing():
        raise NotImplementedError("torch.jit.trace cannot record a kernel; use torch.export or torch.compile")


def unbatched(tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """Without their outer wrappers of `vmap`, which know nothing of versions, views or histories."""
    if not is_transforming():
        return tensors
    functorch = torch._C._functorch
    return [unbatched([functorch.get_unwrapped(x)])[0] if functorch.is_batchedtensor(x) else x for x in tensors]
