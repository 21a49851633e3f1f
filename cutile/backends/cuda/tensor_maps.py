"""When TMA may copy a tile, and in which boxes (CUDA Driver API, `cuTensorMapEncodeTiled`).

The launcher encodes a map from the kernel's parameters. An array whose start or extents the kernel computes, such as
a slice, is reached through a *window*: a map of the whole argument with two more axes, of strides 16 and 2 ** 34
bytes. Their coordinates add any offset, also a negative one, since addresses wrap at 2 ** 64. An axis with a computed
extent is as long in the map as in the tile. To copy only its first n elements, the copy starts n before its end, and
the offset makes up for that.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from cutile.analysis.facts import Facts
from cutile.analysis.flat_bits import Bits, axis_bits, union
from cutile.backends.cuda.decisions import Declined
from cutile.backends.cuda.layouts.registers import Layout
from cutile.backends.cuda.layouts.shared import BANK_ROW_BYTES, SharedLayout
from cutile.base.dtypes import DType, int32
from cutile.base.recipe import FromParameter, TensorMapRecipe
from cutile.ir import Kernel, Value, ops
from cutile.ir.ops import tile_of

_ALIGNMENT_BYTES = 16
_MAX_RANK = 5
_MAX_BOX_BITS = 8
_STORE_ROW_BITS = 4  # the rows of a product that one warp holds
STORE_BOX_BYTES = BANK_ROW_BYTES << _STORE_ROW_BITS
STAGING_BYTES_PER_WARP = 2 * STORE_BOX_BYTES
_WINDOW_EXTENTS, _WINDOW_STRIDE_BYTES = (1 << 30, 1 << 30), (16, 1 << 34)  # as `Window` in prelude/tma.cuh has them


@dataclass(frozen=True)
class Window:
    """The axes of an access whose bounds the kernel checks, because the map cannot."""

    clipped: tuple[int, ...]  # these are in the map, with the tile's extent
    folded: tuple[int, ...]  # these are not: the tile has one element along each, which the offset reaches


@dataclass(frozen=True)
class Boxes:
    """How one access is cut into TMA instructions."""

    recipe: TensorMapRecipe
    axes: tuple[int, ...]  # the tile's, in the order of the map
    bits: Bits  # the flat bits inside one box
    window: Window | None


@dataclass(frozen=True)
class WarpStore:
    """How each warp stores its own part of a tile, one box at a time."""

    staging: SharedLayout
    boxes: Boxes
    waits_for_other_warps: bool = False  # whose last stores may have reached the same elements


@dataclass(frozen=True)
class MappedArray:
    """The array of a tile access, described by values that the launcher knows."""

    access: ops.TileAccess
    address: FromParameter
    axes: tuple[int, ...]  # the unit-stride axis first
    extents: tuple[int | FromParameter, ...]
    strides: tuple[int | FromParameter, ...]
    window: Window | None

    def boxes(self, layout: SharedLayout, dtype: DType, *, in_halves: bool = False) -> Boxes:
        """The largest boxes that fill `layout`. With `in_halves`, there are at least two."""
        shape, order = tile_of(self.access).shape, layout.bits_by_offset
        is_swizzled = layout.width_bytes > _ALIGNMENT_BYTES
        columns = _common_start(order, axis_bits(shape, self.axes[0]))[:_MAX_BOX_BITS]
        if dtype.size_bytes << len(columns) < max(layout.width_bytes, _ALIGNMENT_BYTES):
            raise Declined("the tile does not have 16 bytes side by side along the axis that the product needs")
        if is_swizzled:
            columns = columns[: (layout.width_bytes // dtype.size_bytes).bit_length() - 1]
        later = order[len(columns) :]
        runs = ((_common_start(later, axis_bits(shape, axis)), axis) for axis in self.axes[1:])
        rows, row_axis = max(runs, default=((), None))
        rows = rows[: min(_MAX_BOX_BITS, len(later) - in_halves)]
        is_whole = len(rows) == len(later) and not in_halves
        if not is_whole and (not later or dtype.size_bytes << len(columns + rows) < layout.alignment_bytes):
            raise Declined("the tile has fewer than 8 rows for each box")
        box = {self.axes[0]: 1 << len(columns), row_axis: 1 << len(rows)}
        extents = (*(box.get(axis, 1) for axis in self.axes), *[1] * (len(self.extents) - len(self.axes)))
        recipe = TensorMapRecipe(
            dtype, self.address, self.extents, self.strides, extents, layout.width_bytes * is_swizzled
        )
        return Boxes(recipe, self.axes, columns + rows, self.window)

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


class TensorMaps:
    """Describes the arrays of one kernel's accesses."""

    def __init__(self, kernel: Kernel) -> None:
        self.facts = Facts(kernel)
        self._positions = {parameter.value: position for position, parameter in enumerate(kernel.parameters)}

    def array_of(self, access: ops.Access) -> MappedArray:
        if not isinstance(access, ops.TileAccess):
            raise Declined("its elements are gathered")
        if access.allow_tma is False:
            raise Declined("allow_tma is False")
        array, shape, size = access.array, tile_of(access).shape, access.array.dtype.size_bytes
        if array.dtype.bitwidth < 8 or any(extent.dtype is not int32 for extent in array.shape):
            raise Declined("the array's dtype or size is beyond a tensor map")
        unit_axes = [axis for axis, stride in enumerate(array.strides) if ops.constant_of(stride) == 1]
        if not unit_axes:
            raise Declined("no axis of the array has stride 1")
        inner, multiple = max(unit_axes, key=shape.__getitem__), _ALIGNMENT_BYTES // size
        if access.steps[inner] * self.facts[access.index[inner]].divisor % multiple:
            raise Declined("tiles do not start at multiples of 16 bytes")
        address = self._argument_of(array.pointer)
        others = [axis for axis in reversed(range(len(shape))) if axis != inner]
        strides = {axis: self._at_launch(array.strides[axis], multiple, "a stride") for axis in others}
        window = self._window(access, inner)
        axes = (inner, *(axis for axis in others if not window or axis not in window.folded))
        # A store overruns to the next 16 bytes, and a clipped copy starts as far in as the array is short.
        whole_rows = isinstance(access, ops.Store) or (window and inner in window.clipped)
        if whole_rows and self.facts[array.shape[inner]].divisor % multiple:
            raise Declined("an extent of the array is not a multiple of 16 bytes")
        extents = [
            shape[axis] if window and axis in window.clipped else self._at_launch(array.shape[axis], 1, "an extent")
            for axis in axes
        ]
        mapped_strides = [strides[axis] for axis in axes[1:]]
        if window:
            extents += _WINDOW_EXTENTS
            mapped_strides += (stride_bytes // size for stride_bytes in _WINDOW_STRIDE_BYTES)
        if len(extents) > _MAX_RANK:
            raise Declined("the array has too many axes for a tensor map")
        return MappedArray(access, address, axes, tuple(extents), tuple(mapped_strides), window)

    def _window(self, access: ops.TileAccess, inner: int) -> Window | None:
        array, shape = access.array, tile_of(access).shape
        computed = [axis for axis, extent in enumerate(array.shape) if not self._is_known_at_launch(extent)]
        if not computed and array.pointer in self._positions and len(shape) <= _MAX_RANK:
            return None
        folded = tuple(axis for axis, extent in enumerate(shape) if extent == 1 and axis != inner)
        clipped = tuple(axis for axis in computed if axis not in folded)
        if clipped and access.may_start_outside:
            raise Declined("it has an offset, and ends at a slice's end or at a padded piece's")
        return Window(clipped, folded)

    def _argument_of(self, pointer: Value) -> FromParameter:
        start = pointer
        while isinstance(start.producer, ops.OffsetPointer | ops.Assume | ops.Bitcast):
            start = start.producer.operands()[0]
        if start not in self._positions or not start.dtype.pointee:
            raise Declined("the array comes from a list or a branch")
        if min(self.facts[start].divisor, self.facts[pointer].divisor) % _ALIGNMENT_BYTES:
            raise Declined("the address of the array is not a multiple of 16 bytes")
        return FromParameter(self._positions[start])

    def _is_known_at_launch(self, value: Value) -> bool:
        return value in self._positions or ops.constant_of(value) is not None

    def _at_launch(self, value: Value, multiple: int, role: str) -> int | FromParameter:
        if not self._is_known_at_launch(value):
            raise Declined(f"{role} of the array is computed in the kernel")
        if self.facts.ranges[value].low <= 0:
            raise Declined(f"{role} of the array may be zero or negative")
        if self.facts[value].divisor % multiple:
            raise Declined(f"{role} of the array is not a multiple of 16 bytes")
        return FromParameter(self._positions[value]) if value in self._positions else int(ops.constant_of(value) or 0)


def _common_start(first: Bits, second: Bits) -> Bits:
    return tuple(a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
