"""Rewrites products into those that the hardware computes. No rewrite loses precision.

Assumes optimised IR. Guarantees that no accumulator is float16, that fp8 operands are widened where tensor cores
lack them or would sum them coarsely, and that both operands of each product fit in shared memory together unless they
are a single column and row.
"""

from __future__ import annotations

from cutile.backends.cuda.products.instructions import FP8
from cutile.backends.cuda.target import Target
from cutile.base.dtypes import float16, float32, int32
from cutile.ir import Builder, Kernel, Op, Value, ops
from cutile.ir.rewriting import rewrite


def legalize_products(kernel: Kernel, target: Target) -> None:
    def rule(builder: Builder, op: Op) -> Value | None:
        if not isinstance(op, ops.Mma):
            return None
        acc = builder.cast(op.acc, float32) if op.acc.dtype is float16 else op.acc
        dtype = float16 if op.a.dtype in FP8 and not target.multiplies_fp8(precisely=not op.fast_accumulate) else None
        left, right = (builder.cast(operand, dtype or operand.dtype) for operand in (op.a, op.b))
        depth = op.a.shape[-1]
        while depth > 1 and _operand_bytes(left, right, depth) > target.shared_bytes * 2 // 3:
            depth //= 2
        for part in range(op.a.shape[-1] // depth):
            a, b = _part(builder, left, -1, depth, part), _part(builder, right, -2, depth, part)
            acc = builder.value(ops.Mma(a, b, acc, op.fast_accumulate), acc.dtype, acc.shape)
        return builder.cast(acc, op.acc.dtype)

    rewrite(kernel.body, rule)


def _operand_bytes(a: Value, b: Value, depth: int) -> int:
    return (a.type.size + b.type.size) // a.shape[-1] * depth * a.dtype.size_bytes


def _part(builder: Builder, operand: Value, axis: int, extent: int, position: int) -> Value:
    if extent == operand.shape[axis]:
        return operand
    shape, index = list(operand.shape), [builder.constant(0, int32)] * len(operand.shape)
    shape[axis], index[axis] = extent, builder.constant(position, int32)
    return builder.value(ops.Extract(operand, tuple(index)), operand.dtype, tuple(shape))
