"""`exp`, `log` and their like, on whole vectors of float32 or float64, within 2 units in the last place.

Each reduces its argument to a short interval and sums a series there, with as many terms as the precision needs. The
commonest work in their operand's own format. Others give float32 results by way of float64, which leaves no error
worth a thought. The rest, and arguments that are far out, go to the C library one lane at a time.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from cutile.backends.cpu.llvm.flow import Variable, lane_by_lane, when
from cutile.backends.cpu.llvm.lanes import Lanes, call, constant, fma, greater, intrinsic, lesser, where
from cutile.backends.cpu.numerics.conversions import format_of, power_of_two
from cutile.ir import Fn

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")

_BITS_FOR_FLOAT32 = 34  # of a float64 result that will be rounded to float32

# Minimax fits, lowest power first.
_TANH_NEAR_ZERO = (-0.333333164, 0.133327201, -0.0538948029, 0.0214594379, -0.00766922906, 0.00174414332)
"""(tanh(x) - x) / x^3, in x^2, up to 0.75."""
_ERF_NEAR_ZERO = (0.128379166, -0.37612626, 0.112836003, -0.0268544443, 0.00518953521, -0.000802084105, 7.8891193e-5)
"""erf(x) / x - 1, in x^2, up to 1."""
_ERF_TAIL = (
    *(-0.128599584, -0.63541013, -0.105669059, 0.0230916422),
    *(-0.00318201538, 0.000138749616, 2.8435381e-5, -3.5570074e-6),
)
"""log(erfc(x)) / x + 1, from 1 to 4."""


def from_c_library(name: str, *operands: Lanes) -> Lanes:
    doubles = (x.to("double") for x in operands)
    return lane_by_lane(lambda *scalars: call("double", name, scalars), *doubles).to(operands[0].kind)


def _except_where(is_hard: Lanes, usual: Lanes, otherwise: Callable[[], Lanes]) -> Lanes:
    """Computes `otherwise` only for a vector that needs it."""
    result = Variable.holding(usual)
    with when(is_hard.any(), seldom=True):
        result.set(where(is_hard, otherwise(), usual))
    return result.get()


def _precision(x: Lanes) -> int:
    return format_of(x).fraction_bits + 3


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _series(x: Lanes, coefficient: Callable[[int], float], radius: float, bits: int) -> Lanes:
    """Up to the first term that stays below 2^-bits within the radius."""
    terms = next(k for k in itertools.count(1) if abs(coefficient(k)) * radius**k < 2.0**-bits)
    return _polynomial(x, [coefficient(k) for k in range(terms)])


def _parts(number: Fraction, like: Lanes, count: int = 2) -> list[float]:
    """Floats that add up to a number with `count` times their precision."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(like.like(float(number - sum(map(Fraction, parts)))).known or 0))
    return parts


def _reduce(x: Lanes, unit: Fraction, parts: int = 2) -> tuple[Lanes, Lanes, Lanes]:
    """The nearest multiple of a unit, as an integer and as a float, and the rest."""
    shifter = x.like(1.5 * 2.0 ** format_of(x).fraction_bits)  # in a sum with it, the last bit counts ones
    shifted = fma(x, float(1 / unit), shifter)
    multiple = shifted - shifter
    for part in filter(None, _parts(unit, x, parts)):
        x = fma(multiple, -part, x)
    return shifted.bits - shifter.bits, multiple, x


# Exponentials


def _exponential(x: Lanes, unit: Fraction, bits: int) -> Lanes:
    """2 to the power of `x / unit`."""
    form = format_of(x)
    lowest, highest = float((form.min_exponent - form.fraction_bits - 1) * unit), float((form.bias + 2) * unit)
    exponent, multiple, rest = _reduce(lesser(greater(x, lowest), highest), unit)
    base = float(_LN2 / unit)
    near_one = _series(rest, lambda k: base**k / math.factorial(k), float(unit / 2), bits)
    is_above_zero = ~(x <= lowest)  # a product that underflows is slow on x86, so a masked -inf must not cause one
    if x.function.machine.has_avx512 and x.type == "<16 x float>":
        current_rounding = exponent.like(4)
        operands = [near_one, multiple, x.like(0.0).spread(x.width), is_above_zero.as_bitset(), current_rounding]
        return call(x.kind, "llvm.x86.avx512.mask.scalef.ps.512", operands, x.width)
    half = exponent >> 1  # two factors reach the subnormals
    return near_one * power_of_two(half) * where(is_above_zero, power_of_two(exponent - half), 0.0)


def _exp(x: Lanes) -> Lanes:
    return _exponential(x, _LN2, _precision(x))


