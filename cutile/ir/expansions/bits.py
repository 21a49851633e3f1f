"""Functions of an integer's bits."""

from __future__ import annotations

from collections.abc import Callable

from cutile.base.dtypes import BY_NAME, uint64, unsigned_of_width
from cutile.ir.functions import Fn
from cutile.ir.terms import Term


def _popcount(x: Term) -> Term:
    """Sums neighbouring fields of 1, 2 and 4 bits, and then every byte into the highest."""
    width = x.dtype.bitwidth
    ones = (1 << width) // 255  # the lowest bit of each byte
    count = x.cast(unsigned_of_width(width))
    count = count - (count >> 1 & 0x55 * ones)
    count = (count & 0x33 * ones) + (count >> 2 & 0x33 * ones)
    count = count + (count >> 4) & 0x0F * ones
    return count * ones >> width - 8


def _leading_zeros(x: Term) -> Term:
    width = x.dtype.bitwidth
    smeared = x.cast(unsigned_of_width(width))
    for level in range(width.bit_length() - 1):
        smeared = smeared | smeared >> (1 << level)
    return (~smeared).apply(Fn.POPCOUNT)


def _high_product(x: Term, y: Term) -> Term:
    width = x.dtype.bitwidth
    if width < 64:
        wide = BY_NAME[f"{'' if x.dtype.is_signed else 'u'}int{2 * width}"]
        return x.cast(wide) * y.cast(wide) >> width
    a, b, half = x.cast(uint64), y.cast(uint64), 0xFFFFFFFF
    first = (a >> 32) * (b & half) + ((a & half) * (b & half) >> 32)
    second = (a & half) * (b >> 32) + (first & half)
    high = ((a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)).cast(x.dtype)
    # Read as unsigned, a negative factor is too large by 2**64, which adds the other factor to the high half.
    return high - (x >> 63 & y) - (y >> 63 & x) if x.dtype.is_signed else high


EXPANSIONS: dict[Fn, Callable[..., Term]] = {Fn.POPCOUNT: _popcount, Fn.CLZ: _leading_zeros, Fn.MULHI: _high_product}
