"""Where the elements of an access lie, and the checks that keep them inside their argument."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cutile.backends.cpu import pointers, services
from cutile.backends.cpu.emitter import Emitter, FaultSite, flat_index
from cutile.backends.cpu.llvm import flow
from cutile.backends.cpu.llvm.lanes import Lanes, call, greater, lesser, ramp, suffix
from cutile.backends.cpu.tiles import Point
from cutile.backends.host import faults
from cutile.backends.host.ownership import base_pointer, is_raw, promises_bounds
from cutile.base.execution import KernelFault
from cutile.ir import Effect, Shape, ops
from cutile.ir.indexed import FAR_ELEMS


class Elements(NamedTuple):
    """Some of an access's elements: their offsets from the array's pointer, and which of them touch memory."""

    offsets: Lanes
    active: Lanes


class Addressing:
    """Made where the access stands, although a read's elements may be asked for later."""

    def __init__(self, op: ops.Access, e: Emitter) -> None:
        self._op, self._e = op, e
        self.shape = ops.tile_of(op).shape
        self._pointer = e.scalar(op.array.pointer)
        self.pointer = pointers.target_of(self._pointer)
        self._extents = [e.scalar(extent) for extent in op.array.shape]
        self._strides = [e.scalar(stride) for stride in op.array.strides]
        self._corner = corner_of(op, e) if isinstance(op, ops.TileAccess) else []
        self._window = window_for(op, e)

    def at(self, point: Point) -> Elements:
        op, e = self._op, self._e
        indices = self._indices(point)
        inside = e.constant("i1", True)
        for index, extent in () if is_raw(op.array) else zip(indices, self._extents, strict=True):
            inside &= index.unsigned_below(_limit(extent, index.kind))
        active = point[e[op.mask]] if isinstance(op, ops.IndexedAccess) and op.mask else e.constant("i1", True)
        if promises_bounds(op):
            with flow.when((outside := active & ~inside).any(), seldom=True):
                self._fault(point, first_lane(outside), indices, self._extents)
        else:
            active &= inside
        elements = Elements(self._offsets(indices), active)
        if self._window:
            self._check_owner(point, elements, indices, self._window)
        return elements

    def _indices(self, point: Point) -> list[Lanes]:
        """Each as int32 or int64. One that is inside the array is not negative there."""
        if not isinstance(self._op, ops.IndexedAccess):
            return [corner + position for corner, position in zip(self._corner, point.index, strict=True)]
        indices = []
        for value, extent in zip(self._op.indices, self._extents, strict=True):
            index = point[self._e[value]]
            is_wide = index.kind == "i64" or (extent.kind == "i64" and not value.dtype.is_signed)
            indices.append(index.to("i64" if is_wide else "i32", signed=value.dtype.is_signed))
        return indices

    def _offsets(self, indices: Sequence[Lanes]) -> Lanes:
        terms = list(zip(indices, self._strides, strict=True))
        is_ramp = all(index.width == 1 or (_is_short(index) and stride.known is not None) for index, stride in terms)
        # A gather by 32-bit offsets takes twice as many elements at a time.
        kind = "i32" if self._op.array.offsets_fit_int32 and not is_ramp else "i64"
        offsets = self._e.constant(kind, 0)
        for index, stride in terms:
            offsets += (_extended(index) if is_ramp else index.to(kind)) * stride.to(kind)
        return offsets

    def _check_owner(self, point: Point, elements: Elements, indices: Sequence[Lanes], window: services.Window) -> None:
        bits, offsets = self._op.array.dtype.bitwidth, elements.offsets.to("i64")
        addresses = pointers.address_of(self._pointer) + (offsets >> 1 if bits == 4 else offsets * (bits // 8))
        suspects = elements.active & ~window.holds(addresses)
        with flow.when(suspects.any(), seldom=True):
            if Effect.WRITE not in self._op.effect:
                self._fault(point, first_lane(suspects), indices)
                return
            owner = pointers.owner_of(self._pointer)
            lane = services.first_stray_lane(self._e.worker, owner, addresses.spread(suspects.width), suspects)
            with flow.when(lane >= 0):
                self._fault(point, lane, indices)

    def _fault(self, point: Point, lane: Lanes, indices: Sequence[Lanes], extents: Sequence[Lanes] = ()) -> None:
        op, aliasing, shape, rank = self._op, self._e.plan.aliasing, self.shape, len(indices)
        names_shape = bool(extents)

        def site(block: tuple[int, ...], element: int, numbers: Sequence[int]) -> KernelFault:
            problem = faults.outside_shape(numbers[rank : 2 * rank]) if names_shape else faults.OUTSIDE_ARGUMENT
            return faults.stray_access(op, aliasing, numbers[:rank], problem, block, unravel(element, shape))

        element = flat_index(point, shape, self._e).lane(lane)
        self._e.fault(site, element, [*(index.lane(lane) for index in indices), *extents])


def check_box(op: ops.TileAccess, axes: Sequence[services.BoxAxis], e: Emitter) -> None:
    """Checks a tile against its argument. Nearly always the whole array is inside that, which takes a few sums."""
    if (window := window_for(op, e)) is None:
        return
    pointer, item_bytes = e.scalar(op.array.pointer), op.array.dtype.size_bytes
    lowest = highest = address = pointers.address_of(pointer)
    is_safe = e.constant("i1", True)
    for axis in axes:
        product = (axis.extent - 1).to("i128") * axis.stride.to("i128")
        is_safe &= (product + (1 << 48)).unsigned_below(1 << 49)
        reach_bytes = product.to("i64") * item_bytes
        lowest, highest = lowest + (reach_bytes & reach_bytes >> 63), highest + (reach_bytes & ~(reach_bytes >> 63))
    with flow.when(~(is_safe & window.holds(lowest) & window.holds(highest)), seldom=True):
        box, writes = services.box(address, item_bytes, axes), isinstance(op, ops.Store)
        element = services.first_stray_in_box(e.worker, pointers.owner_of(pointer), box, writes)
        with flow.when(element >= 0):
            e.fault(_stray_in_box(op, e), element, [axis.corner for axis in axes])


def window_for(op: ops.Access, e: Emitter) -> services.Window | None:
    """None if the array's own bounds are check enough."""
    if e.plan.ownership.is_whole_argument(op.array):
        return None
    writes = Effect.WRITE in op.effect
    known = e.windows.get((base_pointer(op.array.pointer), writes))
    return known or services.find_window(e.worker, pointers.owner_of(e.scalar(op.array.pointer)), writes)


def corner_of(op: ops.TileAccess, e: Emitter) -> list[Lanes]:
    corner = []
    for index, step in zip(map(e.scalar, op.index), op.steps, strict=True):
        most = -(-FAR_ELEMS // step)  # so that the product cannot wrap back into the array
        corner.append((lesser(greater(index, -most), most) if index.kind == "i64" else index.to("i64")) * step)
    return corner


def first_lane(mask: Lanes) -> Lanes:
    bitset = mask.as_bitset().to("i64", signed=False)
    return call("i64", f"llvm.cttz.{suffix(bitset)}", [bitset, mask.like(False)])


def unravel(element: int, shape: Shape) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(element, shape)))


def _is_short(index: Lanes) -> bool:
    return index.first is not None and max(map(abs, index.rises)) < 1 << 16


def _limit(extent: Lanes, kind: str) -> Lanes:
    """The extent in an index's type, for an unsigned comparison that no negative index passes."""
    return (lesser(extent, 1 << 31) if (extent.kind, kind) == ("i64", "i32") else extent).to(kind)


def _extended(index: Lanes) -> Lanes:
    """As int64. A ramp stays one, counted from its lowest lane, so only lanes that wrap to negative come out wrong."""
    if not index.first:
        return index.to("i64")
    lowest = min(index.rises)
    return ramp((index.first + lowest).to("i64") - lowest, index.rises)


def _stray_in_box(op: ops.TileAccess, e: Emitter) -> FaultSite:
    aliasing = e.plan.aliasing

    def site(block: tuple[int, ...], flat: int, corner: Sequence[int]) -> KernelFault:
        element = unravel(flat, ops.tile_of(op).shape)
        index = [start + position for start, position in zip(corner, element, strict=False)]
        return faults.stray_access(op, aliasing, index, faults.OUTSIDE_ARGUMENT, block, element)

    return site
