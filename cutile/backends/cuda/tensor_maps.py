"""When TMA may copy a tile, and in which boxes (CUDA Driver API, `cuTensorMapEncodeTiled`)."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from cutile.backends.cuda.coalescing import tile_of
from cutile.backends.cuda.layouts.bits import Bits, axis_bits, union
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.layouts.shared import BANK_ROW_BYTES, SharedLayout
from cutile.base.dtypes import DType, int32
from cutile.base.recipe import FromParameter, TensorMapRecipe
from cutile.ir import Kernel, Value, ops

_ALIGNMENT_BYTES = 16
_MAX_RANK = 5
_MAX_BOX_BITS = 8
_STORE_ROW_BITS = 4  # the rows of a product that one warp holds
STORE_BOX_BYTES = BANK_ROW_BYTES << _STORE_ROW_BITS


class Declined(Exception):
    """A fast path does not apply. The text says why, to the kernel's author."""


@dataclass(frozen=True)
class Boxes:
    """How one access is cut into TMA instructions."""

    recipe: TensorMapRecipe
    axes: tuple[int, ...]  # the tile's, in the order of the map
    bits: Bits  # the flat bits inside one box


@dataclass(frozen=True)
class WarpStore:
    """How each warp stores its own part of a tile, one box at a time."""

    staging: SharedLayout
    boxes: Boxes


@dataclass(frozen=True)
class MappedArray:
    """The array of a tile access, described by values that the launcher knows."""

    access: ops.TileAccess
    address: FromParameter
    axes: tuple[int, ...]  # the unit-stride axis first
    extents: tuple[int | FromParameter, ...]
    strides: tuple[int | FromParameter, ...]

    @staticmethod
    def of(access: ops.Access, kernel: Kernel) -> MappedArray:
        if not isinstance(access, ops.TileAccess):
            raise Declined("its elements are gathered")
        if access.allow_tma is False:
            raise Declined("allow_tma is False")
        array, size = access.array, access.array.dtype.size_bytes
        if len(array.shape) > _MAX_RANK or array.dtype.bitwidth < 8 or any(e.dtype is not int32 for e in array.shape):
            raise Declined("the array's rank, dtype or size is beyond a tensor map")
        shape = tile_of(access).shape
        unit_axes = [axis for axis, stride in enumerate(array.strides) if ops.constant_of(stride) == 1]
        if not unit_axes:
            raise Declined("no axis of the array has stride 1")
        inner = max(unit_axes, key=shape.__getitem__)
        if access.steps[inner] * size % _ALIGNMENT_BYTES:
            raise Declined("tiles do not start at multiples of 16 bytes")
        axes = (inner, *(axis for axis in reversed(range(len(shape))) if axis != inner))
        multiple = _ALIGNMENT_BYTES // size
        row_multiple = multiple if isinstance(access, ops.Store) else 1  # a store overruns to the next 16 bytes

        address = _at_launch(array.pointer, kernel, _ALIGNMENT_BYTES, "the address")
        assert isinstance(address, FromParameter)
        extents = [_at_launch(array.shape[a], kernel, row_multiple if a == inner else 1, "an extent") for a in axes]
        strides = [_at_launch(array.strides[axis], kernel, multiple, "a stride") for axis in axes[1:]]
        return MappedArray(access, address, axes, tuple(extents), tuple(strides))

    def boxes(self, layout: SharedLayout, dtype: DType, *, in_halves: bool = False) -> Boxes:
        """The largest boxes that fill `layout`. With `in_halves`, there are at least two."""
        shape = tile_of(self.access).shape
        order = layout.bits_by_offset
        columns = order[: (layout.width_bytes // dtype.size_bytes).bit_length() - 1]
        if layout.width_bytes < _ALIGNMENT_BYTES or columns != axis_bits(shape, self.axes[0])[: len(columns)]:
            raise Declined("the product needs the other axis to be contiguous")
        later = order[len(columns) :]
        rows, row_axis = max((_common_start(later, axis_bits(shape, axis)), axis) for axis in self.axes)
        rows = rows[: min(_MAX_BOX_BITS, len(later) - in_halves)]
        if row_axis == self.axes[0] or len(rows) < 3:
            raise Declined("the tile has fewer than 8 rows for each box")
        box = {self.axes[0]: 1 << len(columns), row_axis: 1 << len(rows)}
        swizzle_bytes = layout.width_bytes if layout.width_bytes > _ALIGNMENT_BYTES else 0
        extents = tuple(box.get(axis, 1) for axis in self.axes)
        recipe = TensorMapRecipe(dtype, self.address, self.extents, self.strides, extents, swizzle_bytes)
        return Boxes(recipe, self.axes, columns + rows)

    def warp_staging(self, layout: Layout) -> SharedLayout:
        """One box that a single warp holds whole, so that it can store with no barrier."""
        tile = tile_of(self.access).type
        within_warp = union((*layout.registers, *layout.lanes))
        runs = [
            tuple(itertools.takewhile(lambda bit: bit & within_warp, axis_bits(tile.shape, axis))) for axis in self.axes
        ]
        columns = runs[0][: (BANK_ROW_BYTES // tile.dtype.size_bytes).bit_length() - 1]
        for rows in (run[:_STORE_ROW_BITS] for run in runs[1:]):
            if len(rows) == _STORE_ROW_BITS and set(layout.lanes) <= {*columns, *rows}:
                return SharedLayout.in_panels(columns, rows, (), tile.dtype.size_bytes)
        raise Declined("no warp holds 16 whole rows")


def _at_launch(value: Value, kernel: Kernel, multiple: int, role: str) -> int | FromParameter:
    position = next((i for i, parameter in enumerate(kernel.parameters) if parameter.value is value), None)
    if position is not None:
        parameter = kernel.parameters[position]
        divisor, positive = parameter.divisible_by, bool(value.dtype.pointee) or (parameter.minimum or 0) > 0
    elif (constant := ops.constant_of(value)) is not None and not value.dtype.pointee:
        divisor, positive = int(constant), constant > 0
    else:
        raise Declined(f"{role} of the array is computed in the kernel")
    if not positive:
        raise Declined(f"{role} of the array may be zero or negative")
    if divisor % multiple:
        raise Declined(f"{role} of the array is not a multiple of 16 bytes")
    return divisor if position is None else FromParameter(position)


def _common_start(first: Bits, second: Bits) -> Bits:
    return tuple(a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
