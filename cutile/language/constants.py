"""Arithmetic on a kernel's constants. Unlike that at run time, it reports overflow and division by zero."""

from __future__ import annotations

import cmath
import operator
from collections.abc import Callable
from typing import Any

from cutile.base.dtypes import DType, bool_, integer_range
from cutile.base.errors import TileTypeError, TileValueError
from cutile.ir import Fn
from cutile.ir.folding import IN_PYTHON, is_defined, narrow
from cutile.ir.functions import COMPARISONS
from cutile.language.lowering.complex_functions import FUNCTIONS as COMPLEX_FUNCTIONS
from cutile.language.operands import dtype_of, is_complex_constant
from cutile.language.tile import Number, Tile, strict_constant

_ON_COMPLEX: dict[Fn, Callable[..., Any]] = {fn: getattr(cmath, fn.label) for fn in Fn if hasattr(cmath, fn.label)} | {
    Fn.POW: operator.pow,
    Fn.ROUND: lambda z: complex(*map(IN_PYTHON[Fn.ROUND], (z.real, z.imag))),
}


def _evaluate(fn: Fn, numbers: tuple[Number, ...]) -> Any:
    is_complex = any(map(is_complex_constant, numbers))
    try:
        return (_ON_COMPLEX[fn] if is_complex and fn in _ON_COMPLEX else IN_PYTHON[fn])(*numbers)
    except TypeError:
        raise TileTypeError(f"{_spelled(fn, numbers)} needs {'real' if is_complex else 'integer'} operands") from None
    except (ArithmeticError, ValueError) as error:
        raise TileValueError(f"Cannot evaluate {_spelled(fn, numbers)}: {error}") from None


def _spelled(fn: Fn, numbers: tuple[Number, ...]) -> str:
    return f"{fn.label}({', '.join(map(str, numbers))})"


def fold_loose(fn: Fn, *numbers: Number) -> Any:
    """Python's own arithmetic, but an integer result must fit some dtype."""
    if any(map(is_complex_constant, numbers)) and fn not in COMPLEX_FUNCTIONS and fn is not Fn.ABS:
        raise TileTypeError(f"{_spelled(fn, numbers)} needs real operands")
    result = _evaluate(fn, numbers)
    dtype_of(result)
    return result


def fold_strict(fn: Fn, dtype: DType, *numbers: Number) -> Tile | None:
    """`dtype` holds the operands exactly. Gives None where Python lacks the infinity or NaN of the run-time result."""
    if fn in (Fn.SHL, Fn.SHR) and not is_defined(fn, dtype, numbers):
        raise TileValueError(f"The shift count {numbers[1]} is out of range for {dtype}")
    try:
        result = _evaluate(fn, numbers)
    except TileValueError:
        if dtype.is_float and fn not in (Fn.DIV, Fn.FLOORDIV, Fn.MOD):
            return None
        raise
    dtype = bool_ if fn in COMPARISONS else dtype
    # A negative power of an integer is a fraction, which `int` truncates.
    if dtype.is_integer and int(result) not in integer_range(dtype) and fn not in (Fn.SHL, Fn.NOT, Fn.ABS):
        raise TileValueError(
            f"{_spelled(fn, numbers)} overflows {dtype}; use a wider dtype, or `ct.wrapping_add` and its kin"
        )
    return strict_constant(narrow(result, dtype), dtype)
