"""Copies between buffers whose elements are neighbours along different axes."""

from __future__ import annotations

import contextlib
import math

from cutile.backends.cpu.emitter import Emitter
from cutile.backends.cpu.llvm import flow
from cutile.backends.cpu.llvm.lanes import Lanes, ramp
from cutile.backends.cpu.tiles import Buffer, Point


def copy_across(target: Buffer, source: Buffer, e: Emitter) -> None:
    """Takes squares through the registers where the extents allow, and otherwise gathers."""
    along, across = source.unit_axis, target.unit_axis
    if (
        along is None
        or across is None
        or along == across
        or (side := math.gcd(e.machine.lanes, source.shape[along], source.shape[across])) < 4
    ):
        e.copy(target, source)
        return
    with contextlib.ExitStack() as loops:
        steps = (side if axis in (along, across) else 1 for axis in range(len(source.shape)))
        corner = Point(
            [loops.enter_context(flow.count(e.function, *axis)) for axis in zip(source.shape, steps, strict=True)]
        )

        def line(number: int, apart: int, along: int) -> Point:
            start = corner.moved(apart, corner.index[apart] + number)
            return start.moved(along, ramp(corner.index[along], range(side)))

        rows = [line(number, across, along)[source] for number in range(side)]
        for number, column in enumerate(_transposed(rows)):
            target.write(line(number, along, across), column)


def _transposed(rows: list[Lanes]) -> list[Lanes]:
    """A perfect shuffle rotates the bits of each element's flat index by one; log2(n) of them swap row and column."""
    side, half = len(rows), len(rows) // 2
    for _ in range(side.bit_length() - 1):
        rows = [
            upper.pick((start + lane // 2 + lane % 2 * side for lane in range(side)), lower)
            for upper, lower in zip(rows[:half], rows[half:], strict=True)
            for start in (0, half)
        ]
    return rows
