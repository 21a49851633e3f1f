"""The correctly rounded arithmetic that NumPy lacks: fused multiply-add, and directed rounding."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from cutile.backends.interpreter.casts import narrow, round_to_odd
from cutile.backends.interpreter.tiles import Tile
from cutile.base.dtypes import DType, float64
from cutile.base.enums import RoundingMode
from cutile.ir import Fn


def correctly_rounded(fn: Fn, dtype: DType, rounding: RoundingMode | None, *operands: Tile) -> Tile:
    """ADD, SUB, MUL, FMA, DIV or SQRT."""
    doubles = [operand.astype(np.float64) for operand in operands]
    if fn is Fn.SUB:
        fn, doubles[1] = Fn.ADD, -doubles[1]
    if rounding is RoundingMode.RM and fn in (Fn.ADD, Fn.FMA):
        # Mirrored, because in this mode alone a sum that cancels is -0.
        doubles[0], doubles[-1] = -doubles[0], -doubles[-1]
        return -correctly_rounded(fn, dtype, RoundingMode.RP, *doubles)
    if dtype is not float64:
        return narrow(_GOOD_FOR_A_SECOND_ROUNDING[fn](*doubles), dtype, rounding)
    nearest = _NEAREST_DOUBLE[fn](*doubles)
    return nearest if rounding is None else _redirect(fn, rounding, nearest, doubles)


def _two_sum(a: Tile, b: Tile) -> tuple[Tile, Tile]:
    """Knuth's: the rounded sum and its exact error."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _two_product(a: Tile, b: Tile) -> tuple[Tile, Tile]:
    """Dekker's: the rounded product and its exact error, unless something overflows or underflows."""
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    product = a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _split(x: Tile) -> tuple[Tile, Tile]:
    shifted = x * (2.0**27 + 1)
    high = shifted - (shifted - x)
    return high, x - high


def _fma_double(a: Tile, b: Tile, c: Tile) -> Tile:
    """Boldo and Melquiond's emulation by rounding to odd; near the ends of the range, fractions."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product, product_error = _two_product(a, b)
    total, total_error = _two_sum(c, product)
    fused = total + round_to_odd(*_two_sum(total_error, product_error))

    ordinary_factors = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(ordinary_factors, np.where(np.isfinite(c), fused, c), product + c)
    extreme = ordinary_factors & np.isfinite(c) & ~(np.isfinite(fused) & (np.abs(product) > 2.0**-900))
    result[extreme] = list(map(_fma_by_fractions, a[extreme], b[extreme], c[extreme]))
    return result


def _fma_by_fractions(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _redirect(fn: Fn, rounding: RoundingMode, nearest: Tile, operands: list[Tile]) -> Tile:
    """Moves each float64 result that was rounded the wrong way to its neighbour."""

    def error_sign(result: float, *inputs: float) -> int:
        if not all(map(math.isfinite, inputs)) or math.isnan(result) or (fn is Fn.DIV and inputs[1] == 0):
            return 0
        if math.isinf(result):
            return -1 if result > 0 else 1
        error = _EXCESS[fn](*map(Fraction, (result, *inputs)))
        return (error > 0) - (error < 0)

    error = np.vectorize(error_sign, otypes=[int])(nearest, *operands)
    wanted = {RoundingMode.RP: 1, RoundingMode.RM: -1, RoundingMode.RZ: -np.sign(nearest)}[rounding]
    return np.where(error * wanted > 0, np.nextafter(nearest, error * np.inf), nearest)


# On operands of at most 24 bits, a float64 product is exact, and an inexact quotient or root is
# too far from any 25-bit number to be rounded onto one.
_GOOD_FOR_A_SECOND_ROUNDING: dict[Fn, Callable[..., Tile]] = {
    Fn.ADD: lambda a, b: round_to_odd(*_two_sum(a, b)),
    Fn.FMA: lambda a, b, c: round_to_odd(*_two_sum(a * b, c)),
    Fn.MUL: operator.mul,
    Fn.DIV: operator.truediv,
    Fn.SQRT: np.sqrt,
}

_NEAREST_DOUBLE: dict[Fn, Callable[..., Tile]] = _GOOD_FOR_A_SECOND_ROUNDING | {
    Fn.ADD: operator.add,
    Fn.FMA: _fma_double,
}

# Each has the sign of the exact result less the rounded one.
_EXCESS: dict[Fn, Callable[..., Fraction]] = {
    Fn.ADD: lambda rounded, a, b: a + b - rounded,
    Fn.FMA: lambda rounded, a, b, c: a * b + c - rounded,
    Fn.MUL: lambda rounded, a, b: a * b - rounded,
    Fn.DIV: lambda rounded, a, b: a / b - rounded,
    Fn.SQRT: lambda rounded, a: a - rounded * rounded,
}
