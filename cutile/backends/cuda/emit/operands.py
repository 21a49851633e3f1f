"""Lowerings of the ops that bring the operands of products to shared memory: rings, and staged buffers."""

from __future__ import annotations

import itertools

from cutile.backends.cuda import cuda_ops, scalars
from cutile.backends.cuda.cuda_ops import Copy
from cutile.backends.cuda.emit import ptx
from cutile.backends.cuda.emit.code import all_of
from cutile.backends.cuda.emit.emitter import Emitter, leads, lower
from cutile.backends.cuda.emit.hazards import SharedTouch
from cutile.backends.cuda.emit.held import Formula, Held
from cutile.backends.cuda.emit.memory import read_global
from cutile.backends.cuda.emit.places import places_of
from cutile.backends.cuda.emit.scratch import address_of
from cutile.backends.cuda.emit.shared_access import InShared, write_shared
from cutile.backends.cuda.emit.tma import FIRST_LANE, fill_by_tma
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.registers import THREAD, WARP_THREADS
from cutile.backends.cuda.products.operands import async_run
from cutile.base.dtypes import DType
from cutile.ir import Value

_REGISTERS_IN_FLIGHT = 32  # that a producer thread loads before it stores any


@lower.register
def _stage(op: cuda_ops.Stage, e: Emitter) -> None:
    e.buffers[op.result] = span = e.scratch.allocate(op.layout.size_bytes, op.layout.alignment_bytes)
    e.bind_scalar(op.result, address_of(span))
    e.hazards.before(SharedTouch(span, writes=True))
    tile = InShared(e.scalar(op.result), op.layout.offsets, op.source.dtype)
    write_shared(e, tile, e[op.source], e.layouts[op.source], Index())
    if op.for_wgmma:
        e.code.line("fence_async_proxy();")


def note_reads(e: Emitter, *operands: Value) -> None:
    e.hazards.before(*(SharedTouch(e.buffers[operand]) for operand in operands if operand in e.buffers))


@lower.register
def _discard(op: cuda_ops.Discard, e: Emitter) -> None:
    e.scratch.free(e.buffers[op.address])


@lower.register
def _acquire(op: cuda_ops.Acquire, e: Emitter) -> None:
    e.bind_scalar(op.result, f"{e.entry.rings[op.ring]}.acquire()")
    if op.ring.copy is Copy.ASYNC and op.ring.read_by_wgmma:
        e.code.line("fence_async_proxy();")  # the producer cannot, as it does not wait for its copies


@lower.register
def _release(op: cuda_ops.Release, e: Emitter) -> None:
    barrier, lane = f"{e.entry.rings[op.ring]}.empty({op.age})", f"{THREAD} % {WARP_THREADS}"
    if op.ring.is_released_by_each_thread:
        e.code.line(f"mbarrier_arrive({barrier});")
        return
    if op.ring.read_by_threads:
        if op.ring.copy is Copy.TMA:
            e.code.line("fence_async_proxy();")
        e.code.line("__syncwarp();")
    if op.peer_rank:
        rank = f"{lane} ? {e.scalar(op.peer_rank)} : cluster_rank()"
        e.code.line(f"if ({lane} < 2) mbarrier_arrive_in_block({barrier}, {rank});")
    else:
        e.code.line(f"if ({FIRST_LANE}) mbarrier_arrive({barrier});")


@lower.register
def _fill(op: cuda_ops.LoadFill | cuda_ops.GatherFill, e: Emitter) -> None:
    ring = e.entry.rings[op.ring]
    if op.ring.copy is Copy.TMA:
        assert isinstance(op, cuda_ops.LoadFill)
        fill_by_tma(op, e, ring)
    else:
        stage = InShared(f"{ring}.buffer()", op.ring.layout.offsets, op.ring.dtype)
        (_fill_asynchronously if op.ring.copy is Copy.ASYNC else _fill_through_registers)(op, e, ring, stage)
    e.code.line(f"{ring}.advance();")


def _fill_asynchronously(op: cuda_ops.LoadFill | cuda_ops.GatherFill, e: Emitter, ring: str, stage: InShared) -> None:
    places = places_of(op, e)
    layout = places.layout
    run = tuple(itertools.takewhile(layout.registers.__contains__, async_run(places.footprint, op.ring.layout)))
    copy = ptx.copy_async(stage.dtype.size_bytes << len(run))
    e.code.line(f"{ring}.wait_empty();")
    with e.code.when(leads(layout)), e.each(layout, run) as index:
        e.call(copy, stage.at(index), places.address(index), all_of(places.conditions(index)))
    e.code.line(f"mbarrier_arrive_after_copies({ring}.full());")


def _fill_through_registers(
    op: cuda_ops.LoadFill | cuda_ops.GatherFill, e: Emitter, ring: str, stage: InShared
) -> None:
    places = places_of(op, e)
    run = places.footprint.run_in(places.layout)
    register_bytes = min(op.result.dtype.size_bytes << len(run), 4)
    bits_in_flight = (_REGISTERS_IN_FLIGHT * register_bytes // op.result.dtype.size_bytes).bit_length() - 1
    # Neighbours in shared memory stay in one part, to be stored together.
    others = [bit for bit in op.ring.layout.bits_by_offset if bit in places.layout.registers and bit not in run]
    parts = others[bits_in_flight - len(run) :]
    part = places.layout.without(parts)
    e.code.line(f"{ring}.wait_empty();")
    # Rolled, the loop would subscript the registers of a gather's indices.
    with e.code.loop(parts, rolled=isinstance(op, cuda_ops.LoadFill)) as start:
        loaded = read_global(op, e, places, part, start)
        write_shared(e, stage, converted(loaded, op.result.dtype, stage.dtype), part, start)
    if op.ring.read_by_wgmma:
        e.code.line("fence_async_proxy();")
    e.code.line(f"mbarrier_arrive({ring}.full());")


def converted(held: Held, source: DType, target: DType) -> Held:
    return held if source is target else Formula(lambda i: f"({scalars.cast(source, target, None, held.at(i))})")
