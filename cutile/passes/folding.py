"""Evaluates elementwise ops and casts of constants, for `simplify`, exactly as a back end would.

Declines, with None, wherever the result is undefined, is NaN, or is allowed to differ between back ends.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from cutile.base import floats
from cutile.base.dtypes import DType, bool_, integer_range, wrap_integer
from cutile.ir import Fn, ops
from cutile.ir.functions import COMPARISONS

Number = bool | int | float

_ON_NUMBERS: dict[Fn, Callable[..., Any]] = {
    Fn.ADD: operator.add,
    Fn.SUB: operator.sub,
    Fn.MUL: operator.mul,
    Fn.DIV: operator.truediv,
    Fn.NEG: operator.neg,
    Fn.ABS: abs,
    **{fn: getattr(operator, fn.label) for fn in COMPARISONS},
}

_ON_INTEGERS: dict[Fn, Callable[..., Any]] = _ON_NUMBERS | {
    Fn.FLOORDIV: operator.floordiv,
    Fn.CEILDIV: lambda a, b: -(-a // b),
    Fn.MOD: operator.mod,
    Fn.MIN: min,
    Fn.MAX: max,
    Fn.AND: operator.and_,
    Fn.OR: operator.or_,
    Fn.XOR: operator.xor,
    Fn.NOT: lambda a: not a if isinstance(a, bool) else ~a,
    Fn.SHL: operator.lshift,
    Fn.SHR: operator.rshift,
}


def fold_elementwise(op: ops.Elementwise, operands: list[Number]) -> Number | None:
    dtype = op.inputs[0].dtype
    function = (_ON_NUMBERS if dtype.is_float else _ON_INTEGERS).get(op.fn)
    if function is None or op.rounding or op.flush_to_zero or not _is_defined(op.fn, dtype, operands):
        return None
    result = function(*(map(bool, operands) if dtype is bool_ else operands))
    # A double has more than twice the bits of any narrower float, so the second rounding does no harm.
    return _convert(result, op.result.dtype)


def fold_cast(op: ops.Cast, operand: Number) -> Number | None:
    dtype = op.result.dtype
    if math.isnan(operand):
        return None
    if dtype.is_float:
        return floats.round_to(operand, dtype, op.rounding, saturate=floats.saturates(dtype))
    if dtype.is_integer and op.source.dtype.is_float:
        return int(operand) if math.isfinite(operand) and int(operand) in integer_range(dtype) else None
    return _convert(operand, dtype)


def _is_defined(fn: Fn, dtype: DType, operands: list[Number]) -> bool:
    if fn in (Fn.SHL, Fn.SHR):
        return 0 <= operands[1] < dtype.bitwidth
    if fn in (Fn.DIV, Fn.FLOORDIV, Fn.CEILDIV, Fn.MOD):
        return operands[1] != 0 and not (dtype.is_signed and operands == [integer_range(dtype).start, -1])
    return True


def _convert(value: Number, dtype: DType) -> Number | None:
    if dtype.is_float:
        return None if math.isnan(value) else floats.round_to(value, dtype)
    return bool(value) if dtype is bool_ else wrap_integer(int(value), dtype)
