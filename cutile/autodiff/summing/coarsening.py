"""Lets each block do the work of many, where all of them add to the same elements, as for the weight of a norm.

    %row = block_index              for %row in range(block_index, rows, grid_extent), with %sum from 0:
    ...                     ──►       ...
    add dW[0], %term                  %sum = add %sum, %term
                                    add dW[0], %sum

Declines for kernels with products, whose additions are few beside their arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from cutile.autodiff.program.additions import Addition, additions
from cutile.autodiff.program.arrays import CALL_GRID, Array, accesses, tile_shape
from cutile.autodiff.program.dataflow import tidy
from cutile.autodiff.program.motion import has_product, hoist_invariant_tiles
from cutile.autodiff.summing.regrouping import sink
from cutile.base.dtypes import int32
from cutile.ir import Block, Builder, LoopLike, Op, TileType, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import rewrite

ELEMENTS_IN_FLIGHT = 528 * 4096
"""Over all blocks: four rows of a large model for each multiprocessor of an H100, which saturates its memory."""
BLOCKS = range(264, 2113)


@dataclass(frozen=True)
class Coarsening:
    axis: int
    grid: tuple[int, ...]


def choose_coarsening(kernel: Block, grid: tuple[int, ...], contended: Collection[Array]) -> Coarsening | None:
    if not contended or has_product(kernel.ops):
        return None
    largest = max(math.prod(tile_shape(op)) for op in accesses(kernel))
    blocks = min(max(ELEMENTS_IN_FLIGHT // largest, BLOCKS[0]), BLOCKS[-1])
    dependencies, candidates = Dependencies(kernel), additions(kernel)

    def axes_of(op: Addition) -> set[int]:
        """Those along which the addition cannot be moved out of a loop over the blocks."""
        place = dependencies.needed_by(value for value in op.operands() if value.dtype.is_integer)
        if any(isinstance(node, LoopLike) for node in place) or not place.isdisjoint(counters):
            return {0, 1, 2}
        return {node.axis for node in place if isinstance(node, ops.BlockIndex)}

    counters = {value for op in kernel.walk() if isinstance(op, LoopLike) for value in op.body.arguments}
    free = {axis for array in contended for op in candidates[array] for axis in {0, 1, 2} - axes_of(op)}
    if not free or math.prod(grid) < 2 * blocks or grid[axis := max(free, key=grid.__getitem__)] == 1:
        return None
    extent = max(blocks * grid[axis] // math.prod(grid), 1)
    return Coarsening(axis, (*grid[:axis], extent, *grid[axis + 1 :]))


def coarsen(kernel: Block, axis: int, contended: Collection[Array]) -> None:
    number = Value(TileType(int32), "block")

    def rule(builder: Builder, op: Op) -> Value | None:
        if isinstance(op, ops.BlockIndex | ops.GridExtent) and op.axis == axis:
            return number if isinstance(op, ops.BlockIndex) else CALL_GRID[axis]
        return None

    rewrite(kernel, rule)
    body, builder = Block((number,), kernel.ops), Builder(kernel, kernel.ops[0].location)
    kernel.ops = []
    start, step = (builder.value(kind(axis), int32) for kind in (ops.BlockIndex, ops.GridExtent))
    builder.add(ops.For(start, CALL_GRID[axis], step, (), body))
    hoist_invariant_tiles(kernel, with_loads=True)
    sink(kernel, contended, through_branches=True)
    tidy(kernel)
