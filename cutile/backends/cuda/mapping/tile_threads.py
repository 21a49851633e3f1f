"""Chooses the threads of a logical block without products, and how many such blocks share a thread block.

Memory is busy when each SM has some 32 KB of loads in flight. So a thread takes enough elements to load 32 bytes in
whole vectors, and fewer where its registers or its arithmetic would be the limit. The grid has no say, since the number
of threads shapes the order of a floating-point sum.
"""

from __future__ import annotations

from collections.abc import Hashable

from cutile.analysis.facts import Facts
from cutile.backends.cuda.assignment.rematerialization import find_rematerialized
from cutile.backends.cuda.coalescing import SECTOR_BYTES, Footprint, footprints_of
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.layouts.registers import WARP_THREADS
from cutile.backends.cuda.loops import constant_trips, outermost_loops
from cutile.backends.cuda.mapping.packing import PACKED_THREADS, require_packable
from cutile.backends.cuda.mapping.row_order import axis_along_rows, step_between_blocks
from cutile.backends.cuda.register_pressure import peak_registers
from cutile.backends.cuda.structure import largest_tile
from cutile.backends.cuda.target import MAX_BLOCK_THREADS, REGISTERS_PER_SM, Target
from cutile.ir import Effect, Fn, Kernel, LoopLike, Op, Pointwise, Value, ops
from cutile.ir.rewriting import all_blocks

LOADED_BYTES = 32  # by each thread, before it waits
_SMALL_GRID_BYTES = 16 * 1024  # by a thread block that is alone on its SM
_MIN_ELEMS, _MAX_ELEMS = 4, 16  # of each thread, in a tile that leaves a choice
_MAX_LARGE_TILE_ELEMS = 32
_MAX_STRIDED_ELEMS = 64
_MAX_OPERATIONS = 1024  # that one thread does in turn; a small grid waits for all of them
_MAX_ITERATION_OPERATIONS = 192  # likewise in each iteration of a long loop
_LARGE_TILE_THREADS = 256
_COMFORTABLE_REGISTERS = 128  # with which two blocks of 256 threads share an SM
_MAX_HELD_BYTES = 256  # of each thread's loads
_SHORT_LOOP_TRIPS = 4
_MANY_PIECES = 16
_NEAR_TAPS = -2, -1, 1, 2
_EXCHANGE_COST = 4  # in instructions
_WASTEFUL = 1.25  # times the instructions that half as many threads would run
_MAX_PACKED_ELEMS = 8192  # which bounds the shared memory of all groups


