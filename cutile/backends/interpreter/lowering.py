"""Turns each op into a closure, once, so that running a block only calls them in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from cutile.backends.interpreter import accesses, casts, combining, control_flow, reports
from cutile.backends.interpreter.elementwise import function_for
from cutile.backends.interpreter.frame import Frame, Pause, Step, computing
from cutile.backends.interpreter.tiles import Tile, filled, scalar
from cutile.ir import Block, Effect, Op, ops

Lowerings = Mapping[type[Op], Callable[..., Step]]
"""Each takes an op and the step of each of its blocks."""


def lower_block(block: Block, lowerings: Lowerings) -> Step:
    steps = [_lower_op(op, lowerings) for op in block.ops]

    def run(frame: Frame) -> None:
        for step in steps:
            step(frame)

    def run_with_pauses(frame: Frame) -> Iterator[Pause]:
        for step in steps:
            yield from step(frame) or ()

    return run_with_pauses if any(isinstance(op, ops.If | ops.For | ops.Loop) for op in block.ops) else run


def _lower_op(op: Op, lowerings: Lowerings) -> Step:
    step = lowerings[type(op)](op, *[lower_block(block, lowerings) for block in op.blocks])
    if isinstance(op, ops.Access) and Effect.WRITE in op.effect:
        return control_flow.versioning_memory(op, step)
    return step


def _fixed(op: Op, tile: Tile) -> Step:
    result = op.result
    return lambda frame: frame.__setitem__(result, tile)


def _constant(op: ops.Constant) -> Step:
    value = scalar(op.value, op.result.dtype)
    return _fixed(op, np.broadcast_to(value, op.result.shape) if op.result.shape else value)


def _grid_query(op: ops.BlockIndex | ops.GridExtent) -> Step:
    def step(frame: Frame) -> None:
        frame[op.result] = np.int32((frame.block if isinstance(op, ops.BlockIndex) else frame.launch.grid)[op.axis])

    return step


def _elementwise(op: ops.Elementwise) -> Step:
    return computing(op, function_for(op.fn, op.inputs[0].dtype, op.rounding, op.flush_to_zero))


def _cast(op: ops.Cast) -> Step:
    if op.of_index:
        return computing(op, lambda index: np.int32(min(max(index, -(2**31)), 2**31 - 1)))
    source, target = op.source.dtype, op.result.dtype
    return computing(op, lambda tile: casts.cast(tile, source, target, op.rounding))


def _bitcast(op: ops.Bitcast) -> Step:
    return computing(op, lambda tile: casts.bitcast(tile, op.source.dtype, op.result.dtype))


def _reshape(op: ops.Reshape) -> Step:
    shape = op.result.shape
    return computing(op, lambda tile: tile.reshape(shape))


def _broadcast(op: ops.Broadcast) -> Step:
    shape = op.result.shape
    return computing(op, lambda tile: filled(shape, tile))


def _extract(op: ops.Extract) -> Step:
    def piece(tile: Tile, *index: Tile) -> Tile:
        # An index out of range is undefined, and wraps.
        starts = [int(i) * size % whole for i, size, whole in zip(index, op.result.shape, tile.shape, strict=True)]
        return tile[tuple(slice(start, start + size) for start, size in zip(starts, op.result.shape, strict=True))]

    return computing(op, piece)


def _take(op: ops.Take) -> Step:
    return computing(op, lambda tile, indices: np.take_along_axis(tile, indices % tile.shape[op.axis], op.axis))


def _nothing(op: Op) -> Step:
    """Launches on the CPU never overlap."""
    return lambda frame: None


LOWERINGS: Lowerings = {
    ops.Constant: _constant,
    ops.Iota: lambda op: _fixed(op, np.arange(op.result.type.size, dtype=np.int32)),
    ops.BlockIndex: _grid_query,
    ops.GridExtent: _grid_query,
    ops.Assume: lambda op: computing(op, lambda value: value),
    ops.Elementwise: _elementwise,
    ops.Cast: _cast,
    ops.Bitcast: _bitcast,
    ops.OffsetPointer: accesses.offset_pointer,
    ops.Reshape: _reshape,
    ops.Permute: lambda op: computing(op, lambda tile: tile.transpose(op.axes)),
    ops.Broadcast: _broadcast,
    ops.Concat: lambda op: computing(op, lambda *tiles: np.concatenate(tiles, op.axis)),
    ops.Extract: _extract,
    ops.Take: _take,
    ops.Reduce: combining.reduce,
    ops.Scan: combining.scan,
    ops.Mma: combining.mma,
    ops.ScaledMma: combining.scaled_mma,
    ops.Load: accesses.load,
    ops.Store: accesses.store,
    ops.Gather: accesses.gather,
    ops.Scatter: accesses.scatter,
    ops.Atomic: accesses.atomic,
    ops.ListItem: accesses.list_item,
    ops.Print: reports.print_,
    ops.Assert: reports.assert_,
    ops.WaitForPreviousGrid: _nothing,
    ops.LaunchNextGrid: _nothing,
    ops.If: control_flow.branch,
    ops.For: control_flow.counted_loop,
    ops.Loop: control_flow.loop,
}
