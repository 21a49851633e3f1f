"""Makes each resident thread block loop over logical blocks, so that the rings keep running from one to the next.

    body(block_index)    =>    for block in range(hardware_block, grid_x * grid_y * grid_z, resident_blocks):
                                   body(block % grid_x, ...)

Blocks run in no promised order, so this is legal unless one may wait for another, which could be queued behind it.
It pays when all do the same amount of work.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.mapping.block_order import BlockOrder, order_blocks
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.synchronization import require_independent_blocks
from cutile.base.dtypes import int32, uint32
from cutile.ir import Block, Builder, ControlFlow, Fn, Kernel, Op, Parameter, TileType, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import rewrite
from cutile.ir.terms import Term


@dataclass(frozen=True)
class BlockLoop:
    """The loop of a persistent kernel."""

    op: ops.For = field(repr=False)
    parts: int  # the iterations that make up one logical block
    neighbours_keep_step: bool  # blocks 2n and 2n + 1 fill their rings equally often


def make_persistent(kernel: Kernel, plan: Plan, report: Report) -> BlockLoop | None:
    """Adds the extents of the logical grid as the last three parameters."""
    parts = next((op.parts for op in kernel.body.ops if isinstance(op, cuda_ops.BlockPart)), 1)
    if parts > 1:  # this is how a split block is launched
        return BlockLoop(_loop_over_blocks(kernel, parts, plan, report), parts, neighbours_keep_step=True)
    if not plan.pipeline:
        return None
    equal_work = _blocks_do_equal_work(kernel.body)
    try:
        require_independent_blocks(kernel)
        if plan.persistent is False:
            raise Declined("that is tuned for Hopper alone" * (not plan.target.is_hopper))
        if plan.persistent is None and not equal_work:
            raise Declined("its blocks do unequal work")
    except Declined as declined:
        report.add(kernel, "blocks", "not persistent", declined)
        return None
    report.add(kernel, "blocks", "persistent")
    return BlockLoop(_loop_over_blocks(kernel, 1, plan, report), 1, equal_work)


def _blocks_do_equal_work(body: Block) -> bool:
    """Whether every block fills its rings equally often."""
    around_fills = [
        op
        for op in body.walk()
        if isinstance(op, ControlFlow) and any(isinstance(x, cuda_ops.Fill) for each in op.blocks for x in each.walk())
    ]
    return not any(isinstance(node, ops.BlockIndex) for node in Dependencies(body).needed_by(around_fills))


def add_grid_parameters(kernel: Kernel) -> list[Value]:
    extents = [Value(TileType(int32), f"grid_{axis}") for axis in "xyz"]
    kernel.parameters += tuple(Parameter(extent, extent.name, minimum=1) for extent in extents)
    return extents


def _loop_over_blocks(kernel: Kernel, parts: int, plan: Plan, report: Report) -> ops.For:
    order = order_blocks(kernel, report) if plan.order_blocks else BlockOrder()
    extents = add_grid_parameters(kernel)
    work, kernel.body = kernel.body, Block()
    outer = Builder(kernel.body, kernel.location)
    first, stride = outer.add(cuda_ops.HardwareBlock(), TileType(int32), TileType(int32))
    count = outer.apply(Fn.MUL, outer.apply(Fn.MUL, extents[0], extents[1]), extents[2])
    count = outer.apply(Fn.MUL, count, parts) if parts > 1 else count
    block = Value(TileType(int32), "block")
    first.name, stride.name, count.name = "first_block", "resident_blocks", "blocks"

    def in_logical_grid(builder: Builder, op: Op) -> Value | None:
        if isinstance(op, ops.GridExtent):
            return extents[op.axis]
        if isinstance(op, cuda_ops.BlockPart):
            return builder.apply(Fn.AND, block, parts - 1)
        if not isinstance(op, ops.BlockIndex):
            return None
        logical = builder.apply(Fn.SHR, block, parts.bit_length() - 1) if parts > 1 else block
        number, *unsigned = (Term(builder, value).bitcast(uint32) for value in (logical, *extents))
        return order.index(op.axis, number, unsigned).bitcast(int32).value

    rewrite(work, in_logical_grid)
    work.arguments = (block,)
    outer.add(loop := ops.For(first, count, stride, (), work))
    return loop
