"""Which accesses may be repeated, or moved past others, by the passes that reshape loops."""

from __future__ import annotations

from cutile.backends.cuda.structure import within
from cutile.backends.cuda.synchronization import waits_for_others
from cutile.base.enums import MemoryOrder
from cutile.ir import Effect, Kernel, Op, ops
from cutile.ir.aliasing import Aliasing


class Reordering:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.aliasing = kernel, Aliasing(kernel)
        self.synchronises = waits_for_others(kernel)

    def is_unchanging(self, op: Op) -> bool:
        """Whether an op is a read that gives the same tile whenever it runs."""
        if self.synchronises or not isinstance(op, ops.Load | ops.Gather):
            return False
        return op.order is MemoryOrder.WEAK and self.aliasing.is_read_only(op)

    def is_movable(self, op: Op) -> bool:
        """Whether only its operands limit where an op may run."""
        return all(each.effect is Effect.NONE or self.is_unchanging(each) for each in within(op))
