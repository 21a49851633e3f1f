"""Lowerings of the ops that fill, read and free shared memory: rings, and staged buffers."""

from __future__ import annotations

import itertools

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.cuda_ops import Copy
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.registers import THREAD, WARP_THREADS, Layout
from cutile.backends.cuda.layouts.shared import contiguous_run
from cutile.backends.cuda.printer import ptx
from cutile.backends.cuda.printer.addressing import addressing_of
from cutile.backends.cuda.printer.casts import converted
from cutile.backends.cuda.printer.code import address_of, all_of
from cutile.backends.cuda.printer.elements import Elements
from cutile.backends.cuda.printer.memory import read_global
from cutile.backends.cuda.printer.printer import Printer, is_leader, lower
from cutile.backends.cuda.printer.shared_access import InShared, read_shared, write_shared
from cutile.backends.cuda.printer.tma import FIRST_LANE, fill_by_tma
from cutile.base.dtypes import DType

_REGISTERS_IN_FLIGHT = 32  # that a producer thread loads before it stores any


@lower.register
def _write_shared(op: cuda_ops.WriteShared, p: Printer) -> None:
    p.bind_scalar(op.result, address_of(p.memory.buffers[op.result]))
    tile = InShared(p.scalar(op.result), op.layout.offsets, op.source.dtype)
    write_shared(p, tile, p[op.source], p.layouts[op.source], Index())


@lower.register
def _read_shared(op: cuda_ops.ReadShared, p: Printer) -> None:
    tile = InShared(p.scalar(op.buffer), op.layout.offsets, op.result.dtype)
    p[op.result] = read_shared(p, op.result.name, tile, p.layouts[op.result], Index())


@lower.register
def _free_shared(op: cuda_ops.FreeShared, p: Printer) -> None:
    """Prints nothing, since the end of a buffer's life matters only to allocation."""


@lower.register
def _proxy_fence(op: cuda_ops.ProxyFence, p: Printer) -> None:
    p.code.line("fence_async_proxy();")


@lower.register
def _ring_wait(op: cuda_ops.RingWait, p: Printer) -> None:
    p.bind_scalar(op.result, f"{p.entry.rings[op.ring]}.acquire()")


@lower.register
def _ring_release(op: cuda_ops.RingRelease, p: Printer) -> None:
    barrier, lane = f"{p.entry.rings[op.ring]}.to_release[{op.age}]", f"{THREAD} % {WARP_THREADS}"
    handshake = p.entry.lowered.handshakes[op.ring]
    if handshake.released_by_each_thread:
        p.code.line(f"mbarrier_arrive({barrier});")
        return
    if handshake.read_by_threads:
        if handshake.is_multicast:  # the peer's fence would not cover this block's memory
            p.code.line("fence_async_proxy();")
        p.code.line("__syncwarp();")
    if op.peer_rank:
        rank = f"{lane} ? {p.scalar(op.peer_rank)} : rank_in_pair()"
        p.code.line(f"if ({lane} < 2) mbarrier_arrive_in_block({barrier}, {rank});")
    else:
        p.code.line(f"if ({FIRST_LANE}) mbarrier_arrive({barrier});")


@lower.register
def _fill(op: cuda_ops.LoadFill | cuda_ops.GatherFill, p: Printer) -> None:
    ring = p.entry.rings[op.ring]
    if op.ring.copy is Copy.TMA:
        assert isinstance(op, cuda_ops.LoadFill)
        fill_by_tma(op, p, ring)
    else:
        stage = InShared(f"{ring}.buffer()", op.layout.offsets, op.dtype)
        (_fill_asynchronously if op.ring.copy is Copy.ASYNC else _fill_through_registers)(op, p, ring, stage)
    p.code.line(f"{ring}.advance();")


def _fill_asynchronously(op: cuda_ops.LoadFill | cuda_ops.GatherFill, p: Printer, ring: str, stage: InShared) -> None:
    addressing = addressing_of(op, p)
    layout = addressing.layout
    run = tuple(itertools.takewhile(layout.registers.__contains__, addressing.footprint.run_into(op.layout)))
    copy = ptx.copy_async(stage.dtype.size_bytes << len(run))
    p.code.line(f"{ring}.wait_empty();")
    with p.code.when(is_leader(layout)), p.each(layout, run) as index:
        p.call(copy, stage.at(index), addressing.address(index), all_of(addressing.conditions(index)))
    p.code.line(f"mbarrier_arrive_after_copies({ring}.full());")


def _fill_through_registers(
    op: cuda_ops.LoadFill | cuda_ops.GatherFill, p: Printer, ring: str, stage: InShared
) -> None:
    addressing = addressing_of(op, p)
    run = addressing.footprint.run_in(addressing.layout)
    register_bytes = min(op.result.dtype.size_bytes << len(run), 4)
    bits_in_flight = (_REGISTERS_IN_FLIGHT * register_bytes // op.result.dtype.size_bytes).bit_length() - 1
    # Neighbours in shared memory stay in one part, to be stored together.
    others = [bit for bit in op.layout.bits_by_offset if bit in addressing.layout.registers and bit not in run]
    parts = others[max(bits_in_flight - len(run), 0) :]
    part = addressing.layout.without(parts)
    p.code.line(f"{ring}.wait_empty();")
    p.code.rolled = False  # a part fits in registers, however large the tile
    # Rolled, the loop would subscript the registers of a gather's indices.
    with p.code.loop(parts, rolled=isinstance(op, cuda_ops.LoadFill)) as start:
        loaded = read_global(op, p, addressing, part, start)
        _write_converted(p, stage, loaded, op.result.dtype, part, start)
    _signal_written(op.ring, p)


@lower.register
def _fill_from(op: cuda_ops.FillFrom, p: Printer) -> None:
    ring = p.entry.rings[op.ring]
    stage = InShared(f"{ring}.buffer()", op.layout.offsets, op.dtype)
    p.code.line(f"{ring}.wait_empty();")
    _write_converted(p, stage, p[op.source], op.source.dtype, p.layouts[op.source], Index())
    _signal_written(op.ring, p)
    p.code.line(f"{ring}.advance();")


def _signal_written(ring: cuda_ops.Ring, p: Printer) -> None:
    if p.entry.lowered.handshakes[ring].read_by_wgmma:
        p.code.line("fence_async_proxy();")
    p.code.line(f"mbarrier_arrive({p.entry.rings[ring]}.full());")


def _write_converted(p: Printer, stage: InShared, loaded: Elements, dtype: DType, layout: Layout, at: Index) -> None:
    pair_bit = contiguous_run(stage.offsets, layout.registers, stage.dtype.size_bytes, 2 * stage.dtype.size_bytes)
    write_shared(p, stage, converted(p, loaded, dtype, stage.dtype, layout, sum(pair_bit)), layout, at)
