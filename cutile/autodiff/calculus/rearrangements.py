"""The transposes of the ops that move a tile's elements about."""

from __future__ import annotations

from cutile.autodiff.calculus.linear_ops import zeros_like
from cutile.base.dtypes import int32
from cutile.ir import Block, Builder, Fn, Shape, TileType, Value, ops, with_extent

_MOST_COMPARISONS = 8192
"""At a time, when each element of a tile looks for the indices that picked it."""


def summed_to(builder: Builder, tile: Value, shape: Shape) -> Value:
    """The transpose of a broadcast from `shape`."""
    for axis, extent in enumerate(shape):
        if extent != tile.shape[axis]:
            tile = builder.reduce(Fn.ADD, tile, axis, 0.0)
    return tile


def _piece(builder: Builder, tile: Value, axis: int, index: Value, extent: int) -> Value:
    position = tuple(index if i == axis else builder.constant(0, int32) for i in range(len(tile.shape)))
    return builder.value(ops.Extract(tile, position), tile.dtype, with_extent(tile.shape, axis, extent))


def placed(builder: Builder, part: Value, op: ops.Extract) -> Value:
    """The transpose of an extraction: zeros, with `part` where the piece was."""
    for axis, (whole, index) in enumerate(zip(op.source.shape, op.index, strict=True)):
        extent, shape = part.shape[axis], with_extent(part.shape, axis, whole)
        if extent == whole:
            continue
        places, single = builder.iota(shape, axis), builder.reshape(part, with_extent(shape, axis, 1, extent))
        repeated = builder.reshape(builder.broadcast(single, with_extent(shape, axis, whole // extent, extent)), shape)
        is_there = builder.apply(Fn.EQ, builder.apply(Fn.FLOORDIV, places, extent), builder.broadcast(index, shape))
        part = builder.apply(Fn.SELECT, is_there, repeated, 0)
    return part


def returned(builder: Builder, taken: Value, op: ops.Take) -> Value:
    """The transpose of a `Take`: each element of the source gets the sum of what was taken from it."""
    shape, axis = op.source.shape, op.axis
    extent, count = shape[axis], taken.shape[axis]
    if count == extent and (slope := _slope(op.indices, axis)) in (1, -1):
        # A reflection is its own inverse, and a rotation's is the rotation back.
        places = builder.iota(shape, axis)
        back = builder.apply(Fn.SUB, builder.apply(Fn.ADD, places, places), op.indices) if slope == 1 else op.indices
        return builder.take(taken, builder.apply(Fn.MOD, back, extent), axis)

    indices = builder.apply(Fn.MOD, op.indices, extent)
    most = max(_MOST_COMPARISONS // op.source.type.size, 1)
    chunk = next(n for n in range(min(most, count), 0, -1) if count % n == 0)
    if chunk == count:
        return _matched(builder, taken, indices, axis, extent)
    counter, so_far = Value(TileType(int32)), Value(TileType(taken.dtype, shape))
    with builder.inside(Block((counter, so_far))) as body:
        values, wanted = (_piece(builder, tile, axis, counter, chunk) for tile in (taken, indices))
        body.yields = (builder.apply(Fn.ADD, so_far, _matched(builder, values, wanted, axis, extent)),)
    start, stop, step = (builder.constant(n, int32) for n in (0, count // chunk, 1))
    return builder.value(ops.For(start, stop, step, (zeros_like(builder, so_far),), body), taken.dtype, shape)


def _matched(builder: Builder, values: Value, indices: Value, axis: int, extent: int) -> Value:
    shape, count = values.shape, values.shape[axis]
    upright, pairs = with_extent(shape, axis, count, 1), with_extent(shape, axis, count, extent)
    values, indices = (builder.broadcast(builder.reshape(tile, upright), pairs) for tile in (values, indices))
    own = builder.apply(Fn.SELECT, builder.apply(Fn.EQ, indices, builder.iota(pairs, axis + 1)), values, 0)
    return builder.reshape(builder.reduce(Fn.ADD, own, axis, 0.0), with_extent(shape, axis, extent))


def _slope(indices: Value, axis: int) -> int | None:
    """By how much the indices grow from one element to the next along `axis`, if that is a constant."""
    if indices.shape[axis] == 1:
        return 0
    match indices.producer:
        case ops.Constant():
            return 0
        case ops.Iota():
            return 1
        case ops.Broadcast(source):
            return _slope(source, axis)
        case ops.Reshape(source) if source.shape == (indices.type.size,) == (indices.shape[axis],):
            return _slope(source, 0)
        case ops.Elementwise(Fn.ADD | Fn.SUB as fn, (a, b)):
            first, second = _slope(a, axis), _slope(b, axis)
            return None if first is None or second is None else first + second * (1 if fn is Fn.ADD else -1)
        case ops.Elementwise(Fn.MOD, (a, b)) if ops.constant_of(b) == indices.shape[axis]:
            return _slope(a, axis)  # which `Take` does anyway
    return None


def flipped(builder: Builder, tile: Value) -> Value:
    """Along every axis."""
    for axis, extent in enumerate(tile.shape):
        if extent > 1:
            tile = builder.take(tile, builder.apply(Fn.SUB, extent - 1, builder.iota(tile.shape, axis)), axis)
    return tile
