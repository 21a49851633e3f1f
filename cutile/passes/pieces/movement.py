"""Rules for the ops that move elements from one piece to another.

Each works along one axis at a time, on a *line*: the pieces that differ only along that axis. Where a new piece is an
aligned part of an old one, it is a plain `Extract`. Only what is misaligned needs a `Take`.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from cutile.base.dtypes import int32
from cutile.ir import Builder, Fn, Shape, Value, ops, with_extent
from cutile.ir.shapes import reshape_groups
from cutile.passes.pieces.covers import Cell, Piece, is_power_of_two, sizes, whole
from cutile.passes.pieces.splitter import Pieces, Splitter, cell_by_cell, split_op
from cutile.passes.pieces.windows import start_of_slice

Line = list[tuple[Piece, Value]]
"""In ascending order."""


def lines(pieces: Pieces, axis: int) -> dict[tuple[Cell, Cell], Line]:
    """By the pieces of the axes before and after `axis`."""
    found: dict[tuple[Cell, Cell], Line] = defaultdict(list)
    for cell in sorted(pieces):
        found[cell[:axis], cell[axis + 1 :]].append((cell[axis], pieces[cell]))
    return found


def joined(build: Builder, pieces: Pieces, axes: Sequence[int]) -> Pieces:
    """The same tile with one padded piece along each of these axes."""
    for axis in axes:
        extent = max(cell[axis].stop for cell in pieces)
        pieces = _recut(pieces, axis, [whole(extent)], functools.partial(_window, build, axis))
    return pieces


def _recut(pieces: Pieces, axis: int, cover: Sequence[Piece], make: Callable[[Line, Piece], Value]) -> Pieces:
    by_line = lines(pieces, axis).items()
    return {(*before, new, *after): make(line, new) for (before, after), line in by_line for new in cover}


def _window(build: Builder, axis: int, line: Line, wanted: Piece, offset: int = 0) -> Value:
    """The elements of a line that `wanted` covers, once it is moved on by `offset`."""
    start = wanted.start + offset
    result: Value | None = None
    for piece, value in line:
        if piece.start < start + wanted.length and start < piece.stop:
            moved = _rotated(build, value, axis, start - piece.start, wanted.size)
            if result:
                is_reached = build.apply(Fn.GE, build.iota(moved.shape, axis), piece.start - start)
                moved = build.apply(Fn.SELECT, is_reached, moved, result)
            result = moved
    assert result
    return result


def _rotated(build: Builder, source: Value, axis: int, distance: int, size: int) -> Value:
    """`size` lanes, of which lane `i` is the source's lane `i + distance`, modulo its extent."""
    extent, shape = source.shape[axis], with_extent(source.shape, axis, size)
    if distance % min(size, extent):
        return build.take(source, build.apply(Fn.ADD, build.iota(shape, axis), distance), axis)
    if size <= extent:
        return build.slice(source, axis, distance % extent, size)
    once = build.reshape(source, with_extent(shape, axis, 1, extent))
    return build.reshape(build.broadcast(once, with_extent(shape, axis, size // extent, extent)), shape)


def _taken(build: Builder, axis: int, line: Line, indices: Value) -> Value:
    """Picks from a line by indices that are in range. A piece starts at a multiple of its size, so `Take` finds it."""
    result = build.take(line[0][1], indices, axis)
    for piece, value in line[1:]:
        is_reached = build.apply(Fn.GE, indices, piece.start)
        result = build.apply(Fn.SELECT, is_reached, build.take(value, indices, axis), result)
    return result


@split_op.register
def _concat(op: ops.Concat, s: Splitter) -> Sequence[Pieces]:
    axis, offset = op.axis, op.first.shape[op.axis]
    both = s[op.first] | {
        (*cell[:axis], cell[axis]._replace(start=cell[axis].start + offset), *cell[axis + 1 :]): piece
        for cell, piece in s[op.second].items()
    }
    if is_power_of_two(offset) and op.first.shape == op.second.shape:
        return [_recut(both, axis, [whole(2 * offset)], lambda line, _: s.build.concat(line[0][1], line[1][1], axis))]
    return [_recut(both, axis, s.covers.of(op.result.shape[axis]), functools.partial(_window, s.build, axis))]


@split_op.register
def _take(op: ops.Take, s: Splitter) -> Sequence[Pieces]:
    axis, extent = op.axis, op.source.shape[op.axis]
    if (start := start_of_slice(op)) is not None:
        window = functools.partial(_window, s.build, axis, offset=start)
        return [_recut(s[op.source], axis, s.covers.of(op.result.shape[axis]), window)]
    sources, result = lines(s[op.source], axis), {}
    for cell, indices in s[op.indices].items():
        result[cell] = _taken(s.build, axis, sources[cell[:axis], cell[axis + 1 :]], s.build.wrap(indices, extent))
    return [result]


@split_op.register
def _extract(op: ops.Extract, s: Splitter) -> Sequence[Pieces]:
    pieces = s[op.source]
    for axis, (index, length) in enumerate(zip(op.index, op.result.shape, strict=True)):
        if (count := op.source.shape[axis] // length) == 1:
            continue
        if (known := ops.constant_of(index)) is None:
            make = functools.partial(_extracted, s.build, axis, index, length)
        else:
            make = functools.partial(_window, s.build, axis, offset=int(known) % count * length)
        pieces = _recut(pieces, axis, s.covers.of(length), make)
    return [pieces]


def _extracted(build: Builder, axis: int, index: Value, length: int, line: Line, wanted: Piece) -> Value:
    """Part of the stretch of `length` elements that a run-time index chooses."""
    shape = with_extent(line[0][1].shape, axis, wanted.size)
    if not is_power_of_two(length):
        start = build.apply(Fn.ADD, build.apply(Fn.MUL, index, length), wanted.start)
        return _taken(build, axis, line, build.apply(Fn.ADD, build.iota(shape, axis), build.broadcast(start, shape)))
    result: Value | None = None
    for piece, value in line:
        within = build.apply(Fn.AND, index, piece.size // length - 1)
        position = tuple(within if i == axis else build.constant(0, int32) for i in range(len(shape)))
        part = value if piece.size == length else build.value(ops.Extract(value, position), value.dtype, shape)
        is_reached = build.broadcast(build.apply(Fn.GE, index, piece.start // length), shape)
        result = build.apply(Fn.SELECT, is_reached, part, result) if result else part
    assert result
    return result


@split_op.register
def _bitcast(op: ops.Bitcast, s: Splitter) -> Sequence[Pieces]:
    if op.source.shape == op.result.shape:
        return cell_by_cell(op, s)
    (old,), (new,) = op.source.shape, op.result.shape
    scaled: Pieces = {}
    for (piece,), value in s[op.source].items():
        cell = (Piece(*(count * new // old for count in piece)),)
        scaled[cell] = s.build.value(ops.Bitcast(value), op.result.dtype, sizes(cell))
    return [_recut(scaled, 0, s.covers.of(new), functools.partial(_window, s.build, 0))]


@split_op.register
def _reshape(op: ops.Reshape, s: Splitter) -> Sequence[Pieces]:
    old, new = op.source.shape, op.result.shape
    kept = [axis for axis, extent in enumerate(old) if extent > 1]
    pieces = _relabelled(s, s[op.source], lambda cell: tuple(cell[axis] for axis in kept))
    axis = 0
    for old_axes, new_axes in reshape_groups(old, new):
        extents = tuple(old[i] for i in old_axes), tuple(new[i] for i in new_axes)
        if extents[0] != extents[1]:
            regroup = _regrouped_in_order if all(map(is_power_of_two, extents[0][1:] + extents[1][1:])) else _regrouped
            pieces = regroup(s, pieces, axis, *extents)
        axis += len(new_axes)

    def with_unit_axes(cell: Cell) -> Cell:
        rest = iter(cell)
        return tuple(next(rest) if extent > 1 else whole(1) for extent in new)

    return [_relabelled(s, pieces, with_unit_axes)]


def _relabelled(s: Splitter, pieces: Pieces, new_cell: Callable[[Cell], Cell]) -> Pieces:
    """Adds or drops axes of extent 1."""
    cells = zip(map(new_cell, pieces), pieces.values(), strict=True)
    return s.keeping_padding(pieces, {cell: s.build.reshape(value, sizes(cell)) for cell, value in cells})


def _flattened(build: Builder, pieces: Pieces, axis: int, count: int) -> Pieces:
    """Merges `count` axes, of which only the first has several pieces."""
    flat = {}
    for cell, value in pieces.items():
        inner = math.prod(sizes(cell[axis + 1 : axis + count]))
        merged = (*cell[:axis], Piece(*(lanes * inner for lanes in cell[axis])), *cell[axis + count :])
        flat[merged] = build.reshape(value, sizes(merged))
    return flat


def _regrouped_in_order(s: Splitter, pieces: Pieces, axis: int, old: Shape, new: Shape) -> Pieces:
    """Reshapes the axes from `axis` on, where every piece, old or new, is one stretch of the flattened axes."""
    result, inner = {}, math.prod(new[1:])
    for (before, after), line in lines(_flattened(s.build, pieces, axis, len(old)), axis).items():
        for group in s.covers.cells(new):
            stretch = _window(s.build, axis, line, Piece(*(lanes * inner for lanes in group[0])))
            result[*before, *group, *after] = s.build.reshape(stretch, sizes((*before, *group, *after)))
    return result


def _regrouped(s: Splitter, pieces: Pieces, axis: int, old: Shape, new: Shape) -> Pieces:
    """Reshapes the axes from `axis` on, by finding each new element in one padded piece that holds all the old."""
    build, result = s.build, {}
    padded = _flattened(build, joined(build, pieces, range(axis, axis + len(old))), axis, len(old))
    for (before, after), [(_, source)] in lines(padded, axis).items():
        for group in s.covers.cells(new):
            positions = _padded_positions(build, group, old, new)
            upright = build.reshape(positions, with_extent((1,) * len(source.shape), axis, positions.type.size))
            indices = build.broadcast(upright, with_extent(source.shape, axis, positions.type.size))
            cell = (*before, *group, *after)
            result[cell] = build.reshape(build.take(source, indices, axis), sizes(cell))
    return result


def _padded_positions(build: Builder, cell: Cell, old: Shape, new: Shape) -> Value:
    """Where the elements of a cell of the shape `new` lie in the shape `old`, padded to powers of two and flattened."""
    shape = sizes(cell)
    flat = position = build.constant(0, int32, shape)
    for axis, (piece, extent) in enumerate(zip(cell, new, strict=True)):
        coordinate = build.apply(Fn.ADD, build.iota(shape, axis), piece.start)
        flat = build.apply(Fn.ADD, build.apply(Fn.MUL, flat, extent), coordinate)
    for axis, extent in enumerate(old):
        coordinate = build.apply(Fn.MOD, build.apply(Fn.FLOORDIV, flat, math.prod(old[axis + 1 :])), extent)
        position = build.apply(Fn.ADD, build.apply(Fn.MUL, position, whole(extent).size), coordinate)
    return position
