"""Starts blocks along the rows of their arrays, so that those which run at once share sectors and pages of memory.

    load(x, (bid(0), bid(1)))    ->    number = bid(1) * num_blocks(0) + bid(0)
                                       load(x, (number // num_blocks(1), number % num_blocks(1)))

It pays where a tile's rows are short. Any order is legal if no block waits for another.
"""

from __future__ import annotations

from collections import Counter

from cutile.analysis.facts import Facts
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.mapping.persistence import require_independent_blocks
from cutile.base.dtypes import int32, uint64
from cutile.ir import Block, Builder, Fn, Kernel, Op, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import rewrite
from cutile.ir.terms import Term

_LONG_ROW_BYTES = 4096


def choose_first_axis(kernel: Kernel, report: Report) -> int:
    """The axis of the grid that leads along the rows of most of the bytes."""
    dependencies, facts, votes = Dependencies(kernel.body), Facts(kernel), Counter[int]()

    def axes_of(values: list[Value]) -> set[int]:
        return {op.axis for op in dependencies.needed_by(values) if isinstance(op, ops.BlockIndex)}

    for op in kernel.body.walk():
        if isinstance(op, ops.TileAccess | ops.IndexedAccess):
            axes = list(zip(op.index if isinstance(op, ops.TileAccess) else op.indices, op.array.strides, strict=True))
            along = axes_of([index for index, stride in axes if ops.constant_of(stride) == 1])
            across = axes_of([index for index, stride in axes if ops.constant_of(stride) != 1])
            footprint = Footprint.of(op, facts)
            if len(along) == 1 and footprint.element_bytes << len(footprint.contiguous) < _LONG_ROW_BYTES:
                votes.update(dict.fromkeys(along if across - along else (), footprint.distinct_bytes))
    axis = max(votes, key=votes.__getitem__, default=0)
    if not axis or votes[axis] <= 2 * votes[0]:
        return 0
    try:
        require_independent_blocks(kernel)
    except Declined as declined:
        report.add(kernel, "blocks", "in the grid's order", declined)
        return 0
    report.add(kernel, "blocks", f"along axis {axis} first, as the rows of the arrays lie")
    return axis


def put_first(kernel: Kernel, axis: int) -> None:
    """Exchanges the places of this axis and axis 0 in the order."""
    start = Builder(Block(), kernel.location)

    def wide(op: Op) -> Term:
        return Term(start, start.value(op, int32)).cast(uint64)

    number = wide(ops.BlockIndex(axis)) * wide(ops.GridExtent(0)) + wide(ops.BlockIndex(0))
    extent = wide(ops.GridExtent(axis))
    quotient = number.apply(Fn.FLOORDIV, extent)
    indices = {
        each: start.value(ops.Assume(index.cast(int32).value, minimum=0), int32)
        for each, index in ((0, quotient), (axis, number - quotient * extent))
    }
    rewrite(kernel.body, lambda builder, op: indices.get(op.axis) if isinstance(op, ops.BlockIndex) else None)
    kernel.body.ops[:0] = start.block.ops
