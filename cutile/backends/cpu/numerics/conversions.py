"""Constants, and conversions between dtypes. `cutile.base.floats` does the same for one number at a time."""

from __future__ import annotations

import math

from cutile.backends.cpu.llvm.function import Function
from cutile.backends.cpu.llvm.lanes import Lanes, Number, bits_in, constant, greater, intrinsic, lesser, where
from cutile.base import floats
from cutile.base.dtypes import DType, bfloat16, bool_, float16, float32, float64, tfloat32
from cutile.base.enums import RoundingMode
from cutile.base.floats import FORMATS, FloatFormat

_KINDS = {bool_: "i1", float32: "float", tfloat32: "float", float64: "double"}


def kind_of(dtype: DType) -> str:
    """A pointer has its owner above its address (see `pointers`)."""
    return "i128" if dtype.pointee else _KINDS.get(dtype) or f"i{8 * dtype.size_bytes}"


def format_of(x: Lanes) -> FloatFormat:
    return FORMATS[float32 if x.kind == "float" else float64]


def constant_in(function: Function, dtype: DType, value: Number) -> Lanes:
    kind = kind_of(dtype)
    return constant(function, kind, floats.to_bits(value, dtype) if dtype.is_float and kind[0] == "i" else value)


def cast(x: Lanes, source: DType, target: DType, rounding: RoundingMode | None = None) -> Lanes:
    if source.is_float:
        x = widen(x, source)
    if target is bool_:
        return x.ne(0)
    if not target.is_float:
        return x.to(kind_of(target), signed=target.is_signed if source.is_float else source.is_signed)
    if not source.is_float:
        if target in (float32, float64) or source.bitwidth <= 16:
            x = x.to("double" if target is float64 else "float", signed=source.is_signed)
        else:
            x = _to_odd_double(x, source)
    return narrow(x, target, rounding)


def widen(x: Lanes, dtype: DType) -> Lanes:
    """Any float as one of LLVM's, exactly."""
    if x.is_float:
        return x
    if dtype is bfloat16:
        return (x.to("i32", signed=False) << 16).view("float")
    if dtype is float16 and x.function.machine.converts_float16:
        return x.view("half").to("float")
    return _decode(x.to("i32", signed=False), dtype)


def narrow(x: Lanes, dtype: DType, rounding: RoundingMode | None = None) -> Lanes:
    """Rounds one of LLVM's floats, once, to any float dtype."""
    if dtype is float64 or (dtype is float32 and (rounding is None or x.kind == "float")):
        return x.to(kind_of(dtype))
    if x.kind == "float" and rounding is None:
        if dtype is float16 and x.function.machine.converts_float16:
            return x.to("half").bits
        if dtype is bfloat16:
            return _round_off_fraction(x, dtype).unsigned_shift(16).to("i16")
        if dtype is tfloat32:
            return (_round_off_fraction(x, dtype) & -(1 << FORMATS[dtype].padding_bits)).view("float")
    has_room = FORMATS[dtype].exponent_bits < format_of(x).exponent_bits
    code = _encode(x if has_room else x.to("double"), dtype, rounding)
    return code.to(f"i{8 * dtype.size_bytes}").view(kind_of(dtype))


def two_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Knuth's: the rounded sum and its exact error."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def round_to_odd(nearest: Lanes, error: Lanes) -> Lanes:
    """The float next to `nearest + error` whose last bit is set, unless that sum is `nearest` itself.

    It keeps enough of an exact result that a second rounding, to a format with two bits fewer, is the right one.
    """
    bits = nearest.bits
    toward_zero = bits + ((bits ^ error.bits) >> bits_in(bits.kind) - 1)
    return where(abs(error) > 0.0, toward_zero | 1, bits).view(nearest.kind)


def power_of_two(exponent: Lanes) -> Lanes:
    """A float of the integer's width. The exponent must be that of a normal number."""
    kind, form = ("float", FORMATS[float32]) if exponent.kind == "i32" else ("double", FORMATS[float64])
    return (exponent + form.bias << form.fraction_bits).view(kind)


def _to_odd_double(x: Lanes, dtype: DType) -> Lanes:
    if dtype.bitwidth < 64:
        return x.to("double", signed=dtype.is_signed)
    high = x.unsigned_shift(32).to("i32").to("double", signed=dtype.is_signed) * 2.0**32
    return round_to_odd(*two_sum(high, x.to("i32").to("double", signed=False)))


def _round_off_fraction(x: Lanes, dtype: DType) -> Lanes:
    """float32's bits, rounded to nearest for a format with the same exponents. The bits below are noise."""
    bits, dropped = x.bits, FORMATS[float32].fraction_bits - FORMATS[dtype].fraction_bits
    rounded = bits + (bits.unsigned_shift(dropped) & 1) + ((1 << dropped - 1) - 1)
    return where(x.is_nan, floats.to_bits(math.nan, float32), rounded)


def _decode(code: Lanes, dtype: DType) -> Lanes:
    form, wide = FORMATS[dtype], FORMATS[float32]
    magnitude = code & (1 << form.magnitude_bits) - 1
    normal = (magnitude << wide.fraction_bits - form.fraction_bits) + (wide.bias - form.bias << wide.fraction_bits)
    lowest_binade = magnitude.to("float") * form.smallest if form.has_zero else form.smallest
    value = where(magnitude < 1 << form.fraction_bits, lowest_binade, normal.view("float"))
    largest = floats.to_bits(form.largest, dtype)
    value = where(magnitude > largest, math.nan, value)
    if form.has_infinity:
        value = where(magnitude.eq(largest + 1), math.inf, value)
    return (value.bits | code.unsigned_shift(form.magnitude_bits) << 31).view("float") if form.has_sign else value


def _encode(x: Lanes, dtype: DType, rounding: RoundingMode | None) -> Lanes:
    """Counts the target's units in the last place. A carry out of the fraction raises the exponent by itself."""
    form, wide = FORMATS[dtype], format_of(x)
    is_negative = x.bits < 0 if form.has_sign else constant(x.function, "i1", False)
    magnitude = lesser(abs(x), 2 * form.largest)
    exponent = greater(magnitude.bits.unsigned_shift(wide.fraction_bits) - wide.bias, form.min_exponent)
    ulps = magnitude * power_of_two(form.fraction_bits - exponent)
    rounds_down = constant(x.function, "i1", rounding is RoundingMode.RZ)
    if rounding is None:
        ulps = intrinsic("roundeven", ulps)
    elif rounding is RoundingMode.RA:
        ulps = intrinsic("round", ulps)
    else:
        rounds_down = {RoundingMode.RM: ~is_negative, RoundingMode.RP: is_negative}.get(rounding, rounds_down)
        ulps = where(rounds_down, intrinsic("floor", ulps), intrinsic("ceil", ulps))
    code = (exponent.to("i32") + (form.bias - 1) << form.fraction_bits) + ulps.to("i32")

    largest = floats.to_bits(form.largest, dtype) >> form.padding_bits
    is_beyond = ~code.unsigned_below(largest + 1)
    if not form.has_zero:
        code = greater(code, 0)
        is_beyond = code > largest
    if floats.saturates(dtype):
        code = where(is_beyond, largest, code)
    else:
        code = where(is_beyond, where(rounds_down & (abs(x) < math.inf), largest, code.like(largest + 1)), code)
    code = (code | is_negative.to("i32", signed=False) << form.magnitude_bits) << form.padding_bits
    return where(x.is_nan, floats.to_bits(math.nan, dtype), code)
