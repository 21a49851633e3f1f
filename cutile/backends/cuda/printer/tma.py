"""Copies by the Tensor Memory Accelerator."""

from __future__ import annotations

from cutile.analysis.flat_bits import Bits, axis_bits, numbering
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.layouts.bits import Index
from cutile.backends.cuda.layouts.registers import THREAD, WARP, WARP_THREADS
from cutile.backends.cuda.printer import ptx
from cutile.backends.cuda.printer.code import address_of
from cutile.backends.cuda.printer.printer import Printer
from cutile.backends.cuda.printer.shared_access import InShared, write_shared
from cutile.backends.cuda.tensor_maps import STAGING_BYTES_PER_WARP, STORE_BOX_BYTES, Boxes, WarpStore
from cutile.ir import ops
from cutile.ir.ops import tile_of

FIRST_LANE = f"{THREAD} % {WARP_THREADS} == 0"


def fill_by_tma(op: cuda_ops.LoadFill, p: Printer, ring: str) -> None:
    boxes, layout = op.boxes, op.layout
    assert boxes
    outside = tuple(bit for bit in layout.bits_by_offset if bit not in boxes.bits)
    corner, handshake = _Corner(op, p, boxes), p.entry.lowered.handshakes[op.ring]

    def copy(kind: str, bits: Bits, start: Index) -> None:
        with p.code.loop(bits) as step:
            address = InShared(f"{ring}.buffer()", layout.plain, op.dtype).at(start ^ step)
            arguments = p.entry.tensor_map(boxes.recipe), address, f"{ring}.full()"
            p.call(ptx.copy_box(len(boxes.recipe.box), kind), *arguments, *corner.of_box(start ^ step))

    with p.code.when([f"{WARP} == 0", "is_elected()"] if p.layouts.threads > 1 else []):
        p.code.line(f"{ring}.wait_empty();")
        if handshake.read_by_threads and not handshake.is_multicast:
            p.code.line("fence_async_proxy();")  # one fence here is far cheaper than one in every reader
        p.code.line(f"mbarrier_arrive_expecting({ring}.full(), {layout.size_bytes});")
        if op.same_in_peer is None:
            copy("load", outside, Index())
            return
        with p.code.block(f"if ({p.scalar(op.same_in_peer)})"):
            copy("multicast", outside[:-1], Index.of("rank_in_pair()", outside[-1:]))
        with p.code.block("else"):
            copy("load", outside, Index())


def store_by_warps(op: ops.Store, p: Printer, store: WarpStore) -> None:
    """Each warp fills one of its two buffers while the other drains. Lanes that have stored nothing pass the waits."""
    layout, boxes = p.layouts.of_access[op], store.boxes
    outside = [bit for bit in layout.registers if bit not in boxes.bits]
    covered, start, corner = outside, 0, _Corner(op, p, boxes)
    if isinstance(op, cuda_ops.DeferredStore):
        covered, start = outside[: len(outside) + 1 - op.parts], op.part and outside[-1]
    # The last store may have been to the same tile.
    p.code.line("tma_wait_for_reads<0>();" if start else "tma_wait_for_writes();")
    if store.waits_for_other_warps:
        p.barrier()
    with p.code.loop(covered) as counted:
        step, turn = counted ^ start, counted.map(numbering(outside[:1], STORE_BOX_BYTES))
        place = f"{address_of(p.memory.store_staging)} + {WARP} * {STAGING_BYTES_PER_WARP} + {turn}"
        buffer = p.code.constant("u32", "staging", place)
        p.code.line("tma_wait_for_reads<1>();")
        p.code.line("__syncwarp();")
        staging = InShared(buffer, store.staging.offsets, op.value.dtype)
        write_shared(p, staging, p[op.value], layout.without(outside), step)
        p.code.line("fence_async_proxy();")
        p.code.line("__syncwarp();")
        with p.code.when([FIRST_LANE]):
            coordinates = corner.of_box(Index.of(WARP, layout.warps) ^ step)
            p.call(ptx.copy_box(len(coordinates), "store"), p.entry.tensor_map(boxes.recipe), buffer, *coordinates)
            p.code.line("tma_commit_stores();")


class _Corner:
    """Where an access's tile starts in its tensor map."""

    def __init__(self, op: ops.TileAccess, p: Printer, boxes: Boxes) -> None:
        self._shape, self._axes = tile_of(op).shape, boxes.axes
        find = "signed_tile_start" if op.may_start_outside else "tile_start"
        self._starts = {a: f"{find}({p.scalar(op.index[a])}, {op.steps[a]}, {self._shape[a]})" for a in boxes.axes}
        self._window: list[str] = []
        if boxes.window:
            base, size = list(p.entry.parameters.values())[boxes.recipe.address.position], op.array.dtype.size_bytes
            window = p.code.name("window")
            p.code.line(f"Window {window}{{i64({p.scalar(op.array.pointer)} - {base})}};")
            for axis in (*boxes.window.folded, *boxes.window.clipped):
                start = f"i64({p.scalar(op.index[axis])}) * {op.steps[axis]}"
                array_axis = f"{p.scalar(op.array.shape[axis])}, i64({p.scalar(op.array.strides[axis])}) * {size}"
                clip = f"{window}.clip({start}, {self._shape[axis]}, {array_axis})"
                self._starts[axis] = p.code.constant("i32", "skipped", clip)
            self._window = [f"{window}.fine()", f"{window}.coarse()"]

    def of_box(self, first: Index) -> list[str]:
        """The coordinates of the box that begins at an element of the tile."""
        offsets = {axis: first.map(numbering(axis_bits(self._shape, axis))) for axis in self._axes}
        own = (f"{self._starts[axis]} + {offset}" if offset else self._starts[axis] for axis, offset in offsets.items())
        return [*own, *self._window]
