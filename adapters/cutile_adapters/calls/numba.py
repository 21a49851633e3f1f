"""Numba. It has no current stream, so that of the first array is used."""

from collections.abc import Sequence
from typing import Any

from numba import cuda

from cutile.portable.call import Output, allocate_and_launch
from cutile.runtime.leaves import Skeleton
from cutile_adapters.calls import numpy


def call(grid: Any, kernel: Any, skeleton: Skeleton, values: Sequence[Any], like: Any) -> list[Any]:
    def allocate(output: Output) -> Any:
        if output.fill is None:
            return cuda.device_array(output._extents, output._numpy_dtype, stream=like.stream)
        return cuda.to_device(numpy.allocate(output), stream=like.stream)  # Numba cannot fill an array

    return allocate_and_launch(like.stream, grid, kernel, skeleton, values, allocate)
