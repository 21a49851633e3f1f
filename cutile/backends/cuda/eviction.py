"""Finds the accesses whose lines the caches should give up first, in a kernel that passes over its rows twice.

    for j in chunks: total += load(x, row, j)                   these lines are needed again
    for j in chunks: store(out, row, j, load(x, row, j) * s)    these are not

The second pass is free only if the L2 cache still holds the rows of all resident blocks. What the last pass has read
and written would otherwise crowd them out. A cache policy changes no result.
"""

from __future__ import annotations

import functools

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.loops import innermost_loops
from cutile.base.enums import MemoryOrder
from cutile.ir import Kernel, Value, ops
from cutile.ir.dependencies import Dependencies


def last_pass_accesses(kernel: Kernel) -> set[ops.Access]:
    """In a loop that stores: the loads of a block's own part of what an earlier loop only read, and the stores."""
    read_before, found = set[Value](), set[ops.Access]()
    dependencies = functools.cache(lambda: Dependencies(kernel.body))  # most kernels never ask
    for loop in innermost_loops(kernel.body):
        weak = [op for op in loop.body.walk() if isinstance(op, ops.Access) and op.order is MemoryOrder.WEAK]
        loads = [op for op in weak if isinstance(op, ops.Load | ops.Gather)]
        stores = [op for op in weak if isinstance(op, ops.Store | ops.Scatter)]
        if not stores:
            read_before.update(op.array.pointer for op in loads)
            continue
        again = (op for op in loads if op.array.pointer in read_before)
        if own := [op for op in again if _differs_by_block(op, dependencies())]:
            found.update(own, stores)
    return found


def _differs_by_block(load: ops.Access, dependencies: Dependencies) -> bool:
    """Weights do not, and other blocks still need them."""
    needed = dependencies.needed_by(load.operands())
    return any(isinstance(node, ops.BlockIndex | cuda_ops.HardwareBlock) for node in needed)
