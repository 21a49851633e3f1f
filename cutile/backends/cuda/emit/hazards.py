"""Places the barriers that make a block act as one thread.

Accesses are noted as they are emitted. One that conflicts with any since the last barrier gets a new barrier.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class SharedTouch:
    span: range  # of bytes
    writes: bool = False


@dataclass(frozen=True)
class GlobalTouch:
    alias_sets: frozenset[int] = frozenset()
    writes: bool = False
    owner: Hashable = None  # two touches with the same one reach each element from the same thread
    ordered: bool = False
    acquires: bool = False
    releases: bool = False


Touch = SharedTouch | GlobalTouch
IN_PROGRAM_ORDER = GlobalTouch(ordered=True, acquires=True, releases=True)


def overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def _conflict(earlier: Touch, later: Touch) -> bool:
    writes = earlier.writes or later.writes
    if isinstance(earlier, SharedTouch) and isinstance(later, SharedTouch):
        return writes and overlap(earlier.span, later.span)
    if isinstance(earlier, GlobalTouch) and isinstance(later, GlobalTouch):
        same_thread = earlier.owner is not None and earlier.owner == later.owner
        races = writes and not same_thread and not earlier.alias_sets.isdisjoint(later.alias_sets)
        return races or earlier.acquires or later.releases or (earlier.ordered and later.ordered)
    return False


@dataclass(frozen=True)
class _State:
    pending: frozenset[Touch] = frozenset()
    open_loops: frozenset[int] = frozenset()  # the depths of those whose iteration may not have met a barrier yet

    def __or__(self, other: _State) -> _State:
        return _State(self.pending | other.pending, self.open_loops | other.open_loops)


class Hazards:
    def __init__(self, emit_barrier: Callable[[], None]) -> None:
        self._emit_barrier = emit_barrier
        self._state = _State()
        self._exposed: list[set[Touch]] = []  # for each loop, what an iteration does before its first barrier

    @property
    def pending_spans(self) -> list[range]:
        return [touch.span for touch in self._state.pending if isinstance(touch, SharedTouch)]

    def before(self, *touches: Touch) -> None:
        """Takes all that the next piece of code touches. Must be called where all threads arrive."""
        if any(_conflict(earlier, touch) for earlier in self._state.pending for touch in touches):
            self._barrier()
        for depth in self._state.open_loops:
            self._exposed[depth].update(touches)
        self._state |= _State(frozenset(touches))

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        """Around a body that may run any number of times."""
        entry, depth = self._state, len(self._exposed)
        self._exposed.append(set())
        self._state |= _State(open_loops=frozenset([depth]))
        yield
        exposed = self._exposed.pop()
        if any(_conflict(earlier, later) for earlier in self._state.pending for later in exposed):
            self._barrier()
        self._state = entry | _State(self._state.pending)

    def alternatives(self, count: int) -> Iterator[int]:
        """Counts through branches of which one runs."""
        entry, merged = self._state, _State()
        for branch in range(count):
            self._state = entry
            yield branch
            merged |= self._state
        self._state = merged

    def _barrier(self) -> None:
        self._emit_barrier()
        self._state = _State()
