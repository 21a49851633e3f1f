"""Numba. Its array interface is slow to build, and calls a broadcast array row-major, so its attributes are read."""

from typing import Any

from numba.cuda.cudadrv.devicearray import DeviceNDArrayBase

from cutile.runtime.adapters import Adapter, provide


def _describe(array: Any) -> tuple[Any, ...]:
    # An array that was made without a stream has the stream 0, on which Numba's own kernels run by default.
    return array.device_ctypes_pointer.value or 0, array.shape, array.strides, array.dtype, "cuda", False, array.stream


provide(DeviceNDArrayBase, Adapter(describe=_describe))
