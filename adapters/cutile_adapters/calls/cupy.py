"""CuPy."""

from functools import partial
from typing import Any

import cupy

from cutile.portable.call import Call, allocate_and_launch
from cutile_adapters.calls import numpy

apply = numpy.apply

_allocate = partial(numpy.allocate, namespace=cupy)


def call(call: Call, like: Any) -> list[Any]:
    with like.device:
        return allocate_and_launch(cupy.cuda.get_current_stream(), call, _allocate, numpy.zero)
