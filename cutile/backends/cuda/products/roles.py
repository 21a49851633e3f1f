"""Splits a kernel into a producer, which fills the rings, and the consumers, which do all else.

Both keep the control flow and the index arithmetic that they need, so they meet only at the rings.
"""

from __future__ import annotations

from cutile.backends.cuda import cuda_ops
from cutile.backends.cuda.structure import Structure
from cutile.ir import Block, Builder, Op, Value, ops
from cutile.ir.rewriting import clone_block, rewrite
from cutile.passes.dead_code import remove_dead_code


def split_off_producer(body: Block) -> Block:
    """Leaves the consumers' part in `body`."""
    producer = clone_block(body, {})
    duties = [op for op in producer.walk() if isinstance(op, cuda_ops.Fill | ops.WaitForPreviousGrid)]
    needed = Structure(producer).dependencies(of_ops=duties)

    def without(builder: Builder, op: Op) -> list[Value]:
        """The placeholders only feed what is removed next."""
        return [builder.constant(0, result.dtype, result.shape) for result in op.results]

    rewrite(producer, lambda builder, op: None if op in needed else without(builder, op))
    rewrite(body, lambda builder, op: without(builder, op) if isinstance(op, cuda_ops.Fill) else None)
    remove_dead_code(producer)
    remove_dead_code(body)
    return producer
