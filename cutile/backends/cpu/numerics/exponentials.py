"""The exponentials, and the hyperbolic and error functions."""

from __future__ import annotations

import math
from fractions import Fraction

from cutile.backends.cpu.llvm.lanes import Lanes, call, fma, greater, intrinsic, lesser, where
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
    two_product,
)
from cutile.backends.cpu.numerics.conversions import format_of, power_of_two

LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")


def exponential(x: Lanes, unit: Fraction, bits: int) -> Lanes:
    """2 to the power of `x / unit`."""
    form = format_of(x)
    lowest, highest = float((form.min_exponent - form.fraction_bits - 1) * unit), float((form.bias + 2) * unit)
    exponent, multiple, rest = reduce(lesser(greater(x, lowest), highest), unit)
    base = float(LN2 / unit)
    near_one = series(rest, lambda k: base**k / math.factorial(k), float(unit / 2), bits)
    is_above_zero = ~(x <= lowest)  # a product that underflows is slow on x86, so a masked -inf must not cause one
    if x.function.machine.has_avx512 and x.type == "<16 x float>":
        current_rounding = exponent.like(4)
        operands = [near_one, multiple, x.like(0.0).spread(x.width), is_above_zero.as_bitset(), current_rounding]
        return call(x.kind, "llvm.x86.avx512.mask.scalef.ps.512", operands, x.width)
    half = exponent >> 1  # two factors reach the subnormals
    return near_one * power_of_two(half) * where(is_above_zero, power_of_two(exponent - half), 0.0)


def exp(x: Lanes) -> Lanes:
    return exponential(x, LN2, precision(x))


def exp2(x: Lanes) -> Lanes:
    return exponential(x, Fraction(1), precision(x))


def exp_of_sum(high: Lanes, low: Lanes) -> Lanes:
    """For a far smaller `low`. The error is little more than that of rounding, so an exact result comes out exact."""
    form = format_of(high)
    limit = (form.bias + form.fraction_bits + 3) * math.log(2)
    clamped = lesser(greater(high, -limit), limit)
    exponent, multiple, rest = reduce(clamped, LN2, parts=1)
    low = fma(multiple, -parts_of(LN2, high)[1], where(clamped.eq(high), low, 0.0))
    near_one, error = ordered_two_sum(high.like(1.0), rest)
    tail = rest * rest * series(rest, lambda k: 1 / math.factorial(k + 2), math.log(2) / 2, precision(high))
    half = exponent >> 1
    return (near_one + (fma(low, near_one + tail, error) + tail)) * power_of_two(half) * power_of_two(exponent - half)


def expm1(x: Lanes) -> Lanes:
    form, bits = format_of(x), precision(x)
    exponent, _, rest = reduce(lesser(greater(x, -bits * math.log(2)), (form.bias + 1.4) * math.log(2)), LN2)
    near_zero = fma(rest * rest, series(rest, lambda k: 1 / math.factorial(k + 2), math.log(2) / 2, bits), rest)
    half_scale = power_of_two(exponent - 1)
    return where(abs(x) < 2.0**-bits, x, fma(half_scale, near_zero, half_scale - 0.5) * 2.0)


def tanh(x: Lanes) -> Lanes:
    size = lesser(abs(x), 20.0)
    if x.kind == "float":
        near_zero = fma(size * (square := size * size), polynomial(square, fits.TANH_NEAR_ZERO[x.kind]), size)
        one_more = exp(size + size) + 1.0
    else:
        one_more = (one_less := expm1(size + size)) + 2.0
        near_zero = one_less / one_more
    return intrinsic("copysign", where(size < 0.75, near_zero, 1.0 - 2.0 / one_more), x)


def sinh(x: Lanes) -> Lanes:
    size, square = abs(x), x * x
    near_zero = fma(size * square, series(square, lambda k: 1 / math.factorial(2 * k + 3), 2.25, precision(x)), size)
    power = exp(size)
    usual = intrinsic("copysign", where(size < 1.5, near_zero, fma(power, 0.5, -0.5 / power)), x)
    return except_where(power.eq(math.inf), usual, lambda: from_c_library("sinh", x))


def cosh(x: Lanes) -> Lanes:
    power = exp(abs(x))
    return except_where(power.eq(math.inf), fma(power, 0.5, 0.5 / power), lambda: from_c_library("cosh", x))


def erf(x: Lanes) -> Lanes:
    size = lesser(abs(x), 4.0 if x.kind == "float" else 6.0)
    if x.kind == "float":
        complement = exp(fma(size, polynomial(size, fits.ERF_TAIL[x.kind]), -size))
    else:
        complement = _erfc_of_positive(size, x.kind)
    return intrinsic("copysign", where(size < 1.0, _erf_near_zero(size), 1.0 - complement), x)


def erfc(x: Lanes) -> Lanes:
    tail = _erfc_of_positive(lesser(abs(x), 11.0 if x.kind == "float" else 28.0).to("double"), x.kind).to(x.kind)
    return where(abs(x) < 0.5, 1.0 - _erf_near_zero(x), where(x < 0.0, 2.0 - tail, tail))


def _erf_near_zero(x: Lanes) -> Lanes:
    return fma(x, polynomial(x * x, fits.ERF_NEAR_ZERO[x.kind]), x)


def _erfc_of_positive(x: Lanes, result_kind: str) -> Lanes:
    """In float64, as precisely as the result needs."""
    excess, inverse = polynomial((x - 4.0) / (x + 4.0), fits.ERFC[result_kind]), 1.0 / fma(x, 2.0, 1.0)
    scaled = fma(excess, inverse, inverse)
    if result_kind == "float":
        return scaled * exponential(-x * x, LN2, BITS_FOR_FLOAT32)
    residual = fma(scaled + scaled, -x, 1.0) + (excess - scaled)
    return fma(residual, inverse, scaled) * exp_of_sum(*two_product(-x, x))
