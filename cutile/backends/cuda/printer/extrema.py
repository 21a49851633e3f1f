"""Finds the integer comparisons that ptxas might fuse with a minimum or a maximum.

From Hopper on, one instruction gives an extremum and whether it equals its first operand. ptxas 13.0 also uses it to
ask about the second, as in `max(min(a, b), 0) == b`. The prelude's `int_eq` and its like escape that, but NVVM cannot
simplify them, so other comparisons stay plain.
"""

from __future__ import annotations

from cutile.ir import Fn, Pointwise, Value, View, ops

_MAX_SEARCHED = 64  # values; beyond them, anything may be an extremum


def must_hide(comparison: ops.Elementwise) -> bool:
    """NVVM makes an equality of `x > 6`, too, if it knows that `x` is at most 7."""
    has_constant = any(ops.constant_of(ops.unviewed(operand)) is not None for operand in comparison.inputs)
    return (comparison.fn in (Fn.EQ, Fn.NE) or has_constant) and may_be_extremum(*comparison.inputs)


def may_be_extremum(*values: Value) -> bool:
    """Once NVVM has simplified it. It makes extrema of selects, and `m == b` of `m - b == 0`."""
    pending = list(values)
    for value in pending:
        if not value.dtype.is_integer:
            continue
        match op := value.producer:
            case None if value.shape:  # a loop carries it
                return True
            case None | ops.Constant() | ops.Iota() | ops.BlockIndex() | ops.GridExtent() | ops.Access():
                pass
            case ops.Elementwise(Fn.MIN | Fn.MAX | Fn.SELECT):
                return True
            case Pointwise() | View() | ops.Assume() | ops.Bitcast() if len(pending) < _MAX_SEARCHED:
                pending += (operand for operand in op.operands() if operand not in pending)
            case _:
                return True
    return False
