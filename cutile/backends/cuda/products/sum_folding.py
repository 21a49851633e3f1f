"""Gives the tensor cores the sum that a product is added to, so that equal spellings get equal code.

    x + mma(a, b, 0)        =>    mma(a, b, x)
    f * x + mma(a, b, 0)    =>    mma(a, b, f * x)

The order of a product's sum is not promised, and this makes `x` one more of its terms. It declines for a 16-bit
accumulator, and for fp8 with `use_fast_acc`, where the sum outside is what keeps the bits that the tensor cores drop.
"""

from __future__ import annotations

from cutile.backends.cuda.product_forms import FP8
from cutile.backends.cuda.structure import Structure
from cutile.ir import Builder, Fn, Kernel, Op, Value, ops
from cutile.ir.rewriting import rewrite, use_counts
from cutile.passes.dead_code import remove_dead_code


def fold_sums_into_products(kernel: Kernel) -> None:
    uses = use_counts(kernel.body)
    block_of = Structure(kernel.body).block_of

    def bare_product(term: Value, total: Op) -> ops.Mma | None:
        op = term.producer
        if not isinstance(op, ops.Mma) or block_of.get(op) is not block_of[total] or uses[term] != 1:
            return None
        is_coarse = term.dtype.bitwidth < 32 or (op.fast_accumulate and op.a.dtype in FP8)
        return op if ops.constant_of(op.acc) == 0 and not is_coarse else None

    def rule(builder: Builder, op: Op) -> Value | None:
        if not isinstance(op, ops.Elementwise) or op.rounding or op.flush_to_zero:
            return None
        if op.fn is Fn.FMA and (product := bare_product(op.inputs[2], op)):
            acc = builder.apply(Fn.MUL, *op.inputs[:2])
        elif op.fn is Fn.ADD and (product := bare_product(op.inputs[1], op) or bare_product(op.inputs[0], op)):
            acc = op.inputs[op.inputs[0] is product.result]
        else:
            return None
        builder.location = product.location
        return builder.value(ops.Mma(product.a, product.b, acc, product.fast_accumulate), acc.dtype, acc.shape)

    rewrite(kernel.body, rule)
    remove_dead_code(kernel.body)
