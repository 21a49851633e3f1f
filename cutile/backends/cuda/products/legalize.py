"""Rewrites products into those that the hardware computes. No rewrite loses precision.

Assumes optimised IR. Guarantees that no accumulator is float16, and that both operands of each product fit
in shared memory together unless they are a single column and row.
"""

from __future__ import annotations

from cutile.backends.cuda.products.instructions import FP8, MAX_ACCUMULATOR_REGISTERS, may_use_wgmma
from cutile.backends.cuda.target import WARPGROUP_THREADS, Target
from cutile.base.dtypes import float16, float32, int32
from cutile.ir import Block, Builder, Fn, Op, Value, ops
from cutile.ir.rewriting import rewrite


def legalize_products(body: Block, target: Target, *, wgmma: bool) -> None:
    def rule(builder: Builder, op: Op) -> Value | None:
        if not isinstance(op, ops.Mma):
            return None
        acc = builder.cast(op.acc, float32) if op.acc.dtype is float16 else op.acc
        two_accumulators_fit = acc.type.size <= WARPGROUP_THREADS * MAX_ACCUMULATOR_REGISTERS
        # The sums inside one fp8 wgmma keep few bits, so each short run of K is added to the total outside it.
        promotes = wgmma and may_use_wgmma(op) and op.a.dtype in FP8 and not op.fast_accumulate and two_accumulators_fit
        depth = min(op.a.shape[-1], 128) if promotes else op.a.shape[-1]
        while depth > 1 and _operand_bytes(op, depth) > target.shared_bytes * 2 // 3:
            depth //= 2
        for part in range(op.a.shape[-1] // depth):
            a, b = _part(builder, op.a, -1, depth, part), _part(builder, op.b, -2, depth, part)
            start = builder.constant(0, acc.dtype, acc.shape) if promotes else acc
            total = builder.value(ops.Mma(a, b, start, op.fast_accumulate or promotes), acc.dtype, acc.shape)
            acc = builder.apply(Fn.ADD, acc, total) if promotes else total
        return builder.cast(acc, op.acc.dtype)

    rewrite(body, rule)


def _operand_bytes(op: ops.Mma, depth: int) -> int:
    return (op.a.type.size + op.b.type.size) // op.a.shape[-1] * depth * op.a.dtype.size_bytes


def _part(builder: Builder, operand: Value, axis: int, extent: int, position: int) -> Value:
    if extent == operand.shape[axis]:
        return operand
    shape, index = list(operand.shape), [builder.constant(0, int32)] * len(operand.shape)
    shape[axis], index[axis] = extent, builder.constant(position, int32)
    return builder.value(ops.Extract(operand, tuple(index)), operand.dtype, tuple(shape))
