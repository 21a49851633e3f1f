"""PyTorch, through DLPack's C exchange API. Unlike `__dlpack__`, that takes tensors that require a gradient."""

from operator import attrgetter

import torch

from cutile.runtime.adapters import Adapter, provide, provide_stream


def _explain(tensor: torch.Tensor) -> None:
    if tensor.is_neg():
        raise ValueError("its negation is pending, so its memory has the wrong sign; call resolve_neg()")
    if tensor.is_conj():
        raise ValueError("it is complex, and its conjugation is pending; pass torch.view_as_real(x.resolve_conj())")
    if tensor.is_complex():
        raise TypeError("kernels take no complex dtype; pass torch.view_as_real(x)")
    if tensor.layout != torch.strided:
        raise ValueError(f"its layout is {tensor.layout}; call to_dense(), or pass its indices and values")
    if tensor.is_meta:
        raise ValueError("it is a meta tensor, which has no memory")


provide(
    torch.Tensor,
    Adapter(
        exchange_api=torch.Tensor.__dlpack_c_exchange_api__,
        is_suspect=torch.Tensor.is_neg,  # every export drops the bit
        explain=_explain,
        # Autograd then knows that a saved tensor was overwritten. This is all that
        # `torch.autograd.graph.increment_version` does, at twice the cost.
        mark_written=torch._C._increment_version,
    ),
)
provide_stream(torch.cuda.streams.Stream, attrgetter("cuda_stream"))
