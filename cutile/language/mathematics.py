"""Mathematical functions.

Floats keep their dtype, and integers and bools give float32, unless a function says otherwise. Outside its domain a
function gives NaN or infinity. `APPROX` rounding and `flush_to_zero` are for float32 only. The
[error bounds](numerics.md#error-bounds) are stated apart.
"""

from __future__ import annotations

from cutile.ir import Fn
from cutile.language.context import operation
from cutile.language.derivatives import sloping_as
from cutile.language.elementwise import Function, apply, to_float, widened
from cutile.language.logic import where
from cutile.language.operands import numeric
from cutile.language.tile import Rounding, Tile, TileLike


@operation
def exp(x: TileLike, /, *, rounding_mode: Rounding = None) -> Tile:
    """`e ** x`. `rounding_mode` is `FULL` (the default) or `APPROX`.

    >>> f"{ct.exp(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [1.284, 2.718]
    """
    return apply(Function(Fn.EXP, rounding_mode), x, widen=to_float)


@operation
def exp2(x: TileLike, /, *, flush_to_zero: bool = False) -> Tile:
    """`2 ** x`.

    >>> f"{ct.exp2(ct.astile((0.25, 3.0), dtype=ct.float32)):.3f}"
    [1.189, 8.000]
    """
    return apply(Function(Fn.EXP2, flush_to_zero=flush_to_zero), x, widen=to_float)


@operation
def expm1(x: TileLike, /) -> Tile:
    """`exp(x) - 1`, accurate near zero.

    >>> f"{ct.expm1(ct.astile((0.25, 0.5), dtype=ct.float32)):.3f}"
    [0.284, 0.649]
    """
    return apply(Fn.EXPM1, x, widen=to_float)


@operation
def log(x: TileLike, /) -> Tile:
    """The natural logarithm.

    >>> f"{ct.log(ct.astile((0.25, 2.0), dtype=ct.float32)):.3f}"
    [-1.386, 0.693]
    """
    return apply(Fn.LOG, x, widen=to_float)


@operation
def log2(x: TileLike, /) -> Tile:
    """The logarithm to base 2.

    >>> f"{ct.log2(ct.astile((0.25, 8.0), dtype=ct.float32)):.3f}"
    [-2.000, 3.000]
    """
    return apply(Fn.LOG2, x, widen=to_float)


@operation
def log10(x: TileLike, /) -> Tile:
    """The logarithm to base 10.

    >>> f"{ct.log10(ct.astile((0.5, 100.0), dtype=ct.float32)):.3f}"
    [-0.301, 2.000]
    """
    return apply(Fn.LOG10, x, widen=to_float)


@operation
def log1p(x: TileLike, /) -> Tile:
    """`log(1 + x)`, accurate near zero.

    >>> f"{ct.log1p(ct.astile((0.25, 0.5), dtype=ct.float32)):.3f}"
    [0.223, 0.405]
    """
    return apply(Fn.LOG1P, x, widen=to_float)


@operation
def logaddexp(x1: TileLike, x2: TileLike, /) -> Tile:
    """`log(exp(x1) + exp(x2))`, without overflow.

    >>> f"{ct.logaddexp(ct.astile((0.0, 500.0), dtype=ct.float32), 0):.3f}"
    [0.693, 500.000]
    """

    def formula(a: Tile, b: Tile) -> Tile:
        gap = where(a == b, 0, abs(a - b))  # infinities may be equal
        high, low = where(a > b, a, b), where(a > b, b, a)
        drop = sloping_as(-gap, low - high)  # `abs` and the maximum have corners at a tie, which cancel
        return sloping_as(apply(Fn.MAX_NAN, a, b), high) + log1p(exp(drop))

    return widened(formula, Fn.MAX_NAN, x1, x2)


@operation
def sqrt(x: TileLike, /, *, rounding_mode: Rounding = None, flush_to_zero: bool = False) -> Tile:
    """The square root. `rounding_mode` is `RN` (the default), `RZ`, `RM`, `RP` or `APPROX`.

    >>> f"{ct.sqrt(ct.astile((0.25, 9.0), dtype=ct.float32)):.3f}"
    [0.500, 3.000]
    """
    return apply(Function(Fn.SQRT, rounding_mode, flush_to_zero), x, widen=to_float)


@operation
def rsqrt(x: TileLike, /, *, flush_to_zero: bool = False) -> Tile:
    """`1 / sqrt(x)`.

    >>> f"{ct.rsqrt(ct.astile((0.25, 4.0), dtype=ct.float32)):.3f}"
    [2.000, 0.500]
    """
    return apply(Function(Fn.RSQRT, flush_to_zero=flush_to_zero), x, widen=to_float)


