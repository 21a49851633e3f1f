"""Places the barriers and fences that make the threads of a role act as one.

Assumes that shared memory is allocated. Guarantees that a barrier lies between any two conflicting accesses to shared
or global memory, on every path, apart from those within one exchange, which has barriers of its own. It walks the
body with the set of accesses since the last barrier, and puts a new one as late as it can.

Only the thread that holds a false element fails an assertion. So if one may guard an access, a barrier follows it.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass

from cutile.analysis.flat_bits import Bits, axis_bits, bits_of
from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.assertions import may_leave_arguments
from cutile.backends.cuda.cuda_ops import Barrier, Copy, ProxyFence, defined
from cutile.backends.cuda.memory.allocation import SharedMemory, overlap
from cutile.backends.cuda.role import Role
from cutile.backends.cuda.self_overlap import may_overlap_itself
from cutile.base.enums import MemoryOrder
from cutile.ir import Block, Effect, LoopLike, Op, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.ops import tile_of


@dataclass(frozen=True)
class _SharedTouch:
    span: range
    writes: bool = False


@dataclass(frozen=True)
class _GlobalTouch:
    alias_sets: frozenset[int] = frozenset()
    writes: bool = False
    owner: Hashable = None  # two touches with the same one reach each element from the same thread
    ordered: bool = False
    acquires: bool = False
    releases: bool = False


_Touch = _SharedTouch | _GlobalTouch
_IN_PROGRAM_ORDER = _GlobalTouch(ordered=True, acquires=True, releases=True)


def _conflict(earlier: _Touch, later: _Touch) -> bool:
    writes = earlier.writes or later.writes
    if isinstance(earlier, _SharedTouch) and isinstance(later, _SharedTouch):
        return writes and overlap(earlier.span, later.span)
    if isinstance(earlier, _GlobalTouch) and isinstance(later, _GlobalTouch):
        same_thread = earlier.owner is not None and earlier.owner == later.owner
        races = writes and not same_thread and not earlier.alias_sets.isdisjoint(later.alias_sets)
        return races or earlier.acquires or later.releases or (earlier.ordered and later.ordered)
    return False


@dataclass(frozen=True)
class _State:
    pending: frozenset[_Touch] = frozenset()  # since the last barrier
    open_loops: frozenset[Op] = frozenset()  # those whose iteration may not have met a barrier yet

    def __or__(self, other: _State) -> _State:
        return _State(self.pending | other.pending, self.open_loops | other.open_loops)

    def conflicts_with(self, touches: set[_Touch]) -> bool:
        return any(_conflict(earlier, later) for earlier in self.pending for later in touches)


def place_barriers(role: Role, memory: SharedMemory) -> None:
    _Placer(role, memory).visit(role.kernel.body, _State())


class _Placer:
    def __init__(self, role: Role, memory: SharedMemory) -> None:
        self._role, self._memory, self._aliasing = role, memory, Aliasing(role.kernel)
        self._parameters = {parameter.value for parameter in role.kernel.parameters}
        self._read_by_wgmma = role.read_by_wgmma
        self._assertions_guard = may_leave_arguments(role.kernel.body.walk(), role.kernel)
        self._exposed: dict[Op, set[_Touch]] = {}  # for each loop, what an iteration does before its first barrier

    def visit(self, block: Block, state: _State) -> _State:
        old_ops, block.ops = block.ops, []
        for op in old_ops:
            touches = self._touches(op)
            if state.conflicts_with(touches):
                block.ops.append(defined(Barrier(), op.location))
                state = _State()
            for loop in state.open_loops:
                self._exposed[loop] |= touches
            if not self._needs_proxy_fence(op):
                block.ops.append(op)
            elif block.ops and isinstance(block.ops[-1], ProxyFence):  # one serves both
                block.ops.insert(-1, op)
            else:
                block.ops += op, defined(ProxyFence(), op.location)
            state = self._after(op, state | _State(frozenset(touches)))
            if isinstance(op, ops.Assert) and self._assertions_guard:
                block.ops.append(defined(Barrier(), op.location))
                state = _State()
        return state

    def _after(self, op: Op, state: _State) -> _State:
        if isinstance(op, ops.If):
            return self.visit(op.then, state) | self.visit(op.otherwise, state)
        if isinstance(op, LoopLike):
            self._exposed[op] = set()
            end = self.visit(op.body, state | _State(open_loops=frozenset([op])))
            if end.conflicts_with(self._exposed[op]):
                op.body.ops.append(defined(Barrier(), op.location))
                return state
            return state | _State(end.pending)
        if exchanges := self._memory.exchanges.get(op):
            last, span = exchanges[-1]  # each round of several ends with a barrier
            ordered = [_IN_PROGRAM_ORDER] * isinstance(op, ops.Print)
            return _State(frozenset([*ordered, *[_SharedTouch(span)] * (not last.rounds)]))
        return state

    def _touches(self, op: Op) -> set[_Touch]:
        """What the op touches before any barrier of its own."""
        touches: set[_Touch] = {_SharedTouch(span, writes=True) for _, span in self._memory.exchanges.get(op, ())[:1]}
        staged = self._memory.buffers
        match op:
            case cuda_ops.WriteShared():
                touches.add(_SharedTouch(staged[op.result], writes=True))
            case cuda_ops.Product() | cuda_ops.WgmmaWait():
                touches.update(_SharedTouch(staged[buffer]) for buffer in op.buffers if buffer in staged)
            case ops.Print() | ops.WaitForPreviousGrid() | ops.LaunchNextGrid():
                touches.add(_IN_PROGRAM_ORDER)
            case ops.Access() if not isinstance(op, cuda_ops.Fetch | cuda_ops.Prefetch):
                sets, writes = self._aliasing.alias_sets(op), Effect.WRITE in op.effect
                ordered, acquires = op.order is not MemoryOrder.WEAK, self._role.accesses[op].acquires
                touches.add(_GlobalTouch(sets, writes, self._owner(op), ordered, acquires, op.releases))
        return touches

    def _needs_proxy_fence(self, op: Op) -> bool:
        """The producer cannot fence its `cp.async`, as it does not wait for them."""
        written_by_threads = isinstance(op, cuda_ops.WriteShared) or (
            isinstance(op, cuda_ops.RingWait) and op.ring.copy is Copy.ASYNC
        )
        return written_by_threads and op.result in self._read_by_wgmma

    def _owner(self, op: ops.Access) -> Hashable:
        """Tiles that partition an argument give each of its elements to one thread, whatever their index."""
        layout, array = self._role.layouts.of_access[op], op.array
        if self._role.accesses[op].warp_store:  # such stores wait for one another by themselves
            return "TMA"
        if not op.check_bounds or (runs := self._aligned_runs(op)) is None:
            return None
        if (layout.replicas and Effect.READ in op.effect) or array.dtype.bitwidth < 8:
            return None
        if may_overlap_itself(op, self._role.kernel, self._aliasing):
            return None
        place = [x if x in self._parameters else ops.constant_of(x) for x in array.values]
        return None if None in place else (*place, runs, layout, isinstance(op, cuda_ops.Rotated) and op.shift)

    def _aligned_runs(self, op: ops.Access) -> tuple[Bits, ...] | None:
        """For each axis of the array, the flat bits that are its index's lowest. None unless the rest are uniform."""
        tile = tile_of(op).type
        if isinstance(op, ops.TileAccess):
            runs = tuple(axis_bits(tile.shape, axis) for axis in range(len(tile.shape)))
            return runs if op.steps == tile.shape else None
        assert isinstance(op, ops.IndexedAccess)
        facts, bits = [self._role.facts[index] for index in op.indices], [*bits_of(tile.size - 1)]
        runs = tuple(fact.aligned_run() for fact in facts)
        is_tile = all(sorted((*run, *fact.constant_bits)) == bits for run, fact in zip(runs, facts, strict=True))
        return runs if is_tile and sorted(itertools.chain(*runs)) == bits and not isinstance(op, ops.Atomic) else None
