"""Finds pairs of accesses by two blocks that nothing orders, whatever order they happened to run in.

A block's run is cut into *intervals* by its releases. A *clock* is the set of intervals known to have ended,
held as the bits of an int. A release leaves the block's clock in the elements that it writes, and an acquire
joins the clocks that it reads to the block's own. An earlier access is ordered before the present one if it is
by the same block, or if its interval is in the present block's clock.

Each element has an immutable `_History`. The elements of a tile mostly share one, which is checked once.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cutile.backends.host.faults import access_name, array_name
from cutile.backends.interpreter.frame import Frame
from cutile.backends.interpreter.memory import array_index, footprint
from cutile.backends.interpreter.probes import Check
from cutile.backends.interpreter.tiles import Tile
from cutile.base.enums import MemoryScope
from cutile.base.execution import KernelFault
from cutile.ir import Effect, Kernel, Op, ops
from cutile.ir.aliasing import Aliasing

_PAGE_CELLS = 1 << 12


@dataclass
class _Interval:
    block: tuple[int, ...]
    clock: int = 0  # what the block knows by now
    bit: int | None = None  # given by the release that ends the interval

    def follows(self, other: _Interval) -> bool:
        return other.block == self.block or (other.bit is not None and bool(self.clock >> other.bit & 1))


class _Kind(NamedTuple):
    writes: bool
    synchronises: bool  # is ordered, in a scope that takes in other blocks

    def conflicts_with(self, other: _Kind) -> bool:
        return (self.writes or other.writes) and not (self.synchronises and other.synchronises)


class _Record(NamedTuple):
    op: ops.Access
    interval: _Interval
    earlier: _Record | None  # of the same kind


@dataclass(frozen=True, eq=False)
class _History:
    latest: dict[_Kind, _Record]
    released: int = 0  # a clock


class RaceDetector:
    def __init__(self, kernel: Kernel, aliasing: Aliasing) -> None:
        self._aliasing = aliasing
        accesses = [op for op in kernel.body.walk() if isinstance(op, ops.Access) and not aliasing.is_read_only(op)]
        # A cell is as wide as the narrowest element that may lie there.
        self._cell_bits = {
            op: min(other.array.dtype.bitwidth for other in accesses if self._may_alias(op, other)) for op in accesses
        }
        untouched = _History({})
        self._pages: dict[tuple[int, int], Tile] = defaultdict(lambda: np.full(_PAGE_CELLS, untouched, object))
        self._intervals: dict[tuple[int, ...], _Interval] = {}
        self._free_bits = itertools.count()

    def check_before(self, op: Op) -> Check | None:
        return functools.partial(self._observe, op) if isinstance(op, ops.Access) and op in self._cell_bits else None

    def _may_alias(self, first: ops.Access, second: ops.Access) -> bool:
        return not self._aliasing.alias_sets(first).isdisjoint(self._aliasing.alias_sets(second))

    def _observe(self, op: ops.Access, frame: Frame) -> None:
        now = self._intervals.setdefault(frame.block, _Interval(frame.block))
        kind = _Kind(Effect.WRITE in op.effect, op.scope not in (MemoryScope.NONE, MemoryScope.BLOCK))
        active, elements = footprint(op, frame)
        cell_bits, element_bits = self._cell_bits[op], op.array.dtype.bitwidth
        first_bits = elements.pointer * 8 + elements.offsets * element_bits
        cells = (first_bits[:, None] + np.arange(0, element_bits, cell_bits)).ravel() // cell_bits
        places = self._places(cells, cell_bits)
        histories = np.empty(cells.size, object)
        for page, chosen in places:
            histories[chosen] = page[cells[chosen] % _PAGE_CELLS]
        distinct = dict.fromkeys(histories.tolist())

        for history in distinct:
            if rival := _unordered_access(history, kind, now):
                position = histories.tolist().index(history) // (element_bits // cell_bits)
                raise self._race(op, frame, tuple(map(int, np.argwhere(active)[position])), rival)

        if kind.synchronises and op.acquires:
            for history in distinct:
                now.clock |= history.released
        released = self._release(now) if kind.synchronises and op.releases else 0
        successors = {history: _successor(history, op, kind, now, released) for history in distinct}
        histories[:] = np.fromiter(map(successors.__getitem__, histories), object, cells.size)
        for page, chosen in places:
            page[cells[chosen] % _PAGE_CELLS] = histories[chosen]

    def _places(self, cells: Tile, cell_bits: int) -> list[tuple[Tile, Tile]]:
        """Each page of histories that holds some of the cells, with the positions of those cells."""
        order = np.argsort(cells)
        numbers, starts = np.unique(cells[order] // _PAGE_CELLS, return_index=True)
        pages = (self._pages[cell_bits, number] for number in numbers.tolist())
        return list(zip(pages, np.split(order, starts)[1:], strict=True))

    def _release(self, interval: _Interval) -> int:
        interval.bit = next(self._free_bits)
        clock = interval.clock | 1 << interval.bit
        self._intervals[interval.block] = _Interval(interval.block, clock)
        return clock

    def _race(self, op: ops.Access, frame: Frame, element: tuple[int, ...], rival: _Record) -> KernelFault:
        message = (
            f"Race on index {array_index(op, frame, element)} of {array_name(op, self._aliasing)}: no release and "
            f"acquire, of DEVICE or SYS scope, order the {access_name(rival.op)} in block {rival.interval.block} at\n"
            f"{rival.op.location}before this {access_name(op)}"
        )
        return KernelFault("race", message, op.location, frame.block, element)


def _unordered_access(history: _History, kind: _Kind, now: _Interval) -> _Record | None:
    for other_kind, latest in history.latest.items():
        record = latest if kind.conflicts_with(other_kind) else None
        while record:
            if not now.follows(record.interval):
                return record
            record = record.earlier
    return None


def _successor(history: _History, op: ops.Access, kind: _Kind, now: _Interval, released: int) -> _History:
    # An access stands in for those before it, if all that conflicts with them conflicts with it.
    latest = {} if kind.writes and not kind.synchronises else history.latest
    earlier = latest.get(kind)
    while earlier and now.follows(earlier.interval):
        earlier = earlier.earlier
    # A read or a read-modify-write passes on what others released there. Any other write ends that.
    passed_on = history.released if Effect.READ in op.effect else 0
    return _History(latest | {kind: _Record(op, now, earlier)}, passed_on | released)
