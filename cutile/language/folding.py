"""Elementwise functions of constants, evaluated at compile time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from cutile.base import floats
from cutile.base.dtypes import DType, bool_, integer_range, wrap_integer
from cutile.base.errors import InvalidValueError, TypeCheckingError
from cutile.ir import Fn
from cutile.ir.functions import COMPARISONS
from cutile.language.operands import dtype_of
from cutile.language.tile import Number, Tile, strict_constant

_MAX_BITS = 64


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


_PYTHON: dict[Fn, Callable[..., Any]] = {
    **{fn: getattr(operator, fn.label) for fn in (Fn.ADD, Fn.SUB, Fn.MUL, Fn.FLOORDIV, Fn.MOD, Fn.NEG, Fn.ABS, Fn.XOR)},
    **{fn: getattr(operator, fn.label) for fn in COMPARISONS},
    **{fn: getattr(math, fn.label) for fn in (Fn.EXP, Fn.EXP2, Fn.EXPM1, Fn.LOG, Fn.LOG2, Fn.LOG1P, Fn.SQRT, Fn.ERF)},
    **{fn: getattr(math, fn.label) for fn in (Fn.SIN, Fn.COS, Fn.TAN, Fn.SINH, Fn.COSH, Fn.TANH, Fn.ATAN2)},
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
    Fn.ROUND: _to_integral(round),
    Fn.RSQRT: lambda x: 1 / math.sqrt(x),
}


def _evaluate(fn: Fn, numbers: tuple[Number, ...]) -> Any:
    try:
        return _PYTHON[fn](*numbers)
    except TypeError:
        raise TypeCheckingError(f"{_spelled(fn, numbers)} needs integer operands") from None
    except (ArithmeticError, ValueError) as error:
        raise InvalidValueError(f"Cannot evaluate {_spelled(fn, numbers)}: {error}") from None


def _spelled(fn: Fn, numbers: tuple[Number, ...]) -> str:
    return f"{fn.label}({', '.join(map(str, numbers))})"


def fold_loose(fn: Fn, *numbers: Number) -> Any:
    """Python's own arithmetic, but an integer result must fit some dtype."""
    result = _evaluate(fn, numbers)
    dtype_of(result)
    return result


def fold_strict(fn: Fn, dtype: DType, *numbers: Number) -> Tile | None:
    """`dtype` holds the operands exactly. Gives None where Python lacks the infinity or NaN of the run-time result."""
    if fn in (Fn.SHL, Fn.SHR) and not 0 <= numbers[1] < dtype.bitwidth:
        raise InvalidValueError(f"The shift count {numbers[1]} is out of range for {dtype}")
    try:
        result = _evaluate(fn, numbers)
    except InvalidValueError:
        if dtype.is_float and fn not in (Fn.DIV, Fn.FLOORDIV, Fn.MOD):
            return None
        raise
    if fn in COMPARISONS or dtype is bool_:
        return strict_constant(result, bool_)
    if dtype.is_float:
        return strict_constant(floats.round_to(result, dtype), dtype)
    result = int(result)  # a negative power truncates
    if result not in integer_range(dtype) and fn not in (Fn.SHL, Fn.NOT, Fn.ABS):
        raise InvalidValueError(
            f"{_spelled(fn, numbers)} overflows {dtype}; use a wider dtype, or `ct.wrapping_add` and its kin"
        )
    return strict_constant(wrap_integer(result, dtype), dtype)
