"""Rewrites products into those that the hardware computes. No rewrite loses precision.

Guarantees that a load is cast before it is transposed, so that a copy can do both; that no accumulator is float16;
and that fp8 operands are widened where tensor cores lack them or would sum them coarsely.
"""

from __future__ import annotations

from cutile.backends.cuda.product_forms import FP8
from cutile.backends.cuda.target import Target
from cutile.base.dtypes import DType, float16, float32
from cutile.ir import Builder, Kernel, Op, Value, ops
from cutile.ir.rewriting import clone_op, rewrite
from cutile.passes.dead_code import remove_dead_code


def legalize_products(kernel: Kernel, target: Target) -> None:
    def rule(builder: Builder, op: Op) -> Value | None:
        if isinstance(op, ops.Cast) and _is_rearranged_load(op.source):
            return _cast(builder, op.source, op.result.dtype) if op.rounding is None else None
        if not isinstance(op, ops.Mma):
            return None
        widens = op.a.dtype in FP8 and not target.multiplies_fp8(precisely=not op.fast_accumulate)
        if not widens and op.acc.dtype is not float16:
            return None
        acc = builder.cast(op.acc, float32) if op.acc.dtype is float16 else op.acc
        a, b = (_cast(builder, operand, float16) if widens else operand for operand in (op.a, op.b))
        return builder.cast(builder.value(ops.Mma(a, b, acc, op.fast_accumulate), acc.dtype, acc.shape), op.acc.dtype)

    rewrite(kernel.body, rule)
    remove_dead_code(kernel.body)


def _is_rearranged_load(tile: Value) -> bool:
    view = tile.producer
    return isinstance(view, ops.Permute | ops.Reshape) and (
        isinstance(view.source.producer, ops.Access) or _is_rearranged_load(view.source)
    )


def _cast(builder: Builder, tile: Value, dtype: DType) -> Value:
    if not (tile.producer and _is_rearranged_load(tile)):
        return builder.cast(tile, dtype)
    (source,) = tile.producer.operands()
    return builder.value(clone_op(tile.producer, {source: _cast(builder, source, dtype)}), dtype, tile.shape)
