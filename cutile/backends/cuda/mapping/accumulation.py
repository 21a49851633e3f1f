"""Finds the values that a loop only accumulates: their terms may be joined in any order."""

from __future__ import annotations

import math

from cutile.backends.cuda.structure import inputs_of
from cutile.base.dtypes import DType, bool_, integer_range, wrap_integer
from cutile.ir import Block, Fn, Op, ops

_FLOAT_NEUTRALS = {
    **{Fn.ADD: -0.0, Fn.MUL: 1.0},
    **{Fn.MIN: math.nan, Fn.MAX: math.nan, Fn.MIN_NAN: math.inf, Fn.MAX_NAN: -math.inf},
}
_INTEGER_NEUTRALS = {Fn.ADD: 0, Fn.MUL: 1, Fn.AND: -1, Fn.OR: 0, Fn.XOR: 0}


def neutral_element(fn: Fn, dtype: DType) -> bool | int | float | None:
    """What leaves every operand as it is, -0 and NaN included, if `fn` is associative and commutative."""
    if dtype.is_float:
        return _FLOAT_NEUTRALS.get(fn)
    if fn in (Fn.MIN, Fn.MAX):
        return integer_range(dtype)[-1 if fn is Fn.MIN else 0]
    number = _INTEGER_NEUTRALS.get(fn)
    return None if number is None else bool(number) if dtype is bool_ else wrap_integer(number, dtype)


def plain_function(op: Op | None) -> Fn | None:
    """The function of an elementwise op or a reduction, if it has a neutral element and the default rounding."""
    applied = op.sole_function if isinstance(op, ops.Reduce) else op
    if not isinstance(applied, ops.Elementwise) or applied.rounding or applied.flush_to_zero:
        return None
    return None if neutral_element(applied.fn, applied.result.dtype) is None else applied.fn


def may_reassociate(fn: Fn, dtype: DType) -> bool:
    """Sums and products of 16-bit floats depend too much on their order."""
    return not (dtype.is_float and dtype.bitwidth < 32 and fn in (Fn.ADD, Fn.MUL))


def accumulating_function(loop: ops.For, slot: int) -> Fn | None:
    """The one function by which each iteration joins terms to a carried value, which has no other use in the loop."""
    running, functions = {loop.carried[slot]}, set()

    def only_accumulates(block: Block) -> bool:
        for op in block.ops:
            if running.isdisjoint(inputs_of(op)):
                continue
            if isinstance(op, ops.If | ops.For):
                if not (running.isdisjoint(op.steering) and passes_through(op)):
                    return False
                continue
            is_running = [value in running for value in op.operands()]
            if not (isinstance(op, ops.Elementwise) and op.fn is Fn.SELECT and is_running == [False, True, True]):
                functions.add(_joining_function(op, is_running))
            running.update(op.results)
        return True

    def passes_through(op: ops.If | ops.For) -> bool:
        first, second = (
            (op.then.yields, op.otherwise.yields) if isinstance(op, ops.If) else (op.initial, op.next_values)
        )
        if isinstance(op, ops.For):
            running.update(carried for carried, value in zip(op.carried, op.initial, strict=True) if value in running)
        if not all(map(only_accumulates, op.blocks)):
            return False
        running.update(result for result, value in zip(op.results, first, strict=True) if value in running)
        return all((a in running) == (b in running) for a, b in zip(first, second, strict=True))

    if not only_accumulates(loop.body) or [i for i, x in enumerate(loop.next_values) if x in running] != [slot]:
        return None
    fn = functions.pop() if len(functions) == 1 else None
    return fn if fn and may_reassociate(fn, loop.carried[slot].dtype) else None


def _joining_function(op: Op, is_running: list[bool]) -> Fn | None:
    if not isinstance(op, ops.Elementwise) or op.rounding or op.flush_to_zero or sum(is_running) != 1:
        return None
    adds = (op.fn is Fn.FMA and is_running[2]) or (op.fn is Fn.SUB and is_running[0])
    return Fn.ADD if adds else plain_function(op)
