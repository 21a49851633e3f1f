"""Elementary functions of float32 and float64."""

from __future__ import annotations

import math
from collections.abc import Callable

from cutile.base import floats
from cutile.base.dtypes import unsigned_of_width
from cutile.ir.functions import Fn
from cutile.ir.terms import Term, cos, log, log1p, sin, sqrt, where

_HUGE = 2.0**28  # beyond it, x * x + 1 is x * x even in float64


def _copysign(size: Term, sign: Term) -> Term:
    bits = unsigned_of_width(size.dtype.bitwidth)
    top = 1 << bits.bitwidth - 1
    return (size.bitcast(bits) & top - 1 | sign.bitcast(bits) & top).bitcast(size.dtype)


def _adjacent_side(x: Term) -> Term:
    """`sqrt(1 - x * x)`, without cancellation."""
    return sqrt((-x).fma(x, 1))


def _asinh(x: Term) -> Term:
    size = abs(x)
    moderate = log1p(size + size * size / (1 + sqrt(size.fma(size, 1))))
    return where(size > _HUGE, log(size) + math.log(2), moderate).copysign(x)


def _acosh(x: Term) -> Term:
    excess = x - 1
    moderate = log1p(excess + sqrt(excess.fma(excess, 2 * excess)))
    return where(x > _HUGE, log(x) + math.log(2), where(x < 1, math.nan, moderate))


def _atanh(x: Term) -> Term:
    size = abs(x)
    return (log1p(2 * size / (1 - size)) * 0.5).copysign(x)


def _cbrt(x: Term) -> Term:
    """A step of Newton's method makes up for the rounding of the exponent 1/3."""
    size = abs(x)
    guess = size.apply(Fn.POW, 1 / 3)
    root = (size / (guess * guess) - guess).fma(1 / 3, guess)
    return where((size > 0) & (size < math.inf), root.copysign(x), x)


def _hypot(x: Term, y: Term) -> Term:
    """Scales by a power of two, which is exact, so that no square overflows or vanishes."""
    limit = 2.0 ** (floats.FORMATS[x.dtype].bias // 3)
    longer = abs(x).apply(Fn.MAX, abs(y))
    is_large, is_small = longer > limit, longer < 1 / limit
    scale, inverse = (
        where(is_large, factor, where(is_small, 1 / factor, x.like(1))) for factor in (limit**-2, limit**2)
    )
    a, b = x * scale, y * scale
    return where(longer.equals(math.inf), math.inf, sqrt(a.fma(a, b * b)) * inverse)


def _half_turns(x: Term) -> Term:
    """`x` less the nearest even number, which is exact."""
    return (x * 0.5).apply(Fn.ROUND).fma(-2, x)


def _sinpi(x: Term) -> Term:
    turns = _half_turns(x)
    nearest_zero = where(abs(turns) > 0.5, x.like(1).copysign(turns) - turns, turns)
    return where(nearest_zero.equals(0), x * 0, sin(nearest_zero * math.pi))


def _cospi(x: Term) -> Term:
    size = abs(_half_turns(x))
    return where(size < 0.25, cos(size * math.pi), sin((0.5 - size) * math.pi))


EXPANSIONS: dict[Fn, Callable[..., Term]] = {
    Fn.TRUNC: lambda x: where(x < 0, x.apply(Fn.CEIL), x.apply(Fn.FLOOR)),
    Fn.COPYSIGN: _copysign,
    Fn.HYPOT: _hypot,
    Fn.CBRT: _cbrt,
    Fn.LOG10: lambda x: log(x) / math.log(10),
    Fn.ASIN: lambda x: x.apply(Fn.ATAN2, _adjacent_side(x)),
    Fn.ACOS: lambda x: _adjacent_side(x).apply(Fn.ATAN2, x),
    Fn.ATAN: lambda x: x.apply(Fn.ATAN2, 1),
    Fn.ASINH: _asinh,
    Fn.ACOSH: _acosh,
    Fn.ATANH: _atanh,
    Fn.SINPI: _sinpi,
    Fn.COSPI: _cospi,
}
