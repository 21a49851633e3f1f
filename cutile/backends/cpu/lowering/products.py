"""Matrix products, by a register-blocked kernel.

    for each panel of B's columns:          copied side by side, so that it stays in the first-level cache
        for each strip of A's rows:
            sums = the accumulator there    a few rows of a few vectors, in registers
            for k:
                sums[row] += A[row, k] * B[k, panel]

With a single column, or a transposed B and hardly any rows, it takes dot products instead.

Floats are multiplied in float32 or float64, and integers in int32. The accumulator is rounded once, at the end.

A GPU's tiles have many rows even for an array that has one, as in decoding. The rows of zeros that pad A all have the
same product: a zero of some sign, or NaN where B is not finite. It is computed once, and added to each.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from cutile.backends.cpu.emitter import Emitter
from cutile.backends.cpu.llvm import flow
from cutile.backends.cpu.llvm.lanes import Lanes, fma, ramp
from cutile.backends.cpu.numerics.conversions import cast, constant_in
from cutile.backends.cpu.tiles import Buffer, Formula, Point, Tile
from cutile.base.dtypes import DType, float32, float64, tfloat32
from cutile.base.floats import FORMATS
from cutile.ir import TileType, ops

_MAX_ROWS = 8  # enough sums to hide the latency, and few enough pointers for the registers
_WORTH_A_SEARCH = 16  # the least K and N at which to look for rows of zeros


class _Factors(NamedTuple):
    a: Buffer
    b: Tile
    item: list[Lanes]  # of the batch
    lanes: int  # of a register, in the factors' dtype


def mma(op: ops.Mma, e: Emitter) -> None:
    dtype = op.acc.dtype
    wide = dtype if dtype.is_integer or dtype is float64 else float32
    *batch, k, n = op.b.shape
    lanes, given = e.machine.vector_bits // wide.bitwidth, e[op.b]
    runs_along_k = n == 1 or (isinstance(given, Buffer) and given.unit_axis == len(batch))
    multiply = _by_dots if runs_along_k and k % lanes == 0 else _by_panels
    target = e.buffer_for(op.result)
    with e.temporaries(), contextlib.ExitStack() as loops:
        a, b, acc = (_widened(e[operand], wide) for operand in (op.a, op.b, op.acc))
        in_memory = e.in_memory(a)
        item = [loops.enter_context(flow.count(e.function, extent)) for extent in batch]
        for point, total in multiply(op, _Factors(in_memory, b, item, lanes), acc, e):
            target.write(point, total if dtype is wide else cast(total, wide, dtype))
    e[op.result] = target


def _by_panels(op: ops.Mma, factors: _Factors, acc: Tile, e: Emitter) -> Iterator[tuple[Point, Lanes]]:
    a, b, item, lanes = factors
    (m, k), n, wide = a.shape[-2:], b.shape[-1], acc.type.dtype
    vectors = min(-(-n // lanes), e.machine.vector_registers // 8)
    rows = min((e.machine.vector_registers - vectors - 1) // vectors, _MAX_ROWS)
    live_rows = _live_rows(a, item, e) if m > rows and min(k, n) >= _WORTH_A_SEARCH else None
    for first_column, width in flow.strips(e.function, n, vectors * lanes):
        columns = ramp(first_column, range(width), is_index=True)
        panel = _panel(b, item, first_column, TileType(wide, (k, width)))
        if m > rows and not (isinstance(b, Buffer) and b.is_dense and width == n):
            panel = e.dense(panel)
        of_zeros = flow.Variable.holding(constant_in(e.function, wide, -0.0), width)
        if live_rows and wide.is_float:
            with flow.when(live_rows <= (m - 1) // rows * rows):
                _accumulate([of_zeros], [Point([*item, e.int64(m - 1), columns])], a, panel, e)
        for first_row, height in flow.strips(e.function, m, rows):
            points = [Point([*item, first_row + row, columns]) for row in range(height)]
            sums = [flow.Variable.holding(point[acc], width) for point in points]
            for is_live in flow.either(first_row < live_rows) if live_rows else [True]:
                if is_live:
                    _accumulate(sums, points, a, panel, e)
                    continue
                for total in sums:
                    total.set(total.get() + of_zeros.get())
            yield from ((point, total.get()) for point, total in zip(points, sums, strict=True))
        e.attend_if_long(op)


def _by_dots(op: ops.Mma, factors: _Factors, acc: Tile, e: Emitter) -> Iterator[tuple[Point, Lanes]]:
    """Vectors run along K, with a sum for each of several results. Adding neighbouring lanes leaves one vector."""
    a, b, item, lanes = factors
    (m, k), n, nothing = a.shape[-2:], b.shape[-1], constant_in(e.function, acc.type.dtype, -0.0)
    for results in e.sweep((m, n), lanes):
        sums = [flow.Variable.holding(nothing, lanes) for _ in range(results.width)]
        for depth in e.vectors(k, lanes):
            for lane, total in enumerate(sums):
                row, column = (at.first + at.rises[lane] if at.first else at for at in results.index)
                total.set(_multiply_add(Point([*item, row, depth])[a], Point([*item, depth, column])[b], total.get()))
        folded = [total.get() for total in sums]
        for _ in range(lanes.bit_length() - 1):
            pairs = itertools.zip_longest(folded[::2], folded[1::2], fillvalue=folded[-1])
            folded = [x.pick(range(0, 2 * lanes, 2), y) + x.pick(range(1, 2 * lanes, 2), y) for x, y in pairs]
        point = Point([*item, *results.index])
        yield point, point[acc] + folded[0].pick(range(results.width))


def _multiply_add(left: Lanes, right: Lanes, total: Lanes) -> Lanes:
    return fma(left, right, total) if left.is_float else left * right + total


def _accumulate(sums: list[flow.Variable], points: list[Point], a: Buffer, panel: Tile, e: Emitter) -> None:
    k, width = panel.shape
    with flow.count(e.function, k) as depth:
        right = Point([depth, ramp(e.int64(0), range(width))])[panel]
        for point, total in zip(points, sums, strict=True):
            left = point.moved(len(a.shape) - 1, depth)[a]
            total.set(_multiply_add(left, right, total.get()))


def _live_rows(a: Buffer, item: list[Lanes], e: Emitter) -> Lanes:
    """The number of rows before those at the end whose bits are all zero."""
    *_, m, k = a.shape
    count = flow.Variable.holding(e.int64(m))
    with flow.repeat(e.function) as go_on_if:
        last, is_live = count.get() - 1, flow.Variable.holding(e.constant("i1", False))
        for depth in e.vectors(k, e.lanes_for(a)):
            is_live.set(is_live.get() | Point([*item, last, depth])[a].bits.ne(0).any())
        go_on_if(~is_live.get())
        count.set(last)
        go_on_if(last > 0)
    return count.get()


def _panel(b: Tile, item: list[Lanes], first_column: Lanes, type: TileType) -> Tile:
    return Formula(type, lambda point: Point([*item, point.index[0], point.index[1] + first_column])[b], b.cost)


def _widened(tile: Tile, wide: DType) -> Tile:
    dtype = tile.type.dtype

    def element_at(point: Point) -> Lanes:
        if dtype is tfloat32:  # tensor cores ignore the low bits, which a bitcast or a load may have set
            return (point[tile].bits & -(1 << FORMATS[tfloat32].padding_bits)).view("float")
        return cast(point[tile], dtype, wide)

    return tile if dtype is wide else Formula(TileType(wide, tile.shape), element_at, tile.cost + 1)
