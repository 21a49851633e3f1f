"""The elementwise functions. Each takes operands of any shapes that broadcast."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from cutile.backends.interpreter.rounding import correctly_rounded
from cutile.backends.interpreter.tiles import Tile, storage_of
from cutile.base.dtypes import DType, float32, float64
from cutile.base.enums import RoundingMode
from cutile.base.floats import FORMATS
from cutile.ir import Block, Builder, Fn, TileType, Value, ops
from cutile.ir.expansions import expand
from cutile.ir.functions import COMPARISONS

Function = Callable[..., Tile]


def function_for(fn: Fn, dtype: DType, rounding: RoundingMode | None = None, flush_to_zero: bool = False) -> Function:
    """`dtype` is that of the first operand. APPROX and FULL allow errors, and get the best result."""
    if flush_to_zero:
        function = function_for(fn, dtype, rounding)
        return lambda *operands: flush(function(*map(flush, operands)))
    if rounding in (RoundingMode.RZ, RoundingMode.RM, RoundingMode.RP) or fn is Fn.FMA:
        return functools.partial(correctly_rounded, fn, dtype, rounding)
    if not dtype.is_float:
        return _ON_INTEGERS.get(fn) or functools.partial(_by_expansion, fn, dtype)
    function = _ON_FLOATS[fn]
    if dtype.bitwidth > 16:
        return function
    storage = np.dtype(bool) if fn in COMPARISONS else storage_of(dtype)
    return lambda *operands: function(*map(_widen_half, operands)).astype(storage)


def flush(tile: Tile) -> Tile:
    """Replaces float32 subnormals by zeros of the same sign."""
    return np.where(np.abs(tile) < 2.0 ** FORMATS[float32].min_exponent, tile * 0, tile)


def _widen_half(operand: Tile) -> Tile:
    return operand.astype(np.float32) if operand.dtype.itemsize == 2 else operand


def _in_float64(function: Function) -> Function:
    """NumPy's float32 functions are off by up to 4 ulp, in ways that depend on the processor."""
    return lambda first, *rest: function(first.astype(np.float64), *rest).astype(first.dtype)


def _from_libm(name: str) -> Function:
    """Unlike `math`, the C library gives infinity or NaN outside a function's domain."""
    function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)((name, ctypes.CDLL(None)))
    return np.vectorize(lambda x: function(x), otypes=[np.float64])


def _by_expansion(fn: Fn, dtype: DType, *operands: Tile) -> Tile:
    """Evaluates a function that neither NumPy nor the C library has."""
    block = Block(tuple(Value(TileType(dtype)) for _ in operands))
    result = expand(Builder(block), fn, *block.arguments)
    tiles = dict(zip(block.arguments, operands, strict=True))
    for op in block.ops:
        if isinstance(op, ops.Elementwise):
            tile = function_for(op.fn, op.inputs[0].dtype)(*(tiles[value] for value in op.inputs))
        else:
            tile = tiles[op.source] if isinstance(op, ops.Cast) else np.array(ops.constant_of(op.result))
        tiles[op.result] = np.asarray(tile).astype(storage_of(op.result.dtype), copy=False)
    return tiles[result]


def _is_below(a: Tile, b: Tile) -> Tile:
    return (a < b) | ((a == b) & np.signbit(a))


_ON_ANY: dict[Fn, Function] = {
    Fn.ADD: operator.add,
    Fn.SUB: operator.sub,
    Fn.MUL: operator.mul,
    Fn.MOD: operator.mod,
    Fn.NEG: operator.neg,
    Fn.ABS: operator.abs,
    Fn.EQ: operator.eq,
    Fn.NE: operator.ne,
    Fn.LT: operator.lt,
    Fn.LE: operator.le,
    Fn.GT: operator.gt,
    Fn.GE: operator.ge,
}

_ON_INTEGERS: dict[Fn, Function] = _ON_ANY | {
    Fn.FLOORDIV: operator.floordiv,
    Fn.CEILDIV: lambda a, b: a // b + (a % b != 0),
    Fn.MIN: np.minimum,
    Fn.MAX: np.maximum,
    Fn.AND: operator.and_,
    Fn.OR: operator.or_,
    Fn.XOR: operator.xor,
    Fn.NOT: operator.invert,
    Fn.SHL: operator.lshift,
    Fn.SHR: operator.rshift,
    Fn.SELECT: np.where,
}

_TRANSCENDENTAL: dict[Fn, Function] = {
    Fn.POW: np.power,
    Fn.POWI: np.power,
    Fn.ATAN2: np.arctan2,
    Fn.RSQRT: lambda x: 1 / np.sqrt(x),
    Fn.CBRT: lambda x: np.cbrt(x.astype(np.longdouble)),  # glibc's for a double is off by up to 3 ulp
    Fn.EXP: np.exp,
    Fn.EXP2: np.exp2,
    Fn.EXPM1: np.expm1,
    Fn.LOG: np.log,
    Fn.LOG2: np.log2,
    Fn.LOG1P: np.log1p,
    Fn.SIN: np.sin,
    Fn.COS: np.cos,
    Fn.TAN: np.tan,
    Fn.SINH: np.sinh,
    Fn.COSH: np.cosh,
    Fn.TANH: np.tanh,
    Fn.ERF: np.vectorize(math.erf, otypes=[np.float64]),
    **{fn: getattr(np, fn.label) for fn in (Fn.ASIN, Fn.ACOS, Fn.ATAN, Fn.ASINH, Fn.ACOSH, Fn.ATANH)},
    **{fn: getattr(np, fn.label) for fn in (Fn.HYPOT, Fn.LOG10)},
    **{fn: _from_libm(fn.label) for fn in (Fn.ERFC, Fn.LGAMMA, Fn.J0, Fn.J1)},
    **{fn: functools.partial(_by_expansion, fn, float64) for fn in (Fn.ERFINV, Fn.I0, Fn.I1, Fn.SINPI, Fn.COSPI)},
}

_ON_FLOATS: dict[Fn, Function] = _ON_ANY | {
    Fn.DIV: operator.truediv,
    Fn.MIN: lambda a, b: np.where(_is_below(a, b) | np.isnan(b), a, b),
    Fn.MAX: lambda a, b: np.where(_is_below(b, a) | np.isnan(b), a, b),
    Fn.MIN_NAN: lambda a, b: np.where(_is_below(a, b) | np.isnan(a), a, b),
    Fn.MAX_NAN: lambda a, b: np.where(_is_below(b, a) | np.isnan(a), a, b),
    Fn.FLOOR: np.floor,
    Fn.CEIL: np.ceil,
    Fn.ROUND: np.rint,
    Fn.TRUNC: np.trunc,
    Fn.COPYSIGN: np.copysign,
    Fn.SQRT: np.sqrt,
    **{fn: _in_float64(function) for fn, function in _TRANSCENDENTAL.items()},
}
