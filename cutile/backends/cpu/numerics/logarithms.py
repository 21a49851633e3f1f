"""The logarithms, powers, and the inverse hyperbolic functions."""

from __future__ import annotations

import math
from fractions import Fraction

from cutile.backends.cpu.llvm.lanes import Lanes, fma, intrinsic, where
from cutile.backends.cpu.numerics.approximation import (
    BITS_FOR_FLOAT32,
    except_where,
    from_c_library,
    ordered_two_sum,
    parts_of,
    precision,
    series,
    two_product,
)
from cutile.backends.cpu.numerics.conversions import format_of, two_sum
from cutile.backends.cpu.numerics.exponentials import LN2, exp_of_sum, exponential

_LN10 = Fraction("2.30258509299404568401799145468436420760110148862877297603333")
_ATANH_RADIUS = 0.0295  # the largest square of f / (f + 2)
_SMALL_POWERS = frozenset(range(-32, 33)) - {0}  # for which float64 products leave no error that float32 shows


def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """For a positive finite `x`, (e, f) such that x = 2^e (1 + f) exactly, with `f` as near zero as can be."""
    form = format_of(x)
    is_subnormal = x < 2.0**form.min_exponent
    normal = where(is_subnormal, x * 2.0**form.fraction_bits, x).bits
    exponent = normal - x.like(math.sqrt(0.5)).bits >> form.fraction_bits
    f = (normal - (exponent << form.fraction_bits)).view(x.kind) - 1.0
    e = exponent.to("i32").to(x.kind)
    return where(is_subnormal, e - form.fraction_bits, e), f


def _split_logarithm(x: Lanes, bits: int) -> tuple[Lanes, Lanes, Lanes]:
    """(e, f, c) such that log(x) = e log(2) + f - c, with `c` small."""
    e, f = _split(x)
    s = f / (f + 2.0)  # log(1 + f) = 2 atanh(s)
    square, half_f_squared = s * s, f * f * 0.5
    tail = fma(square, series(square, lambda k: 2 / (2 * k + 3), _ATANH_RADIUS, bits - 5), half_f_squared)
    return e, f, fma(-s, tail, half_f_squared)


def _with_edges_of_logarithm(x: Lanes, usual: Lanes) -> Lanes:
    return where((x > 0.0) & (x < math.inf), usual, where(x.eq(0.0), -math.inf, where(x < 0.0, math.nan, x)))


def log(x: Lanes, addend: Lanes | None = None) -> Lanes:
    e, f, c = _split_logarithm(x, precision(x))
    high, low = parts_of(LN2, x)
    return _with_edges_of_logarithm(x, fma(e, high, f + fma(e, low, addend - c if addend else -c)))


def log1p(x: Lanes) -> Lanes:
    rounded = x + 1.0
    return where(abs(x) < 2.0 ** -precision(x), x, log(rounded, (x - (rounded - 1.0)) / rounded))


def log2(x: Lanes, bits: int | None = None) -> Lanes:
    e, f, c = _split_logarithm(x, bits or precision(x))
    high, low = parts_of(1 / LN2, x)
    return _with_edges_of_logarithm(x, e + fma(f, high, fma(f, low, c * -high)))


def log10(x: Lanes) -> Lanes:
    e, f, c = _split_logarithm(x, precision(x))
    (high, low), (octave_high, octave_low) = parts_of(1 / _LN10, x), parts_of(LN2 / _LN10, x)
    within_octave = fma(f, high, fma(e, octave_low, fma(f, low, c * -high)))
    return _with_edges_of_logarithm(x, fma(e, octave_high, within_octave))


