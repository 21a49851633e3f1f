"""How a kernel's blocks synchronise with one another, or with another grid. That limits how loads and blocks move."""

from __future__ import annotations

from cutile.backends.cuda.decisions import Declined
from cutile.backends.cuda.structure import contains
from cutile.base.enums import MemoryOrder, MemoryScope
from cutile.ir import Kernel, ops
from cutile.ir.aliasing import Aliasing
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import use_counts


def waits_for_others(kernel: Kernel) -> bool:
    """Whether the kernel waits for other blocks or an earlier grid, which may therefore write what it only reads."""
    return contains(kernel.body, ops.WaitForPreviousGrid) or bool(observed_acquires(kernel))


def observed_acquires(kernel: Kernel) -> list[ops.Access]:
    """A kernel that ignores what an acquire read cannot know what it synchronised with, nor rely on it."""
    acquires = [op for op in kernel.body.walk() if isinstance(op, ops.Access) and op.acquires]
    uses = use_counts(kernel.body) if acquires else {}
    return [op for op in acquires if op.result in uses]


def require_independent_blocks(kernel: Kernel) -> None:
    """Declines unless the blocks may run one after another, in any order."""
    dependencies, aliasing = Dependencies(kernel.body), Aliasing(kernel)
    for op in kernel.body.walk():
        if isinstance(op, ops.LaunchNextGrid):
            raise Declined("every block must start before the next grid does")
        sources = dependencies.needed_by(op.steering) if isinstance(op, ops.Loop) else ()
        reads = (source for source in sources if isinstance(source, ops.Access))
        if any(read.order is not MemoryOrder.WEAK or not aliasing.is_read_only(read) for read in reads):
            raise Declined("a block may wait for another")


def widen_block_scopes(kernel: Kernel) -> None:
    """For a logical block that runs on several thread blocks: PTX's `.cta` scope is atomic only within one of them."""
    for op in kernel.body.walk():
        if isinstance(op, ops.Access) and op.scope is MemoryScope.BLOCK:
            op.scope = MemoryScope.DEVICE
