"""Swaps the operands of a product where the tensor cores suit its transpose better.

    mma(a, b, acc)    =>    mma(b.T, a.T, acc.T).T

Only the first operand can come from registers, so one that is computed, such as unpacked weights, belongs there. And
`wgmma` needs 64 rows but only 8 columns. Transposing a tile moves nothing. It declines where one product feeds
another, whose layouts would no longer agree.
"""

from __future__ import annotations

from cutile.backends.cuda.decisions import Report
from cutile.backends.cuda.products.origins import computed_from_products
from cutile.backends.cuda.products.selection import needs_threads
from cutile.backends.cuda.structure import Structure
from cutile.backends.cuda.target import Target
from cutile.base.dtypes import float32
from cutile.ir import Builder, Kernel, Op, Value, ops
from cutile.ir.rewriting import rewrite


def orient_products(kernel: Kernel, target: Target, report: Report) -> None:
    products = [op for op in kernel.body.walk() if isinstance(op, ops.Mma)]
    from_products = computed_from_products(kernel.body)
    if any(op.a in from_products or op.b in from_products for op in products):
        return
    structure = Structure(kernel.body)
    reasons = [_reason_to_swap(op, structure, target) for op in products]
    if not all(reasons):  # products that meet in a sum must agree
        return
    for op, reason in zip(products, reasons, strict=True):
        report.add(op, "product", "operands swapped", reason)

    def rule(builder: Builder, op: Op) -> Value | None:
        if not isinstance(op, ops.Mma):
            return None
        a, b, acc = (_transposed(builder, tile) for tile in (op.b, op.a, op.acc))
        return _transposed(builder, builder.value(ops.Mma(a, b, acc, op.fast_accumulate), acc.dtype, acc.shape))

    rewrite(kernel.body, rule)


def _reason_to_swap(op: ops.Mma, structure: Structure, target: Target) -> str:
    rows, columns = op.acc.shape[-2:]
    if op.a.dtype is float32 or op.a.dtype.size_bytes > 4 or rows < 8 or columns < 16:
        return ""
    is_computed = [
        structure.block_of.get(x) is structure.block_of[op] and needs_threads(op, x, target) for x in (op.a, op.b)
    ]
    if is_computed == [False, True] and structure.loops_around(op) and (columns >= 64 or rows < 64):
        return "the one that passes through registers can then stay there"
    if all(is_computed) and structure.loops_around(op) and rows < 64 <= columns:
        return "the larger of two that pass through registers can then stay there"
    if not any(is_computed) and target.is_hopper and rows < 64 <= columns and op.a.dtype.size_bytes == 2:
        return "wgmma needs 64 rows"
    return ""


def _transposed(builder: Builder, tile: Value) -> Value:
    *batch, rows, columns = range(len(tile.shape))
    axes = (*batch, columns, rows)
    if (constant := ops.constant_of(tile)) is not None:
        return builder.constant(constant, tile.dtype, tuple(tile.shape[axis] for axis in axes))
    if isinstance(tile.producer, ops.Permute) and tile.producer.axes == axes:
        return tile.producer.source
    return builder.permute(tile, axes)
