"""Complex functions as formulas of real ones. Branch cuts and the signs of zeros follow C99, as NumPy's do.

Derivatives are taken of these formulas, so a special case on an axis must keep the slope of its neighbours.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from cutile.base import floats
from cutile.ir import Fn, terms
from cutile.ir.surrogate import surrogate
from cutile.ir.terms import Operand, Term, cos, log1p, sin, where
from cutile.language.lowering.front_ops import is_zero, sharing_absence

_INF = math.inf


@dataclass(frozen=True, eq=False)
class Pair:
    """A complex tile. A part that is the constant zero takes no part in a product, as in C, so `1j * x` is cheap.

    Both parts are absent in the same lanes, which every formula preserves.
    """

    real: Term
    imag: Term

    @property
    def parts(self) -> tuple[Term, Term]:
        return self.real, self.imag

    @property
    def is_real(self) -> bool:
        return is_zero(self.imag.value)

    def like(self, x: float) -> Pair:
        return Pair(self.real.like(x), self.real.like(0))

    def conjugate(self) -> Pair:
        return Pair(self.real, -self.imag)

    def scaled(self, factor: Operand) -> Pair:
        return Pair(self.real * factor, self.imag * factor)

    def turned_left(self) -> Pair:
        """`1j * self`."""
        return Pair(-self.imag, self.real)

    def turned_right(self) -> Pair:
        return Pair(self.imag, -self.real)

    def __neg__(self) -> Pair:
        return Pair(-self.real, -self.imag)

    def __add__(self, other: Pair) -> Pair:
        return Pair(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Pair) -> Pair:
        return Pair(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Pair) -> Pair:
        for z, factor in ((self, other), (other, self)):
            if factor.is_real:
                return z.scaled(factor.real)
            if is_zero(factor.real.value):
                return z.turned_left().scaled(factor.imag)
        (a, b), (c, d) = self.parts, other.parts
        return Pair(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Pair) -> Pair:
        """Smith's method, which squares nothing, and so seldom overflows."""
        (a, b), (c, d) = self.parts, other.parts
        if other.is_real:
            return Pair(a / c, b / c)
        is_flat = abs(c) >= abs(d)
        major, minor, p, q = where(is_flat, c, d), where(is_flat, d, c), where(is_flat, a, b), where(is_flat, b, a)
        ratio = where(major.equals(0), 0, minor / major)
        divisor = where(major.equals(0), 0, minor.fma(ratio, major))
        imag = (-p).fma(ratio, q) / divisor
        return Pair(q.fma(ratio, p) / divisor, where(is_flat, imag, -imag))


def choose(condition: Term, chosen: Pair, other: Pair) -> Pair:
    return Pair(where(condition, chosen.real, other.real), where(condition, chosen.imag, other.imag))


def _sloping_as(x: Term, like: Term) -> Term:
    return Term(x.builder, surrogate(x.builder, x.value, like.value))


def _mended(condition: Term, exact: Operand, usual: Term) -> Term:
    """`usual`, but for the sign of a zero, a rounding or a NaN that `exact` puts right."""
    return _sloping_as(where(condition, exact, usual), usual)


def _sign(x: Term) -> Term:
    return x.like(1).copysign(x)


def _size(x: Term) -> Term:
    """`abs(x)`. At a zero it has the slope of the side that the zero's sign names."""
    return _sloping_as(abs(x), x * _sign(x))


def _signed(size: Term, sign: Term) -> Term:
    """The inverse of `_size`."""
    return _sloping_as(size.copysign(sign), size * _sign(sign))


def _hypot(x: Term, y: Term) -> Term:
    return x.apply(Fn.HYPOT, y)


def _longer_part(z: Pair) -> Term:
    return abs(z.real).apply(Fn.MAX, abs(z.imag))


def _is_finite(x: Term) -> Term:
    return abs(x) < _INF


def _is_infinite(z: Pair) -> Term:
    return _longer_part(z).equals(_INF)


def _largest(x: Term) -> float:
    return floats.FORMATS[x.dtype].largest


def _exp(z: Pair) -> Pair:
    x, y = z.parts
    is_huge = x > math.log(_largest(x)) - 1  # `exp(x)` may then overflow where a part of the result does not
    growth = terms.exp(where(is_huge, x * 0.5, x))
    rest = where(is_huge, growth, 1)
    usual = Pair(cos(y) * growth * rest, _mended(y.equals(0), y, sin(y) * growth * rest))
    without_angle = Pair(growth, where(x < 0, x.like(0).copysign(y), math.nan))
    return choose(abs(x).equals(_INF) & ~_is_finite(y), without_angle, usual)


