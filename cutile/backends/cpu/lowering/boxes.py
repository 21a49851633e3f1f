"""Loads and stores of large tiles.

A tile that lies wholly inside its array is used where it is, with no check of any element. One at an edge goes through
scratch memory, by a service. Only a pointer and the strides tell the two apart, so the code that uses it exists once.
"""

from __future__ import annotations

from cutile.backends.cpu import pointers, prefetching, services
from cutile.backends.cpu.emitter import Emitter
from cutile.backends.cpu.llvm import flow, memory
from cutile.backends.cpu.llvm.lanes import Lanes, where
from cutile.backends.cpu.lowering.addressing import check_box, corner_of, tile_shape
from cutile.backends.cpu.lowering.transposing import copy_across
from cutile.backends.cpu.tiles import Buffer, stored_kind, vector_axis
from cutile.ir import TileType, ops


def load_tile(op: ops.Load, padding_bits: int, e: Emitter) -> None:
    box = _Box(op, e)
    if not box.is_transposed:
        e[op.result] = box.load(padding_bits, in_place=e.plan.may_read_later(op))
        return
    e[op.result] = target = e.buffer_for(op.result)
    with e.temporaries():
        copy_across(target, box.load(padding_bits, in_place=True), e)


def store_tile(op: ops.Store, e: Emitter) -> None:
    box, tile = _Box(op, e), e[op.value]
    if box.unit_axis is None:
        dense = e.dense(tile)  # first, as its formula may use the stack that describes the box
        services.store_box(box.described(), dense.pointer)
        return
    staging = box.staging()
    target = box.in_place_or(staging)
    if box.is_transposed:
        copy_across(target, e.in_memory(tile), e)
    else:
        e.copy(target, tile)
    with flow.when(~box.is_whole):
        services.store_box(box.described(), staging.pointer)


class _Box:
    def __init__(self, op: ops.TileAccess, e: Emitter) -> None:
        self._op, self._e = op, e
        self._type = TileType(op.array.dtype, shape := tile_shape(op))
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

    def described(self) -> Lanes:
        address = pointers.address_of(self._e.scalar(self._op.array.pointer))
        return services.box(address, self._type.dtype.size_bytes, [self._axes[axis] for axis in self._order])

    def staging(self) -> Buffer:
        """Scratch memory for the tile, whose innermost axis is the array's."""
        dense = self._e.allocate(TileType(self._type.dtype, tuple(self._type.shape[axis] for axis in self._order)))
        return dense.permuted([self._order.index(axis) for axis in range(len(self._order))])

    def in_place_or(self, staging: Buffer) -> Buffer:
        offset = sum(axis.corner * axis.stride for axis in self._axes)
        array = pointers.target_of(self._e.scalar(self._op.array.pointer))
        pointer = where(self.is_whole, memory.advance(array, stored_kind(self._type.dtype), offset), staging.pointer)
        strides = [
            stride if number == self.unit_axis or axis.size.known == 1 else where(self.is_whole, axis.stride, stride)
            for number, (axis, stride) in enumerate(zip(self._axes, staging.strides, strict=True))
        ]
        return Buffer(self._type, pointer, tuple(strides))

    def load(self, padding_bits: int, *, in_place: bool) -> Buffer:
        staging = self.staging()
        if not in_place or self.unit_axis is None:
            services.load_box(self.described(), staging.pointer, padding_bits)
            return staging
        with flow.when(~self.is_whole):
            services.load_box(self.described(), staging.pointer, padding_bits)
        self._e.next_tiles.append(prefetching.next_tile(tile := self.in_place_or(staging)))
        return tile
