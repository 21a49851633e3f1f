"""Splits a kernel into producers, which fill the rings, and the consumers, which do all else.

Each role keeps the control flow and the index arithmetic that it needs, so they meet only at the rings. One thread
issues the copies by TMA. Small copies get a warp of their own, lest they hold that thread up; large ones need the
whole warpgroup, which then does both.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from cutile.backends.cuda.cuda_ops import Copy, Fill
from cutile.backends.cuda.layouts.registers import WARP_THREADS
from cutile.backends.cuda.plan import PRODUCER_THREADS
from cutile.ir import Builder, Kernel, Op, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import clone_block, rewrite
from cutile.passes.dead_code import remove_dead_code


def split_off_producers(kernel: Kernel) -> list[Kernel]:
    """Leaves the consumers' part in `kernel`."""
    copies = {op.ring.copy for op in kernel.body.walk() if isinstance(op, Fill)}
    producers = [_producer_of(kernel, kinds) for kinds in (copies & {Copy.TMA}, copies - {Copy.TMA}) if kinds]
    if len(producers) > 1 and PRODUCER_THREADS in map(producer_threads, producers):
        producers = [_producer_of(kernel, copies)]
    rewrite(kernel.body, lambda builder, op: _without(builder, op) if isinstance(op, Fill) else None)
    remove_dead_code(kernel.body)
    return producers


def producer_threads(producer: Kernel) -> int:
    others = [op for op in producer.body.walk() if not (isinstance(op, Fill) and op.ring.copy is Copy.TMA)]
    largest = max((result.type.size for op in others for result in op.results), default=1)
    if largest == 1 and not any(isinstance(op, Fill) for op in others):
        return 1
    return WARP_THREADS if largest <= 4 * WARP_THREADS else PRODUCER_THREADS


def _producer_of(kernel: Kernel, copies: Collection[Copy]) -> Kernel:
    body = clone_block(kernel.body, {})
    fills = [op for op in body.walk() if isinstance(op, Fill) and op.ring.copy in copies]
    waits = [op for op in body.walk() if isinstance(op, ops.WaitForPreviousGrid)]
    needed = Dependencies(body).needed_by([*fills, *waits])
    rewrite(body, lambda builder, op: None if op in needed else _without(builder, op))
    remove_dead_code(body)
    return dataclasses.replace(kernel, body=body)


def _without(builder: Builder, op: Op) -> list[Value]:
    """Placeholders for the op's results, which only feed what is removed next."""
    return [builder.constant(0, result.dtype, result.shape) for result in op.results]