def _expm1(z: Pair) -> Pair:
    x, y = z.parts
    half_sine, grown = sin(y * 0.5), _exp(z)
    near_zero = x.apply(Fn.EXPM1) * cos(y) - 2 * half_sine * half_sine
    return Pair(where(abs(x) < 1, near_zero, grown.real - 1), grown.imag)


def _log(z: Pair) -> Pair:
    x, y = z.parts
    longer, shorter = _longer_part(z), abs(x).apply(Fn.MIN_NAN, abs(y))
    scale = where(longer > _largest(x) / 2, 0.5, where(longer < 2.0**-100, 2.0**50, x.like(1)))
    size = _hypot(x * scale, y * scale)
    near_circle = log1p((longer - 1).fma(longer + 1, shorter * shorter)) * 0.5
    far = terms.log(size) - terms.log(scale)
    return Pair(_mended((size > 0.7) & (size < 1.5), near_circle, far), y.apply(Fn.ATAN2, x))


def _log1p(z: Pair) -> Pair:
    x, y = z.parts
    plain = _log(Pair(x + 1, y))
    return Pair(where(_longer_part(z) < 0.4, log1p(x.fma(x + 2, y * y)) * 0.5, plain.real), plain.imag)


def _sqrt(z: Pair) -> Pair:
    x, y = z.parts
    longer = _longer_part(z)
    root_scale = where(longer > _largest(x) / 4, 0.5, where(longer < 2.0**-100, 2.0**25, x.like(1)))
    a, b = z.scaled(root_scale * root_scale).parts
    width = _sloping_as(abs(a), where(x < 0, -a, a))
    major = where(abs(y).equals(_INF), _INF, terms.sqrt((width + _hypot(a, b)) * 0.5) / root_scale)
    minor = where(major.equals(0), 0, where(abs(y).equals(_INF), _INF, _size(y) / (2 * major)))
    major = where(abs(x).equals(_INF), _INF, major)
    return Pair(where(x < 0, minor, major), _signed(where(x < 0, major, minor), y))


def _pow(z: Pair, w: Pair) -> Pair:
    is_origin = z.real.equals(0) & z.imag.equals(0)
    power = choose(is_origin & (w.real > 0), z.like(0), _exp(w * _log(z)))
    is_one = w.real.equals(0) & w.imag.equals(0)
    smooth = choose(is_origin, z.scaled(where(w.real.equals(1) & w.imag.equals(0), 1, w.real.like(0))), power)
    one = Pair(*(Term(x.builder, sharing_absence(x.builder, x.value, z.real.value)) for x in z.like(1).parts))
    return Pair(*map(_sloping_as, choose(is_one, one, power).parts, smooth.parts))


def _times_unless_zero(factor: Term, x: Term) -> Term:
    """A product in which a zero `factor` wins over an infinity or a NaN."""
    return _mended(factor.equals(0), factor * _sign(x), factor * x)


def _sinh(z: Pair) -> Pair:
    x, y = z.parts
    return Pair(_times_unless_zero(x.apply(Fn.SINH), cos(y)), _times_unless_zero(sin(y), x.apply(Fn.COSH)))


def _cosh(z: Pair) -> Pair:
    x, y = z.parts
    return Pair(x.apply(Fn.COSH) * cos(y), _times_unless_zero(sin(y), x.apply(Fn.SINH)))


def _tanh(z: Pair) -> Pair:
    x, y = z.parts
    tangent, sinh = y.apply(Fn.TAN), x.apply(Fn.SINH)
    secant_squared = tangent.fma(tangent, 1)
    divisor = (secant_squared * sinh).fma(sinh, 1)
    real = secant_squared * terms.sqrt(sinh.fma(sinh, 1)) * sinh / divisor
    usual = Pair(_mended(x.equals(0), x, real), _mended(y.equals(0), y, tangent / divisor))
    remnant = 4 * sin(y) * cos(y) * terms.exp(-2 * abs(x))
    saturated = Pair(_sign(x), where(abs(x).equals(_INF) & ~_is_finite(y), x.like(0).copysign(y), remnant))
    return choose(abs(x) > (20 if x.dtype.bitwidth == 64 else 10), saturated, usual)


