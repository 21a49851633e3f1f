"""Whether two positions of one array may be the same element of global memory."""

from __future__ import annotations

import itertools
import math

from cutile.ir import Fn, Kernel, Value, ops
from cutile.ir.aliasing import Aliasing

_Axis = tuple[Value, Value]
"""An extent and its stride."""


def may_overlap_itself(access: ops.Access, kernel: Kernel, aliasing: Aliasing) -> bool:
    """A signature speaks only for an argument's own axes: `Array.from_foreign` can give its pointer any others."""
    array = access.array
    if any(parameter.may_overlap_itself for parameter in aliasing.origins(access)):
        return True
    if array.offsets_fit_int32:  # which is known only of an argument and its slices
        return False
    parameters = {parameter.value for parameter in kernel.parameters}
    axes = (axis for axis in zip(array.shape, array.strides, strict=True) if ops.constant_of(axis[0]) != 1)
    others = [axis for axis in axes if not any(_is_of_an_argument(value, parameters) for value in axis)]
    others.sort(key=lambda axis: ops.constant_of(axis[1]) or math.inf)
    return bool(others) and not (ops.constant_of(others[0][1]) and all(map(_nest, itertools.pairwise(others))))


def _is_of_an_argument(value: Value, parameters: set[Value]) -> bool:
    """Each extent and stride of a foreign array is a constant, or passes through an `Assume` of its own."""
    match value.producer:
        case ops.Cast(source) | ops.Elementwise(Fn.MUL, (source, _)):  # a complex array's strides are doubled
            return _is_of_an_argument(source, parameters)
        case ops.Assume(source):
            return isinstance(source.producer, ops.ListItem)
    return value in parameters


def _nest(axes: tuple[_Axis, _Axis]) -> bool:
    """Whether one step along the second axis passes all of the first."""
    (extent, stride), (_, outer_stride) = axes
    count, step, outer_step = map(ops.constant_of, (extent, stride, outer_stride))
    return (step == 1 and outer_stride is extent) or bool(
        count and step and outer_step and 0 < count * step <= outer_step
    )
