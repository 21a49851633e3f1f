"""NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cutile.portable.call import Output, allocate_and_launch
from cutile.runtime.leaves import Skeleton


def call(grid: Any, kernel: Any, skeleton: Skeleton, values: Sequence[Any], like: Any) -> list[Any]:
    return allocate_and_launch(None, grid, kernel, skeleton, values, allocate)


def allocate(output: Output, namespace: Any = np) -> Any:
    if output.fill is None:
        return namespace.empty(output._extents, output._numpy_dtype)
    return namespace.full(output._extents, output.fill, output._numpy_dtype)
