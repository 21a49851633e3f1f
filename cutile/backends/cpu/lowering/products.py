"""Matrix products, by a register-blocked kernel.

    for each panel of B's columns:          copied side by side, so that it stays in the first-level cache
        for each strip of A's rows:
            sums = the accumulator there    a few rows of a few vectors, in registers
            for k:
                sums[row] += A[row, k] * B[k, panel]

Floats are multiplied in float32 or float64, and integers in int32. The accumulator is rounded once, at the end.
"""

from __future__ import annotations

import contextlib

from cutile.backends.cpu.emitter import Emitter
from cutile.backends.cpu.llvm import flow
from cutile.backends.cpu.llvm.lanes import Lanes, fma, ramp
from cutile.backends.cpu.numerics.conversions import cast
from cutile.backends.cpu.tiles import Buffer, Formula, Point, Tile
from cutile.base.dtypes import DType, float32, float64, tfloat32
from cutile.base.floats import FORMATS
from cutile.ir import TileType, ops

_MAX_ROWS = 8  # enough sums to hide the latency, and few enough pointers for the registers


def mma(op: ops.Mma, e: Emitter) -> None:
    dtype = op.acc.dtype
    wide = dtype if dtype.is_integer or dtype is float64 else float32
    *batch, m, n = op.acc.shape
    k = op.a.shape[-1]
    lanes = e.machine.vector_bits // wide.bitwidth
    vectors = min(-(-n // lanes), e.machine.vector_registers // 8)
    rows = min((e.machine.vector_registers - vectors - 1) // vectors, _MAX_ROWS)
    target = e.buffer_for(op.result)
    with e.temporaries(), contextlib.ExitStack() as loops:
        a, b = e.in_memory(_widened(e[op.a], wide)), _widened(e[op.b], wide)
        acc = _widened(e[op.acc], wide)
        item = [loops.enter_context(flow.count(e.function, extent)) for extent in batch]
        for first_column, width in flow.strips(e.function, n, vectors * lanes):
            columns = ramp(first_column, range(width), is_index=True)
            panel = _panel(b, item, first_column, TileType(wide, (k, width)))
            if m > rows and not (isinstance(b, Buffer) and b.is_dense and width == n):
                panel = e.dense(panel)
            for first_row, height in flow.strips(e.function, m, rows):
                points = [Point([*item, first_row + row, columns]) for row in range(height)]
                sums = [flow.Variable.holding(point[acc], width) for point in points]
                with flow.count(e.function, k) as depth:
                    right = Point([depth, ramp(e.int64(0), range(width))])[panel]
                    for point, total in zip(points, sums, strict=True):
                        left = point.moved(len(item) + 1, depth)[a]
                        total.set(fma(left, right, total.get()) if wide.is_float else left * right + total.get())
                for point, total in zip(points, sums, strict=True):
                    target.write(point, total.get() if dtype is wide else cast(total.get(), wide, dtype))
    e[op.result] = target


def _panel(b: Tile, item: list[Lanes], first_column: Lanes, type: TileType) -> Tile:
    return Formula(type, lambda point: Point([*item, point.index[0], point.index[1] + first_column])[b], b.cost)


def _widened(tile: Tile, wide: DType) -> Tile:
    dtype = tile.type.dtype

    def element_at(point: Point) -> Lanes:
        if dtype is tfloat32:  # tensor cores ignore the low bits, which a bitcast or a load may have set
            return (point[tile].bits & -(1 << FORMATS[tfloat32].padding_bits)).view("float")
        return cast(point[tile], dtype, wide)

    return tile if dtype is wide else Formula(TileType(wide, tile.shape), element_at, tile.cost + 1)
