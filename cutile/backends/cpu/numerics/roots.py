"""The roots that processors have no instruction for."""

from __future__ import annotations

import math

from cutile.backends.cpu.llvm.lanes import Lanes, bits_in, call, constant, fma, intrinsic, where
from cutile.backends.cpu.numerics.approximation import except_where
from cutile.backends.cpu.numerics.conversions import format_of


def rsqrt(x: Lanes) -> Lanes:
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
    return except_where(~(x.bits - lowest).unsigned_below(infinity - lowest), usual, plainly)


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


def cbrt(x: Lanes) -> Lanes:
    """Newton's steps for the inverse root need no division. The last step is for the root itself."""
    form, low_bits = format_of(x), bits_in(x.kind) - 32
    is_tiny = abs(x) < 2.0**-60
    size = where(is_tiny, abs(x) * 2.0**120, abs(x))
    third = (size.bits.unsigned_shift(low_bits).to("i32").to("float") * (1 / 3)).to("i32")
    offset = int((form.bias * 4 / 3 - 0.0662) * 2 ** (form.fraction_bits - low_bits))
    inverse = ((offset - third).to(size.bits.kind) << low_bits).view(x.kind)  # by the exponent alone; within 3.5%
    for _ in range(2 if x.kind == "float" else 3):
        inverse = fma(inverse * (1 / 3), fma(-size * inverse, inverse * inverse, 1.0), inverse)
    root = size * (square := inverse * inverse)
    root = fma(fma(-root * root, root, size), square * (1 / 3), root)
    usual = intrinsic("copysign", where(is_tiny, root * 2.0**-40, root), x)
    return where((size > 0.0) & (size < math.inf), usual, x)


def hypot(x: Lanes, y: Lanes) -> Lanes:
    """Operands whose squares might leave the range are scaled by a power of two."""
    bias, size = format_of(x).bias, abs(x) + abs(y)
    limit, factor = 2.0 ** (bias * 4 // 10), 2.0 ** (bias * 7 // 10)
    is_huge, is_tiny, one = size > limit, size < 1 / limit, x.like(1.0)
    scale, back = (where(is_huge, 1 / each, where(is_tiny, each, one)) for each in (factor, 1 / factor))
    a, b = x * scale, y * scale
    return where(abs(x).eq(math.inf) | abs(y).eq(math.inf), math.inf, intrinsic("sqrt", fma(a, a, b * b)) * back)
