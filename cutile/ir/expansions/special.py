"""Special functions, from their series and integrals. They are computed in float64, whatever their dtype."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable

from cutile.ir.functions import Fn
from cutile.ir.terms import Term, cos, exp, log, log1p, polynomial, sin, sqrt, where

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4 and so on
_STIRLING_FROM = 10  # where these few terms of Stirling's series reach the last bit
_HANKEL_FROM, _HANKEL_TERMS = 25, 20  # likewise for Hankel's expansions of the Bessel functions


def _total(terms: Iterable[Term]) -> Term:
    return functools.reduce(operator.add, terms)


# The error function


def _erfc(x: Term) -> Term:
    """The trapezoid rule on `2x/pi * exp(-x*x) * integral(exp(-t*t) / (x*x + t*t))`, and the residue of its pole."""
    step = 0.5  # the rule's error is exp(-(pi / step)**2)
    size = abs(x).apply(Fn.MIN_NAN, 28)  # where the result is zero
    square = size * size
    gaussian = exp(-square) * (1 - size.fma(size, -square))
    samples = _total(math.exp(-((k * step) ** 2)) / (square + (k * step) ** 2) for k in range(13, 0, -1))
    residue = where(size < math.pi / step, 2 / (1 - exp(size * (2 * math.pi / step))), 0)
    tail = gaussian.fma((samples + 0.5 / square) * size * (2 * step / math.pi), residue)
    return where(size < 0.5, 1 - x.apply(Fn.ERF), where(x < 0, 2 - tail, tail))


def _erfinv(y: Term) -> Term:
    """Halley's method, from the inverse of `erf(x)**2 = 1 - exp(-x*x * (4/pi + a*x*x) / (1 + a*x*x))`, nearly."""
    a, size, slope = 0.147, abs(y), 2 / math.sqrt(math.pi)
    depth = -log1p(-size * size)
    middle = 2 / (math.pi * a) - depth * 0.5
    x = sqrt(sqrt(middle.fma(middle, depth / a)) - middle)
    for _ in range(3):
        excess = where(size < 0.5, x.apply(Fn.ERF) - size, 1 - size - x.apply(Fn.ERFC))
        newton = excess / (slope * exp(-x * x))
        x = x - newton / x.fma(newton, 1)
    return where(size < 2**-28, y / slope, where(size.equals(1), math.inf, x).copysign(y))


# The gamma function. Negative arguments are reflected, and small ones shifted up by gamma(x + 1) = x * gamma(x).


def _lgamma(x: Term) -> Term:
    size = abs(x)
    is_small = size < _STIRLING_FROM
    far = where(is_small, size + _STIRLING_FROM, size)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    correction = polynomial(1 / (far * far), terms) / far + (math.log(2 * math.pi) - 1) / 2
    stirling = (far - 0.5).fma(log(far) - 1, correction)
    rising = functools.reduce(operator.mul, (size + k for k in range(1, _STIRLING_FROM)))
    positive = where(is_small, stirling - log(rising) - log(size), stirling)
    positive = where(size.equals(1) | size.equals(2), 0, positive)
    reflected = -log(abs(x.apply(Fn.SINPI)) / math.pi) - log(size) - positive
    return where(size.equals(math.inf), math.inf, where(x < 0, reflected, positive))


def digamma(x: Term) -> Term:
    """The derivative of `lgamma`. No library has it, so it is no `Fn`. It works in float32 too."""
    is_negative = x < 0
    z = where(is_negative, 1 - x, x)
    is_small = z < _STIRLING_FROM
    far = where(is_small, z + _STIRLING_FROM, z)
    inverse_square = 1 / (far * far)
    series = polynomial(inverse_square, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])
    stirling = log(far) - inverse_square.fma(series, 0.5 / far)
    steps = _total([*(1 / (z + k) for k in range(_STIRLING_FROM - 1, 0, -1)), 1 / z])
    positive = where(is_small, stirling - steps, stirling)
    sine = x.apply(Fn.SINPI)
    reflected = where(sine.equals(0), math.nan, positive - math.pi * x.apply(Fn.COSPI) / sine)
    return where(is_negative, reflected, positive)


# Bessel functions of order 0 and 1


def _hankel_coefficients(order: int) -> list[float]:
    """The `a[k]` of the expansions in `1 / x**k`."""
    factors = [(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, _HANKEL_TERMS)]
    return [math.prod(factors[:k]) for k in range(_HANKEL_TERMS)]


def _bessel_j(order: int, x: Term) -> Term:
    """Near zero, the midpoint rule on Bessel's integral, which converges fast since its integrand is periodic."""
    size, count = abs(x), 16
    nodes = [math.sin((k + 0.5) * math.pi / (2 * count)) for k in range(count)]
    near = _total(sin(size * node) * node if order else cos(size * node) for node in nodes) / count

    a, minus_inverse_square = _hankel_coefficients(order), -1 / (size * size)
    even, odd = polynomial(minus_inverse_square, a[::2]), polynomial(minus_inverse_square, a[1::2]) / size
    # Subtracting the phase of pi/4 from a large angle would lose its last bits.
    plus, minus = sin(size) + cos(size), sin(size) - cos(size)
    waves = even * minus + odd * plus if order else even * plus - odd * minus
    far = where(size.equals(math.inf), 0, waves / (sqrt(size) * math.sqrt(math.pi)))
    result = where(size < _HANKEL_FROM, near, far)
    return result * x.like(1).copysign(x) if order else result


def _bessel_i(order: int, x: Term) -> Term:
    size, half = abs(x), abs(x) * 0.5
    series = polynomial(half * half, [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(44)])
    growth = exp(half)  # its square may overflow where the result does not
    far = growth * (polynomial(-1 / size, _hankel_coefficients(order)) / sqrt(size * (2 * math.pi))) * growth
    result = where(size < _HANKEL_FROM, series * half if order else series, where(size > 1000, math.inf, far))
    return result.copysign(x) if order else result


EXPANSIONS: dict[Fn, Callable[..., Term]] = {
    Fn.ERFC: _erfc,
    Fn.ERFINV: _erfinv,
    Fn.LGAMMA: _lgamma,
    Fn.J0: functools.partial(_bessel_j, 0),
    Fn.J1: functools.partial(_bessel_j, 1),
    Fn.I0: functools.partial(_bessel_i, 0),
    Fn.I1: functools.partial(_bessel_i, 1),
}
