"""Rewrites a simple kernel so that one block does the work of several neighbours along the grid's first axis.

On a small tile, a call of NumPy costs more than its arithmetic, and this shares each call out. Every value that
depends on `bid(0)` gains a leading axis, with one item for each of the original blocks. Running those in lockstep
is one of the orders that the language allows, and no result changes.

Declines unless the kernel is straight-line code with only weak accesses, and finds its tiles by `bid(0)` itself,
so that the neighbours' tiles lie side by side.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from cutile.backends.interpreter.memory import tile_shape
from cutile.base.dtypes import int32
from cutile.ir import Block, Builder, Effect, Fn, Op, TileType, Value, ops, with_extent
from cutile.ir.rewriting import Substitution, clone_op, use_counts
from cutile.passes.dead_code import remove_dead_code

MAX_BLOCKS = 64
_MAX_TILE_ELEMS = 1 << 15  # so that the few tiles in use stay in the processor's cache


class Lockstep(NamedTuple):
    blocks: int
    body: Block  # whose block i stands for those from i * blocks on


def in_lockstep(body: Block) -> Lockstep | None:
    largest_tile = max((result.type.size for op in body.ops for result in op.results), default=1)
    blocks = min(MAX_BLOCKS, _MAX_TILE_ELEMS // largest_tile)
    widener = _Widener(blocks)
    if blocks < 2 or not all(map(widener.add, body.ops)):
        return None
    remove_dead_code(widener.builder.block)
    return Lockstep(blocks, widener.builder.block)


class _Widener:
    def __init__(self, blocks: int) -> None:
        self.builder = Builder(Block())
        self._blocks = blocks
        self._new: Substitution = {}
        self._varying: set[Value] = set()
        self._group_indices: dict[Value, Value] = {}  # for each vector of block indices, the new block's own

    def add(self, original: Op) -> bool:
        op = clone_op(original, self._new)
        captures = any(not self._varying.isdisjoint(use_counts(block)) for block in op.blocks)
        if captures or Effect.OBSERVABLE in op.effect or isinstance(op, ops.If | ops.For | ops.Loop):
            return False
        if isinstance(op, ops.BlockIndex) and op.axis == 0:
            results: tuple[Value, ...] | None = (self._block_indices(),)
        elif self._varying.isdisjoint(op.operands()):
            self.builder.block.ops.append(op)
            return True
        elif isinstance(op, ops.Access) and self._varying & {op.array.pointer, *op.array.shape, *op.array.strides}:
            return False
        else:
            results = self._side_by_side(op) if isinstance(op, ops.TileAccess) else self._with_leading_axis(op)
        if results is None:
            return False
        self._new.update(zip(original.results, results, strict=True))
        self._varying.update(results)
        return True

    def _block_indices(self) -> Value:
        build, group = self.builder, self.builder.value(ops.BlockIndex(0), int32)
        first = build.broadcast(build.apply(Fn.MUL, group, self._blocks), (self._blocks,))
        indices = build.apply(Fn.ADD, first, build.iota((self._blocks,)))
        self._group_indices[indices] = group
        return indices

    def _widened(self, value: Value) -> Value:
        return value if value in self._varying else self.builder.broadcast(value, (self._blocks, *value.shape))

    def _with_leading_axis(self, op: Op) -> tuple[Value, ...] | None:
        wide = dataclasses.replace(op)
        wide.replace_operands(self._widened)
        match wide:
            case ops.Permute():
                wide.axes = (0, *(axis + 1 for axis in wide.axes))
            case ops.Concat() | ops.Take() | ops.Combine():
                wide.axis += 1
            case ops.IndexedAccess() if isinstance(op, ops.IndexedAccess):
                wide.array = op.array
            case ops.Elementwise() | ops.Cast() | ops.Reshape() | ops.Broadcast():
                pass
            case _:
                return None
        return self.builder.add(wide, *(TileType(value.dtype, (self._blocks, *value.shape)) for value in op.results))

    def _side_by_side(self, op: ops.TileAccess) -> tuple[Value, ...] | None:
        """One access to the tile that the neighbours' tiles make up."""
        build, shape = self.builder, tile_shape(op)[-len(op.index) :]  # a stored tile may have its new axis already
        match [axis for axis, index in enumerate(op.index) if index in self._varying]:
            case [axis] if op.index[axis] in self._group_indices and op.steps[axis] == shape[axis]:
                op.index = tuple(self._group_indices.get(index, index) for index in op.index)
                op.steps = with_extent(op.steps, axis, self._blocks * shape[axis])
            case _:
                return None
        joined, split = with_extent(shape, axis, op.steps[axis]), with_extent(shape, axis, self._blocks, shape[axis])
        to_front = (axis, *range(axis), *range(axis + 1, len(split)))
        if isinstance(op, ops.Store):
            back = tuple(map(to_front.index, range(len(split))))
            op.value = build.reshape(build.permute(self._widened(op.value), back), joined)
            return build.add(op)
        return (build.permute(build.reshape(build.value(op, op.array.dtype, joined), split), to_front),)
