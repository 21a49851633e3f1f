"""Finds the integer ops that ptxas 13.0 might fuse wrongly with a minimum or a maximum, from Hopper on.

One instruction gives an extremum and whether it equals its first operand. ptxas also uses it to ask about the second,
as in `max(min(a, b), 0) == b`. Another gives the extremum of three, and ptxas drops the sign of `min(a, min(b, -c))`.
A third gives an extremum of 16 bits in half a register, and ptxas may mix up the copies of such halves.

NVVM unrolls loops, makes selects of branches and extrema of selects, so values are followed through all of those. The
forms that escape ptxas are ones that NVVM cannot simplify, so all other ops stay plain.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from cutile.base.dtypes import bool_
from cutile.ir import Block, ControlFlow, Fn, Op, Pointwise, Value, View, ops
from cutile.ir.functions import COMPARISONS
from cutile.ir.rewriting import control_flow_edges

_CHOICES = (Fn.MIN, Fn.MAX, Fn.SELECT)
_LINEAR = (Fn.ADD, Fn.SUB, Fn.MUL, Fn.SHL, Fn.NEG)


def ops_to_hide(body: Block) -> frozenset[Op]:
    """The comparisons, sums and casts that must take such a form."""
    every_op = list(body.walk())
    extrema = _reached(_each(_new_extrema, every_op), _edges(every_op, _may_cancel))
    negations = _reached(_each(_new_negations, every_op), _edges(every_op, _keeps_terms))
    narrow = _reached(_each(_narrow_operands, every_op), _edges(every_op, _keeps_value))
    backwards = ((target, source) for source, target in _edges(every_op, _may_pass_on))
    candidates = _reached(_each(_candidates, every_op), backwards)

    def must_hide(op: Op) -> bool:
        if _compares(op):
            return any(x in narrow or (x in extrema and _may_test_equality(op)) for x in op.operands())
        if isinstance(op, ops.Cast):
            return op.result in candidates and _is_narrow(op.source) and not _is_narrow(op.result)
        return _is_linear(op) and op.result in candidates and op.result in negations

    return frozenset(filter(must_hide, every_op))


def _each(values_of: Callable[[Op], Iterable[Value]], every_op: Iterable[Op]) -> Iterator[Value]:
    return (value for op in every_op for value in values_of(op))


def _edges(every_op: Iterable[Op], passes: Callable[[Op], bool]) -> Iterator[tuple[Value, Value]]:
    """The pairs (from, to) of all control flow, and of the other ops that pass."""
    for op in every_op:
        if isinstance(op, ControlFlow):
            yield from control_flow_edges(op)
        elif passes(op):
            yield from itertools.product(op.operands(), op.results)
        if isinstance(op, ops.For):
            yield op.start, op.counter


def _reached(starts: Iterable[Value], edges: Iterable[tuple[Value, Value]]) -> set[Value]:
    """By way of integers alone."""
    following: dict[Value, list[Value]] = defaultdict(list)
    for source, target in edges:
        following[source].append(target)
    reached, pending = set[Value](), list(starts)
    for value in pending:
        if value.dtype.is_integer and value not in reached:
            reached.add(value)
            pending += following[value]
    return reached


# From an extremum to a comparison.


def _new_extrema(op: Op) -> Sequence[Value]:
    match op:
        case ops.Constant() | ops.Iota() | ops.BlockIndex() | ops.GridExtent() | ops.Access():
            return ()
        case ops.Combine():  # its function is given its own results
            return (*op.results, *op.body.arguments)
    return op.results if _chooses(op) or not _may_cancel(op) else ()


def _may_cancel(op: Op) -> bool:
    """NVVM makes `m == b` of `m - b == 0`."""
    return isinstance(op, Pointwise | View | ops.Assume | ops.Bitcast)


def _compares(op: Op) -> bool:
    if isinstance(op, ops.Cast):
        return op.result.dtype is bool_
    return isinstance(op, ops.Elementwise) and op.fn in COMPARISONS


def _may_test_equality(comparison: Op) -> bool:
    """NVVM makes an equality of `x > 6`, too, if it knows that `x` is at most 7."""
    if not isinstance(comparison, ops.Elementwise):
        return True
    return comparison.fn in (Fn.EQ, Fn.NE) or any(_constant(operand) is not None for operand in comparison.inputs)


# From a narrow integer to a choice, which NVVM would make in 16 bits.


def _narrow_operands(op: Op) -> Iterable[Value]:
    return filter(_is_narrow, op.operands())


def _is_narrow(value: Value) -> bool:
    return value.dtype.is_integer and value.dtype.bitwidth < 32


def _keeps_value(op: Op) -> bool:
    return isinstance(op, ops.Cast | ops.Bitcast | View)


# From a negation to an extremum.


def _new_negations(op: Op) -> Sequence[Value]:
    """A term with a negative factor may be all that is left of a sum, as of `i - x` in the lane where `i` is 0."""
    match op:
        case ops.Elementwise(Fn.NEG | Fn.NOT | Fn.XOR):
            return op.results
        case ops.Elementwise(Fn.SUB, (_, term)) if _constant(term) is None:
            return op.results
        case ops.Elementwise(Fn.MUL, factors) if op.result.dtype.is_integer and any(map(_has_sign_bit, factors)):
            return op.results
    return ()


def _keeps_terms(op: Op) -> bool:
    return _is_linear(op) or _keeps_value(op)


def _is_linear(op: Op) -> bool:
    return isinstance(op, ops.Elementwise) and op.fn in _LINEAR


def _candidates(op: Op) -> Sequence[Value]:
    """Those among which the op may choose an extremum."""
    if isinstance(op, ops.If):
        return op.results
    if isinstance(op, ops.Combine) and any(map(_candidates, op.body.ops)):
        return (*op.operands(), *op.body.yields)
    return op.operands() if _chooses(op) else ()


def _may_pass_on(op: Op) -> bool:
    return not isinstance(op, ops.Elementwise | ops.Access)


def _chooses(op: Op) -> bool:
    return isinstance(op, ops.Elementwise) and op.fn in _CHOICES


def _constant(value: Value) -> float | None:
    return ops.constant_of(ops.unviewed(value))


def _has_sign_bit(value: Value) -> bool:
    constant = _constant(value)
    return constant is not None and bool(int(constant) >> value.dtype.bitwidth - 1)
