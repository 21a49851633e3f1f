"""Gives every buffer its bytes of shared memory, and every ring its number of stages.

Buffers whose live ranges do not meet share bytes. The rings get what is left. It never fails: the planner compares
the total with what the GPU has.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.cuda_ops import Ring
from cutile.backends.cuda.layouts.registers import WARP_THREADS
from cutile.backends.cuda.layouts.shared import VECTOR_BYTES
from cutile.backends.cuda.memory.exchanges import Exchange, exchanges_of
from cutile.backends.cuda.plan import Plan
from cutile.backends.cuda.role import Role
from cutile.backends.cuda.tensor_maps import STAGING_BYTES_PER_WARP
from cutile.ir import Op, Value

_MBARRIER_BYTES = 8
_SMALL_BYTES = 2048
_PRODUCER_SCRATCH_BYTES = 2048


@dataclass(frozen=True)
class RingMemory:
    stages: int
    buffers: range
    mbarriers: range


@dataclass(frozen=True)
class SharedMemory:
    """Spans are of bytes from the start of the block's shared memory."""

    size_bytes: int
    shortfall_bytes: int  # that would give every ring in a loop a second stage
    rings: Mapping[Ring, RingMemory]
    buffers: Mapping[Value, range]  # by the result of a `WriteShared`
    exchanges: Mapping[Op, Sequence[tuple[Exchange, range]]]
    store_staging: range


def allocate_shared_memory(consumers: Role, producers: Sequence[Role], plan: Plan) -> SharedMemory:
    """The consumers' buffers come first, then the rings, then their barriers and the producers' buffers."""
    allocator = _Allocator()
    stores_by_tma = any(access.warp_store for access in consumers.accesses.values())
    staging = allocator.take(plan.threads // WARP_THREADS * STAGING_BYTES_PER_WARP * stores_by_tma)
    allocator.serve(consumers, plan.scratch_bytes, separates=plan.separate_exchanges)

    rings, shortfall_bytes = {}, 0
    if producers:
        trial = _Allocator()
        trial.serve_apart(producers)
        by_alignment = sorted(consumers.rings, key=lambda ring: -ring.alignment_bytes)
        start = _aligned(allocator.end, max((ring.alignment_bytes for ring in by_alignment), default=1))
        stages, shortfall_bytes = _count_stages(consumers, plan.shared_bytes - start - trial.end, plan)
        buffers = {
            ring: allocator.append(stages[ring] * ring.stage_bytes, ring.alignment_bytes) for ring in by_alignment
        }
        for ring in consumers.rings:
            rings[ring] = RingMemory(stages[ring], buffers[ring], allocator.append(2 * stages[ring] * _MBARRIER_BYTES))
        allocator.serve_apart(producers)
    return SharedMemory(allocator.end, shortfall_bytes, rings, allocator.buffers, allocator.exchanges, staging)


def _count_stages(consumers: Role, room_bytes: int, plan: Plan) -> tuple[Mapping[Ring, int], int]:
    """Deepens the rings in loops together. What remains doubles the others, and then deepens the smallest."""
    stages = Counter(consumers.rings)
    for op in consumers.kernel.body.walk():
        if isinstance(op, cuda_ops.RingWait) and op.outlives_iteration:
            stages[op.ring] = 2

    def cost(rings: Iterable[Ring]) -> int:
        return sum(ring.stage_bytes + 2 * _MBARRIER_BYTES for ring in rings)

    def deepen(rings: list[Ring], depth: int) -> None:
        shallow = [ring for ring in rings if stages[ring] == depth - 1]
        if cost([*stages.elements(), *shallow]) <= room_bytes:
            stages.update(shallow)

    looping = sorted((ring for ring in stages if ring.in_loop), key=lambda ring: ring.stage_bytes)
    depths = range(2, plan.stages + 1)
    for depth in depths:
        if all(stages[ring] >= depth - 1 for ring in looping):
            deepen(looping, depth)
    single = [ring for ring in looping if stages[ring] < min(plan.stages, 2)]
    shortfall_bytes = max(cost([*stages.elements(), *single]) - room_bytes, 0)
    deepen([ring for ring in stages if not ring.in_loop], 2)
    for depth in depths:
        for ring in looping:
            deepen([ring], depth)
    return stages, shortfall_bytes


class _Allocator:
    """A first-fit allocator of shared memory."""

    def __init__(self) -> None:
        self.end = 0
        self.buffers: dict[Value, range] = {}
        self.exchanges: dict[Op, list[tuple[Exchange, range]]] = {}
        self._live: list[range] = []

    def serve(self, role: Role, scratch_bytes: int, *, separates: bool = True) -> None:
        """If it `separates`, a small exchange avoids the bytes of the last two, whose reuse would take a barrier."""
        recent: list[range] = []
        for op in role.kernel.body.walk():
            if isinstance(op, cuda_ops.WriteShared):
                self.buffers[op.result] = self.take(op.layout.size_bytes, op.layout.alignment_bytes)
            elif isinstance(op, cuda_ops.FreeShared):
                self._live.remove(self.buffers[op.buffer])
            elif exchanges := exchanges_of(op, role.layouts, scratch_bytes):
                is_small = sum(exchange.size_bytes for exchange in exchanges) <= _SMALL_BYTES
                avoided = recent if separates and is_small else []
                spans = [self.take(exchange.size_bytes, avoided=avoided) for exchange in exchanges]
                self.exchanges[op] = list(zip(exchanges, spans, strict=True))
                del self._live[-len(spans) :]
                recent = [*recent, spans[-1]][-2:]

    def serve_apart(self, producers: Sequence[Role]) -> None:
        """Roles run side by side, so they share no bytes."""
        for role in producers:
            self._live = [range(self.end)]
            self.serve(role, _PRODUCER_SCRATCH_BYTES)

    def take(self, size_bytes: int, alignment_bytes: int = VECTOR_BYTES, avoided: Sequence[range] = ()) -> range:
        taken = [*self._live, *avoided]
        starts = (_aligned(edge, alignment_bytes) for edge in sorted({0, *(span.stop for span in taken)}))
        spans = (range(start, start + size_bytes) for start in starts)
        span = next(span for span in spans if not any(overlap(span, other) for other in taken))
        self._live.append(span)
        self.end = max(self.end, span.stop)
        return span

    def append(self, size_bytes: int, alignment_bytes: int = VECTOR_BYTES) -> range:
        """Takes bytes after all that were ever taken, which are closed to later buffers."""
        self._live = [range(self.end)]
        return self.take(size_bytes, alignment_bytes)


def overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def _aligned(offset: int, alignment_bytes: int) -> int:
    return offset + -offset % alignment_bytes
