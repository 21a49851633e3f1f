"""PyTorch, through DLPack's C exchange API. Unlike `__dlpack__`, that takes tensors that require a gradient."""

from operator import attrgetter

import torch

from cutile.runtime.adapters import Adapter, ArrayView, provide, provide_stream


def _explain(tensor: torch.Tensor) -> None:
    if tensor.is_neg():
        raise ValueError("its negation is pending, so its memory has the wrong sign; call resolve_neg()")
    if tensor.layout != torch.strided:
        raise ValueError(f"its layout is {tensor.layout}; call to_dense(), or pass its indices and values")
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
        is_conjugated=torch.Tensor.is_conj,
        explain=_explain,
        # Autograd then knows that a saved tensor was overwritten. This is all that
        # `torch.autograd.graph.increment_version` does, at twice the cost.
        mark_written=torch._C._increment_version,
    ),
)
provide_stream(torch.Stream, _handle_of)
provide_stream(torch.cpu.Stream, lambda stream: 0)
provide_stream(torch.cuda.streams.Stream, attrgetter("cuda_stream"))
