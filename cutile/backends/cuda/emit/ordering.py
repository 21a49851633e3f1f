"""Orders an access against the block's other accesses, and against other blocks."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator

from cutile.backends.cuda.coalescing import tile_of
from cutile.backends.cuda.emit import ptx
from cutile.backends.cuda.emit.emitter import Emitter, leads, lower
from cutile.backends.cuda.emit.exchange import exchange
from cutile.backends.cuda.emit.hazards import IN_PROGRAM_ORDER, GlobalTouch
from cutile.backends.cuda.emit.held import Held
from cutile.backends.cuda.layouts.registers import Layout
from cutile.base.enums import MemoryOrder, MemoryScope
from cutile.ir import Effect, Value, ops


def scope_of(op: ops.Access) -> str:
    return {MemoryScope.BLOCK: "cta", MemoryScope.SYS: "sys"}.get(op.scope, "gpu")


@contextlib.contextmanager
def in_order(op: ops.Access, e: Emitter) -> Iterator[None]:
    """Around the relaxed instructions of an access. One fence on either side serves all its elements."""
    acquires = op.acquires and op.result in e.uses
    ordered, writes = op.order is not MemoryOrder.WEAK, Effect.WRITE in op.effect
    e.hazards.before(
        GlobalTouch(e.entry.aliasing.alias_sets(op), writes, _owner(op, e), ordered, acquires, op.releases)
    )
    if op.releases:
        _fence(op, e)
    yield
    if acquires:
        _fence(op, e)


def share_with_replicas(e: Emitter, value: Value, held: Held, layout: Layout) -> Held:
    """For what only the leaders have read."""
    return exchange(e, value.name, value.dtype, held, layout, layout) if layout.replicas else held


@lower.register
def _grid_dependency(op: ops.WaitForPreviousGrid | ops.LaunchNextGrid, e: Emitter) -> None:
    if e.plan.target.capability >= (9, 0):  # before that, kernels of one stream never overlap
        e.hazards.before(IN_PROGRAM_ORDER)
        e.code.line("launch_next_grid();" if isinstance(op, ops.LaunchNextGrid) else "wait_for_previous_grid();")


def _fence(op: ops.Access, e: Emitter) -> None:
    with e.code.when(leads(e.layouts.of_access[op])):
        e.call(ptx.fence(scope_of(op)))


def _owner(op: ops.Access, e: Emitter) -> Hashable:
    """Tiles that partition an argument give each of its elements to one thread, whatever their index."""
    layout, array = e.layouts.of_access[op], op.array
    if not isinstance(op, ops.TileAccess) or op.steps != tile_of(op).shape or not op.check_bounds:
        return None
    if (layout.replicas and Effect.READ in op.effect) or array.dtype.bitwidth < 8:
        return None
    if any(parameter.may_overlap_itself for parameter in e.entry.aliasing.origins(op)):
        return None
    place = [
        x if x in e.entry.parameters else ops.constant_of(x) for x in (array.pointer, *array.shape, *array.strides)
    ]
    return None if None in place else (*place, op.steps, layout)
