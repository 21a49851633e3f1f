"""Starts blocks along the rows of their arrays, so that those which run at once share sectors and pages of memory.

    load(x, (bid(0), bid(1)))    ->    number = bid(1) * num_blocks(0) + bid(0)
                                       load(x, (number // num_blocks(1), number % num_blocks(1)))

It pays where a tile's rows are short. Any order is legal if no block waits for another.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from cutile.analysis.facts import Facts
from cutile.backends.cuda.coalescing import Footprint, footprints_of
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.synchronization import require_independent_blocks
from cutile.base.dtypes import int32, uint64
from cutile.ir import Block, Builder, Fn, Kernel, Op, Value, View, ops
from cutile.ir.rewriting import rewrite
from cutile.ir.terms import Term

_LONG_ROW_BYTES = 4096
_UNKNOWN_FACTOR = 1 << 16  # a run-time extent or stride is taken to be large


def choose_first_axis(kernel: Kernel, report: Report) -> int:
    accesses = (op for op in kernel.body.walk() if isinstance(op, ops.Access))
    if not any(step_between_blocks(access, axis) for access in accesses for axis in (1, 2)):
        return 0
    axis = axis_along_rows(footprints_of(kernel.body, Facts(kernel)))
    if not axis:
        return 0
    try:
        require_independent_blocks(kernel)
    except Declined as declined:
        report.add(kernel, "blocks", "in the grid's order", declined)
        return 0
    report.add(kernel, "blocks", f"along axis {axis} first, as the rows of the arrays lie")
    return axis


def axis_along_rows(footprints: Mapping[ops.Access, Footprint]) -> int:
    """The axis of the grid along which most of the bytes have their nearest neighbours, if that is clear; else 0."""
    votes = Counter[int]()
    for access, footprint in footprints.items():
        steps = {axis: step for axis in range(3) if (step := step_between_blocks(access, axis))}
        if len(steps) > 1 and footprint.contiguous_bytes < _LONG_ROW_BYTES:
            votes[min(steps, key=steps.__getitem__)] += footprint.distinct_bytes
    axis = max(votes, key=votes.__getitem__, default=0)
    return axis if votes[axis] > 2 * votes[0] else 0


def step_between_blocks(access: ops.Access, axis: int) -> int:
    """A guess at the elements by which an access mostly moves from one block to the next along an axis of the grid."""
    if isinstance(access, ops.TileAccess):
        steps = [_step_of(index, axis) * step for index, step in zip(access.index, access.steps, strict=True)]
    else:
        assert isinstance(access, ops.IndexedAccess)
        steps = [_step_of(index, axis) for index in access.indices]
    known = [ops.constant_of(stride) for stride in access.array.strides]
    innermost = known.index(1) if 1 in known else len(known)
    strides = (stride or _UNKNOWN_FACTOR ** abs(innermost - position) for position, stride in enumerate(known))
    return sum(abs(step * int(stride)) for step, stride in zip(steps, strides, strict=True))


def _step_of(index: Value, axis: int, depth: int = 8) -> int:
    match op := index.producer if depth else None:
        case ops.BlockIndex():
            return int(op.axis == axis)
        case View(source=source) | ops.Cast(source) | ops.Elementwise(Fn.MOD, (source, _)):
            return _step_of(source, axis, depth - 1)
        case ops.Elementwise(Fn.ADD | Fn.SUB, inputs):
            return sum(_step_of(each, axis, depth - 1) for each in inputs)
        case ops.Elementwise(Fn.MUL, (a, b)):
            factors = (int(ops.constant_of(each) or _UNKNOWN_FACTOR) for each in (b, a))
            return sum(_step_of(each, axis, depth - 1) * factor for each, factor in zip((a, b), factors, strict=True))
    return 0


def start_blocks_along(kernel: Kernel, axis: int) -> None:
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
