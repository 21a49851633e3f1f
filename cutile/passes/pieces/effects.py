"""Rules for accesses, assertions and printing. None of them may see a piece's padding."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from cutile.base.dtypes import int32, int64
from cutile.base.enums import PaddingMode
from cutile.ir import Block, Builder, Fn, Shape, TileType, Value, ops
from cutile.passes.pieces.covers import Piece, sizes
from cutile.passes.pieces.movement import joined
from cutile.passes.pieces.splitter import Pieces, Splitter, split_op
from cutile.passes.pieces.windows import move_access

_MAX_UNROLLED_PRINT_ELEMS = 64


@split_op.register
def _tile_access(op: ops.TileAccess, s: Splitter) -> Sequence[Pieces]:
    """A padded piece goes to an array that ends where the tile does, so it stays a tile access."""
    loaded: Pieces = {}
    for cell in s.covers.cells(ops.tile_of(op).shape):
        part = s.on_cell(op, cell)
        assert isinstance(part, ops.TileAccess)
        extents = tuple(_clipped_extent(s.build, op, axis, piece) for axis, piece in enumerate(cell))
        part.array = dataclasses.replace(op.array, shape=extents)
        part.check_bounds |= any(piece.is_padded for piece in cell)
        for axis, piece in enumerate(cell):
            move_access(s.build, part, axis, piece.start, piece.size)
        if isinstance(part, ops.Load):
            loaded[cell] = s.build.value(part, op.array.dtype, sizes(cell))
            if part.padding in (PaddingMode.UNDETERMINED, PaddingMode.ZERO):
                s.zero_padded.add((cell, loaded[cell]))
        else:
            s.build.add(part)
    return [loaded] if op.results else []


def _clipped_extent(build: Builder, op: ops.TileAccess, axis: int, piece: Piece) -> Value:
    extent = op.array.shape[axis]
    if not piece.is_padded:
        return extent
    if ops.constant_of(op.index[axis]) == 0:
        return build.apply(Fn.MIN, extent, piece.stop)
    stop = build.apply(Fn.ADD, build.apply(Fn.MUL, build.cast(op.index[axis], int64), op.steps[axis]), piece.stop)
    return build.cast(build.apply(Fn.MIN, build.cast(extent, int64), build.apply(Fn.MAX, stop, 0)), extent.dtype)


@split_op.register
def _indexed_access(op: ops.IndexedAccess, s: Splitter) -> Sequence[Pieces]:
    results: list[Pieces] = [{} for _ in op.results]
    for cell in s.covers.cells(ops.tile_of(op).shape):
        part = s.on_cell(op, cell)
        assert isinstance(part, ops.IndexedAccess)
        if real := s.real_lanes(cell):
            part.mask = s.build.apply(Fn.AND, part.mask, real) if part.mask else real
        made = s.build.add(part, *(TileType(result.dtype, sizes(cell)) for result in op.results))
        for pieces, piece in zip(results, made, strict=True):
            pieces[cell] = piece
        if isinstance(op, ops.Gather) and (op.padding is None or ops.constant_of(op.padding) == 0):
            s.zero_padded.add((cell, made[0]))
    return results


@split_op.register
def _assert(op: ops.Assert, s: Splitter) -> Sequence[Pieces]:
    for cell, holds in s[op.condition].items():
        real = s.real_lanes(cell)
        s.build.add(ops.Assert(s.build.apply(Fn.SELECT, real, holds, True) if real else holds, op.message))
    return []


@split_op.register
def _print(op: ops.Print, s: Splitter) -> Sequence[Pieces]:
    """Spells a split tile out element by element, in one `Print` unless it is large."""
    line = _Printout(s.build, op.texts[0])
    for value, spec, text in zip(op.values, op.formats, op.texts[1:], strict=True):
        (padded,) = joined(s.build, s[value], range(len(value.shape))).values()
        if padded is value:
            line.add_value(value, spec)
        else:
            line.add_corner(padded, value.shape, spec, rolled=value.type.size > _MAX_UNROLLED_PRINT_ELEMS)
        line.add_text(text)
    line.flush()
    return []


class _Printout:
    """Gathers texts and values into as few `Print` ops as it can."""

    def __init__(self, build: Builder, text: str) -> None:
        self._build = build
        self._op = ops.Print((text,), (), ())

    def add_text(self, text: str) -> None:
        self._op.texts = (*self._op.texts[:-1], self._op.texts[-1] + text)

    def add_value(self, value: Value, spec: str) -> None:
        self._op = ops.Print((*self._op.texts, ""), (*self._op.values, value), (*self._op.formats, spec))

    def flush(self) -> None:
        if self._op.texts != ("",):
            self._build.add(self._op)
        self._op = ops.Print(("",), (), ())

    def add_corner(self, tile: Value, shape: Shape, spec: str, *, rolled: bool, index: tuple[Value, ...] = ()) -> None:
        """Adds the first `shape` elements of a tile, or those of them whose index starts with `index`."""
        build = self._build
        if len(index) == len(shape):
            element = build.value(ops.Extract(tile, index), tile.dtype, (1,) * len(shape))
            self.add_value(build.reshape(element, ()), spec)
            return
        self.add_text("[")
        extent = shape[len(index)]
        for position in range(1 if rolled else extent):
            self.add_text(", " if position else "")
            self.add_corner(tile, shape, spec, rolled=rolled, index=(*index, build.constant(position, int32)))
        if rolled and extent > 1:
            self.flush()
            with build.inside(Block((Value(TileType(int32)),))) as body:
                self.add_text(", ")
                self.add_corner(tile, shape, spec, rolled=True, index=(*index, *body.arguments))
                self.flush()
            one = build.constant(1, int32)
            build.add(ops.For(one, build.constant(extent, int32), one, (), body))
        self.add_text("]")
