"""NumPy. Its DLPack export refuses the dtypes of `ml_dtypes`, so the array's own attributes are read."""

from typing import Any

import numpy as np

from cutile.runtime.adapters import Adapter, ArrayView, provide


def _describe(array: np.ndarray[Any, Any]) -> ArrayView:
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise ValueError("it has a mask, which kernels would ignore; pass its .data and .mask as two arrays")
    address, read_only = array.__array_interface__["data"]
    return ArrayView(address, array.shape, array.strides, array.dtype, "cpu", read_only)


provide(np.ndarray, Adapter(describe=_describe))
