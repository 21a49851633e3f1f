"""Checks the promises that a kernel makes about indices and divisibility."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cutile.backends.cpu.accesses import list_item
from cutile.backends.cpu.checking.probes import Check, access_name, array_index, array_name
from cutile.backends.cpu.frame import Frame, Launch
from cutile.backends.cpu.memory import coordinates, footprint, inside_array
from cutile.backends.cpu.tiles import Tile, first_true
from cutile.base.dtypes import int64, integer_range
from cutile.base.execution import KernelFault
from cutile.ir import Kernel, Op, Value, ops
from cutile.ir.aliasing import Aliasing


class Bounds:
    def __init__(self, kernel: Kernel, aliasing: Aliasing, launch: Launch) -> None:
        self._aliasing = aliasing
        self._list_lengths: dict[int, int] = {}  # by the table's address
        self._spans: dict[int, set[range]] = defaultdict(set)  # of addresses, by the parameter's own address
        self._arguments = launch.arguments
        for _, group in itertools.groupby(kernel.parameters, lambda parameter: parameter.argument):
            values = [parameter.value for parameter in group]
            if values[0].dtype.pointee:
                address, *numbers = (int(launch.arguments[value]) for value in values)
                if len(numbers) % 2:
                    self._list_lengths[address] = numbers[0]
                else:
                    self._spans[address].add(_span(values, launch.arguments))

    def check_before(self, op: Op) -> Check | None:
        match op:
            case ops.Access():
                return functools.partial(self._check_access, op)
            case ops.ListItem():
                return functools.partial(self._check_list_item, op)
            case ops.Extract():
                return functools.partial(_check_piece, op)
            case ops.Assume():
                return functools.partial(_check_assumption, op)
        return None

    def _check_access(self, op: ops.Access, frame: Frame) -> None:
        def report(outside: Tile, problem: str) -> None:
            if outside.any():
                element = first_true(outside)
                subject = f"This {access_name(op)} of {array_name(op, self._aliasing)}"
                message = f"{subject} names index {array_index(op, frame, element)}, {problem}"
                raise KernelFault("bounds", message, op.location, frame.block, element)

        active, elements = footprint(op, frame)
        indices = coordinates(op, frame)
        outside = ~inside_array(op, frame, indices)
        shape = tuple(map(int, frame.read(op.array.shape)))
        if isinstance(op, ops.TileAccess):
            if outside.flat[0]:
                report(outside, f"so its tile starts outside the array, of shape {shape}; check the grid and the index")
            if not op.check_bounds:
                report(outside, f"outside the shape {shape}, with check_bounds=False")
        elif not op.check_bounds and not _is_raw(op):
            report(outside & active, f"outside the shape {shape}, with check_bounds=False")

        # A slice, raw memory or an array made from a pointer may claim more than its argument has.
        addresses = elements.addresses()
        stray = np.ones(addresses.shape, bool)
        for parameter in self._aliasing.origins(op):
            for span in self._spans[int(self._arguments[parameter.value])]:
                stray &= (addresses < span.start) | (addresses >= span.stop)
        active[active.copy()] = stray
        report(active, "which lies outside the memory of that argument")

    def _check_list_item(self, op: ops.ListItem, frame: Frame) -> None:
        table, index = int(frame[op.table]), int(frame[op.index])
        if not 0 <= index < self._list_lengths[table]:
            message = f"Index {index} is outside a list of {self._list_lengths[table]} arrays"
            raise KernelFault("bounds", message, op.location, frame.block)
        list_item(op)(frame)
        self._spans[table].add(_span(op.results, frame))


def _is_raw(op: ops.Access) -> bool:
    """Raw memory poses as the longest vector, but its offsets may be negative."""
    return [ops.constant_of(extent) for extent in op.array.shape] == [integer_range(int64)[-1]]


def _span(array: Sequence[Value], tiles: dict[Value, Tile]) -> range:
    """The addresses from an array's lowest element to its highest, given its pointer, extents and strides."""
    address, *numbers = (int(tiles[value]) for value in array)
    shape, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    dtype = array[0].dtype.pointee
    assert dtype
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    lowest, highest = (sum(pick(reach, 0) for reach in reaches) * dtype.bitwidth // 8 for pick in (min, max))
    return range(address + lowest, address + highest + dtype.size_bytes) if all(shape) else range(0)


def _check_piece(op: ops.Extract, frame: Frame) -> None:
    index = tuple(map(int, frame.read(op.index)))
    counts = tuple(whole // size for whole, size in zip(op.source.shape, op.result.shape, strict=True))
    if not all(0 <= i < count for i, count in zip(index, counts, strict=True)):
        raise KernelFault("bounds", f"Piece {index} is outside a tile of {counts} pieces", op.location, frame.block)


def _check_assumption(op: ops.Assume, frame: Frame) -> None:
    value = int(frame[op.source])
    if value % op.divisible_by:
        message = f"{value} was assumed to be divisible by {op.divisible_by}"
    elif op.minimum is not None and value < op.minimum:
        message = f"{value} was assumed to be at least {op.minimum}"
    else:
        return
    raise KernelFault("assumption", message, op.location, frame.block)
