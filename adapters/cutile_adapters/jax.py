"""JAX, through DLPack, which makes the launch stream wait for a pending result. Its arrays are only ever read."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.backend

from cutile.runtime.adapters import Adapter, provide

_NO_ORDERING = -1


def _export(array: Any, dlpack_stream: Callable[[], int]) -> tuple[object, bool]:
    is_on_host = array.platform() == "cpu" or array.sharding.memory_kind == "pinned_host"
    stream = None if is_on_host else dlpack_stream()  # JAX can crash if it is to order a stream after host memory
    # JAX would take -1 for a real handle. With None, it waits for the result on the host.
    return array.__dlpack__(stream=None if stream == _NO_ORDERING else stream), True


def _explain(array: Any) -> None:
    if isinstance(array, jax.core.Tracer):
        raise TypeError("it is a JAX tracer; inside jit, vmap or grad, use cutile.jax.cutile_call, not ct.launch")
    if array.is_deleted():
        raise ValueError("it was deleted, or donated to a JAX computation; use that computation's result")
    if array.dtype.name in ("int4", "uint4"):
        raise TypeError(f"JAX does not export an array of {array.dtype}; use ct.call, not ct.launch")
    if len(array.devices()) > 1:
        raise ValueError(
            f"it is sharded over {len(array.devices())} devices; "
            "launch on each of its addressable_shards, or use cutile.jax.cutile_call under shard_map"
        )


@functools.cache
def _has_gpu() -> bool:
    """Only then can a result be pending in pinned memory."""
    return "cuda" in jax.extend.backend.backends()


provide(jax.Array, Adapter(export=_export, uses_gpu=_has_gpu, explain=_explain))
provide(jax.core.Tracer, Adapter(describe=_explain))
