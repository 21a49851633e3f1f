"""Lowerings of the ops that tell where a block is in the grid, or that reach the other blocks of its cluster."""

from __future__ import annotations

from cutile.backends.cuda import cuda_ops, scalars
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES, contiguous_run, exchange_offsets
from cutile.backends.cuda.printer import ptx
from cutile.backends.cuda.printer.code import address_of
from cutile.backends.cuda.printer.printer import Printer, lower
from cutile.backends.cuda.printer.shared_access import InShared, write_shared
from cutile.ir import ops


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
    for result, builtin in zip(op.results, ("threadIdx.x", "blockDim.x"), strict=True):
        p.bind_scalar(result, f"{builtin} / {p.layouts.threads}")


@lower.register
def _cluster_rank(op: cuda_ops.ClusterRank, p: Printer) -> None:
    for result, builtin in zip(op.results, ("rank_in_cluster()", "blocks_in_cluster()"), strict=True):
        p.bind_scalar(result, builtin)


def _place(p: Printer, axis: int) -> tuple[str, str]:
    """A block's index along an axis, and the extent. A cluster that a logical block is spread over counts as one."""
    if axis == 0 and p.entry.lowered.plan.max_spread > 1:
        return "cluster_index()", "cluster_count()"
    return f"blockIdx.{'xyz'[axis]}", f"gridDim.{'xyz'[axis]}"


@lower.register
def _all_reduce(op: cuda_ops.AllReduce, p: Printer) -> None:
    """Every rank combines the parts in the same order, so all get the same bits."""
    ((_, span),), layout, dtype = p.memory.exchanges[op], p.layouts[op.result], op.result.dtype
    size, ranks = dtype.size_bytes, p.scalar(op.ranks)
    own = InShared(address_of(span), exchange_offsets(layout, layout, size), dtype)
    run = contiguous_run(own.offsets, layout.registers, size, VECTOR_BYTES)
    read = ptx.load_from_cluster(size << len(run), size)
    join = ops.Elementwise(op.fn, (op.source, op.source))
    p[op.result] = total = p.copy(op.result.name, dtype, p[op.source], layout)
    with p.code.block(f"if ({ranks} > 1)"):
        write_shared(p, own, total, layout, Index())
        p.code.line("sync_cluster();")
        rank = p.code.name("rank")
        each_rank = f"UNROLL for (int {rank} = 0; {rank} < {p.entry.lowered.plan.max_spread}; {rank}++)"
        with p.code.block(each_rank), p.code.when([f"{rank} < {ranks}"]):
            part = p.declare("part", dtype, layout, run)
            with p.each(layout, run) as index:
                p.call(read, f"&{part.at(index)}", f"address_in_rank({own.at(index)}, {rank})")
            with p.each(layout) as index:
                joined = scalars.elementwise(join, [total.at(index), part.at(index)])
                p.code.line(f"{total.at(index)} = {rank} ? ({joined}) : {part.at(index)};")
        p.code.line("sync_cluster();  // no rank may leave while another reads its part")
    with p.code.block("else"):
        p.barrier()  # like every exchange, this one orders what is before it
