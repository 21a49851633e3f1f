"""The ops that rearrange a tile. Most only change where their readers look."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from cutile.backends.cpu.emitter import Emitter, flat_index
from cutile.backends.cpu.llvm import flow, memory
from cutile.backends.cpu.llvm.lanes import Lanes, joined, ramp
from cutile.backends.cpu.lowering.pointwise import pointwise
from cutile.backends.cpu.lowering.transposing import copy_across
from cutile.backends.cpu.numerics import elementwise
from cutile.backends.cpu.numerics.conversions import kind_of
from cutile.backends.cpu.tiles import SHORT_ROW, Buffer, Formula, Point, Uniform, dense_strides, to_stored, vector_axis
from cutile.base.dtypes import int32, integer_range, uint16
from cutile.ir import Fn, TileType, Value, ops, with_extent

_MONOTONIC = {Fn.ADD: operator.add, Fn.SUB: operator.sub, Fn.MUL: operator.mul}


def reshape(op: ops.Reshape, e: Emitter) -> None:
    source, old, new = e[op.source], op.source.shape, op.result.shape
    kept = [axis for axis, extent in enumerate(new) if extent != 1]

    def without_unit_axes(point: Point) -> list[Lanes]:
        positions = (point.index[axis] for axis in kept)
        return [e.int64(0) if extent == 1 else next(positions) for extent in old]

    def by_flat_index(point: Point) -> list[Lanes]:
        flat = flat_index(point, new, e)
        if len(old) == 1:
            return [flat]
        axes = zip(dense_strides(old), old, strict=True)
        return [flat.binary("udiv", stride).binary("urem", extent) for stride, extent in axes]

    if isinstance(source, Buffer) and source.is_dense:
        e[op.result] = source.reinterpreted(op.result.type)
    elif [new[axis] for axis in kept] != source.long_extents:
        if isinstance(source, Uniform) or e.plan.fusion.is_view(op):
            _view(op.result, op.source, by_flat_index, e)
        else:
            e[op.result] = e.dense(source).reinterpreted(op.result.type)
    elif isinstance(source, Buffer):
        e[op.result] = source.with_unit_axes_of(new)
    else:
        _view(op.result, op.source, without_unit_axes, e)


def permute(op: ops.Permute, e: Emitter) -> None:
    source = e[op.source]
    is_view = isinstance(source, Uniform) or e.plan.fusion.is_view(op)
    if not is_view and op.result in e.plan.left_transposed:
        e[op.result] = e.in_memory(source).permuted(op.axes)
    elif not is_view:
        e[op.result] = target = e.buffer_for(op.result)
        with e.temporaries():
            copy_across(target, e.in_memory(source).permuted(op.axes), e)
    elif isinstance(source, Buffer):
        e[op.result] = source.permuted(op.axes)
    else:
        back = [op.axes.index(axis) for axis in range(len(op.axes))]
        _view(op.result, op.source, lambda point: [point.index[axis] for axis in back], e)


def broadcast(op: ops.Broadcast, e: Emitter) -> None:
    def position(point: Point) -> list[Lanes]:
        return [e.int64(0) if extent == 1 else at for at, extent in zip(point.index, op.source.shape, strict=True)]

    _view(op.result, op.source, position, e)


def extract(op: ops.Extract, e: Emitter) -> None:
    """An index out of range is undefined, and wraps."""
    axes = zip(op.index, op.result.shape, op.source.shape, strict=True)
    corner = [_modulo(e.scalar(index), whole // size).to("i64") * size for index, size, whole in axes]
    if isinstance(source := e[op.source], Buffer):
        e[op.result] = source.part(corner, op.result.shape)
    else:
        _view(op.result, op.source, lambda point: [a + b for a, b in zip(point.index, corner, strict=True)], e)


def take(op: ops.Take, e: Emitter) -> None:
    """Slices, flips and exchanges have indices that are a ramp, and so does a rotation but where it wraps."""
    source, indices, extent = e[op.source], e[op.indices], op.source.shape[op.axis]
    span = _span(op.indices) if e.plan.fusion.is_positional(op.indices) else None
    is_inside = span is not None and span[0] >= 0 and span[1] < extent

    def at(point: Point, index: Lanes) -> Lanes:
        position = ramp(index.first.to("i64"), index.rises, is_index=True) if index.first else index.to("i64")
        return point.moved(op.axis, position)[source]

    def element_at(point: Point) -> Lanes:
        index = point[indices]
        wrapped = index if is_inside else _modulo(index, extent)
        if wrapped.first or not index.first or not isinstance(source, Buffer):
            return at(point, wrapped)
        found = flow.Variable(e.function, kind_of(op.result.dtype), point.width)
        for guess in memory.guessing_neighbours(wrapped, index.rises):
            found.set(at(point, guess))
        return found.get()

    e.define(op.result, element_at, 8 + indices.cost)


def _span(indices: Value) -> tuple[int, int] | None:
    """The least and the greatest, if these are plain to see."""
    match indices.producer:
        case ops.Iota():
            return 0, indices.shape[0] - 1
        case ops.Reshape(source) | ops.Broadcast(source):
            return _span(source)
        case ops.Elementwise(fn, (x, y)) if (span := _span(x)) and isinstance(number := ops.constant_of(y), int):
            low, high = span
            if fn is Fn.XOR and min(low, number) >= 0:
                return 0, high | (1 << number.bit_length()) - 1
            if fn in _MONOTONIC:
                low, high = sorted(_MONOTONIC[fn](end, number) for end in span)
                return (low, high) if low in integer_range(int32) and high in integer_range(int32) else None
    return None


def concat(op: ops.Concat, e: Emitter) -> None:
    target, origin = e.buffer_for(op.result), e.origin(op.result.shape)
    if op.axis == vector_axis(target.shape) and target.shape[op.axis] <= SHORT_ROW and target.is_dense:
        _interleave(op, target, e)
    else:
        for piece, start in ((op.first, 0), (op.second, op.first.shape[op.axis])):
            e.copy(target.part(origin.moved(op.axis, e.int64(start)).index, piece.shape), e[piece])
    e[op.result] = target


def _interleave(op: ops.Concat, target: Buffer, e: Emitter) -> None:
    """Rows as short as the parts of a complex number are made from a vector of each column."""
    for rows in e.sweep(with_extent(target.shape, op.axis, 1)):
        places = ((e[piece], place) for piece in (op.first, op.second) for place in range(piece.shape[op.axis]))
        columns = [rows.moved(op.axis, e.int64(place))[tile].spread(rows.width) for tile, place in places]
        order = (column * rows.width + row for row in range(rows.width) for column in range(len(columns)))
        memory.store(to_stored(joined(columns).pick(order)), target.part(rows.first.index, target.shape).pointer)


def bitcast(op: ops.Bitcast, e: Emitter) -> None:
    """Where 4-bit codes meet bytes, a pair of codes, which take a byte each, is handled as one 16-bit word."""
    source, old, new = e[op.source], op.source.type, op.result.type
    if old.shape == new.shape:
        pointwise(op, e)
    elif new.dtype.bitwidth == 4:

        def unpacked(point: Point) -> Lanes:
            byte = point[source].to("i16", signed=False)
            return (byte | byte << 4) & 0x0F0F

        e[op.result] = e.dense(Formula(TileType(uint16, old.shape), unpacked, 0)).reinterpreted(new)
    elif old.dtype.bitwidth == 4:
        pairs = e.dense(source).reinterpreted(TileType(uint16, new.shape))
        e.define(op.result, lambda point: (point[pairs] | point[pairs].unsigned_shift(4)).to("i8"), 0, now=True)
    else:
        e[op.result] = e.dense(source).reinterpreted(new)


def _view(result: Value, source: Value, position: Callable[[Point], Sequence[Lanes]], e: Emitter) -> None:
    tile = e[source]
    if isinstance(tile, Uniform):
        e[result] = tile.scalar
    else:
        e.define(result, lambda point: Point(position(point))[tile], tile.cost)


def _modulo(index: Lanes, extent: int) -> Lanes:
    if index.known is not None:
        return index.like(int(index.known) % extent)
    return elementwise.apply(Fn.MOD, int32, [index, index.like(extent)])
