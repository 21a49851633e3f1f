"""Constant folding: elementwise functions and casts of Python numbers, for the language and for the passes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from cutile.base import floats
from cutile.base.dtypes import DType, bool_, extremes, integer_range, wrap_integer
from cutile.ir import ops
from cutile.ir.functions import COMPARISONS, Fn

Number = bool | int | float

_MAX_BITS = 64
_EXACT_ON_FLOATS = frozenset({Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.NEG, Fn.ABS, *COMPARISONS})


def _extremum(choose: Callable[..., Any], *, propagate_nan: bool) -> Callable[[Number, Number], Any]:
    def function(x: Number, y: Number) -> Any:
        if x != x or y != y:
            return x if (x != x) == propagate_nan else y
        result = choose(x, y, key=lambda number: (number, math.copysign(1, number)))
        return float(result) if isinstance(x, float) or isinstance(y, float) else result

    return function


def _to_integral(function: Callable[[float], int]) -> Callable[[Number], Number]:
    return lambda x: math.copysign(function(x), x) if isinstance(x, float) and math.isfinite(x) else x


def _power(x: Number, y: Number) -> Any:
    if isinstance(x, float) or isinstance(y, float):
        return math.pow(x, y)
    if y > _MAX_BITS and abs(x) > 1:  # refused before Python spends minutes on it
        raise OverflowError("the result fits no dtype")
    return x**y


def _shift_left(x: int, count: int) -> int:
    if count > _MAX_BITS and x:
        raise OverflowError("the result fits no dtype")
    return x << count


IN_PYTHON: dict[Fn, Callable[..., Any]] = {
    **{fn: getattr(math, fn.label) for fn in Fn if hasattr(math, fn.label) and fn is not Fn.FMA},
    **{fn: getattr(operator, fn.label) for fn in Fn if hasattr(operator, fn.label)},
    Fn.DIV: operator.truediv,
    Fn.CEILDIV: lambda x, y: -(-x // y),
    Fn.POW: _power,
    Fn.POWI: _power,
    Fn.MIN: _extremum(min, propagate_nan=False),
    Fn.MAX: _extremum(max, propagate_nan=False),
    Fn.MIN_NAN: _extremum(min, propagate_nan=True),
    Fn.MAX_NAN: _extremum(max, propagate_nan=True),
    Fn.AND: operator.and_,
    Fn.OR: operator.or_,
    Fn.NOT: lambda x: not x if isinstance(x, bool) else ~x,
    Fn.SHL: _shift_left,
    Fn.SHR: operator.rshift,
    Fn.FLOOR: _to_integral(math.floor),
    Fn.CEIL: _to_integral(math.ceil),
    Fn.TRUNC: _to_integral(math.trunc),
    Fn.ROUND: _to_integral(round),
    Fn.RSQRT: lambda x: 1 / math.sqrt(x),
}
"""The functions that Python has, on unbounded integers and doubles. They raise where Python does."""


def fold_elementwise(op: ops.Elementwise, operands: Sequence[Number]) -> Number | None:
    """What every back end computes; None if that is undefined, is NaN, or may differ between them."""
    dtype = op.inputs[0].dtype
    is_exact = op.fn in (_EXACT_ON_FLOATS if dtype.is_float else IN_PYTHON)
    if not is_exact or op.rounding or op.flush_to_zero or not is_defined(op.fn, dtype, operands):
        return None
    result = IN_PYTHON[op.fn](*(map(bool, operands) if dtype is bool_ else operands))
    return None if result != result else narrow(result, op.result.dtype)


def fold_cast(op: ops.Cast, operand: Number) -> Number | None:
    """What every back end computes; None if that is undefined or NaN."""
    dtype = op.result.dtype
    if math.isnan(operand):
        return None
    if dtype.is_float:
        return floats.round_to(operand, dtype, op.rounding, saturate=floats.saturates(dtype))
    if op.of_index or (dtype.is_integer and op.source.dtype.is_float):
        return int(operand) if math.isfinite(operand) and int(operand) in integer_range(dtype) else None
    return narrow(operand, dtype)


def is_defined(fn: Fn, dtype: DType, operands: Sequence[Number]) -> bool:
    if fn in (Fn.SHL, Fn.SHR):
        return 0 <= operands[1] < dtype.bitwidth
    if fn in (Fn.DIV, Fn.FLOORDIV, Fn.CEILDIV, Fn.MOD):
        return operands[1] != 0 and not (dtype.is_signed and list(operands) == [integer_range(dtype).start, -1])
    return True


def narrow(value: Number, dtype: DType) -> Number:
    """A result of `IN_PYTHON`, wrapped or rounded to a dtype."""
    if dtype.is_float:  # a double has more than twice the bits of any narrower float, so rounding again does no harm
        return floats.round_to(value, dtype)
    return bool(value) if dtype is bool_ else wrap_integer(int(value), dtype)


def identity_of(fn: Fn, dtype: DType) -> Number:
    """The right operand with which a sum, a difference, a product or an extremum gives the left one."""
    if fn in (Fn.ADD, Fn.SUB, Fn.MUL):
        return int(fn is Fn.MUL)
    lowest, highest = extremes(dtype)
    return lowest if fn in (Fn.MAX, Fn.MAX_NAN) else highest
