"""Turns a slice of a loaded tile into a load of that slice.

    t: f32[18] = load i, steps 16           a: f32[16] = load i, steps 16
    a, b = t[:-2], t[2:]              =>    b: f32[16] = load 8 * i + 1, steps 2

The cache serves the overlap for less than threads would pay to exchange elements. Each new load runs where the old one
did. Declines for ordered loads, for tiles whose extents are all powers of two, and for the columns of short rows, which
one thread loads together.
"""

from __future__ import annotations

import copy
import math

from cutile.base.enums import MemoryOrder
from cutile.ir import Block, Builder, Fn, Op, Value, ops, with_extent
from cutile.ir.rewriting import all_blocks, rewrite
from cutile.passes.pieces.splitter import needs_splitting

_SHORT_ROW_ELEMS = 4


def start_of_slice(op: ops.Take) -> int | None:
    """Where the elements start, if the op takes consecutive ones that are known at compile time."""
    start = _start_of_run(op.indices, op.axis)
    return start if start in range(op.source.shape[op.axis] - op.result.shape[op.axis] + 1) else None


def _start_of_run(indices: Value, axis: int) -> int | None:
    extent = indices.shape[axis]
    match indices.producer:
        case ops.Iota():
            return 0
        case ops.Broadcast(source) if source.shape[axis] == extent:
            return _start_of_run(source, axis)
        case ops.Reshape(source) if source.shape == (indices.type.size,) == (extent,):
            return _start_of_run(source, 0)
        case ops.Elementwise(Fn.ADD, (run, Value(producer=ops.Constant(offset)))):
            start = _start_of_run(run, axis)
            return None if start is None else start + int(offset)
    return None


def move_access(build: Builder, op: ops.TileAccess, axis: int, distance: int, extent: int) -> None:
    """Makes an access start `distance` elements later. Its step becomes its new `extent` if it can."""
    index, step = op.index[axis], op.steps[axis]
    common = math.gcd(0 if ops.constant_of(index) == 0 else step, distance)
    new_step = extent if common % extent == 0 else common
    moved = build.apply(Fn.ADD, build.apply(Fn.MUL, index, step // new_step), distance // new_step)
    op.index, op.steps = (*op.index[:axis], moved, *op.index[axis + 1 :]), with_extent(op.steps, axis, new_step)


def load_slices_directly(body: Block, *, mark_outside: bool) -> None:
    """With `mark_outside`, a load that may now start past the end of its array says so."""
    followers: dict[Op, Block] = {}  # the new ops that go after each original load
    places: dict[Op, Block] = {}  # for old loads and new ones

    def sliced(tile: Value, axis: int, start: int, length: int) -> Value | None:
        op, shape = tile.producer, with_extent(tile.shape, axis, length)
        if axis == len(shape) - 1 and tile.shape[axis] <= _SHORT_ROW_ELEMS:
            return None
        if isinstance(op, ops.Cast) and (source := sliced(op.source, axis, start, length)):
            assert source.producer
            build = Builder(places[source.producer], op.location)
            result = build.cast(source, tile.dtype, op.rounding)
        elif isinstance(op, ops.Load) and op.order is MemoryOrder.WEAK and (op in places or needs_splitting(op)):
            build, load = Builder(places.get(op) or followers.setdefault(op, Block()), op.location), copy.copy(op)
            move_access(build, load, axis, start, length)
            load.may_start_outside |= mark_outside and start > 0
            result = build.value(load, tile.dtype, shape)
        else:
            return None
        places[build.block.ops[-1]] = build.block
        return result

    def rule(_: Builder, op: Op) -> Value | None:
        if isinstance(op, ops.Take) and (start := start_of_slice(op)) is not None:
            return sliced(op.source, op.axis, start, op.result.shape[op.axis])
        if isinstance(op, ops.Extract):
            cut = [axis for axis, extent in enumerate(op.result.shape) if extent < op.source.shape[axis]]
            if len(cut) == 1 and (position := ops.constant_of(op.index[cut[0]])) is not None:
                length = op.result.shape[cut[0]]
                return sliced(op.source, cut[0], int(position) * length % op.source.shape[cut[0]], length)
        return None

    rewrite(body, rule)
    for block in all_blocks(body):
        block.ops = [each for op in block.ops for each in (op, *followers.get(op, Block()).ops)]
