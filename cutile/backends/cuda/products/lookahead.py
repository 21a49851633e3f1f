"""Which loads the producer may run ahead of the rest of the kernel."""

from __future__ import annotations

from cutile.backends.cuda.structure import Structure
from cutile.base.enums import MemoryOrder
from cutile.ir import Effect, Kernel, Op, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.rewriting import use_counts


class Lookahead:
    def __init__(self, kernel: Kernel, structure: Structure) -> None:
        self._structure = structure
        self._aliasing = Aliasing(kernel)
        self._position = {op: position for position, op in enumerate(kernel.body.walk())}
        self._acquires = observed_acquires(kernel)

    def obstacle(self, load: ops.Access) -> str:
        """Why the load must wait for its turn, or nothing."""
        if load.array.dtype.bitwidth < 8:
            return "its elements are narrower than a byte"
        for op in self._structure.dependencies(of_ops=[load]):
            subject = "it" if op is load else "its position"
            if isinstance(op, ops.Mma | ops.Combine | ops.Take):
                return "its position depends on a product or a reduction"
            if isinstance(op, ops.Access):
                if op.order is not MemoryOrder.WEAK or Effect.WRITE in op.effect or self._follows_acquire(op):
                    return f"{subject} is ordered against other blocks"
                if not self._aliasing.is_read_only(op):
                    return f"{subject} reads an array that the kernel writes"
        return ""

    def _follows_acquire(self, op: Op) -> bool:
        loops = set(self._structure.loops_around(op))
        return any(
            self._position[acquire] < self._position[op] or loops.intersection(self._structure.loops_around(acquire))
            for acquire in self._acquires
        )


def observed_acquires(kernel: Kernel) -> list[ops.Access]:
    """A kernel that ignores what an acquire read cannot know what it synchronised with, nor rely on it."""
    acquires = [op for op in kernel.body.walk() if isinstance(op, ops.Access) and op.acquires]
    uses = use_counts(kernel.body) if acquires else {}
    return [op for op in acquires if op.result in uses]