def _expm1(x: Lanes) -> Lanes:
    form, bits = format_of(x), _precision(x)
    exponent, _, rest = _reduce(lesser(greater(x, -bits * math.log(2)), (form.bias + 1.4) * math.log(2)), _LN2)
    near_zero = fma(rest * rest, _series(rest, lambda k: 1 / math.factorial(k + 2), math.log(2) / 2, bits), rest)
    half_scale = power_of_two(exponent - 1)
    return where(abs(x) < 2.0**-bits, x, fma(half_scale, near_zero, half_scale - 0.5) * 2.0)


def _tanh(x: Lanes) -> Lanes:
    size = lesser(abs(x), 20.0)
    if x.kind == "float":
        near_zero = fma(size * (square := size * size), _polynomial(square, _TANH_NEAR_ZERO), size)
        one_more = _exp(size + size) + 1.0
    else:
        one_more = (one_less := _expm1(size + size)) + 2.0
        near_zero = one_less / one_more
    return intrinsic("copysign", where(size < 0.75, near_zero, 1.0 - 2.0 / one_more), x)


def _erf(x: Lanes) -> Lanes:
    size = lesser(abs(x), 4.0)
    near_zero = fma(size, _polynomial(size * size, _ERF_NEAR_ZERO), size)
    tail = 1.0 - _exp(fma(size, _polynomial(size, _ERF_TAIL), -size))
    return intrinsic("copysign", where(size < 1.0, near_zero, tail), x)


def _sinh(x: Lanes) -> Lanes:
    one_less = _expm1(lesser(abs(x), 100.0))
    return intrinsic("copysign", (one_less + one_less / (one_less + 1.0)) * 0.5, x)


def _cosh(x: Lanes) -> Lanes:
    power = _exponential(abs(x), _LN2, _BITS_FOR_FLOAT32)
    return (power + 1.0 / power) * 0.5


# Logarithms


def _split_logarithm(x: Lanes, bits: int) -> tuple[Lanes, Lanes, Lanes]:
    """For a positive finite `x`, (e, f, c) such that log(x) = e log(2) + f - c, with `f` exact and `c` small."""
    form = format_of(x)
    is_subnormal = x < 2.0**form.min_exponent
    normal = where(is_subnormal, x * 2.0**form.fraction_bits, x).bits
    exponent = normal - x.like(math.sqrt(0.5)).bits >> form.fraction_bits
    f = (normal - (exponent << form.fraction_bits)).view(x.kind) - 1.0
    s = f / (f + 2.0)  # log(1 + f) = 2 atanh(s)
    square, half_f_squared = s * s, f * f * 0.5
    tail = fma(square, _series(square, lambda k: 2 / (2 * k + 3), 0.0295, bits - 5), half_f_squared)
    e = exponent.to("i32").to(x.kind)
    return where(is_subnormal, e - form.fraction_bits, e), f, fma(-s, tail, half_f_squared)


def _with_edges_of_logarithm(x: Lanes, usual: Lanes) -> Lanes:
    return where((x > 0.0) & (x < math.inf), usual, where(x.eq(0.0), -math.inf, where(x < 0.0, math.nan, x)))


def _log(x: Lanes, addend: Lanes | None = None) -> Lanes:
    e, f, c = _split_logarithm(x, _precision(x))
    high, low = _parts(_LN2, x)
    return _with_edges_of_logarithm(x, fma(e, high, f + fma(e, low, addend - c if addend else -c)))


def _log1p(x: Lanes) -> Lanes:
    rounded = x + 1.0
    return where(abs(x) < 2.0 ** -_precision(x), x, _log(rounded, (x - (rounded - 1.0)) / rounded))


def _log2(x: Lanes, bits: int | None = None) -> Lanes:
    e, f, c = _split_logarithm(x, bits or _precision(x))
    high, low = _parts(1 / _LN2, x)
    return _with_edges_of_logarithm(x, e + fma(f, high, fma(f, low, c * -high)))


def _pow(x: Lanes, y: Lanes) -> Lanes:
    # The logarithm's error is multiplied by up to 150.
    power = _exponential(y * _log2(abs(x), _BITS_FOR_FLOAT32 + 8), Fraction(1), _BITS_FOR_FLOAT32)
    is_whole = intrinsic("floor", y).eq(y)
    is_odd = is_whole & intrinsic("floor", y * 0.5).ne(y * 0.5)
    usual = where(is_odd, intrinsic("copysign", power, x), where((x < 0.0) & ~is_whole, math.nan, power))
    is_easy = (abs(x) < math.inf) & (abs(y) < math.inf) & y.ne(0.0)
    return _except_where(~is_easy, usual, lambda: from_c_library("pow", x, y))


# Others, in float64


