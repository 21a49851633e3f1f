"""Keeps every launch inside the memory of its arguments, by the rules of `host.ownership`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from cutile.backends.host import faults
from cutile.backends.host.ownership import Ownership, base_pointer, promises_bounds
from cutile.backends.interpreter.accesses import list_item
from cutile.backends.interpreter.frame import Frame
from cutile.backends.interpreter.memory import array_index, coordinates, footprint, inside_array
from cutile.backends.interpreter.probes import Check
from cutile.backends.interpreter.tiles import Tile, first_true
from cutile.ir import Effect, Kernel, Op, Parameter, Value, ops
from cutile.ir.aliasing import Aliasing


class OwnershipChecks:
    def __init__(self, kernel: Kernel) -> None:
        self._aliasing, self._ownership = Aliasing(kernel), Ownership(kernel)

    def check_before(self, op: Op) -> Check | None:
        if isinstance(op, ops.ListItem):
            return functools.partial(self._check_list_item, op)
        if isinstance(op, ops.Access) and (promises_bounds(op) or self._may_stray(op)):
            return functools.partial(self._check_access, op, self._may_stray(op))
        return None

    def report(self, op: ops.Access, frame: Frame, stray: Tile, problem: str) -> None:
        """Raises for the first element of the access's tile that is marked as stray, if there is one."""
        if stray.any():
            element = first_true(stray)
            index = array_index(op, frame, element)
            raise faults.stray_access(op, self._aliasing, index, problem, frame.block, element)

    def is_inside_an_argument(self, words: Sequence[Value], frame: Frame) -> bool:
        """Whether all of an array, given by its pointer, extents and strides, may be read."""
        ends = np.array(_Region(words, frame.read(words)).ends)
        parameters = [array.pointer for array in self._ownership.arrays.values()]
        parameters += (each.table for each in self._ownership.lists.values())
        return any(region.spans(ends).all() for region in self._regions_of(parameters, frame))

    def _may_stray(self, op: ops.Access) -> bool:
        return not self._ownership.is_whole_argument(op.array)

    def _check_access(self, op: ops.Access, may_stray: bool, frame: Frame) -> None:
        active, elements = footprint(op, frame)
        if promises_bounds(op):
            outside = active & ~inside_array(op, frame, coordinates(op, frame))
            self.report(op, frame, outside, faults.outside_shape([*map(int, frame.read(op.array.shape))]))
        if may_stray:
            first_bytes = elements.addresses()
            ends = np.stack([first_bytes, first_bytes + op.array.dtype.size_bytes - 1])
            owned = np.zeros(first_bytes.shape, bool)
            for region in self._regions(op, frame):
                owned |= (region.holds(ends) if Effect.WRITE in op.effect else region.spans(ends)).all(axis=0)
            active[active.copy()] = ~owned
            self.report(op, frame, active, faults.OUTSIDE_ARGUMENT)

    def _regions(self, op: ops.Access, frame: Frame) -> Iterator[_Region]:
        """The memory of each argument that the access may have come from."""
        if isinstance(item := base_pointer(op.array.pointer).producer, ops.ListItem):
            yield _Region(item.results, frame.read(item.results))
        else:
            yield from self._regions_of(self._aliasing.origins(op), frame)

    def _regions_of(self, parameters: Iterable[Parameter], frame: Frame) -> Iterator[_Region]:
        for parameter in parameters:
            if array := self._ownership.arrays.get(parameter.value):
                words = [word.value for word in (array.pointer, *array.shape, *array.strides)]
                yield _Region(words, frame.read(words))
            else:
                for (table, _), (item, tiles) in frame.list_items.items():
                    if table == frame[parameter.value]:
                        yield _Region(item, tiles)

    def _check_list_item(self, op: ops.ListItem, frame: Frame) -> None:
        table, index = int(frame[op.table]), int(frame[op.index])
        lists = self._ownership.lists.values()
        length = next(int(frame[each.length.value]) for each in lists if frame[each.table.value] == table)
        if not 0 <= index < length:
            raise faults.stray_list_index(op, index, length, frame.block)
        list_item(op)(frame)
        frame.list_items[table, index] = op.results, frame.read(op.results)


class _Region:
    """The memory of one array, from its pointer, extents and strides."""

    def __init__(self, words: Sequence[Value], tiles: Sequence[Tile]) -> None:
        dtype = words[0].dtype.pointee
        assert dtype
        address, *numbers = map(int, tiles)
        shape, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
        lowest, highest = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        self._start = address + lowest * dtype.bitwidth // 8
        self._stop = address + highest * dtype.bitwidth // 8 + dtype.size_bytes if all(shape) else self._start
        self._item_bytes = dtype.size_bytes
        axes = [(abs(stride), extent) for stride, extent in zip(strides, shape, strict=True) if stride and extent > 1]
        self._axes = sorted(axes) if dtype.bitwidth >= 8 and _are_nested(sorted(axes)) else None

    @property
    def ends(self) -> tuple[int, int]:
        """The addresses of the first byte and the last."""
        return self._start, self._stop - 1

    def spans(self, addresses: Tile) -> Tile:
        return (addresses >= self._start) & (addresses < self._stop)

    def holds(self, addresses: Tile) -> Tile:
        """Whether each byte is part of an element. Where axes interleave, the whole span counts."""
        inside = self.spans(addresses)
        if self._axes is None:
            return inside
        rest = (addresses - self._start) // self._item_bytes
        for stride, extent in reversed(self._axes):
            index, rest = np.divmod(rest, stride)
            inside &= index < extent
        return inside & (rest == 0)


def _are_nested(ascending_axes: Sequence[tuple[int, int]]) -> bool:
    """Whether each (stride, extent) steps over all that the axes before it reach."""
    reach = 0
    for stride, extent in ascending_axes:
        if stride <= reach:
            return False
        reach += (extent - 1) * stride
    return True
