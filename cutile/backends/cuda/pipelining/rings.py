"""Turns a load into a fill of a ring and a wait for it, and chooses how the producer copies the tile."""

from __future__ import annotations

from collections import defaultdict

from cutile.analysis.flat_bits import Bits, bits_of
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.coalescing import Footprint
from cutile.backends.cuda.cuda_ops import ADDRESS, Copy, Ring, RingWait, defined
from cutile.backends.cuda.decisions import Declined, Report
from cutile.backends.cuda.layouts.shared import SharedLayout
from cutile.backends.cuda.lookahead import Read
from cutile.backends.cuda.structure import Structure
from cutile.backends.cuda.target import Target
from cutile.backends.cuda.tensor_maps import Boxes, TensorMaps
from cutile.base import floats
from cutile.base.dtypes import DType, float32, tfloat32
from cutile.base.enums import PaddingMode
from cutile.ir import Kernel, Op, TileType, Value, ops

_MIN_ASYNC_COPY_BYTES = 4


class RingBuilder:
    """Queues its ops in `structure`, where the loads are."""

    def __init__(self, kernel: Kernel, structure: Structure, target: Target, report: Report) -> None:
        self._structure, self._target, self._report = structure, target, report
        self._maps = TensorMaps(kernel)
        self._arguments = {parameter.value: parameter.argument for parameter in kernel.parameters}
        self._loads_of: dict[Ring, list[Op]] = defaultdict(list)

    def footprint(self, load: Read) -> Footprint:
        return Footprint.of(load, self._maps.facts)

    def wait_for(self, load: Read, dtype: DType, layout: SharedLayout) -> RingWait:
        """The ring holds the load's tile cast to `dtype`."""
        copy, boxes, reason = self._choose_copy(load, dtype, layout)
        stage = max(layout.size_bytes, layout.alignment_bytes), layout.alignment_bytes, copy
        alike = (ring for ring in self._loads_of if (ring.stage_bytes, ring.alignment_bytes, ring.copy) == stage)
        ring = next((ring for ring in alike if all(self._take_turns(load, x) for x in self._loads_of[ring])), None)
        if ring is None:
            name = f"{self._arguments.get(load.array.pointer, 'operand')}_ring"
            ring = Ring(name, *stage, in_loop=bool(self._structure.loops_around(load)))
        self._loads_of[ring].append(load)
        kind = cuda_ops.LoadFill if isinstance(load, ops.Load) else cuda_ops.GatherFill
        fill = kind(**load.fields(), ring=ring, dtype=dtype, layout=layout, boxes=boxes)
        wait = defined(RingWait(ring), load.location, Value(ADDRESS, f"{load.result.name or 'operand'}_shared"))
        self._structure.insert_before(load, defined(fill, load.location, Value(load.result.type)))
        self._structure.insert_before(load, wait)
        self._report.add(load, "load", f"pipelined, {copy.value}", reason)
        return wait

    def _take_turns(self, first: Op, second: Op) -> bool:
        """Whether each load has a loop that the other is outside of. A loop gives back all its stages as it ends."""
        around_first, around_second = (set(self._structure.loops_around(load)) for load in (first, second))
        return bool(around_first - around_second) and bool(around_second - around_first)

    def _choose_copy(self, load: Read, dtype: DType, layout: SharedLayout) -> tuple[Copy, Boxes | None, str]:
        if not pads_with_zero(load):
            return Copy.THROUGH_REGISTERS, None, "its padding is not zero"
        loaded = load.result.dtype
        try:
            if not self._target.is_hopper:
                raise Declined("TMA is not in use")
            if loaded is not dtype and (loaded, dtype) != (float32, tfloat32):
                raise Declined(f"it is converted to {dtype}")
            return Copy.TMA, self._maps.array_of(load).boxes(layout, dtype), ""
        except Declined as declined:
            reason = str(declined)
        run = self.footprint(load).run_into(layout)
        copies_words = loaded is dtype and dtype.size_bytes << len(run) >= _MIN_ASYNC_COPY_BYTES
        return Copy.ASYNC if copies_words else Copy.THROUGH_REGISTERS, None, reason


def plain_layout(tile: TileType, columns: Bits) -> SharedLayout:
    """The layout for a tile that only threads read: as in global memory, and swizzled if it has rows enough."""
    rows = tuple(bit for bit in bits_of(tile.size - 1) if bit not in columns)
    if len(rows) >= 3 and columns:
        return SharedLayout.in_panels(columns, rows, (), tile.dtype.size_bytes)
    return SharedLayout.unswizzled((*columns, *rows), tile.dtype.size_bytes)


def pads_with_zero(load: Read) -> bool:
    if isinstance(load, ops.Load):
        return not load.check_bounds or load.padding in (PaddingMode.ZERO, PaddingMode.UNDETERMINED)
    padding = 0 if load.padding is None else ops.constant_of(load.padding)
    return (floats.to_bits(padding, load.array.dtype) if isinstance(padding, float) else padding) == 0
