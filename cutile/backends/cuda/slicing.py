"""Computes one of the equal pieces of a tile without computing the whole, by slicing the ops that make it."""

from __future__ import annotations

import math
from collections.abc import Callable

from cutile.analysis.flat_bits import BitMap, axis_bits, source_bits
from cutile.backends.cuda.structure import Structure
from cutile.base.dtypes import int32, integer_range
from cutile.ir import ArrayRef, Builder, Fn, Op, Pointwise, Shape, TileType, Value, View, ops, with_extent
from cutile.ir.rewriting import clone_op


class Slicer:
    """Gives piece number `index` of `count`. A tile whose op cannot be sliced is computed whole, and then cut.

    `builder_for` says where the ops for a tile's piece go. `may_slice` can forbid the slicing of an op.
    """

    def __init__(
        self, index: Value, count: int, builder_for: Callable[[Value], Builder], may_slice: Callable[[Op], bool]
    ) -> None:
        self._index, self._count, self._builder_for, self._may_slice = index, count, builder_for, may_slice
        self._pieces: dict[tuple[Value, int], Value] = {}

    def piece(self, tile: Value, axis: int) -> Value:
        if (tile, axis) not in self._pieces:
            op, shape = tile.producer, self.shape_of_piece(tile.shape, axis)
            piece = self._sliced(op, axis, shape) if op and len(op.results) == 1 and self._may_slice(op) else None
            self._pieces[tile, axis] = piece or self._extracted(tile, axis, shape)
        return self._pieces[tile, axis]

    def shape_of_piece(self, shape: Shape, axis: int) -> Shape:
        return with_extent(shape, axis, shape[axis] // self._count)

    def axis_after(self, bit_map: BitMap, shape: Shape, axis: int, new_shape: Shape) -> int | None:
        """The axis that is cut once the flat bits are mapped, if the bits that count pieces are again its highest."""
        depth = self._count.bit_length() - 1
        bits = tuple(bit_map.get(bit) for bit in axis_bits(shape, axis)[-depth:])
        return next((new for new in range(len(new_shape)) if axis_bits(new_shape, new)[-depth:] == bits), None)

    def narrow(self, access: ops.TileAccess, shape: Shape, axis: int, builder: Builder) -> None:
        """Makes an access to tiles of `shape` reach only the piece."""
        index, length = access.index[axis], shape[axis] // self._count
        step = math.gcd(access.steps[axis], length)
        if (factor := access.steps[axis] // step) > 1:
            # An index far outside the array must not wrap back into it.
            reach = shape[axis] // step
            lowest, highest = -reach // factor - 1, (integer_range(index.dtype)[-1] - reach) // factor
            index = builder.apply(Fn.MUL, builder.apply(Fn.MAX, builder.apply(Fn.MIN, index, highest), lowest), factor)
        index = builder.apply(
            Fn.ADD, index, builder.apply(Fn.MUL, builder.cast(self._index, index.dtype), length // step)
        )
        access.index = (*access.index[:axis], index, *access.index[axis + 1 :])
        access.steps = with_extent(access.steps, axis, step)

    def _sliced(self, op: Op, axis: int, shape: Shape) -> Value | None:
        tile, names = op.result, {}
        if isinstance(op, ops.Broadcast) and op.source.shape[axis] == 1:
            pass
        elif isinstance(op, View) or (isinstance(op, ops.Bitcast) and op.source.shape == tile.shape):
            (source,) = op.operands()
            if (source_axis := self.axis_after(source_bits(op), tile.shape, axis, source.shape)) is None:
                return None
            names = {source: self.piece(source, source_axis)}
        elif isinstance(op, Pointwise | ops.Gather):
            names = {operand: self.piece(operand, axis) for operand in op.operands() if operand.shape}
        elif not (isinstance(op, ops.Constant | ops.Iota) or (isinstance(op, ops.Load) and _can_narrow(op, axis))):
            return None
        builder, twin = self._builder_for(tile), clone_op(op, names)
        builder.location = op.location
        if isinstance(twin, ops.Load):
            self.narrow(twin, tile.shape, axis, builder)
        (piece,) = builder.add(twin, TileType(tile.dtype, shape))
        piece.name = tile.name
        if isinstance(op, ops.Iota):
            return builder.apply(Fn.ADD, piece, builder.broadcast(builder.apply(Fn.MUL, self._index, shape[0]), shape))
        return piece

    def _extracted(self, tile: Value, axis: int, shape: Shape) -> Value:
        builder = self._builder_for(tile)
        index = tuple(self._index if each == axis else builder.constant(0, int32) for each in range(len(shape)))
        return builder.value(ops.Extract(tile, index), tile.dtype, shape)


def _can_narrow(load: ops.Load, axis: int) -> bool:
    """With an odd step the new index would count elements, and leave no room to clamp it beyond the largest array."""
    return load.steps[axis] == 1 or load.steps[axis] % 2 == 0


def partitions(access: ops.TileAccess, tile: Value, axis: int) -> bool:
    return access.steps[axis] == tile.shape[axis]


def stays_along(array: ArrayRef, axis: int, structure: Structure) -> bool:
    """Whether loops move an array only along its other axes, so that a cut along this one stays in its place."""
    other_strides = set(array.strides) - {array.strides[axis]}

    def is_other_stride(value: Value) -> bool:
        return (value.producer.source if isinstance(value.producer, ops.Cast) else value) in other_strides

    pointer = array.pointer
    while structure.loops_around(pointer):
        match pointer.producer:
            case ops.Assume(source=source):
                pointer = source
            case ops.OffsetPointer(pointer=base, offset=Value(producer=ops.Elementwise(Fn.MUL, factors))) if any(
                map(is_other_stride, factors)
            ):
                pointer = base
            case _:
                return False
    return not any(structure.loops_around(stride) and ops.constant_of(stride) is None for stride in array.strides)


def concatenated(builder: Builder, pieces: list[Value], axis: int) -> Value:
    """The tile that these equal pieces make up. Their number must be a power of two."""
    while len(pieces) > 1:
        pieces = [builder.concat(*pair, axis) for pair in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]