def power(x: Lanes, y: Lanes) -> Lanes:
    """The logarithm's error is multiplied by the result's exponent, so it needs more bits than the result has."""
    if y.known is not None and y.known in (_SMALL_POWERS if x.kind == "float" else [3]):
        return _by_squaring(x.to("double"), int(y.known)).to(x.kind)
    kind, x, y = x.kind, x.to("double"), y.to("double")
    if kind == "float":
        size = exponential(y * log2(abs(x), BITS_FOR_FLOAT32 + 8), Fraction(1), BITS_FOR_FLOAT32)
    else:
        high, low = _log_in_two_parts(abs(x))
        product, error = two_product(y, _with_edges_of_logarithm(abs(x), high))
        size = exp_of_sum(product, fma(y, low, error))
    is_whole = intrinsic("floor", y).eq(y)
    is_odd = is_whole & intrinsic("floor", y * 0.5).ne(y * 0.5)
    usual = where(is_odd, intrinsic("copysign", size, x), where((x < 0.0) & ~is_whole, math.nan, size))
    is_easy = (abs(x) < math.inf) & (abs(y) < math.inf) & y.ne(0.0)
    return except_where(~is_easy, usual, lambda: from_c_library("pow", x, y)).to(kind)


def _by_squaring(x: Lanes, exponent: int) -> Lanes:
    if exponent < 2:
        return x if exponent == 1 else 1.0 / _by_squaring(x, -exponent)
    half = _by_squaring(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _log_in_two_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """The terms e log(2), 2s and 2s^3 / 3 are kept with their rounding errors."""
    e, f = _split(x)
    divisor, divisor_error = ordered_two_sum(x.like(2.0), f)
    inverse = 1.0 / divisor
    s = f * inverse
    s_error = fma(-s, divisor_error, fma(-s, divisor, f)) * inverse
    square, square_error = two_product(s, s)
    cube, cube_error = two_product(square, s)
    (third_high, third_low), (ln2_high, ln2_low) = parts_of(Fraction(2, 3), x), parts_of(LN2, x)
    cubic, cubic_error = two_product(cube, x.like(third_high))
    low = fma(fma(square_error, s, cube_error), third_high, fma(cube, third_low, cubic_error))
    low = fma(s_error + s_error, fma(square, square + 1.0, 1.0), low)
    tail = cube * square * series(square, lambda k: 2 / (2 * k + 5), _ATANH_RADIUS, precision(x))
    high, error = two_product(e, x.like(ln2_high))
    low += fma(e, ln2_low, error)
    for term in (s + s, cubic):
        high, error = ordered_two_sum(high, term)
        low += error
    return ordered_two_sum(high, low + tail)


def asinh(x: Lanes) -> Lanes:
    return where(_is_tiny(x), x, intrinsic("copysign", _log_of_sum_with_root(abs(x), 1.0), x))


def acosh(x: Lanes) -> Lanes:
    return where(x.eq(1.0), 0.0, where(x < 1.0, math.nan, _log_of_sum_with_root(x, -1.0)))


def _log_of_sum_with_root(x: Lanes, one: float) -> Lanes:
    """log(x + sqrt(x^2 + one)), with the sum's rounding errors as a correction."""
    square, square_error = two_product(x, x)
    radicand, radicand_error = two_sum(square, x.like(one))
    root = intrinsic("sqrt", radicand + (error := square_error + radicand_error))
    total, total_error = two_sum(x, root)
    twice_root = root + root
    correction = fma(total_error, twice_root, fma(-root, root, radicand) + error) / (twice_root * total)
    is_huge = x > 2.0 ** (precision(x) // 2)
    return log(where(is_huge, x, total), where(is_huge, math.log(2), correction))


def atanh(x: Lanes) -> Lanes:
    (above, above_error), (below, below_error) = (ordered_two_sum(x.like(1.0), each) for each in (abs(x), -abs(x)))
    ratio = above / below
    correction = fma(-ratio, below_error, fma(-ratio, below, above) + above_error) / above
    size = where(abs(x) <= 1.0, log(ratio, correction) * 0.5, math.nan)
    return where(_is_tiny(x), x, intrinsic("copysign", size, x))


def _is_tiny(x: Lanes) -> Lanes:
    """Whether x^3 is nothing beside x."""
    return abs(x) < 2.0 ** -(precision(x) // 2)
