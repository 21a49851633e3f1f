"""Runs several small logical blocks in one thread block, each on its own group of up to 32 lanes.

    body(block_index)    ->    for block in range(hardware_block * groups + group, blocks, hardware_blocks * groups):
                                   body(block % grid_x, ...)

A GPU starts thread blocks more slowly than it moves their data, if they move under about 2 KB each. The groups of a
warp share each instruction, so their accesses merge, and the hardware masks those that branch another way. A group has
its own barrier and shared memory, and computes what it would alone: no bit depends on the grid or on the launcher.

It is legal unless one block may wait for another, which a launcher that starts few thread blocks could queue behind it.
"""

from __future__ import annotations

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.decisions import Declined
from cutile.backends.cuda.mapping.persistence import add_grid_parameters
from cutile.backends.cuda.structure import contains
from cutile.backends.cuda.synchronization import require_independent_blocks
from cutile.base.dtypes import int32, uint32
from cutile.ir import Block, Builder, Fn, Kernel, Op, TileType, Value, ops
from cutile.ir.rewriting import rewrite
from cutile.passes.dead_code import remove_dead_code

PACKED_THREADS = 128
"""The most threads of a thread block of several logical blocks."""


def require_packable(kernel: Kernel) -> None:
    require_independent_blocks(kernel)
    if contains(kernel.body, ops.Print | ops.Assert):
        raise Declined("the kernel prints or asserts")


def pack_blocks(kernel: Kernel, first_axis: int) -> None:
    """Adds the extents of the logical grid as the last three parameters."""
    extents, work = add_grid_parameters(kernel), kernel.body
    outer, inner = Builder(Block(), kernel.location), Builder(Block((Value(TileType(int32), "block"),)))
    pair = TileType(int32), TileType(int32)
    hardware_block, hardware_blocks = outer.add(cuda_ops.HardwareBlock(), *pair)
    group, groups = outer.add(cuda_ops.LaneGroup(), *pair)
    first = outer.apply(Fn.ADD, outer.apply(Fn.MUL, hardware_block, groups), group)
    count = outer.apply(Fn.MUL, outer.apply(Fn.MUL, *extents[:2]), extents[2])
    stride = outer.apply(Fn.MUL, hardware_blocks, groups)
    first.name, count.name = "first_block", "blocks"
    order = sorted(range(3), key=lambda axis: axis != first_axis)
    ordered = _logical_indices(inner, inner.block.arguments[0], [extents[axis] for axis in order])
    indices = [ordered[order.index(axis)] for axis in range(3)]

    def in_logical_grid(builder: Builder, op: Op) -> Value | None:
        if isinstance(op, ops.BlockIndex | ops.GridExtent):
            return (indices if isinstance(op, ops.BlockIndex) else extents)[op.axis]
        return None

    rewrite(work, in_logical_grid)
    inner.block.ops += work.ops
    outer.add(ops.For(first, count, stride, (), inner.block))
    kernel.body = outer.block
    remove_dead_code(kernel.body)


def _logical_indices(builder: Builder, block: Value, extents: list[Value]) -> list[Value]:
    """A grid of one axis needs no division."""
    number, width = builder.cast(block, uint32), builder.cast(extents[0], uint32)
    with builder.inside(Block()) as first_row:
        first_row.yields = (builder.constant(0, uint32),)
    with builder.inside(Block()) as later_row:
        later_row.yields = (builder.apply(Fn.FLOORDIV, number, width),)
    row = builder.value(ops.If(builder.apply(Fn.LT, number, width), first_row, later_row), uint32)
    x = builder.apply(Fn.SUB, number, builder.apply(Fn.MUL, row, width))
    y, z = (builder.apply(fn, row, builder.cast(extents[1], uint32)) for fn in (Fn.MOD, Fn.FLOORDIV))
    return [builder.value(ops.Assume(builder.cast(index, int32), minimum=0), int32) for index in (x, y, z)]
