"""Orders the blocks of a persistent kernel so that those which run at once share their tiles in the L2 cache.

The axis along which a loop's loads change least comes first, as the queries' does in attention. Where two coordinates
each place a load that the other does not, as in a GEMM, blocks go through narrow bands of the costlier one:

    0  1  2  3  4              0  1 |  4  5 |  8
    5  6  7  8  9      =>      2  3 |  6  7 |  9

The coordinates are axes of the grid, or the quotient and remainder of `bid(0)`. A kernel that orders its own blocks
has neither, and stays as it is. Any order is legal if no block waits for another.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cutile.backends.cuda.cuda_ops import Fill, LoadFill
from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.mapping.invariants import computed_first
from cutile.base.dtypes import int32, uint32
from cutile.ir import Block, Builder, Fn, Kernel, Op, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import rewrite
from cutile.ir.terms import Term, where

_SCATTERED_COST = 4  # of a tile whose rows do not go on in its neighbour's, as measured on a GEMM

Coordinate = Sequence[Op]
"""The ops that give one coordinate of a block."""


@dataclass(frozen=True)
class Bands:
    """An order in strips that are `width` blocks wide along coordinate number `cut`, and span the other."""

    cut: int
    width: int

    def coordinates(self, number: Term, extents: Sequence[Term]) -> tuple[Term, Term]:
        """Of the block at this place in the order. The last band may be narrower."""
        size = extents[1 - self.cut] * self.width
        start, within = number.apply(Fn.FLOORDIV, size) * self.width, number.apply(Fn.MOD, size)
        width = (extents[self.cut] - start).apply(Fn.MIN, self.width)
        across, along = start + within.apply(Fn.MOD, width), within.apply(Fn.FLOORDIV, width)
        return (along, across) if self.cut else (across, along)


@dataclass(frozen=True)
class BlockOrder:
    axes: tuple[int, ...] = (0, 1, 2)  # the fastest first
    bands: Bands | None = None  # over the first two

    def index(self, axis: int, number: Term, extents: Sequence[Term]) -> Term:
        """A block's index along an axis, from its place in the order. All are unsigned."""
        position, ordered = self.axes.index(axis), [extents[each] for each in self.axes]
        if self.bands and position < 2:
            return self.bands.coordinates(number.apply(Fn.MOD, ordered[0] * ordered[1]), ordered)[position]
        quotient = functools.reduce(lambda rest, extent: rest.apply(Fn.FLOORDIV, extent), ordered[:position], number)
        return quotient.apply(Fn.MOD, extents[axis])


def order_blocks(kernel: Kernel, report: Report) -> BlockOrder:
    """Gives the order of the axes. One within axis 0 becomes part of the kernel."""
    loads, indices = _LoopLoads(kernel.body), defaultdict[int, list[Op]](list)
    for op in kernel.body.walk():
        if isinstance(op, ops.BlockIndex):
            indices[op.axis].append(op)

    def note(choice: str) -> None:
        report.add(kernel, "blocks", f"{choice}, to share tiles in the L2 cache")

    for divisor, remainder, quotient in _divisions(kernel.body):
        if (bands := loads.bands([remainder], [quotient])) and _renumber(kernel, divisor, bands):
            note(f"in bands of {bands.width}")
            return BlockOrder()
    used = sorted(indices, key=lambda axis: (loads.size_bytes(indices[axis]), axis))
    bands = loads.bands(indices[used[0]], indices[used[1]]) if len(used) > 1 else None
    if bands:
        note(f"in bands of {bands.width} along axis {used[bands.cut]}")
    elif used != sorted(used):
        note(f"along axis {used[0]} first")
    else:
        return BlockOrder()
    return BlockOrder((*used, *(axis for axis in range(3) if axis not in used)), bands)


class _LoopLoads:
    def __init__(self, body: Block) -> None:
        self._dependencies = Dependencies(body)
        fills = [op for op in body.walk() if isinstance(op, Fill) and op.ring.in_loop]
        self._sources = {fill: self._dependencies.needed_by(fill.operands()) for fill in fills}

    def size_bytes(self, coordinate: Coordinate) -> int:
        return sum(load.ring.stage_bytes for load in self._placed_by(coordinate))

    def bands(self, first: Coordinate, second: Coordinate) -> Bands | None:
        costs = self._own_cost(first, second), self._own_cost(second, first)
        if not all(costs):
            return None
        return Bands(cut=int(costs[1] > costs[0]), width=4 if max(costs) > 2 * min(costs) else 8)

    def _placed_by(self, coordinate: Coordinate) -> set[Fill]:
        return {load for load, sources in self._sources.items() if not sources.isdisjoint(coordinate)}

    def _own_cost(self, coordinate: Coordinate, other: Coordinate) -> int:
        """Of the loads that one more value of a coordinate adds."""
        own = self._placed_by(coordinate) - self._placed_by(other)
        return sum(load.ring.stage_bytes * _SCATTERED_COST ** self._is_scattered(load, coordinate) for load in own)

    def _is_scattered(self, load: Fill, coordinate: Coordinate) -> bool:
        if not isinstance(load, LoadFill):
            return True
        axes = zip(load.index, load.array.strides, strict=True)
        along_rows = (index for index, stride in axes if ops.constant_of(stride) == 1)
        return self._dependencies.needed_by(along_rows).isdisjoint(coordinate)


def _divisions(body: Block) -> list[tuple[Value, Op, Op]]:
    """Each divisor of `bid(0)` that gives both, with the remainder and the quotient."""
    found: dict[Fn, dict[Value, Op]] = {Fn.MOD: {}, Fn.FLOORDIV: {}}
    for op in body.walk():
        if isinstance(op, ops.Elementwise) and op.fn in found and _is_first_index(op.inputs[0].producer):
            found[op.fn][op.inputs[1]] = op
    remainders, quotients = found.values()
    return [(divisor, op, quotients[divisor]) for divisor, op in remainders.items() if divisor in quotients]


def _renumber(kernel: Kernel, row_length: Value, bands: Bands) -> bool:
    """Blocks beyond the last whole row keep their places. Declines unless `row_length` is the same in all blocks."""
    start = Builder(Block(), kernel.location)
    length = computed_first(start, kernel, row_length)
    if length is None or any(isinstance(op, ops.BlockIndex) for op in start.block.ops):
        return False
    number, count = (Term(start, start.value(op, int32, ())) for op in (ops.BlockIndex(0), ops.GridExtent(0)))
    columns = Term(start, length).apply(Fn.MAX, 1).apply(Fn.MIN, count)
    number, count, columns = (term.bitcast(uint32) for term in (number, count, columns))
    rows = count.apply(Fn.FLOORDIV, columns)
    column, row = bands.coordinates(number, (columns, rows))
    index = where(number < columns * rows, row * columns + column, number).bitcast(int32).value
    rewrite(kernel.body, lambda builder, op: index if _is_first_index(op) else None)
    kernel.body.ops[:0] = start.block.ops
    return True


def _is_first_index(op: Op | None) -> bool:
    return isinstance(op, ops.BlockIndex) and op.axis == 0