@operation
def cbrt(x: TileLike, /) -> Tile:
    """The cube root, with the sign of `x`.

    >>> f"{ct.cbrt(ct.astile((-8.0, 2.0), dtype=ct.float32)):.3f}"
    [-2.000, 1.260]
    """
    return apply(Fn.CBRT, x, widen=to_float)


@operation
def hypot(x1: TileLike, x2: TileLike, /) -> Tile:
    """`sqrt(x1 * x1 + x2 * x2)`, without overflow.

    >>> f"{ct.hypot(ct.arange(2, start=3), 4):.3f}"
    [5.000, 5.657]
    """
    return apply(Fn.HYPOT, x1, x2, widen=to_float)


@operation
def sin(x: TileLike, /) -> Tile:
    """The sine of an angle in radians.

    >>> f"{ct.sin(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [0.247, 0.841]
    """
    return apply(Fn.SIN, x, widen=to_float)


@operation
def cos(x: TileLike, /) -> Tile:
    """The cosine of an angle in radians.

    >>> f"{ct.cos(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [0.969, 0.540]
    """
    return apply(Fn.COS, x, widen=to_float)


@operation
def tan(x: TileLike, /) -> Tile:
    """The tangent of an angle in radians.

    >>> f"{ct.tan(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [0.255, 1.557]
    """
    return apply(Fn.TAN, x, widen=to_float)


@operation
def asin(x: TileLike, /) -> Tile:
    """The inverse sine.

    >>> f"{ct.asin(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [0.253, 1.571]
    """
    return apply(Fn.ASIN, x, widen=to_float)


@operation
def acos(x: TileLike, /) -> Tile:
    """The inverse cosine.

    >>> f"{ct.acos(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [1.318, 0.000]
    """
    return apply(Fn.ACOS, x, widen=to_float)


@operation
def atan(x: TileLike, /) -> Tile:
    """The inverse tangent.

    >>> f"{ct.atan(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [0.245, 0.785]
    """
    return apply(Fn.ATAN, x, widen=to_float)


@operation
def atan2(x1: TileLike, x2: TileLike, /) -> Tile:
    """The angle of the point (`x2`, `x1`), from -pi to pi. One operand must be a float.

    >>> f"{ct.atan2(1.0, ct.arange(2)):.3f}"
    [1.571, 0.785]
    """
    return apply(Fn.ATAN2, x1, x2)


@operation
def sinh(x: TileLike, /) -> Tile:
    """The hyperbolic sine.

    >>> f"{ct.sinh(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [0.253, 1.175]
    """
    return apply(Fn.SINH, x, widen=to_float)


@operation
def cosh(x: TileLike, /) -> Tile:
    """The hyperbolic cosine.

    >>> f"{ct.cosh(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [1.031, 1.543]
    """
    return apply(Fn.COSH, x, widen=to_float)


@operation
def tanh(x: TileLike, /, *, rounding_mode: Rounding = None) -> Tile:
    """The hyperbolic tangent. `rounding_mode` is `FULL` (the default) or `APPROX`.

    >>> f"{ct.tanh(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [0.245, 0.762]
    """
    return apply(Function(Fn.TANH, rounding_mode), x, widen=to_float)


@operation
def asinh(x: TileLike, /) -> Tile:
    """The inverse hyperbolic sine.

    >>> f"{ct.asinh(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [0.247, 0.881]
    """
    return apply(Fn.ASINH, x, widen=to_float)


@operation
def acosh(x: TileLike, /) -> Tile:
    """The inverse hyperbolic cosine.

    >>> f"{ct.acosh(ct.astile((1.0, 2.0), dtype=ct.float32)):.3f}"
    [0.000, 1.317]
    """
    return apply(Fn.ACOSH, x, widen=to_float)


@operation
def atanh(x: TileLike, /) -> Tile:
    """The inverse hyperbolic tangent.

    >>> f"{ct.atanh(ct.astile((0.25, 0.5), dtype=ct.float32)):.3f}"
    [0.255, 0.549]
    """
    return apply(Fn.ATANH, x, widen=to_float)


@operation
def sigmoid(x: TileLike, /) -> Tile:
    """`1 / (1 + exp(-x))`. 16-bit floats are computed in float32 and rounded once.

    >>> f"{ct.sigmoid(ct.arange(2)):.3f}"
    [0.500, 0.731]
    """
    x = numeric(x)
    if isinstance(x, int | float):
        small = exp(-abs(x))  # a constant must not overflow
        return (small if x < 0 else 1) / (1 + small)
    return widened(lambda wide: 1 / (1 + exp(-wide)), Fn.EXP, x)
