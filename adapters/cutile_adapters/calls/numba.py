"""Numba. It has no current stream, so that of the first array is used."""

from typing import Any

import numpy as np
from numba import cuda

from cutile.portable.call import Call, Output, allocate_and_launch, extents_of, numpy_dtype_of
from cutile_adapters.calls import numpy

apply = numpy.apply


def call(call: Call, like: Any) -> list[Any]:
    def allocate(output: Output) -> Any:
        if output.fill is None:
            return cuda.device_array(extents_of(output), numpy_dtype_of(output), stream=like.stream)
        return cuda.to_device(numpy.allocate(output), stream=like.stream)  # Numba cannot fill an array

    def zero(array: Any) -> None:
        array.copy_to_device(np.zeros(array.shape, array.dtype), stream=like.stream)

    return allocate_and_launch(like.stream, call, allocate, zero)
