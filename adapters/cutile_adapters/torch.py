"""PyTorch, through DLPack's C exchange API. Unlike `__dlpack__`, that takes tensors that require a gradient."""

import threading
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NoReturn

import torch
from torch._C import _increment_version, _is_tracing
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from cutile.base.guards import Guard, Place
from cutile.portable import frameworks
from cutile.runtime.adapters import Adapter, ArrayView, Supervision, provide, provide_stream
from cutile_adapters.torch_fields import field_set_by

OVERWRITTEN = (
    "A ct.launch overwrote a tensor of this graph, and autograd does not see a plain launch. "
    "Launch it inside a ct.op, or use ct.call with ct.InputOutput"
)


class _Scope(threading.local):
    is_in_op = False
    watchers: tuple[Callable[[Sequence[torch.Tensor]], None], ...] = ()
    """Each is told of the tensors that a kernel is about to write."""

    def change(self, is_in_op: bool, watchers: tuple[Callable[[Sequence[torch.Tensor]], None], ...]) -> None:
        """Set them only by this, which tells the warm path."""
        self.is_in_op, self.watchers = is_in_op, watchers
        (_busy_threads.add if is_in_op or watchers else _busy_threads.discard)(threading.get_ident())


_busy_threads: set[int] = set()
"""Those in an op or with watchers. The warm path sees that there are none sooner than it could read `scope`."""

scope = _Scope()


_ORDINARILY = (
    Guard(Place.ITEM, vars(_python_dispatch), "_is_in_torch_dispatch_mode", False, "the dispatch mode"),
    Guard(Place.ITEM, vars(forward_ad), "_current_level", -1, "forward mode"),
)
"""Every launch pays for this test, so it reads flags and leaves the exact question to the slow path."""


def _intercept(stream: object, grid: Any, kernel: Any, args: Any, is_dependent: bool) -> bool:
    if scope.is_in_op or _python_dispatch._is_in_torch_dispatch_mode or forward_ad._current_level >= 0 or _is_tracing():
        return bool(frameworks.named("torch").intercept(stream, grid, kernel, args, is_dependent))
    return False


def announce_writes(tensors: Sequence[torch.Tensor]) -> None:
    """Autograd then knows that a saved tensor was overwritten."""
    _increment_version(tensors)
    for watcher in scope.watchers:
        watcher(tensors)


def _before_write(tensors: list[torch.Tensor]) -> None:
    for watcher in scope.watchers:
        watcher(tensors)
    for tensor in tensors:
        if tensor.requires_grad and has_history(tensor):
            base_of(tensor).register_hook(_refuse_gradient)


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def has_history(tensor: torch.Tensor) -> bool:
    """Whether overwriting it now would falsify a gradient. A parameter, as an optimiser updates it, has none."""
    return torch.is_grad_enabled() and not base_of(tensor).is_leaf


def _refuse_gradient(gradient: torch.Tensor) -> NoReturn:
    raise RuntimeError(OVERWRITTEN)


def _explain(tensor: torch.Tensor) -> None:
    if tensor.is_neg():
        raise ValueError("its negation is pending, so its memory has the wrong sign; call resolve_neg()")
    if tensor.layout != torch.strided:
        raise ValueError(f"its layout is {tensor.layout}; call to_dense(), or pass its indices and values")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise TypeError("a transform of torch.func is tracing it; use ct.call, or launch inside a ct.op")
    if hasattr(tensor, "placements"):
        raise TypeError("it is a DTensor; use ct.call or a ct.op, or launch on its to_local()")
    if tensor.is_meta:
        raise ValueError("it is a meta tensor, which has no memory")
    if tensor.numel() and not _has_memory(tensor):
        raise ValueError("it has elements but no memory: it is fake, it wraps other tensors, or its storage was freed")


def _has_memory(tensor: torch.Tensor) -> bool:
    try:
        storage = tensor.untyped_storage()
        return storage.device.type != "meta" and storage.data_ptr() != 0
    except (RuntimeError, NotImplementedError):  # a wrapper's storage cannot be read
        return False


def _describe(tensor: torch.Tensor) -> ArrayView:
    """For releases that have no exchange API."""
    _explain(tensor)
    strides_bytes = [stride * tensor.element_size() for stride in tensor.stride()]
    device = tensor.device.index if tensor.is_cuda else tensor.device.type
    return ArrayView(tensor.data_ptr(), tensor.shape, strides_bytes, tensor.dtype, device)


def _handle_of(stream: torch.Stream) -> int:
    """For the streams of `torch.accelerator`."""
    if stream.device.type == "cpu":
        return 0
    if stream.device.type != "cuda":
        raise ValueError(f"A stream must be of the CPU or of a CUDA GPU, got {stream}")
    identity = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
    return int(torch.cuda.Stream(**identity).cuda_stream)


_exchange_api = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)

provide(
    torch.Tensor,
    Adapter(
        exchange_api=_exchange_api,
        describe=None if _exchange_api else _describe,
        current_stream=None if _exchange_api else torch.cuda.current_stream,
        uses_gpu=torch.cuda.is_initialized,
        is_suspect=torch.Tensor.is_neg,  # every export drops the bit
        suspect_field=field_set_by(lambda tensor: torch._C._set_neg(tensor, True)),
        is_conjugated=torch.Tensor.is_conj,
        explain=_explain,
        mark_written=_increment_version,
        supervision=Supervision(
            guards=_ORDINARILY,
            busy_threads=_busy_threads,
            is_tracing=_is_tracing,
            intercept=_intercept,
            is_tracked=attrgetter("requires_grad"),
            tracked_field=field_set_by(torch.Tensor.requires_grad_),
            before_write=_before_write,
        ),
    ),
)
provide_stream(torch.Stream, _handle_of)
provide_stream(torch.cpu.Stream, lambda stream: 0)
provide_stream(torch.cuda.streams.Stream, attrgetter("cuda_stream"))
