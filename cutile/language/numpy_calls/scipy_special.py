"""The functions of `scipy.special`."""

from __future__ import annotations

import math

from cutile.language import arithmetic, checks, logic, mathematics, reductions, special
from cutile.language.derivatives import sloping_as
from cutile.language.logic import where
from cutile.language.numpy_calls.reductions import sum
from cutile.language.numpy_calls.table import SPECIAL, enter, operations_of, stands_for
from cutile.language.operands import converted, promote
from cutile.language.rounding import isfinite
from cutile.language.tile import Axes, Tile, TileLike

enter(SPECIAL, **operations_of(special), gammaln=special.lgamma, psi=special.digamma, expit=mathematics.sigmoid)
enter(SPECIAL, cbrt=mathematics.cbrt, exp2=mathematics.exp2, expm1=mathematics.expm1, log1p=mathematics.log1p)


@stands_for(table=SPECIAL)
def log_expit(x: TileLike, /) -> Tile:
    return -mathematics.logaddexp(-1.0 * x, 0.0)


@stands_for(table=SPECIAL)
def logit(x: TileLike, /) -> Tile:
    """Near a half the quotient is near 1, and its logarithm would lose digits."""
    return where(arithmetic.abs(x - 0.5) < 0.25, 2 * mathematics.atanh(2 * x - 1), mathematics.log(x / (1.0 - x)))


@stands_for(table=SPECIAL)
def ndtr(x: TileLike, /) -> Tile:
    return 0.5 * special.erfc(x * -math.sqrt(0.5))


@stands_for(table=SPECIAL)
def xlogy(x: TileLike, y: TileLike, /) -> Tile:
    return _times_logarithm(x, mathematics.log(_as_wide_as(y, x)), y)


@stands_for(table=SPECIAL)
def xlog1py(x: TileLike, y: TileLike, /) -> Tile:
    return _times_logarithm(x, mathematics.log1p(_as_wide_as(y, x)), y)


def _as_wide_as(y: TileLike, x: TileLike) -> TileLike:
    return converted(y, promote(x, y)) if isinstance(y, Tile) and y.dtype.is_float else y


def _times_logarithm(x: TileLike, logarithm: Tile, y: TileLike) -> Tile:
    """Zero where `x` is, unless `y` is NaN."""
    product = where(logic.equal(x, 0) & logic.equal(y, y), 0, plain := x * logarithm)
    return sloping_as(product, where(isfinite(logarithm), plain, product))


@stands_for(table=SPECIAL)
def entr(x: Tile, /) -> Tile:
    return where(x < 0, -math.inf, 0 - xlogy(x, x))


def _below_peak(x: Tile, axis: Axes) -> tuple[Tile, Tile]:
    """`x` less its largest element if that is finite, and what was taken off."""
    peak = reductions.max(x * 1.0, axis, keepdims=True)
    peak = where(isfinite(peak), peak, 0)
    return x - peak, peak


@stands_for(table=SPECIAL)
def logsumexp(a: Tile, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    lowered, peak = _below_peak(a, axis)
    result = mathematics.log(sum(mathematics.exp(lowered), axis, keepdims=True)) + peak
    return result if checks.flag(keepdims, "keepdims") else result.squeeze(axis)


@stands_for(table=SPECIAL)
def softmax(x: Tile, axis: Axes = None) -> Tile:
    powers = mathematics.exp(_below_peak(x, axis)[0])
    return powers / sum(powers, axis, keepdims=True)


@stands_for(table=SPECIAL)
def log_softmax(x: Tile, axis: Axes = None) -> Tile:
    lowered, _ = _below_peak(x, axis)
    return lowered - mathematics.log(sum(mathematics.exp(lowered), axis, keepdims=True))
