"""The operators by which a call enters a traced graph. Each takes the `Operands` of `plans.py`.

`launch` writes the tensors of its first list. `call` changes nothing: it returns new outputs, and updated copies.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cutile.portable.call import Call, Output, allocate_and_launch, dtype_name_of, extents_of
from cutile.runtime import leaves
from cutile.runtime.native import warm
from cutile_adapters.calls.torch import modes, plans
from cutile_adapters.calls.torch.plans import Operands

library = torch.library.Library("cutile", "DEF")

# A CUDA graph would freeze the reals, so a launch that has any stays outside it.
RECORDED = {"": (), "_uncaptured": (torch.Tag.cudagraph_unsafe,)}
# Under `torch.func` a recorded operator starts over as a call, which must then end in another.
VARIANTS = RECORDED | {f"{suffix}_transformed": tags for suffix, tags in RECORDED.items()}

OTHER_OPERANDS = "Tensor[] read, SymInt[] integers, Tensor[] reals, str plan"

_UNPROFILED = contextlib.nullcontext()

shares_memory = torch._C._is_alias_of  # type: ignore[attr-defined]


def operator_for(name: str, operands: Operands) -> Any:
    suffix = "_uncaptured" * bool(operands.reals) + "_transformed" * modes.is_transforming()
    return getattr(torch.ops.cutile, name + suffix).default


def current_stream(device: torch.device) -> int | None:
    """Cheaper than `torch.cuda.current_stream`, which makes an object. Inductor's own code calls it."""
    return torch._C._cuda_getCurrentRawStream(device.index) if device.type == "cuda" else None


@functools.cache
def allocator(device: torch.device) -> Callable[[Output], torch.Tensor]:
    def allocate(output: Output) -> torch.Tensor:
        if output.fill is not None:
            dtype = getattr(torch, dtype_name_of(output))
            return torch.full(extents_of(output), output.fill, dtype=dtype, device=device)
        return torch.empty(extents_of(output), dtype=_torch_dtype(output.dtype), device=device)

    return allocate


@functools.lru_cache(typed=True)
def _torch_dtype(given: Any) -> Any:
    return getattr(torch, dtype_name_of(Output((), given)))


def device_of(tensors: Sequence[torch.Tensor]) -> torch.device:
    """Pinned tensors go with the others."""
    return next((tensor for tensor in tensors if not tensor.is_cpu), tensors[0]).device


def profiled(name: str) -> contextlib.AbstractContextManager[Any]:
    is_on = torch.autograd.profiler._is_profiler_enabled
    return torch.profiler.record_function(name) if is_on else _UNPROFILED


def _launch(written: list[torch.Tensor], read: list[torch.Tensor], *others: Any) -> None:
    # These were apart when they were traced. Inductor drops a clone, and then writes in place over its source.
    read = [each.clone() if any(shares_memory(each, target) for target in written) else each for each in read]
    call, is_dependent = plans.unpack(Operands(written, read, *others))
    stream = current_stream(device_of([*written, *read]))
    with profiled(call.kernel.__name__):
        warm.launch_directly(stream, call.grid, call.kernel, leaves.rebuild(call.skeleton, call.values), is_dependent)


def with_copies(operands: Operands) -> Call:
    """The call that a `call` operator stands for."""
    copies = [each.clone(memory_format=torch.contiguous_format) for each in operands.written]
    return plans.unpack(operands._replace(written=copies))[0]


def _call(*arguments: Any) -> list[torch.Tensor]:
    operands = Operands(*arguments)
    call, device = with_copies(operands), device_of([*operands.written, *operands.read])
    with profiled(call.kernel.__name__):
        return allocate_and_launch(current_stream(device), call, allocator(device), torch.Tensor.zero_)


def _fake_call(*arguments: Any) -> list[torch.Tensor]:
    operands = Operands(*arguments)
    allocate = allocator(device_of([*operands.written, *operands.read]))
    return [allocate(Output(each.shape, each.dtype)) for each in plans.result_types(operands)]


def _refuse_gradient(gradient: torch.Tensor, reason: str) -> torch.Tensor:
    raise NotImplementedError(reason)


for _suffix, _tags in VARIANTS.items():
    library.define(f"launch{_suffix}(Tensor(a!)[] written, {OTHER_OPERANDS}) -> ()", tags=_tags)
    library.impl(f"launch{_suffix}", _launch, "CompositeExplicitAutograd")
    torch.library.register_fake(f"cutile::launch{_suffix}", lambda *arguments: None, lib=library)
    torch.fx.node.has_side_effect(getattr(torch.ops.cutile, f"launch{_suffix}").default)  # it may print
    library.define(f"call{_suffix}(Tensor[] written, {OTHER_OPERANDS}) -> Tensor[]", tags=_tags)
    library.impl(f"call{_suffix}", _call, "CompositeExplicitAutograd")
    torch.library.register_fake(f"cutile::call{_suffix}", _fake_call, lib=library)

# `torch.compile` traces every backward in advance, so a missing one must fail only when it is run.
library.define("refuse_gradient(Tensor gradient, str reason) -> Tensor")
library.impl("refuse_gradient", _refuse_gradient, "CompositeExplicitAutograd")
torch.library.register_fake("cutile::refuse_gradient", lambda gradient, reason: gradient.new_empty(()), lib=library)
