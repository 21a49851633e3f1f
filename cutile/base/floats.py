"""The float formats, and exact conversions between them and Python numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass

from cutile.base import dtypes
from cutile.base.dtypes import DType
from cutile.base.enums import RoundingMode


@dataclass(frozen=True)
class FloatFormat:
    exponent_bits: int
    fraction_bits: int
    largest: float
    has_sign: bool = True
    has_zero: bool = True  # and subnormals; without them, exponent field 0 is an ordinary binade
    has_infinity: bool = True
    has_nan: bool = True
    padding_bits: int = 0  # unused, below the fraction

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def min_exponent(self) -> int:
        """Of the smallest normal number."""
        return self.has_zero - self.bias

    @property
    def smallest(self) -> float:
        """The smallest positive number."""
        return math.ldexp(1.0, self.min_exponent - self.fraction_bits)

    @property
    def magnitude_bits(self) -> int:
        return self.exponent_bits + self.fraction_bits


FORMATS: dict[DType, FloatFormat] = {
    dtypes.float16: FloatFormat(5, 10, 65504.0),
    dtypes.bfloat16: FloatFormat(8, 7, float.fromhex("0x1.fep127")),
    dtypes.float32: FloatFormat(8, 23, float.fromhex("0x1.fffffep127")),
    dtypes.float64: FloatFormat(11, 52, float.fromhex("0x1.fffffffffffffp1023")),
    dtypes.tfloat32: FloatFormat(8, 10, float.fromhex("0x1.ffcp127"), padding_bits=13),
    dtypes.float8_e4m3fn: FloatFormat(4, 3, 448.0, has_infinity=False),
    dtypes.float8_e5m2: FloatFormat(5, 2, 57344.0),
    dtypes.float8_e8m0fnu: FloatFormat(8, 0, 2.0**127, has_sign=False, has_zero=False, has_infinity=False),
    dtypes.float8_e5m3fnu: FloatFormat(5, 3, 114688.0, has_sign=False, has_infinity=False),
    dtypes.float4_e2m1fn: FloatFormat(2, 1, 6.0, has_infinity=False, has_nan=False),
}


def saturates(dtype: DType) -> bool:
    """Whether a run-time cast to this dtype turns overflow, and infinity, into the largest number."""
    return dtype.bitwidth <= 8


def round_to(
    value: int | float, dtype: DType, rounding: RoundingMode | None = None, *, saturate: bool = False
) -> float:
    """The value of `dtype` that `value` rounds to, in one step, by default to nearest even.

    Unless `saturate` is set, overflow gives infinity, or failing that NaN, or failing that the largest number.
    As on the GPU, an unsigned format takes the magnitude, and one with no NaN gives its largest number for it.
    """
    form = FORMATS[dtype]
    if value != value:
        return math.nan if form.has_nan else form.largest
    negative = form.has_sign and (value < 0 or (value == 0 and math.copysign(1.0, value) < 0))
    mode = magnitude_rounding(rounding, negative)
    magnitude = math.inf if abs(value) == math.inf else _round_magnitude(abs(value), form, mode)
    if magnitude > form.largest:
        stays_finite = saturate or not form.has_nan or (mode is RoundingMode.RZ and abs(value) != math.inf)
        magnitude = form.largest if stays_finite else math.inf if form.has_infinity else math.nan
    elif not form.has_zero:
        magnitude = max(magnitude, form.smallest)
    return -magnitude if negative else magnitude


def magnitude_rounding(rounding: RoundingMode | None, negative: bool) -> RoundingMode:
    """What a mode does to the magnitude of a number of this sign: RN, RA, RZ or RP."""
    if rounding in (RoundingMode.RM, RoundingMode.RP):
        return RoundingMode.RP if negative == (rounding is RoundingMode.RM) else RoundingMode.RZ
    return rounding or RoundingMode.RN


def to_bits(value: float, dtype: DType) -> int:
    """The encoding of `value`, once rounded to `dtype`. Every NaN becomes the positive quiet one."""
    form = FORMATS[dtype]
    value = round_to(value, dtype)
    all_ones = (1 << form.magnitude_bits) - 1
    infinity = all_ones >> form.fraction_bits << form.fraction_bits
    if math.isnan(value):
        return (infinity | 1 << form.fraction_bits - 1 if form.has_infinity else all_ones) << form.padding_bits
    if math.isinf(value):
        code = infinity
    else:
        exponent = max(math.frexp(value)[1] - 1, form.min_exponent) if value else form.min_exponent
        significand = int(math.ldexp(abs(value), form.fraction_bits - exponent))
        # A normal number's leading one carries into the exponent field.
        code = (exponent + form.bias - 1 << form.fraction_bits) + significand
    return ((math.copysign(1.0, value) < 0) << form.magnitude_bits | code) << form.padding_bits


def from_bits(bits: int, dtype: DType) -> float:
    form = FORMATS[dtype]
    negative, code = divmod(bits >> form.padding_bits, 1 << form.magnitude_bits)
    field, fraction = divmod(code, 1 << form.fraction_bits)
    if form.has_infinity and field == (1 << form.exponent_bits) - 1:
        magnitude = math.nan if fraction else math.inf
    else:
        leading_one = 1 << form.fraction_bits if field or not form.has_zero else 0
        magnitude = math.ldexp(leading_one | fraction, max(field - form.bias, form.min_exponent) - form.fraction_bits)
        magnitude = magnitude if magnitude <= form.largest else math.nan
    return -magnitude if negative else magnitude


def _round_magnitude(magnitude: int | float, form: FloatFormat, mode: RoundingMode) -> float:
    numerator, denominator = magnitude.as_integer_ratio()  # the denominator is a power of two
    exponent = max(numerator.bit_length() - denominator.bit_length(), form.min_exponent)
    ulp_exponent = exponent - form.fraction_bits
    ulp = denominator << max(ulp_exponent, 0)
    ulps, rest = divmod(numerator << max(-ulp_exponent, 0), ulp)
    if mode is RoundingMode.RP:
        ulps += rest > 0
    elif mode is not RoundingMode.RZ:
        ulps += 2 * rest > ulp or (2 * rest == ulp and (mode is RoundingMode.RA or ulps % 2 == 1))
    try:
        return math.ldexp(ulps, ulp_exponent)
    except OverflowError:
        return math.inf
