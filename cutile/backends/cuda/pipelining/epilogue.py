"""Pipelines the large loads outside a loop of products, such as a residual, through the stages of that loop's rings.

    for k: b = ring_wait b_ring ...          for k: b = ring_wait b_ring ...
    c = load(C, (i, j), (128, 256))    =>    left = read_shared (ring_wait b_ring)
    store(C, (i, j), acc + c)                right = read_shared (ring_wait b_ring)
                                             store(C, (i, j), acc + concat(left, right))

The tile then arrives while the last products run, and takes no shared memory of its own. It applies to tiles as large
as an accumulator, which TMA can copy and the producer may load early.
"""

from __future__ import annotations

from typing import cast

from cutile.analysis.flat_bits import axis_bits
from cutile.backends.cuda.cuda_ops import ADDRESS, Copy, Fill, LoadFill, Product, ReadShared, Ring, RingWait
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.lookahead import Lookahead
from cutile.backends.cuda.pipelining.rings import pads_with_zero, plain_layout
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.slicing import Slicer, concatenated, partitions
from cutile.backends.cuda.structure import Structure
from cutile.backends.cuda.tensor_maps import TensorMaps
from cutile.base.dtypes import int32
from cutile.ir import Block, Builder, Kernel, Op, Value, ops
from cutile.ir.rewriting import rewrite

_MAX_PIECES = 8


def pipeline_epilogue_loads(kernel: Kernel, plan: Plan, report: Report) -> None:
    everything = list(kernel.body.walk())
    sizes = {op.acc.type.size for op in everything if isinstance(op, Product)}
    fills = [op for op in everything if isinstance(op, Fill)]
    loads = [op for op in everything if type(op) is ops.Load and op.result.type.size in sizes]
    if not (loads and fills and plan.pipeline_epilogue):
        return
    structure, lookahead, maps = Structure(kernel.body), Lookahead(kernel), TensorMaps(kernel)
    positions = lookahead.needed_by_producer()
    obstacles = {load: "it steers other loads" if load in positions else lookahead.obstacle(load) for load in loads}

    def idle_ring(load: Op) -> Ring:
        """The largest whose stages are all given back at the load, because it is outside all of that ring's loops."""
        around = structure.loops_around(load)
        busy = {op.ring for op in fills if structure.innermost_loop(op) in (*around, None)}
        rings = [op.ring for op in fills if op.ring not in busy and op.ring.copy is Copy.TMA]
        if not rings:
            raise Declined("no ring that TMA fills is idle there")
        return max(rings, key=lambda ring: ring.stage_bytes)

    def rule(builder: Builder, op: Op) -> Value | None:
        if not isinstance(op, ops.Load) or op not in loads:
            return None
        try:
            if obstacle := obstacles[op]:
                raise Declined(obstacle)
            with builder.inside(Block()) as pieces:
                tile = _through_ring(builder, op, idle_ring(op), maps)
        except Declined as declined:
            report.add(op, "load", "not pipelined", declined)
            return None
        builder.block.ops += pieces.ops
        report.add(op, "load", "pipelined, TMA, in the stages of an operand")
        return tile

    rewrite(kernel.body, rule)


def _through_ring(builder: Builder, load: ops.Load, ring: Ring, maps: TensorMaps) -> Value:
    """Cuts the tile along its contiguous axis, which an accumulator has in its registers."""
    tile, axis = load.result, maps.array_of(load).axes[0]
    count = max(tile.type.size * tile.dtype.size_bytes // ring.stage_bytes, 1)
    if not pads_with_zero(load):
        raise Declined("its padding is not zero")
    if count > min(_MAX_PIECES, tile.shape[axis]) or not partitions(load, tile, axis):
        raise Declined("it cannot be cut to the size of a stage")
    pieces: list[Value] = []
    for number in range(count):
        piece = load
        if count > 1:
            Slicer(builder.constant(number, int32), count, lambda tile: builder, lambda op: True).piece(tile, axis)
            piece = cast(ops.Load, builder.block.ops.pop())
        layout = plain_layout(piece.result.type, axis_bits(piece.result.shape, axis))
        if layout.alignment_bytes > ring.alignment_bytes:
            raise Declined("it needs a wider swizzle than the operand")
        boxes = maps.array_of(piece).boxes(layout, tile.dtype)
        builder.add(
            LoadFill(**piece.fields(), ring=ring, dtype=tile.dtype, layout=layout, boxes=boxes), piece.result.type
        )
        (stage,) = builder.add(RingWait(ring), ADDRESS)
        pieces += builder.add(ReadShared(stage, layout), piece.result.type)
    return concatenated(builder, pieces, axis)
