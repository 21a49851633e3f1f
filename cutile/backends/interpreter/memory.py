"""Host memory, reached by address."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cutile.backends.interpreter.frame import Frame
from cutile.backends.interpreter.tiles import Tile, storage_of
from cutile.base.dtypes import DType
from cutile.ir import ops
from cutile.ir.indexed import FAR_ELEMS

# NumPy views only buffers, so this one spans every address. It cannot start at 0, which means "none".
_ADDRESS_SPACE: Any = (ctypes.c_char * (sys.maxsize - 1)).from_address(1)


def view(address: int, storage: np.dtype[Any], shape: Sequence[int], strides_bytes: Sequence[int]) -> Tile:
    return np.ndarray(shape, storage, _ADDRESS_SPACE, address - 1, strides_bytes)


class Elements(NamedTuple):
    """Some elements of an array, in any order and possibly repeated."""

    pointer: int
    dtype: DType
    offsets: Tile  # an int64 vector, counting elements

    def subset(self, chosen: Tile) -> Elements:
        return self._replace(offsets=self.offsets[chosen])

    def addresses(self) -> Tile:
        """Of each element's first byte."""
        return self.pointer + self.offsets * self.dtype.bitwidth // 8

    def read(self) -> Tile:
        window, positions = self._window()
        units = window[positions]
        return units if self.dtype.bitwidth != 4 else (units >> 4 * (self.offsets & 1) & 15).astype(np.uint8)

    def write(self, values: Tile) -> None:
        window, positions = self._window()
        if self.dtype.bitwidth != 4:
            window[positions] = values
            return
        for half, other_half_mask in enumerate((0xF0, 0x0F)):
            chosen = self.offsets & 1 == half
            window[positions[chosen]] = window[positions[chosen]] & other_half_mask | values[chosen] << 4 * half

    def _window(self) -> tuple[Tile, Tile]:
        """The stretch of memory from the lowest element to the highest, and where each lies in it."""
        storage = storage_of(self.dtype)
        units = self.offsets >> 1 if self.dtype.bitwidth == 4 else self.offsets
        if not units.size:
            return np.empty(0, storage), units
        lowest, highest = int(units.min()), int(units.max())
        window = view(self.pointer + lowest * storage.itemsize, storage, [highest - lowest + 1], [storage.itemsize])
        return window, units - lowest


def coordinates(op: ops.Access, frame: Frame) -> list[Tile]:
    """For each axis, an int64 tile of the array indices that the access names."""
    if isinstance(op, ops.IndexedAccess):
        return [frame[index].astype(np.int64) for index in op.indices]
    assert isinstance(op, ops.TileAccess)
    within_tile = np.indices(ops.tile_of(op).shape, np.int64)
    corner = (int(frame[index]) * step for index, step in zip(op.index, op.steps, strict=True))
    return [min(max(start, -FAR_ELEMS), FAR_ELEMS) + within for start, within in zip(corner, within_tile, strict=True)]


def array_index(op: ops.Access, frame: Frame, element: tuple[int, ...]) -> list[int]:
    """Which element of the array one element of the access's tile is."""
    return [int(index[element]) for index in coordinates(op, frame)]


def inside_array(op: ops.Access, frame: Frame, indices: list[Tile]) -> Tile:
    inside = np.ones(ops.tile_of(op).shape, bool)
    for index, extent in zip(indices, op.array.shape, strict=True):
        inside &= (index >= 0) & (index < frame[extent])
    return inside


def footprint(op: ops.Access, frame: Frame) -> tuple[Tile, Elements]:
    """Which elements of the access's tile touch memory, and what they touch, in row-major order."""
    indices = coordinates(op, frame)
    is_bounded = op.check_bounds or isinstance(op, ops.TileAccess)
    active = inside_array(op, frame, indices) if is_bounded else np.ones(ops.tile_of(op).shape, bool)
    if isinstance(op, ops.IndexedAccess) and op.mask:
        active &= frame[op.mask]
    offsets = np.zeros(active.shape, np.int64)
    for index, stride in zip(indices, op.array.strides, strict=True):
        offsets += index * frame[stride]
    return active, Elements(int(frame[op.array.pointer]), op.array.dtype, offsets[active])
