"""Changes the tile sizes of a product of two loads.

The forward product's tiles are large in M and N and shallow in K. Its transposes have K as an axis of their result,
and sum over M or N, so with the same tiles they would be narrow and deep, and bound by their loads.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from cutile.ir import Builder, Shape, Value, ops, with_extent


def product_of(value: Value) -> ops.Mma | None:
    """If `value` is a product of two matrices, and nothing more."""
    while isinstance(value.producer, ops.Reshape) and _long(value.shape) == _long(value.producer.source.shape):
        value = value.producer.source
    match value.producer:
        case ops.Mma(a, b, acc) as product if ops.constant_of(acc) == 0 and len(acc.shape) == 2:
            return product if min(a.shape + b.shape) > 1 else None
    return None


def is_view(value: Value, counts_as_load: Callable[[Value], bool]) -> bool:
    """Whether `resized` can follow it to a load."""
    if counts_as_load(value):
        return True
    match value.producer:
        case ops.Load() as load:
            return load.check_bounds and load.steps == value.shape
        case ops.Cast(source) | ops.Permute(source):
            return is_view(source, counts_as_load)
        case ops.Reshape(source):
            return _long(source.shape) == _long(value.shape) and is_view(source, counts_as_load)
    return False


def origin(value: Value, axis: int) -> tuple[ops.Load, int] | None:
    """The load that `value` is a view of, and the axis of that which is this one."""
    match value.producer:
        case ops.Load() as load:
            return load, axis
        case ops.Cast(source):
            return origin(source, axis)
        case ops.Permute(source, axes):
            return origin(source, axes[axis])
        case ops.Reshape(source):
            return origin(source, same_axis(value.shape, axis, source.shape))
    return None


def resized(builder: Builder, value: Value, axis: int, extent: int, index: Callable[[Value], Value]) -> Value:
    """Loads `value` again with another extent along one axis, at a position that `index` makes of the old one."""
    assert value.producer
    shape, op = with_extent(value.shape, axis, extent), dataclasses.replace(value.producer)
    match op:
        case ops.Load():
            op.steps, op.index = shape, (*op.index[:axis], index(op.index[axis]), *op.index[axis + 1 :])
        case ops.Cast():
            op.source = resized(builder, op.source, axis, extent, index)
        case ops.Permute():
            op.source = resized(builder, op.source, op.axes[axis], extent, index)
        case ops.Reshape():
            op.source = resized(builder, op.source, same_axis(value.shape, axis, op.source.shape), extent, index)
    return builder.value(op, value.dtype, shape)


def same_axis(shape: Shape, axis: int, other: Shape) -> int:
    """The two shapes differ only in their axes of extent 1."""
    return [i for i, extent in enumerate(other) if extent > 1][len(_long(shape[:axis]))]


def _long(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent > 1)
