"""CuPy."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cupy

from cutile.portable.call import allocate_and_launch
from cutile.runtime.leaves import Skeleton
from cutile_adapters.calls import numpy

_allocate = partial(numpy.allocate, namespace=cupy)


def call(grid: Any, kernel: Any, skeleton: Skeleton, values: Sequence[Any], like: Any) -> list[Any]:
    with like.device:
        return allocate_and_launch(cupy.cuda.get_current_stream(), grid, kernel, skeleton, values, _allocate)
