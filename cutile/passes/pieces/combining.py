"""Rules for reductions, scans and products. Each works on every piece, and then joins the partial results."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Sequence

from cutile.ir import Builder, Fn, TileType, Value, ops, with_extent
from cutile.ir.rewriting import clone_block
from cutile.passes.pieces.covers import Cell, sizes, whole
from cutile.passes.pieces.movement import lines
from cutile.passes.pieces.splitter import Pieces, Splitter, split_op

# What leaves every float as it is, even -0 and NaN. The op's own identity does not.
_EXACT_IDENTITIES = {Fn.ADD: -0.0, Fn.MIN: math.nan, Fn.MAX: math.nan}


@split_op.register
def _reduce(op: ops.Reduce, s: Splitter) -> Sequence[Pieces]:
    results: list[Pieces] = [{} for _ in op.results]
    for (before, after), line in lines(s[op.inputs[0]], op.axis).items():
        totals: Sequence[Value] = ()
        for piece, _ in line:
            partial = _on_cell(op, s, (*before, piece, *after), hide_padding=True)
            totals = _combined(s.build, op, totals, partial) if totals else partial
        for pieces, total in zip(results, totals, strict=True):
            pieces[*before, whole(1), *after] = total
    return results


@split_op.register
def _scan(op: ops.Scan, s: Splitter) -> Sequence[Pieces]:
    results: list[Pieces] = [{} for _ in op.results]
    for (before, after), line in lines(s[op.inputs[0]], op.axis).items():
        previous: Sequence[Value] = ()
        for piece, _ in reversed(line) if op.reverse else line:
            cell = (*before, piece, *after)
            running = _on_cell(op, s, cell, hide_padding=op.reverse)  # a forward scan meets the padding last
            if previous:
                last = 0 if op.reverse else previous[0].shape[op.axis] - 1
                totals = [s.build.broadcast(s.build.slice(tile, op.axis, last, 1), sizes(cell)) for tile in previous]
                running = _combined(s.build, op, totals, running)
            for pieces, tile in zip(results, running, strict=True):
                pieces[cell] = tile
            previous = running
    return results


def _on_cell(op: ops.Combine, s: Splitter, cell: Cell, *, hide_padding: bool) -> Sequence[Value]:
    inputs = tuple(s[tile][cell] for tile in op.inputs)
    if hide_padding:
        inputs = tuple(s.padded_with(x, cell, op.axis, unit) for x, unit in zip(inputs, _identities(op), strict=True))
    shape = sizes(cell) if isinstance(op, ops.Scan) else with_extent(sizes(cell), op.axis, 1)
    twin = dataclasses.replace(op, inputs=inputs, body=clone_block(op.body, {}))
    return s.build.add(twin, *(TileType(tile.dtype, shape) for tile in inputs))


def _identities(op: ops.Combine) -> Sequence[bool | int | float]:
    function = op.sole_function
    if function and function.result.dtype.is_float and not function.rounding and function.fn in _EXACT_IDENTITIES:
        return [_EXACT_IDENTITIES[function.fn]]
    return op.identities


def _combined(build: Builder, op: ops.Combine, left: Sequence[Value], right: Sequence[Value]) -> Sequence[Value]:
    """Applies the op's body, which is written for scalars, to tiles."""
    shape = left[0].shape
    tiles = dict(zip(op.body.arguments, (*left, *right), strict=True))

    def as_tile(scalar: Value) -> Value:
        return tiles.get(scalar) or build.broadcast(scalar, shape)

    for inner in op.body.ops:
        if isinstance(inner, ops.Assume):
            tiles[inner.result] = as_tile(inner.source)
            continue
        twin = copy.copy(inner)
        twin.replace_operands(as_tile)
        made = build.add(twin, *(TileType(result.dtype, shape) for result in inner.results))
        tiles.update(zip(inner.results, made, strict=True))
    return [as_tile(scalar) for scalar in op.body.yields]


@split_op.register
def _mma(op: ops.Mma, s: Splitter) -> Sequence[Pieces]:
    rank = len(op.acc.shape)
    a, b = _without_depth_padding(s, op.a, rank - 1), _without_depth_padding(s, op.b, rank - 2)
    totals = dict(s[op.acc])
    for cell, total in totals.items():
        *batch, rows, columns = cell
        for depth in s.covers.of(op.a.shape[-1]):
            product = ops.Mma(a[*batch, rows, depth], b[*batch, depth, columns], total, op.fast_accumulate)
            totals[cell] = total = s.build.value(product, total.dtype, total.shape)
    return [totals]


def _without_depth_padding(s: Splitter, factor: Value, axis: int) -> Pieces:
    """Both factors need zeros there, since the other's padding may be NaN."""
    pieces = s[factor].items()
    return {cell: x if (cell, x) in s.zero_padded else s.padded_with(x, cell, axis, 0) for cell, x in pieces}
