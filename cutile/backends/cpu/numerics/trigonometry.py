"""The circular functions and their inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from cutile.backends.cpu.llvm.lanes import Lanes, fma, intrinsic, where
from cutile.backends.cpu.numerics import fits
from cutile.backends.cpu.numerics.approximation import (
    BITS_FOR_FLOAT32,
    except_where,
    from_c_library,
    ordered_two_sum,
    parts_of,
    polynomial,
    precision,
    reduce,
    series,
)

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")
_RADIUS = (math.pi / 4) ** 2  # of the square of a reduced angle


def circular(name: str, angle: Lanes) -> Lanes:
    """The sine, cosine or tangent, by its name in C. It is computed in float64."""
    x, bits = angle.to("double"), BITS_FOR_FLOAT32 if angle.kind == "float" else precision(angle)
    quarters, multiple, rest = reduce(x, _HALF_PI, parts=3)
    square = rest * rest
    cubic = series(square, lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3), _RADIUS, bits)
    quadratic = series(square, lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 2), _RADIUS, bits)
    sine, cosine = fma(rest * square, cubic, rest), fma(square, quadratic, 1.0)
    quarters += name == "cos"
    is_odd = (quarters & 1).ne(0)
    if name != "tan":
        usual = where(is_odd, cosine, sine)
        usual = where((quarters & 2).ne(0), -usual, usual)
    elif angle.kind == "float":
        usual = where(is_odd, -cosine, sine) / where(is_odd, sine, cosine)
    else:  # the rounding errors of the angle, the sine and the cosine would add up to too much
        high, middle, low = parts_of(_HALF_PI, x, 3)
        error = fma(multiple, -low, fma(multiple, -middle, fma(multiple, -high, x) - rest))
        sine_error = fma(rest * square, cubic, rest - sine) + error * cosine
        cosine_error = fma(square, quadratic, 1.0 - cosine) - fma(error, sine, fma(rest, rest, -square) * 0.5)
        pairs = (sine, cosine), (sine_error, cosine_error)
        usual = _quotient([where(is_odd, -c, s) for s, c in pairs], [where(is_odd, s, c) for s, c in pairs])
    usual = usual if name == "cos" else where(x.eq(0.0), x, usual)
    return except_where(abs(x) > 2.0**30, usual, lambda: from_c_library(name, x)).to(angle.kind)


def _quotient(above: Sequence[Lanes], below: Sequence[Lanes]) -> Lanes:
    """Of two numbers that each have a high and a low part."""
    inverse = 1.0 / below[0]
    guess = above[0] * inverse
    return fma(fma(-guess, below[1], fma(-guess, below[0], above[0]) + above[1]), inverse, guess)


def atan(x: Lanes) -> Lanes:
    is_steep = abs(x) > 1.0
    return intrinsic("copysign", _from_axis(where(is_steep, 1.0 / abs(x), abs(x)), is_steep), x)


def atan2(y: Lanes, x: Lanes) -> Lanes:
    is_steep = abs(y) > abs(x)
    slope = where(is_steep, abs(x), abs(y)) / where(is_steep, abs(y), abs(x))
    slope = where(abs(x).eq(abs(y)), where(x.eq(0.0), x.like(0.0), 1.0), slope)  # for two zeros or two infinities
    return intrinsic("copysign", _from_axis(slope, is_steep, x.bits < 0), y)


def _from_axis(slope: Lanes, is_steep: Lanes, is_left: Lanes | None = None) -> Lanes:
    """An angle in the upper half plane, from its slope against the nearest axis."""
    is_left, zero = is_left or is_steep.like(False), slope.like(0.0)
    slope, square = where(is_steep ^ is_left, -slope, slope), slope * slope
    quarters = where(is_steep, 1.0, where(is_left, 2.0, zero))
    return _after_quarters(quarters, slope, square * polynomial(square, fits.ATAN[slope.kind]))


def asin(x: Lanes) -> Lanes:
    is_large, sine, excess = _reduce_sine(x)
    angle = _after_quarters(where(is_large, 1.0, x.like(0.0)), where(is_large, sine * -2.0, sine), excess)
    return intrinsic("copysign", angle, x)


def acos(x: Lanes) -> Lanes:
    is_large, sine, excess = _reduce_sine(x)
    quarters = where(is_large, where(x < 0.0, 2.0, x.like(0.0)), 1.0)
    return _after_quarters(quarters, where(is_large, intrinsic("copysign", sine + sine, x), -x), excess)


def _reduce_sine(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Whether |x| is above a half; `s`, which is then the sine of half its arccosine, or else |x|; asin(s) / s - 1."""
    is_large = abs(x) > 0.5
    square = where(is_large, fma(abs(x), -0.5, 0.5), x * x)
    return is_large, where(is_large, intrinsic("sqrt", square), abs(x)), square * polynomial(square, fits.ASIN[x.kind])


def _after_quarters(quarters: Lanes, angle: Lanes, excess: Lanes) -> Lanes:
    """quarters * pi / 2 + angle * (1 + excess), for at most two quarter turns."""
    high, low = parts_of(_HALF_PI, angle)
    total, error = ordered_two_sum(quarters * high, angle)
    return fma(angle, excess, fma(quarters, low, error)) + total
