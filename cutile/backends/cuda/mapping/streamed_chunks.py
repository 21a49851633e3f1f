"""Computes one chunk of a tile by itself, from the same chunk of what the tile was computed from."""

from __future__ import annotations

import dataclasses
from collections import Counter

from cutile.analysis.flat_bits import Bits, axis_bits, source_bits
from cutile.backends.cuda.decisions import Declined
from cutile.backends.cuda.mapping.reordering import Reordering
from cutile.base.dtypes import int32, int64
from cutile.ir import Builder, Fn, Op, Pointwise, Shape, TileType, Value, View, ops
from cutile.ir.ops import tile_of
from cutile.ir.rewriting import clone_op

Cut = Bits
"""For each bit of a chunk's number, lowest first, the flat bit of the tile that it fixes, or zero."""


def is_recomputable(op: Op | None, reordering: Reordering) -> bool:
    """Whether a chunk of an op's results follows from a chunk of its operands, at any later time."""
    if isinstance(op, ops.Bitcast):
        return op.source.shape == op.result.shape
    is_pure = isinstance(op, ops.Constant | ops.Iota | Pointwise | View | ops.Combine) and not op.effect
    return is_pure or (op is not None and reordering.is_unchanging(op))


class Chunks:
    """Builds the chunks that have the number `counter`."""

    def __init__(self, builder: Builder, counter: Value, recomputed: set[Op], copies: Counter[Op]) -> None:
        """Results of ops that are not to be `recomputed` are cut from the whole tile. `copies` counts what is built."""
        self._builder, self._counter, self._recomputed, self._copies = builder, counter, recomputed, copies
        self._built: dict[tuple[Value, Cut], Value] = {}

    def of(self, value: Value, cut: Cut) -> Value:
        pending = [(value, cut)]  # chains of elementwise ops can be longer than Python's stack
        while pending:
            tile, tile_cut = wanted = pending[-1]
            op = tile.producer
            if not any(tile_cut):
                self._built[wanted] = tile
            elif wanted in self._built:
                pass
            elif op is None or op not in self._recomputed:
                index = tuple(self._position(tile.shape, axis, tile_cut) for axis in range(len(tile.shape)))
                self._built[wanted] = self._builder.value(ops.Extract(tile, index), tile.dtype, _cut_shape(*wanted))
            elif missing := [needed for needed in _operand_cuts(op, tile_cut) if needed not in self._built]:
                pending += missing
                continue
            else:
                self._built.update(zip(((x, tile_cut) for x in op.results), self.of_op(op, tile_cut), strict=True))
            pending.pop()
        return self._built[value, cut]

    def of_op(self, op: Op, cut: Cut) -> tuple[Value, ...]:
        """Repeats an op on one chunk of its results, or of the tile that it writes."""
        builder = self._builder
        twin = clone_op(op, {tile: self.of(tile, tile_cut) for tile, tile_cut in _operand_cuts(op, cut)})
        self._copies[op] += 1
        builder.location = op.location
        if isinstance(op, ops.TileAccess):
            assert isinstance(twin, ops.TileAccess)
            self._move_to_chunk(twin, tile_of(op), cut)
        results = builder.add(twin, *(TileType(result.dtype, _cut_shape(result, cut)) for result in op.results))
        for new, old in zip(results, op.results, strict=True):
            new.name = old.name
        if isinstance(op, ops.Iota):
            start = builder.apply(Fn.MUL, self._position(op.result.shape, 0, cut), twin.result.type.size)
            return (builder.apply(Fn.ADD, builder.broadcast(start, twin.result.shape), twin.result),)
        return results

    def _move_to_chunk(self, access: ops.TileAccess, tile: Value, cut: Cut) -> None:
        """Along an axis that is cut, the new index counts elements. It is an int64, so that it cannot wrap."""
        builder, array = self._builder, access.array
        index, steps = [builder.cast(each, int64) for each in access.index], list(access.steps)
        for axis, extent in enumerate(_cut_shape(tile, cut)):
            if extent < tile.shape[axis]:
                offset = builder.apply(Fn.MUL, builder.cast(self._position(tile.shape, axis, cut), int64), extent)
                index[axis] = builder.apply(Fn.ADD, builder.apply(Fn.MUL, index[axis], steps[axis]), offset)
                steps[axis] = 1
        access.index, access.steps = tuple(index), tuple(steps)
        shape, strides = (tuple(builder.cast(each, int64) for each in axes) for axes in (array.shape, array.strides))
        access.array = dataclasses.replace(array, shape=shape, strides=strides)

    def _position(self, shape: Shape, axis: int, cut: Cut) -> Value:
        """Which of the equal parts of an axis the chunk lies in."""
        builder, along = self._builder, axis_bits(shape, axis)
        fixed = tuple(bit for bit in along if bit in cut)
        if not fixed:
            return builder.constant(0, int32)
        lowest = cut.index(fixed[0])
        if fixed != along[-len(fixed) :] or fixed != cut[lowest : lowest + len(fixed)]:
            raise Declined("a reshape interleaves its chunks")
        if len(fixed) == len(cut):
            return self._counter
        return builder.apply(Fn.AND, builder.apply(Fn.SHR, self._counter, lowest), (1 << len(fixed)) - 1)


def _cut_shape(tile: Value, cut: Cut) -> Shape:
    return tuple(extent >> len(set(cut).intersection(axis_bits(tile.shape, a))) for a, extent in enumerate(tile.shape))


def _operand_cuts(op: Op, cut: Cut) -> list[tuple[Value, Cut]]:
    if isinstance(op, ops.Scan) and set(cut).intersection(axis_bits(op.inputs[0].shape, op.axis)):
        raise Declined("a scan runs along it")
    if isinstance(op, View | ops.Reduce):
        origins = source_bits(op)
        cut = tuple(origins.get(bit, 0) for bit in cut)
    return [(value, cut) for value in op.operands() if value.type.size > 1]