def choose_tile_threads(kernel: Kernel, size: int) -> int:
    """The threads for a kernel whose largest tile has this `size`."""
    footprints = footprints_of(kernel.body, Facts(kernel))
    threads = max(size // _elements_each(kernel, size, footprints), 1)
    if threads > _LARGE_TILE_THREADS:
        threads = min(max(size // _MAX_LARGE_TILE_ELEMS, _LARGE_TILE_THREADS), MAX_BLOCK_THREADS)
    threads = _with_room_for_loads(kernel, size, threads, footprints)
    threads = _without_idle_threads(kernel, size, _with_room_for_registers(kernel, size, threads))
    threads = max(threads, *map(_lanes_for_a_sector, footprints.values()), 1)
    first_axis = axis_along_rows(footprints)
    for op, footprint in footprints.items():
        lanes = _lanes_beside_neighbours(op, footprint, first_axis)
        if lanes and footprint.size == size <= _MAX_STRIDED_ELEMS * WARP_THREADS // 2:
            threads = min(threads, max(lanes, size // _MAX_STRIDED_ELEMS))
    return threads


def choose_packing(kernel: Kernel, threads: int, report: Report) -> tuple[int, int]:
    """Gives the threads of a logical block, at least a warp if it runs alone, and the blocks that run together."""
    if threads > WARP_THREADS:
        return threads, 1
    try:
        require_packable(kernel)
    except Declined as declined:
        report.add(kernel, "blocks", "not packed", declined)
        return WARP_THREADS, 1
    size, _ = largest_tile(kernel.body)
    blocks = max(min(PACKED_THREADS // threads, _MAX_PACKED_ELEMS // size), WARP_THREADS // threads)
    if blocks > 1:
        report.add(
            kernel, "blocks", f"packed {blocks} to a thread block, with {threads} thread{'s' * (threads > 1)} each"
        )
    return threads, blocks


def small_grid_bytes(block_threads: int) -> int:
    """What each thread should load at once if its thread block has an SM to itself. As much again is loaded ahead."""
    return min(max(_SMALL_GRID_BYTES // block_threads, 2 * LOADED_BYTES), 4 * LOADED_BYTES)


def exchange_bytes(threads: int, target: Target) -> int:
    """A transposed tile passes through shared memory fast only if it all fits. Few such large blocks share an SM."""
    return min(max(threads, _LARGE_TILE_THREADS) * _MAX_LARGE_TILE_ELEMS * 4, 1 << target.shared_bytes.bit_length() - 1)


def _elements_each(kernel: Kernel, size: int, footprints: dict[ops.Access, Footprint]) -> int:
    whole = [footprint for footprint in footprints.values() if footprint.size == size]
    vector = max((1 << len(footprint.vector) for footprint in whole), default=1)
    cached = _same_in_every_block(kernel)
    loads = {_stencil_of(op): each for op, each in footprints.items() if Effect.READ in op.effect and op not in cached}
    loaded_bytes = sum(footprint.distinct_bytes for footprint in loads.values())
    operations = sum(op.result.type.size for op in kernel.body.walk() if isinstance(op, Pointwise))
    elements = max(vector, _MIN_ELEMS)
    if size < WARP_THREADS * _MAX_ELEMS and any(map(_is_long_loop, kernel.body.walk())):
        while elements > 1 and operations * elements > _MAX_ITERATION_OPERATIONS * size:
            elements //= 2
        return max(elements, min(size // WARP_THREADS, _MIN_ELEMS))
    if _reads_an_array_in_two_loops(kernel):
        return elements  # with more threads each, fewer blocks run at once, and the L2 cache keeps their rows
    while (
        elements < max(_MAX_ELEMS, 2 * vector)
        and loaded_bytes * elements < LOADED_BYTES * size
        and operations * 2 * elements <= _MAX_OPERATIONS * size
    ):
        elements *= 2
    return elements


def _stencil_of(load: ops.Access) -> Hashable:
    """A key that a stencil's taps share. They read the same cache lines, and keep memory no busier than one would."""

    def unshifted(index: Value) -> Value:
        match (index := ops.unviewed(index)).producer:
            case ops.Elementwise(Fn.ADD | Fn.SUB, (source, shift)) if ops.constant_of(shift) in _NEAR_TAPS:
                return unshifted(source)
        return index

    return (load.array.pointer, *map(unshifted, load.indices)) if isinstance(load, ops.Gather) else load


def _same_in_every_block(kernel: Kernel) -> set[Op]:
    """Such loads, as of weights, hit the cache, and so do nothing to keep memory busy."""
    same, values = set(), {parameter.value for parameter in kernel.parameters}
    for op in kernel.body.walk():
        if values.issuperset(op.operands()) and not op.blocks and not isinstance(op, ops.BlockIndex):
            same.add(op)
            values.update(op.results)
    return same


def _reads_an_array_in_two_loops(kernel: Kernel) -> bool:
    arrays = [
        {op.array.pointer for op in loop.blocks[0].walk() if isinstance(op, ops.Load | ops.Gather)}
        for loop in outermost_loops(kernel.body)
    ]
    return sum(map(len, arrays)) > len(set().union(*arrays))


def _is_long_loop(op: Op) -> bool:
    trips = constant_trips(op) if isinstance(op, ops.For) else None
    return isinstance(op, LoopLike) and (trips is None or trips > _SHORT_LOOP_TRIPS)


def _with_room_for_loads(kernel: Kernel, size: int, threads: int, footprints: dict[ops.Access, Footprint]) -> int:
    """ptxas starts all the loads of a stretch of code at once, however soon each could have been used up."""
    stretches = [
        [footprints[op] for op in block.ops if isinstance(op, ops.Load | ops.Gather) and not footprints[op].repeated]
        for block in all_blocks(kernel.body)
    ]
    while threads < 2 * _LARGE_TILE_THREADS and size // threads >= _MAX_ELEMS:
        if all(sum(load.held_bytes(threads) for load in loads) <= _MAX_HELD_BYTES for loads in stretches):
            break
        threads *= 2
    return threads


def _with_room_for_registers(kernel: Kernel, size: int, threads: int) -> int:
    """More threads hold less each. But each needs its own scalars, so at the limit fewer threads hold more."""
    free = find_rematerialized(kernel.body)

    def registers(count: int) -> int:
        def of(value: Value) -> float:
            return 0 if value in free else max(value.type.size // count, 1) * value.dtype.size_bytes / 4

        return peak_registers(kernel.body, of)

    def fits(count: int) -> bool:
        return registers(count) * count <= REGISTERS_PER_SM

    while threads * _MIN_ELEMS < size and threads < MAX_BLOCK_THREADS and registers(threads) > _COMFORTABLE_REGISTERS:
        if fits(threads) and not fits(2 * threads):
            break
        threads *= 2
    return threads // 2 if threads == MAX_BLOCK_THREADS and not fits(threads) and fits(threads // 2) else threads


def _without_idle_threads(kernel: Kernel, size: int, threads: int) -> int:
    """A transform or a solver cuts its tile into many pieces. Threads beyond a piece's size only repeat the work."""
    work = [op for op in kernel.body.walk() if isinstance(op, Pointwise | ops.Extract)]
    if sum(isinstance(op, ops.Extract) for op in work) < _MANY_PIECES:
        return threads

    def instructions(count: int) -> int:
        return sum(
            max(op.result.type.size, count) * (_EXCHANGE_COST if isinstance(op, ops.Extract) else 1) for op in work
        )

    least = max(size // _MAX_LARGE_TILE_ELEMS, WARP_THREADS)
    while threads > least and instructions(threads) > _WASTEFUL * instructions(threads // 2):
        threads //= 2
    return threads


def _lanes_for_a_sector(footprint: Footprint) -> int:
    """The fewest lanes with which one instruction touches whole sectors.

    A tile of two sectors settles for half of one, since each lane also repeats all the block's scalar work.
    """
    is_tiny = footprint.size * footprint.element_bytes <= 2 * SECTOR_BYTES and not footprint.vector
    wanted_bytes = SECTOR_BYTES // 2 if is_tiny else SECTOR_BYTES
    run_bytes = min(footprint.contiguous_bytes, wanted_bytes)
    return run_bytes // footprint.vector_bytes


def _lanes_beside_neighbours(access: ops.Access, footprint: Footprint, grid_axis: int) -> int | None:
    """Where a block reads only a part of each sector and the next blocks read the rest, they should share a warp."""
    if footprint.contiguous_bytes >= SECTOR_BYTES or footprint.repeated:
        return None
    step_bytes = step_between_blocks(access, grid_axis) * footprint.element_bytes
    return 1 << (step_bytes * WARP_THREADS // SECTOR_BYTES - 1).bit_length() if 0 < step_bytes < SECTOR_BYTES else None
