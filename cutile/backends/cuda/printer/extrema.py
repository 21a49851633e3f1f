"""Finds the integer ops that ptxas 13.0 might fuse wrongly with a minimum or a maximum, from Hopper on.

One instruction gives an extremum and whether it equals its first operand. ptxas also uses it to ask about the second,
as in `max(min(a, b), 0) == b`. Another gives the extremum of three, and ptxas drops the sign of `min(a, min(b, -c))`.

The forms that escape these are ones that NVVM cannot simplify, so all other ops stay plain.
"""

from __future__ import annotations

from cutile.ir import Block, Fn, Op, Pointwise, Value, View, ops
from cutile.ir.handovers import sources

_MAX_SEARCHED = 64  # values; beyond them, anything is possible
_CHOICES = (Fn.MIN, Fn.MAX, Fn.SELECT)
_LINEAR = (Fn.ADD, Fn.SUB, Fn.MUL, Fn.SHL, Fn.NEG)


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
            case ops.Elementwise(fn) if fn in _CHOICES:
                return True
            case Pointwise() | View() | ops.Assume() | ops.Bitcast() if len(pending) < _MAX_SEARCHED:
                pending += (operand for operand in op.operands() if operand not in pending)
            case _:
                return True
    return False


def sums_to_hide(body: Block) -> frozenset[Op]:
    """Those that reach an extremum and may simplify to a negation, as `i - x` does in the lane where `i` is 0."""
    pending = [value for op in body.walk() if _chooses(op) for value in op.operands()]
    seen, found = set[Value](), set[Op]()
    for value in pending:
        if value in seen or not value.dtype.is_integer:
            continue
        seen.add(value)
        match op := value.producer:
            case ops.Elementwise(fn) if fn in _LINEAR and value.dtype.bitwidth >= 32 and _may_negate(op):
                found.add(op)
            case ops.Elementwise() | ops.Access():
                pass
            case _:
                pending += sources(value)
    return frozenset(found)


def _chooses(op: Op) -> bool:
    if isinstance(op, ops.Combine):
        return any(map(_chooses, op.body.ops))
    return isinstance(op, ops.Elementwise) and op.fn in _CHOICES


def _may_negate(last: ops.Elementwise) -> bool:
    """Whether a term of the sum has a negative factor."""
    pending: list[Op | None] = [last]
    for op in pending:
        match op:
            case ops.Elementwise(Fn.NEG | Fn.NOT | Fn.XOR):
                return True
            case ops.Elementwise(Fn.SUB, (_, term)) if ops.constant_of(ops.unviewed(term)) is None:
                return True
            case ops.Elementwise(Fn.MUL, factors) if any(map(_has_sign_bit, factors)):
                return True
            case ops.Elementwise(fn) if fn not in _LINEAR:
                pass
            case ops.Elementwise() | ops.Cast() | ops.Bitcast() | View():
                pending += (x.producer for x in op.operands() if x.dtype.is_integer and x.producer not in pending)
        if len(pending) > _MAX_SEARCHED:
            return True
    return False


def _has_sign_bit(value: Value) -> bool:
    constant = ops.constant_of(ops.unviewed(value))
    return constant is not None and bool(int(constant) >> value.dtype.bitwidth - 1)
