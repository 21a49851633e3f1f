"""The fences that order an access against other blocks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from cutile.backends.cuda.printer import ptx
from cutile.backends.cuda.printer.printer import Printer, is_leader, lower
from cutile.base.enums import MemoryScope
from cutile.ir import ops


def scope_of(op: ops.Access) -> str:
    return {MemoryScope.BLOCK: "cta", MemoryScope.SYS: "sys"}.get(op.scope, "gpu")


@contextlib.contextmanager
def in_order(op: ops.Access, p: Printer) -> Iterator[None]:
    """Goes around the relaxed instructions of an access. One fence on either side serves all its elements."""
    if op.releases:
        _fence(op, p)
    yield
    if p.role.accesses[op].acquires:
        _fence(op, p)


@lower.register
def _grid_dependency(op: ops.WaitForPreviousGrid | ops.LaunchNextGrid, p: Printer) -> None:
    if p.target.capability >= (9, 0):  # before that, kernels of one stream never overlap
        p.code.line("launch_next_grid();" if isinstance(op, ops.LaunchNextGrid) else "wait_for_previous_grid();")


def _fence(op: ops.Access, p: Printer) -> None:
    with p.code.when(is_leader(p.layouts.of_access[op])):
        p.call(ptx.fence(scope_of(op)))