def _circular(name: str, x: Lanes, bits: int) -> Lanes:
    quarters, _, rest = _reduce(x, _HALF_PI, parts=3)
    square, radius = rest * rest, (math.pi / 4) ** 2
    sine = fma(
        rest * square, _series(square, lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3), radius, bits), rest
    )
    cosine = _series(square, lambda k: (-1) ** k / math.factorial(2 * k), radius, bits)
    quarters += name == "cos"
    is_odd = (quarters & 1).ne(0)
    if name == "tan":
        usual = where(is_odd, -cosine, sine) / where(is_odd, sine, cosine)
    else:
        usual = where(is_odd, cosine, sine)
        usual = where((quarters & 2).ne(0), -usual, usual)
    usual = usual if name == "cos" else where(x.eq(0.0), x, usual)
    return _except_where(abs(x) > 2.0**30, usual, lambda: from_c_library(name, x))


def _sine_or_cosine(name: str, x: Lanes) -> Lanes:
    return _circular(name, x.to("double"), _BITS_FOR_FLOAT32 if x.kind == "float" else _precision(x)).to(x.kind)


def _rsqrt(x: Lanes) -> Lanes:
    """A root and a quotient keep the divider busy for four times as long as these steps of Newton's take."""

    def plainly() -> Lanes:
        return (1.0 / intrinsic("sqrt", x.to("double"))).to(x.kind)

    if x.kind == "double":
        return plainly()
    minus_half = x * -0.5
    if x.function.machine.has_avx512:
        guess = _estimate_rsqrt(x)
    else:
        guess = (0x5F375A86 - x.bits.unsigned_shift(1)).view("float")  # halves the exponent; within 3.5%
        for _ in range(2):
            guess *= fma(minus_half * guess, guess, 1.5)
    usual = fma(guess, fma(minus_half * guess, guess, 0.5), guess)
    lowest, infinity = x.like(2.0**-120).bits, x.like(math.inf).bits
    return _except_where(~(x.bits - lowest).unsigned_below(infinity - lowest), usual, plainly)


def _estimate_rsqrt(x: Lanes) -> Lanes:
    """To 14 bits, by an instruction that takes 16 lanes."""
    if x.width == 16:
        every_lane = constant(x.function, "i16", -1)
        return call(x.kind, "llvm.x86.avx512.rsqrt14.ps.512", [x, x, every_lane], x.width)
    size = 1 << (max(x.width, 17) - 1).bit_length() - 1
    stretches = (range(start, start + size) for start in range(0, x.width, size))
    parts = (x.pick(min(lane, x.width - 1) for lane in stretch).spread(size) for stretch in stretches)
    first, *second = map(_estimate_rsqrt, parts)
    return first.pick(range(x.width), *second)


def _float32_in_vectors(name: str, function: Callable[..., Lanes], working_kind: str) -> Callable[..., Lanes]:
    def either_way(*operands: Lanes) -> Lanes:
        if operands[0].kind == "double":
            return from_c_library(name, *operands)
        return function(*(x.to(working_kind) for x in operands)).to("float")

    return either_way


_IN_C_LIBRARY = (
    *(Fn.ATAN2, Fn.HYPOT, Fn.CBRT, Fn.ASIN, Fn.ACOS, Fn.ATAN, Fn.ASINH, Fn.ACOSH, Fn.ATANH),
    *(Fn.ERFC, Fn.LGAMMA, Fn.J0, Fn.J1),
)

FUNCTIONS: dict[Fn, Callable[..., Lanes]] = {
    Fn.EXP: _exp,
    Fn.EXP2: lambda x: _exponential(x, Fraction(1), _precision(x)),
    Fn.EXPM1: _expm1,
    Fn.TANH: _tanh,
    Fn.LOG: _log,
    Fn.LOG2: _log2,
    Fn.LOG1P: _log1p,
    Fn.RSQRT: _rsqrt,
    Fn.SIN: functools.partial(_sine_or_cosine, "sin"),
    Fn.COS: functools.partial(_sine_or_cosine, "cos"),
    Fn.TAN: _float32_in_vectors("tan", lambda x: _circular("tan", x, _BITS_FOR_FLOAT32), "double"),
    Fn.LOG10: _float32_in_vectors("log10", lambda x: _log2(x, _BITS_FOR_FLOAT32) * math.log10(2), "double"),
    Fn.SINH: _float32_in_vectors("sinh", _sinh, "double"),
    Fn.COSH: _float32_in_vectors("cosh", _cosh, "double"),
    Fn.POW: _float32_in_vectors("pow", _pow, "double"),
    Fn.POWI: _float32_in_vectors("pow", _pow, "double"),
    Fn.ERF: _float32_in_vectors("erf", _erf, "float"),
    **{fn: functools.partial(from_c_library, fn.label) for fn in _IN_C_LIBRARY},
}
