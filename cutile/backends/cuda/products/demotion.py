"""Multiplies operands in the narrow dtype that they were widened from, which has faster tensor cores, or any.

    mma(cast<float32>(a), cast<float32>(b), acc)    ->    mma(a, b, acc)

It is legal where that dtype holds every element of both operands, since each term of the sum is then the same exact
product. The terms are added as tensor cores add them, and in no promised order.
"""

from __future__ import annotations

from cutile.backends.cuda.decisions import Report
from cutile.base import dtypes
from cutile.base.dtypes import DType, bfloat16, float16, float32, tfloat32
from cutile.ir import Builder, Fn, Kernel, Op, Value, View, ops
from cutile.ir.rewriting import clone_op, rewrite

_BYTES = {dtypes.bool_, dtypes.int8, dtypes.uint8, dtypes.float8_e4m3fn, dtypes.float8_e5m2, dtypes.float4_e2m1fn}
_HELD_BY = {float16: {float16, *_BYTES}, bfloat16: {bfloat16, *_BYTES}, tfloat32: {float16, bfloat16, *_BYTES}}
"""From the fastest dtype of tensor cores to the slowest, the dtypes whose every value it holds."""

_MAX_DEPTH = 12


def demote_operands(kernel: Kernel, report: Report) -> None:
    """Leaves dead code behind."""

    def demote(builder: Builder, op: Op) -> Value | None:
        if not (isinstance(op, ops.Mma) and op.a.dtype in (float32, tfloat32)):
            return None
        dtype = next((each for each in _HELD_BY if _fits(op.a, each) and _fits(op.b, each)), op.a.dtype)
        if dtype is op.a.dtype:
            return None
        report.add(op, "operands", f"in {dtype}", "it holds all that they were converted from")
        a, b = (_demoted(builder, operand, dtype) for operand in (op.a, op.b))
        return builder.value(ops.Mma(a, b, op.acc), op.acc.dtype, op.acc.shape)

    rewrite(kernel.body, demote)


def _fits(tile: Value, dtype: DType, depth: int = _MAX_DEPTH) -> bool:
    if tile.dtype in _HELD_BY[dtype]:
        return True
    op = tile.producer if depth and tile.dtype in (float32, tfloat32) else None
    if isinstance(op, ops.Constant):
        return op.value == 0
    return bool(op and (sources := _passed_on(op))) and all(_fits(x, dtype, depth - 1) for x in sources)


def _passed_on(op: Op) -> tuple[Value, ...]:
    """The operands whose values an op gives unchanged, if it gives no others."""
    match op:
        case View(source=source) | ops.Cast(source) | ops.Extract(source):
            return (source,)
        case ops.Elementwise(Fn.SELECT, (_, chosen, other)):
            return chosen, other
    return ()


def _demoted(builder: Builder, tile: Value, dtype: DType) -> Value:
    op = tile.producer
    if tile.dtype in _HELD_BY[dtype] or op is None:
        return builder.cast(tile, dtype)
    if isinstance(op, ops.Cast):
        return _demoted(builder, op.source, dtype)
    return builder.value(clone_op(op, {x: _demoted(builder, x, dtype) for x in _passed_on(op)}), dtype, tile.shape)
