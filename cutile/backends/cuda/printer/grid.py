"""Lowerings of the ops that tell where a block is in the grid, or that reach the other blocks of its cluster."""

from __future__ import annotations

from collections.abc import Callable

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES, contiguous_run, exchange_offsets
from cutile.backends.cuda.printer import ptx, scalars
from cutile.backends.cuda.printer.code import address_of
from cutile.backends.cuda.printer.printer import Printer, lower
from cutile.backends.cuda.printer.shared_access import InShared, write_shared
from cutile.ir import ops

_IS_SPREAD = "blocks_in_cluster() > 1"


@lower.register
def _block_index(op: ops.BlockIndex, p: Printer) -> None:
    p.bind_scalar(op.result, _place(p, op.axis)[0])


@lower.register
def _grid_extent(op: ops.GridExtent, p: Printer) -> None:
    p.bind_scalar(op.result, _place(p, op.axis)[1])


@lower.register
def _hardware_block(op: cuda_ops.HardwareBlock, p: Printer) -> None:
    for result, builtin in zip(op.results, _place(p, 0), strict=True):
        p.bind_scalar(result, builtin)


@lower.register
def _lane_group(op: cuda_ops.LaneGroup, p: Printer) -> None:
    plan = p.entry.lowered.plan
    group, groups = f"threadIdx.x / {plan.threads}", str(plan.packed_blocks)
    if plan.max_spread > 1:  # in a cluster, the groups are ranks of one logical block
        group, groups = f"{_IS_SPREAD} ? 0 : {group}", f"{_IS_SPREAD} ? 1 : {groups}"
    for result, expression in zip(op.results, (group, groups), strict=True):
        p.bind_scalar(result, expression)


@lower.register
def _cluster_rank(op: cuda_ops.ClusterRank, p: Printer) -> None:
    plan, rank, ranks = p.entry.lowered.plan, "rank_in_cluster()", "blocks_in_cluster()"
    if plan.packed_blocks > 1:
        rank = f"{_IS_SPREAD} ? {rank} * {plan.packed_blocks} + threadIdx.x / {plan.threads} : 0"
        ranks = f"{_IS_SPREAD} ? {ranks} * {plan.packed_blocks} : 1"
    for result, expression in zip(op.results, (rank, ranks), strict=True):
        p.bind_scalar(result, expression)


def _place(p: Printer, axis: int) -> tuple[str, str]:
    """A block's index along an axis, and the extent. A cluster that a logical block is spread over counts as one."""
    if axis == 0 and p.entry.lowered.plan.max_spread > 1:
        return "cluster_index()", "cluster_count()"
    return f"blockIdx.{'xyz'[axis]}", f"gridDim.{'xyz'[axis]}"


@lower.register
def _all_reduce(op: cuda_ops.AllReduce, p: Printer) -> None:
    """Combines a thread block's groups of lanes, and then the thread blocks, in one order for all ranks."""
    ((exchange, span),), layout, dtype = p.memory.exchanges[op], p.layouts[op.result], op.result.dtype
    assert not exchange.rounds  # spreading declines a total that would need several
    code, plan, size = p.code, p.entry.lowered.plan, dtype.size_bytes
    own = InShared(address_of(span), exchange_offsets(layout, layout, size), dtype)
    run = contiguous_run(own.offsets, layout.registers, size, VECTOR_BYTES)
    join, other = ops.Elementwise(op.fn, (op.source, op.source)), code.name("other")
    p[op.result] = total = p.copy(op.result.name, dtype, p[op.source], layout)

    def join_part(read: ptx.Function, address: Callable[[str], str]) -> None:
        part = p.declare("part", dtype, layout, run)
        with p.each(layout, run) as index:
            p.call(read, f"&{part.at(index)}", address(own.at(index)))
        with p.each(layout) as index:
            joined = scalars.elementwise(join, [total.at(index), part.at(index)])
            code.line(f"{total.at(index)} = {other} ? ({joined}) : {part.at(index)};")

    with code.block(f"if ({p.scalar(op.ranks)} > 1)"):
        if plan.packed_blocks > 1:
            write_shared(p, own, total, layout, Index())
            code.line("__syncthreads();")
            distance = f"({other} - threadIdx.x / {plan.threads}) * {p.entry.lowered.group_bytes}"
            with code.block(f"for (u32 {other} = 0; {other} < {plan.packed_blocks}; {other}++)"):
                join_part(ptx.move_shared(size << len(run), size, stores=False), lambda at: f"{at} + {distance}")
            code.line("__syncthreads();")
        write_shared(p, own, total, layout, Index())
        code.line("sync_cluster();")
        each_block = f"UNROLL for (int {other} = 0; {other} < {plan.max_spread}; {other}++)"
        with code.block(each_block), code.when([f"{other} < blocks_in_cluster()"]):
            join_part(ptx.load_from_cluster(size << len(run), size), lambda at: f"address_in_rank({at}, {other})")
        code.line("sync_cluster();  // no rank may leave while another reads its part")
    with code.block("else"):
        p.barrier()  # like every exchange, this one orders what is before it
