"""NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cutile.portable.call import Call, Output, allocate_and_launch, extents_of, numpy_dtype_of
from cutile.portable.op import op


def call(call: Call, like: Any) -> list[Any]:
    if any(map(_is_misaligned, call.values)):
        values = [value if i in call.updated else _aligned(value) for i, value in enumerate(call.values)]
        call = call._replace(values=values)
    return allocate_and_launch(None, call, allocate, zero)


def _is_misaligned(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.flags.aligned


def _aligned(value: Any) -> Any:
    """A buffer from the network, as Dask's blocks are, may start anywhere. A write to its copy is refused, not lost."""
    if not _is_misaligned(value):
        return value
    copy = value.copy()
    copy.flags.writeable = False
    return copy


def apply(op: op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return op.function(*args, **kwargs)


def zero(array: Any) -> None:
    array.fill(0)


def allocate(output: Output, namespace: Any = np) -> Any:
    if output.fill is None:
        return namespace.empty(extents_of(output), numpy_dtype_of(output))
    return namespace.full(extents_of(output), output.fill, numpy_dtype_of(output))
