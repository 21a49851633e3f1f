"""The elementwise functions that Tile IR lacks, built from those that it has."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cutile.backends.tileir.bytecode import BytecodeVersion
from cutile.base import floats
from cutile.base.dtypes import Category, float32, float64, integer_range, unsigned_of_width
from cutile.ir import Builder, Fn, Value, ops

# Chebyshev fits, highest power first. For |x| < 1, the first gives erf(x) / x - 1 from x * x.
_ERF_NEAR_ZERO = {
    float32: (7.87587506e-05, -8.01686429e-04, 0.00518908742, -0.026854212, 0.112835947, -0.376126267, 0.128379166),
    float64: (
        *(5.957176147748911e-11, -1.1372848856791674e-09, 1.4659775274047436e-08, -1.6350312701054695e-07),
        *(1.6461000484121368e-06, -1.4925595266831182e-05, 0.0001205533111164271, -0.000854832698083379),
        *(0.0052239776248180145, -0.026866170645076792, 0.11283791670954879, -0.3761263890318375, 0.1283791670955126),
    ),
}
# From 1 to where erf(x) rounds to 1, the second gives erfc(x) * exp(x * x) from (x - 3) / (x + 3).
_ERF_TAIL = {
    float32: (0.00274274907, -0.0250796378, 0.0716035039, -0.150098343, 0.245605992, -0.326233674, 0.179001145),
    float64: (
        *(1.2801900862962662e-06, 2.023603179641757e-06, -8.008021319412685e-06, -1.284889451252353e-05),
        *(6.406182073530546e-05, 4.525472635483354e-05, -0.0005970623517093284, 0.0007077464443901538),
        *(0.004269136347508256, -0.024392499318273194, 0.07166583719774874, -0.15011593650078744),
        *(0.24560380171233195, -0.32623356004303716, 0.17900115118138996),
    ),
}


def expand_function(b: Builder, op: ops.Elementwise, version: BytecodeVersion) -> Value | None:
    """What stands for the op's result, or None if Tile IR has the function."""
    x = op.inputs[0]
    if op.fn is Fn.NOT:
        return b.apply(Fn.XOR, x, -1 if x.dtype.is_signed else integer_range(x.dtype)[-1])
    if op.fn is Fn.ABS and x.dtype.category is Category.UNSIGNED:
        return x
    if op.fn not in FLOAT_FUNCTIONS or (op.fn is Fn.POWI and version >= BytecodeVersion.V_13_4):
        return None
    wide = float64 if x.dtype is float64 else float32
    return b.cast(FLOAT_FUNCTIONS[op.fn](b, b.cast(x, wide), *op.inputs[1:]), x.dtype)


def _round(b: Builder, x: Value) -> Value:
    """A sum that is too large to have a fraction is rounded to the nearest even integer."""
    whole = 1 << floats.FORMATS[x.dtype].fraction_bits
    size = b.apply(Fn.ABS, x)
    rounded = b.apply(Fn.SUB, b.apply(Fn.ADD, size, whole), whole)
    return b.apply(Fn.SELECT, b.apply(Fn.LT, size, whole), _with_sign_of(b, rounded, x), x)


def _expm1(b: Builder, x: Value) -> Value:
    """Near 0, `exp(x) - 1` is exact for a slightly different argument, `log(exp(x))`, which the ratio corrects."""
    power = b.apply(Fn.EXP, x)
    plain = b.apply(Fn.SUB, power, 1)
    corrected = b.apply(Fn.MUL, plain, b.apply(Fn.DIV, x, b.apply(Fn.LOG, power)))
    near_zero = b.apply(Fn.SELECT, b.apply(Fn.EQ, power, 1), x, corrected)
    return b.apply(Fn.SELECT, b.apply(Fn.LT, b.apply(Fn.ABS, x), 1), near_zero, plain)


def _log1p(b: Builder, x: Value) -> Value:
    """As in `_expm1`, a ratio makes up for the rounding of `1 + x`."""
    total = b.apply(Fn.ADD, x, 1)
    plain = b.apply(Fn.LOG, total)
    corrected = b.apply(Fn.MUL, plain, b.apply(Fn.DIV, x, b.apply(Fn.SUB, total, 1)))
    result = b.apply(Fn.SELECT, b.apply(Fn.EQ, total, x), plain, corrected)
    return b.apply(Fn.SELECT, b.apply(Fn.EQ, total, 1), x, result)


def _erf(b: Builder, x: Value) -> Value:
    size = b.apply(Fn.MIN_NAN, b.apply(Fn.ABS, x), 6)
    square = b.apply(Fn.MUL, size, size)
    near_zero = b.apply(Fn.FMA, size, _polynomial(b, _ERF_NEAR_ZERO[x.dtype], square), size)
    ratio = b.apply(Fn.DIV, b.apply(Fn.SUB, size, 3), b.apply(Fn.ADD, size, 3))
    decay = b.apply(Fn.EXP, b.apply(Fn.NEG, square))
    tail = b.apply(Fn.FMA, b.apply(Fn.NEG, decay), _polynomial(b, _ERF_TAIL[x.dtype], ratio), 1)
    return _with_sign_of(b, b.apply(Fn.SELECT, b.apply(Fn.LT, size, 1), near_zero, tail), x)


def _integer_power(b: Builder, x: Value, exponent: Value) -> Value:
    """Beyond 2**24, float32 rounds an odd exponent to an even one, which loses the sign."""
    power, known = b.apply(Fn.POW, x, b.cast(exponent, x.dtype)), ops.constant_of(exponent)
    if x.dtype is float64 or (known is not None and floats.round_to(known, float32) == known):
        return power
    is_odd = b.apply(Fn.NE, b.apply(Fn.AND, exponent, 1), 0)
    return b.apply(Fn.SELECT, is_odd, _with_sign_of(b, power, x), power)


def _polynomial(b: Builder, coefficients: Sequence[float], x: Value) -> Value:
    total, *rest = (b.constant(floats.round_to(c, x.dtype), x.dtype, x.shape) for c in coefficients)
    for coefficient in rest:
        total = b.apply(Fn.FMA, total, x, coefficient)
    return total


def _with_sign_of(b: Builder, size: Value, x: Value) -> Value:
    bits = unsigned_of_width(x.dtype.bitwidth)
    sign = b.apply(Fn.AND, b.bitcast(x, bits), 1 << bits.bitwidth - 1)
    return b.bitcast(b.apply(Fn.OR, b.bitcast(size, bits), sign), x.dtype)


FLOAT_FUNCTIONS: dict[Fn, Callable[..., Value]] = {
    Fn.ROUND: _round,
    Fn.EXPM1: _expm1,
    Fn.LOG1P: _log1p,
    Fn.ERF: _erf,
    Fn.POWI: _integer_power,
}
