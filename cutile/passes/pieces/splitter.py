"""A tile as its pieces, and the rules for the ops that treat all pieces alike."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Sequence

from cutile.ir import Block, Builder, ControlFlow, Fn, LoopLike, Op, TileType, Value, ops
from cutile.ir.rewriting import rewrite
from cutile.passes.pieces.covers import Cell, Covers, is_power_of_two, sizes, whole

Pieces = dict[Cell, Value]


def needs_splitting(op: Op) -> bool:
    return not all(map(_is_whole, (*op.operands(), *op.results)))


def _is_whole(value: Value) -> bool:
    return all(map(is_power_of_two, value.shape))


class Splitter:
    """Maps each tile to its pieces. A tile whose extents are all powers of two is its own only piece."""

    def __init__(self, covers: Covers) -> None:
        self.covers = covers
        self.build = Builder(Block())
        # With its cell, since a slice that only shortens a piece is the same value, with elements in its padding.
        self.zero_padded: set[tuple[Cell, Value]] = set()  # the pieces whose padding is known to be zero
        self._pieces: dict[Value, Pieces] = {}

    def split(self, body: Block) -> None:
        rewrite(body, self._split_op)

    def __getitem__(self, tile: Value) -> Pieces:
        if _is_whole(tile):
            return {tuple(map(whole, tile.shape)): tile}
        if tile not in self._pieces:  # a loop's argument, or a result of control flow
            cells = self.covers.cells(tile.shape)
            self._pieces[tile] = {cell: Value(TileType(tile.dtype, sizes(cell)), tile.name) for cell in cells}
        return self._pieces[tile]

    def real_lanes(self, cell: Cell, axes: Iterable[int] | None = None) -> Value | None:
        """Which lanes are not padding along these axes, by default all; or None if that is every lane."""
        padded = [axis for axis in (range(len(cell)) if axes is None else axes) if cell[axis].is_padded]
        masks = [self.build.apply(Fn.LT, self.build.iota(sizes(cell), axis), cell[axis].length) for axis in padded]
        return functools.reduce(functools.partial(self.build.apply, Fn.AND), masks) if masks else None

    def padded_with(self, piece: Value, cell: Cell, axis: int, filler: bool | int | float) -> Value:
        real = self.real_lanes(cell, [axis])
        return self.build.apply(Fn.SELECT, real, piece, filler) if real else piece

    def keeping_padding(self, sources: Pieces, results: Pieces) -> Pieces:
        """Notes that each result has zero padding if its source has. Both are in the same order."""
        pairs = zip(sources.items(), results.items(), strict=True)
        self.zero_padded.update([result for source, result in pairs if source in self.zero_padded])
        return results

    def on_cell(self, op: Op, cell: Cell) -> Op:
        """A copy of an op, in no block yet, that takes one cell of each of its tiles."""
        twin = copy.copy(op)
        twin.replace_operands(lambda operand: self[operand][cell] if operand.shape else operand)
        return twin

    def _split_op(self, builder: Builder, op: Op) -> Sequence[Value] | None:
        if not needs_splitting(op):
            return None
        self.build = builder
        if isinstance(op, ControlFlow):
            self._pass_pieces_through(op)
            return None
        replacements = []
        for result, pieces in zip(op.results, split_op(op, self), strict=True):
            for piece in pieces.values():
                piece.name = piece.name or result.name
            self._pieces[result] = {cell: pieces[cell] for cell in self.covers.cells(result.shape)}
            replacements.append(next(iter(pieces.values())) if _is_whole(result) else result)
        return replacements

    def _pass_pieces_through(self, op: ControlFlow) -> None:
        def flattened(tiles: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(piece for tile in tiles for piece in self[tile].values())

        if isinstance(op, LoopLike):
            op.initial = flattened(op.initial)
        for block in op.blocks:
            block.arguments, block.yields = flattened(block.arguments), flattened(block.yields)
        op.define(*flattened(op.results))


@functools.singledispatch
def split_op(op: Op, s: Splitter) -> Sequence[Pieces]:
    """Builds the pieces of an op's results. An op with no rule of its own works element by element."""
    return cell_by_cell(op, s)


def cell_by_cell(op: Op, s: Splitter) -> Sequence[Pieces]:
    (shape,) = {value.shape for value in (*op.operands(), *op.results) if value.shape}
    results: list[Pieces] = [{} for _ in op.results]
    for cell in s.covers.cells(shape):
        made = s.build.add(s.on_cell(op, cell), *(TileType(result.dtype, sizes(cell)) for result in op.results))
        for pieces, piece in zip(results, made, strict=True):
            pieces[cell] = piece
    return results


@split_op.register
def _cast(op: ops.Cast, s: Splitter) -> Sequence[Pieces]:
    (pieces,) = cell_by_cell(op, s)
    return [s.keeping_padding(s[op.source], pieces)]


@split_op.register
def _iota(op: ops.Iota, s: Splitter) -> Sequence[Pieces]:
    cells = s.covers.cells(op.result.shape)
    return [{cell: s.build.apply(Fn.ADD, s.build.iota(sizes(cell)), cell[0].start) for cell in cells}]


@split_op.register
def _permute(op: ops.Permute, s: Splitter) -> Sequence[Pieces]:
    sources = s[op.source]
    pieces = {tuple(cell[axis] for axis in op.axes): s.build.permute(x, op.axes) for cell, x in sources.items()}
    return [s.keeping_padding(sources, pieces)]


@split_op.register
def _broadcast(op: ops.Broadcast, s: Splitter) -> Sequence[Pieces]:
    def source_of(cell: Cell) -> Value:
        return s[op.source][tuple(p if n > 1 else whole(1) for p, n in zip(cell, op.source.shape, strict=True))]

    return [{cell: s.build.broadcast(source_of(cell), sizes(cell)) for cell in s.covers.cells(op.result.shape)}]
