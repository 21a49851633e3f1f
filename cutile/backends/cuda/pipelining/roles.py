"""Splits a kernel into a producer, which fills the rings, and the consumers, which do all else.

Both keep the control flow and the index arithmetic that they need, so they meet only at the rings.
"""

from __future__ import annotations

import dataclasses

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.layouts.registers import WARP_THREADS
from cutile.backends.cuda.plan import PRODUCER_THREADS
from cutile.ir import Builder, Kernel, Op, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import clone_block, rewrite
from cutile.passes.dead_code import remove_dead_code


def split_off_producer(kernel: Kernel) -> Kernel | None:
    """Leaves the consumers' part in `kernel`."""
    if not any(isinstance(op, cuda_ops.Fill) for op in kernel.body.walk()):
        return None
    producer = clone_block(kernel.body, {})
    duties = [op for op in producer.walk() if isinstance(op, cuda_ops.Fill | ops.WaitForPreviousGrid)]
    needed = Dependencies(producer).needed_by(duties)

    def without(builder: Builder, op: Op) -> list[Value]:
        """The placeholders only feed what is removed next."""
        return [builder.constant(0, result.dtype, result.shape) for result in op.results]

    rewrite(producer, lambda builder, op: None if op in needed else without(builder, op))
    rewrite(kernel.body, lambda builder, op: without(builder, op) if isinstance(op, cuda_ops.Fill) else None)
    remove_dead_code(producer)
    remove_dead_code(kernel.body)
    return dataclasses.replace(kernel, body=producer)


def producer_threads(producer: Kernel) -> int:
    """One thread does if TMA does all the copying, and one warp if its other tiles are small."""
    by_tma = {op for op in producer.body.walk() if isinstance(op, cuda_ops.Fill) and op.ring.copy is cuda_ops.Copy.TMA}
    others = [op for op in producer.body.walk() if op not in by_tma]
    largest = max((result.type.size for op in others for result in op.results), default=1)
    if largest == 1 and not any(isinstance(op, cuda_ops.Fill) for op in others):
        return 1
    return WARP_THREADS if largest <= 4 * WARP_THREADS else PRODUCER_THREADS
