"""Loads and stores of large tiles.

A tile that lies wholly inside its array is used where it is, with no check of any element. One at an edge goes through
scratch memory. Only a pointer and the strides tell the two apart, so the code that uses it exists once.
"""

from __future__ import annotations

from collections.abc import Iterator

from cutile.backends.cpu import pointers, prefetching, services
from cutile.backends.cpu.emitter import Emitter
from cutile.backends.cpu.llvm import flow, memory
from cutile.backends.cpu.llvm.lanes import Lanes, bits_in, greater, lesser, where
from cutile.backends.cpu.lowering.addressing import Elements, check_box, corner_of
from cutile.backends.cpu.lowering.transposing import copy_across
from cutile.backends.cpu.tiles import SHORT_ROW, Buffer, Point, vector_axis
from cutile.ir import TileType, ops

_INLINE_ROW_VECTORS = 4


def load_tile(op: ops.Load, padding_bits: int, e: Emitter) -> None:
    box = _Box(op, e)
    if not box.is_transposed or op.result in e.plan.left_transposed:
        e[op.result] = box.load(padding_bits, in_place=e.plan.may_read_later(op))
        return
    e[op.result] = target = e.buffer_for(op.result)
    with e.temporaries():
        copy_across(target, box.load(padding_bits, in_place=True), e)


def store_tile(op: ops.Store, e: Emitter) -> None:
    box, tile = _Box(op, e), e[op.value]
    if box.unit_axis is None:
        box.copy_out(e.dense(tile))
        return
    staging = box.staging()
    target = box.in_place_or(staging)
    if box.is_transposed:
        copy_across(target, e.in_memory(tile), e)
    else:
        e.copy(target, tile)
    with flow.when(~box.is_whole):
        box.copy_out(staging)


class _Box:
    def __init__(self, op: ops.TileAccess, e: Emitter) -> None:
        self._op, self._e, self._array = op, e, pointers.target_of(e.scalar(op.array.pointer))
        self._type = TileType(op.array.dtype, shape := ops.tile_of(op).shape)
        numbers = zip(corner_of(op, e), shape, op.array.shape, op.array.strides, strict=True)
        self._axes = [
            services.BoxAxis(corner, e.int64(size), e.scalar(extent).to("i64"), e.scalar(stride).to("i64"))
            for corner, size, extent, stride in numbers
        ]
        check_box(op, self._axes, e)
        self.is_whole = e.constant("i1", True)
        for axis in self._axes:
            self.is_whole &= (axis.corner >= 0) & (axis.corner <= axis.extent - axis.size)
        long_axes = [axis for axis, size in enumerate(shape) if size > 1]
        self.unit_axis = next((axis for axis in reversed(long_axes) if self._axes[axis].stride.known == 1), None)
        self.is_transposed = self.unit_axis not in (None, vector_axis(shape))
        innermost = long_axes[-1] if self.unit_axis is None else self.unit_axis
        self._order = sorted(range(len(shape)), key=lambda axis: axis == innermost)
        # One vector takes several short rows, which needs their distance as a constant.
        has_short_rows = len(long_axes) > 1 and shape[innermost] <= SHORT_ROW and self.unit_axis == long_axes[-1]
        self._dense_axes = long_axes[-2:] if has_short_rows else [self.unit_axis]
        if has_short_rows:
            self.is_whole &= self._axes[long_axes[-2]].stride.eq(shape[innermost])

    def _copy_in(self, staging: Buffer, padding_bits: int) -> None:
        if not self._copies_inline:
            services.load_box(self._described(), staging.pointer, padding_bits)
            return
        padding = self._e.constant(f"i{bits_in(staging.kind)}", padding_bits).view(staging.kind)
        for point, has_row, (offsets, inside) in self._rows():
            # A masked access to memory that is not mapped is slow, so a row that is outside makes none.
            for is_inside in flow.either(has_row):
                staging.write(point, memory.load_where(inside, self._array, offsets, padding) if is_inside else padding)

    def copy_out(self, staging: Buffer) -> None:
        if not self._copies_inline:
            services.store_box(self._described(), staging.pointer)
            return
        for point, has_row, (offsets, inside) in self._rows():
            with flow.when(has_row):
                elements = memory.load(staging.kind, staging.pointer, staging.offset(point))
                memory.store_where(inside, elements, self._array, offsets)

    @property
    def _copies_inline(self) -> bool:
        """The services call the C library for each row, which costs more than a few masked accesses."""
        machine, shape = self._e.machine, self._type.shape
        if self.unit_axis is None or self.is_transposed or not machine.masks_accesses(self._type.dtype.bitwidth):
            return False
        return shape[self.unit_axis] <= _INLINE_ROW_VECTORS * machine.lanes

    def _rows(self) -> Iterator[tuple[Point, Lanes, Elements]]:
        """A sweep whose vectors each stay in one row, with whether the array has that row."""
        e, along = self._e, self._order[-1]
        corner, size, extent, _ = self._axes[along]
        start = greater(lesser(-corner, size), 0)
        count = (greater(lesser(extent - corner, size), start) - start).to("i32")
        for point in e.sweep(self._type.shape, min(e.machine.lanes, 1 << (self._type.shape[along] - 1).bit_length())):
            offsets, has_row = e.int64(0), e.constant("i1", True)
            for number, (axis, position) in enumerate(zip(self._axes, point.index, strict=True)):
                offsets += (index := axis.corner + position) * axis.stride
                if number != along:
                    has_row &= index.unsigned_below(axis.extent)
            yield point, has_row, Elements(offsets, (point.index[along] - start).to("i32").unsigned_below(count))

    def _described(self) -> Lanes:
        address = pointers.address_of(self._e.scalar(self._op.array.pointer))
        return services.box(address, self._type.dtype.size_bytes, [self._axes[axis] for axis in self._order])

    def staging(self) -> Buffer:
        """Scratch memory for the tile, whose innermost axis is the array's."""
        dense = self._e.allocate(TileType(self._type.dtype, tuple(self._type.shape[axis] for axis in self._order)))
        return dense.permuted([self._order.index(axis) for axis in range(len(self._order))])

    def in_place_or(self, staging: Buffer) -> Buffer:
        offset = sum(axis.corner * axis.stride for axis in self._axes)
        pointer = where(self.is_whole, memory.advance(self._array, staging.kind, offset), staging.pointer)
        strides = [
            stride if number in self._dense_axes or axis.size.known == 1 else where(self.is_whole, axis.stride, stride)
            for number, (axis, stride) in enumerate(zip(self._axes, staging.strides, strict=True))
        ]
        return Buffer(self._type, pointer, tuple(strides))

    def load(self, padding_bits: int, *, in_place: bool) -> Buffer:
        staging = self.staging()
        if not in_place or self.unit_axis is None:
            self._copy_in(staging, padding_bits)
            return staging
        with flow.when(~self.is_whole):
            self._copy_in(staging, padding_bits)
        self._e.next_tiles.append(prefetching.next_tile(tile := self.in_place_or(staging)))
        return tile
