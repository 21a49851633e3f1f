"""The rules of this back end's own ops, and of their order. A failure is always a fault of the compiler."""

from __future__ import annotations

from collections import Counter

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.cuda_ops import ADDRESS
from cutile.backends.cuda.structure import within
from cutile.base.dtypes import int32, uint32
from cutile.base.errors import TileInternalError
from cutile.ir import Block, ControlFlow, Kernel, TileType, Value
from cutile.ir.printer import format_op
from cutile.ir.rewriting import all_blocks, control_flow_edges
from cutile.ir.verifier import require, result_types


@result_types.register
def _place(op: cuda_ops.HardwareBlock | cuda_ops.LaneGroup | cuda_ops.ClusterRank) -> list[TileType]:
    return [TileType(int32)] * 2


@result_types.register
def _all_reduce(op: cuda_ops.AllReduce) -> list[TileType]:
    require(op.ranks.type == TileType(int32), "the ranks are counted by an int32")
    return [op.source.type]


@result_types.register
def _block_part(op: cuda_ops.BlockPart) -> list[TileType]:
    return [TileType(int32)]


@result_types.register
def _convert_layout(op: cuda_ops.ConvertLayout) -> list[TileType]:
    return [op.source.type]


@result_types.register
def _repack(op: cuda_ops.Repack) -> list[TileType]:
    source, dtype = op.source, op.result.dtype
    require(uint32 in (source.dtype, dtype) and source.shape, "one side is a tile of words")
    return [TileType(dtype, (*source.shape[:-1], source.shape[-1] * source.dtype.bitwidth // dtype.bitwidth))]


@result_types.register
def _write_shared(op: cuda_ops.WriteShared) -> list[TileType]:
    require(op.layout.size_bytes == op.source.type.size * op.source.dtype.size_bytes, "the layout is the tile's")
    return [ADDRESS]


@result_types.register
def _read_shared(op: cuda_ops.ReadShared) -> list[TileType]:
    require(isinstance(op.buffer.producer, cuda_ops.RingWait), "it reads a ring's stage")
    require(op.layout.size_bytes == op.result.type.size * op.result.dtype.size_bytes, "the layout is the tile's")
    return [op.result.type]


@result_types.register
def _free_shared(op: cuda_ops.FreeShared) -> list[TileType]:
    require(isinstance(op.buffer.producer, cuda_ops.WriteShared), "it frees what was written")
    return []


@result_types.register
def _fill_from(op: cuda_ops.FillFrom) -> list[TileType]:
    require(op.layout.size_bytes == op.source.type.size * op.dtype.size_bytes, "the layout is the tile's")
    return []


@result_types.register
def _ring_wait(op: cuda_ops.RingWait) -> list[TileType]:
    return [ADDRESS]


@result_types.register
def _product(op: cuda_ops.Product) -> list[TileType]:
    owners = cuda_ops.RingWait | cuda_ops.WriteShared
    require(all(isinstance(buffer.producer, owners) for buffer in op.buffers), "the operands are in shared memory")
    if op.a_layout is None:
        require((op.a.dtype, op.a.type.size - 1) == (uint32, op.form.a_words.extent), "the first operand is words")
    require(op.acc.type == op.form.acc, "the accumulator is the form's")
    return [op.acc.type]


@result_types.register
def _wgmma_wait(op: cuda_ops.WgmmaWait) -> list[TileType]:
    return [accumulator.type for accumulator in op.accumulators]


def verify_schedule(kernel: Kernel) -> None:
    """Checks what holds once the waits are placed: nothing touches a running product or a stage that is given back."""
    _verify_products_in_flight(kernel.body)
    for block in all_blocks(kernel.body):
        _verify_buffers(block)
    waits = Counter(op.ring for op in kernel.body.walk() if isinstance(op, cuda_ops.RingWait))
    releases = Counter(op.ring for op in kernel.body.walk() if isinstance(op, cuda_ops.RingRelease))
    for ring in waits - releases:
        raise TileInternalError(f"Invalid schedule: a stage of {ring.name} is never released", kernel.location)


def _verify_products_in_flight(body: Block) -> None:
    in_flight = {value for op in body.walk() for value in op.results if cuda_ops.is_in_flight(value)}
    edges = [edge for op in body.walk() for edge in control_flow_edges(op)]
    while reached := {target for source, target in edges if source in in_flight} - in_flight:
        in_flight |= reached
    for op in body.walk():
        chained = [op.acc] if isinstance(op, cuda_ops.Product) and op.form.is_asynchronous else []
        touched = in_flight.intersection(op.operands()).difference(chained)
        if touched and not isinstance(op, ControlFlow | cuda_ops.WgmmaWait):
            raise TileInternalError(f"Invalid schedule: a product in flight is used by\n{format_op(op)}", op.location)


def _verify_buffers(block: Block) -> None:
    stages: dict[cuda_ops.Ring, Value] = {}
    gone: set[Value] = set()
    for op in block.ops:
        if gone and any(gone.intersection(inner.operands()) for inner in within(op)):
            raise TileInternalError(f"Invalid schedule: a released buffer is used by\n{format_op(op)}", op.location)
        match op:
            case cuda_ops.RingWait():
                stages[op.ring] = op.result
            case cuda_ops.RingRelease(age=0) if op.ring in stages:
                gone.add(stages[op.ring])
            case cuda_ops.FreeShared():
                gone.add(op.buffer)
