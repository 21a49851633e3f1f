"""Lets each block do the work of many, where all of them add to the same elements, as for the weight of a norm.

    %row = block_index              for %row in range(block_index, rows, grid_extent), with %sum from 0:
    ...                     ──►       ...
    add dW[0], %term                  %sum = add %sum, %term
                                    add dW[0], %sum

Declines for kernels with products, whose additions are few beside their arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from cutile.autodiff.inspection.inspector import Inspector
from cutile.autodiff.program.additions import Addition, additions
from cutile.autodiff.program.arrays import CALL_GRID, Array, accesses
from cutile.autodiff.program.dataflow import tidy
from cutile.autodiff.program.motion import consume_early, copy_into, has_product, hoist_invariant_tiles, merge_loads
from cutile.autodiff.program.numbering import counter_at
from cutile.autodiff.summing.reductions import merge_reductions
from cutile.autodiff.summing.regrouping import sink
from cutile.base.dtypes import int32
from cutile.ir import Block, Builder, LoopLike, Op, Shape, TileType, Value, ops, with_extent
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import rewrite

ELEMENTS_IN_FLIGHT = 528 * 4096
"""Over all blocks: four rows of a large model for each multiprocessor of an H100, which saturates its memory."""
BLOCKS = range(264, 2113)
_MOST_UNROLLED, _MOST_SUMMED_ELEMENTS = 8, 16384


@dataclass(frozen=True)
class Coarsening:
    axis: int
    unrolled: tuple[tuple[int, int], ...]
    """The position among the kernel's ops, and the trip count, of each loop over the chunks of a row.

    Unrolled, it adds to fixed places, so each chunk gets a sum of its own, and the passes over the row share loads.
    """


def choose_coarsening(
    kernel: Block, inspector: Inspector, contended: Collection[Array]
) -> tuple[Coarsening, Shape] | tuple[None, None]:
    """Also gives the new grid."""
    if not (grid := inspector.grid) or not contended or has_product(kernel.ops):
        return None, None
    candidates = [
        op for array, its_additions in additions(kernel).items() if array in contended for op in its_additions
    ]
    short = {op: trips for op in kernel.ops if (trips := _trips_to_unroll(op, inspector, candidates))}
    varying = {value for op in kernel.walk() if isinstance(op, LoopLike) for value in op.body.arguments}
    varying -= {op.counter for op in short if isinstance(op, ops.For)}
    dependencies = Dependencies(kernel)

    def free_axes(op: Addition) -> set[int]:
        """Those along which its place does not change."""
        place = dependencies.needed_by(value for value in op.operands() if value.dtype.is_integer)
        moving = {node.axis for node in place if isinstance(node, ops.BlockIndex)}
        return {0, 1, 2} - moving if place.isdisjoint(varying) else set()

    chunks = {access: trips for loop, trips in short.items() for access in accesses(loop.blocks[0])}
    largest = max(ops.tile_of(op).type.size * chunks.get(op, 1) for op in accesses(kernel))
    blocks = min(max(ELEMENTS_IN_FLIGHT // largest, BLOCKS[0]), BLOCKS[-1])
    free = {axis for op in candidates for axis in free_axes(op)}
    if not free or math.prod(grid) < 2 * blocks or grid[axis := max(free, key=grid.__getitem__)] == 1:
        return None, None
    passes = {loop.steering: trips for loop, trips in short.items() if isinstance(loop, ops.For)}
    unrolled = tuple(
        (i, passes[op.steering]) for i, op in enumerate(kernel.ops) if isinstance(op, ops.For) and op.steering in passes
    )
    return Coarsening(axis, unrolled), with_extent(grid, axis, max(blocks * grid[axis] // math.prod(grid), 1))


def _trips_to_unroll(loop: Op, inspector: Inspector, candidates: Sequence[Addition]) -> int:
    """0 unless the loop holds some of the additions, and is short, and the same in all blocks."""
    if not isinstance(loop, ops.For):
        return 0
    bounds = [int(n) for value in loop.steering if (n := inspector.uniform(value)) is not None and not n.ndim]
    trips = len(range(*bounds)) if len(bounds) == 3 and bounds[2] > 0 else 0
    summed = trips * sum(op.value.type.size for op in candidates if op in loop.body.ops)
    return trips if trips <= _MOST_UNROLLED and 0 < summed <= _MOST_SUMMED_ELEMENTS else 0


def _unroll(kernel: Block, trips: Mapping[Op, int]) -> None:
    def rule(builder: Builder, op: Op) -> Sequence[Value] | None:
        if not (isinstance(op, ops.For) and op in trips):
            return None
        carried = op.initial
        for iteration in range(trips[op]):
            counter = counter_at(builder, op, builder.constant(iteration, op.counter.dtype))
            known = dict(zip(op.body.arguments, (counter, *carried), strict=True))
            copy_into(builder.block, op.body.ops, known)
            carried = tuple(known.get(value, value) for value in op.next_values)
        return carried

    rewrite(kernel, rule)


def coarsen(kernel: Block, axis: int, unrolled: Mapping[Op, int], contended: Collection[Array]) -> None:
    _unroll(kernel, unrolled)
    tidy(kernel)
    merge_loads(kernel)
    merge_reductions(kernel)
    tidy(kernel)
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
    consume_early(body)