# The inverse functions are in Kahan's forms, which use the square roots of `1 - z` and `1 + z`.


def _roots_beside(z: Pair) -> tuple[Pair, Pair]:
    return _sqrt(Pair(1 - z.real, -z.imag)), _sqrt(Pair(1 + z.real, z.imag))


def _asin(z: Pair) -> Pair:
    (a, b), (c, d) = (root.parts for root in _roots_beside(z))
    (x, y), is_infinite = z.parts, _is_infinite(z)
    angle = x.apply(Fn.ATAN2, where(is_infinite, abs(y), a * c - b * d))
    growth = where(is_infinite, y.like(_INF).copysign(y), (a * d - b * c).apply(Fn.ASINH))
    return Pair(_mended(x.equals(0), x, angle), growth)


def _acos(z: Pair) -> Pair:
    (a, b), (c, d) = (root.parts for root in _roots_beside(z))
    x, y = z.parts
    usual = Pair(_mended(x.equals(0), math.pi / 2, 2 * a.apply(Fn.ATAN2, c)), (c * b - d * a).apply(Fn.ASINH))
    return choose(_is_infinite(z), Pair(abs(y).apply(Fn.ATAN2, x), -y.like(_INF).copysign(y)), usual)


def _acosh(z: Pair) -> Pair:
    angle = _acos(z)
    return Pair(_sloping_as(abs(angle.imag), angle.imag * -_sign(z.imag)), _signed(angle.real, z.imag))


def _atanh(z: Pair) -> Pair:
    x, y = _size(z.real), z.imag
    distance = _hypot(1 - x, y)
    beside_pole = (math.log(2) - terms.log(distance)) * 0.5  # where the quotient would overflow
    real = where(distance < 2.0**-55, beside_pole, log1p(4 * (x / distance) / distance) * 0.25)
    imag = y.apply(Fn.ATAN2, ((1 - x) * 0.5).fma(1 + x, y * y * -0.5)) * 0.5
    is_infinite = _is_infinite(z)
    real = _signed(_mended(is_infinite | x.equals(0), 0, real), z.real)
    return Pair(real, where(is_infinite & y.equals(y), y.like(math.pi / 2).copysign(y), imag))


FUNCTIONS: dict[Fn, Callable[..., Pair | Term]] = {
    Fn.ADD: Pair.__add__,
    Fn.SUB: Pair.__sub__,
    Fn.MUL: Pair.__mul__,
    Fn.DIV: Pair.__truediv__,
    Fn.NEG: Pair.__neg__,
    Fn.FMA: lambda z, factor, addend: z * factor + addend,
    Fn.EQ: lambda z, w: z.real.equals(w.real) & z.imag.equals(w.imag),
    Fn.NE: lambda z, w: z.real.differs_from(w.real) | z.imag.differs_from(w.imag),
    Fn.ROUND: lambda z: Pair(z.real.apply(Fn.ROUND), z.imag.apply(Fn.ROUND)),
    Fn.POW: _pow,
    Fn.SQRT: _sqrt,
    Fn.RSQRT: lambda z: z.like(1) / _sqrt(z),
    Fn.EXP: _exp,
    Fn.EXP2: lambda z: _exp(z.scaled(math.log(2))),
    Fn.EXPM1: _expm1,
    Fn.LOG: _log,
    Fn.LOG2: lambda z: _log(z).scaled(1 / math.log(2)),
    Fn.LOG10: lambda z: _log(z).scaled(1 / math.log(10)),
    Fn.LOG1P: _log1p,
    Fn.SINH: _sinh,
    Fn.COSH: _cosh,
    Fn.TANH: _tanh,
    Fn.SIN: lambda z: _sinh(z.turned_left()).turned_right(),
    Fn.COS: lambda z: _cosh(z.turned_left()),
    Fn.TAN: lambda z: _tanh(z.turned_left()).turned_right(),
    Fn.ASIN: _asin,
    Fn.ACOS: _acos,
    Fn.ATAN: lambda z: _atanh(z.turned_left()).turned_right(),
    Fn.ASINH: lambda z: _asin(z.turned_left()).turned_right(),
    Fn.ACOSH: _acosh,
    Fn.ATANH: _atanh,
}
