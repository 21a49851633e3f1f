"""Turns `sum(a) + sum(b)` into `sum(a + b)`, since each reduction holds up all of a block's threads at a barrier.

The chunks of an unrolled row then share one. Assumes tidy IR, and changes only the order in which terms are summed.
"""

from __future__ import annotations

from collections import Counter

from cutile.base.dtypes import float32, float64
from cutile.ir import Block, Builder, Fn, Op, Value, ops
from cutile.ir.rewriting import rewrite, use_counts


def merge_reductions(block: Block) -> None:
    uses = use_counts(block)

    def rule(builder: Builder, op: Op) -> Value | None:
        if not _is_plain_addition(op):
            return None
        left, right = op.operands()
        first, second = _sum_behind(left, uses), _sum_behind(right, uses)
        if second and ops.constant_of(left) == 0:  # where a running sum starts
            return right
        if not (first and second and _form(first) == _form(second)):
            return None
        terms = builder.apply(Fn.ADD, first.inputs[0], second.inputs[0])
        return builder.reshape(builder.reduce(Fn.ADD, terms, first.axis, 0.0), op.result.shape)

    rewrite(block, rule)


def _is_plain_addition(op: Op | None) -> bool:
    match op:
        case ops.Elementwise(fn=Fn.ADD, rounding=None, flush_to_zero=False):
            return op.result.dtype in (float32, float64)
    return False


def _sum_behind(value: Value, uses: Counter[Value]) -> ops.Reduce | None:
    """The reduction that gives this value, if nothing else needs it."""
    while uses[value] <= 1 and isinstance(value.producer, ops.Reshape):
        value = value.producer.source
    op = value.producer
    return op if uses[value] <= 1 and isinstance(op, ops.Reduce) and _is_plain_addition(op.sole_function) else None


def _form(op: ops.Reduce) -> object:
    return op.inputs[0].type, op.axis
