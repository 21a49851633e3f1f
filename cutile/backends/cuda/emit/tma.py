"""Copies by the Tensor Memory Accelerator."""

from __future__ import annotations

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.coalescing import tile_of
from cutile.backends.cuda.emit import ptx
from cutile.backends.cuda.emit.emitter import Emitter
from cutile.backends.cuda.emit.scratch import address_of
from cutile.backends.cuda.emit.shared_access import InShared, write_shared
from cutile.backends.cuda.layouts.bits import Bits, Index, axis_bits, numbering
from cutile.backends.cuda.layouts.registers import THREAD, WARP, WARP_THREADS
from cutile.backends.cuda.options import Decision
from cutile.backends.cuda.tensor_maps import STORE_BOX_BYTES, Boxes, WarpStore
from cutile.ir import ops

FIRST_LANE = f"{THREAD} % {WARP_THREADS} == 0"
STAGING_BYTES_PER_WARP = 2 * STORE_BOX_BYTES


def fill_by_tma(op: cuda_ops.LoadFill, e: Emitter, ring: str) -> None:
    boxes, layout = op.boxes, op.ring.layout
    assert boxes
    outside = tuple(bit for bit in layout.bits_by_offset if bit not in boxes.bits)

    def copy(kind: str, bits: Bits, start: Index) -> None:
        with e.code.loop(bits) as step:
            address = InShared(f"{ring}.buffer()", layout.plain, op.ring.dtype).at(start ^ step)
            arguments = e.entry.tensor_map(boxes.recipe), address, f"{ring}.full()"
            e.call(ptx.copy_box(len(boxes.axes), kind), *arguments, *_coordinates(op, e, boxes, start ^ step))

    with e.code.when([f"{THREAD} == 0"] if e.layouts.threads > 1 else []):
        e.code.line(f"{ring}.wait_empty();")
        e.code.line(f"mbarrier_arrive_expecting({ring}.full(), {layout.size_bytes});")
        if op.same_in_peer is None:
            copy("load", outside, Index())
            return
        with e.code.block(f"if ({e.scalar(op.same_in_peer)})"):
            copy("multicast", outside[:-1], Index.of("cluster_rank()", outside[-1:]))
        with e.code.block("else"):
            copy("load", outside, Index())


def store_by_warps(op: ops.Store, e: Emitter, store: WarpStore) -> None:
    """Each warp fills one of its two buffers while the other drains. Lanes that have stored nothing pass the waits."""
    layout, boxes = e.layouts.of_access[op], store.boxes
    outside = [bit for bit in layout.registers if bit not in boxes.bits]
    if isinstance(op, cuda_ops.DeferredStore):
        covered, start = outside[: len(outside) + 1 - op.parts], op.part and outside[-1]
        e.code.line("tma_wait_for_reads<0>();")
    else:
        covered, start = outside, 0
        e.code.line("tma_wait_for_writes();")  # the last store may have been to the same tile
    with e.code.loop(covered) as counted:
        step, turn = counted ^ start, counted.map(numbering(outside[:1], STORE_BOX_BYTES))
        place = f"{address_of(e.store_staging)} + {WARP} * {STAGING_BYTES_PER_WARP} + {turn}"
        buffer = e.code.constant("u32", "staging", place)
        e.code.line("tma_wait_for_reads<1>();")
        e.code.line("__syncwarp();")
        staging = InShared(buffer, store.staging.offsets, op.value.dtype)
        write_shared(e, staging, e[op.value], layout.without(outside), step)
        e.code.line("fence_async_proxy();")
        e.code.line("__syncwarp();")
        with e.code.when([FIRST_LANE]):
            coordinates = _coordinates(op, e, boxes, Index.of(WARP, layout.warps) ^ step)
            e.call(ptx.copy_box(len(boxes.axes), "store"), e.entry.tensor_map(boxes.recipe), buffer, *coordinates)
            e.code.line("tma_commit_stores();")
    e.plan.decisions.append(Decision(op.location, "store", "TMA"))


def _coordinates(op: ops.TileAccess, e: Emitter, boxes: Boxes, corner: Index) -> list[str]:
    shape = tile_of(op).shape
    find = "signed_tile_start" if op.may_start_outside else "tile_start"
    starts = (f"{find}({e.scalar(op.index[axis])}, {op.steps[axis]}, {shape[axis]})" for axis in boxes.axes)
    offsets = (corner.map(numbering(axis_bits(shape, axis))) for axis in boxes.axes)
    return [f"{start} + {offset}" if offset else start for start, offset in zip(starts, offsets, strict=True)]
