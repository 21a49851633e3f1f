"""Mathematical functions.

Floats keep their dtype, and integers and bools give float32, unless a function says otherwise. Outside its domain a
function gives NaN or infinity. `APPROX` rounding and `flush_to_zero` are for float32 only.
"""

from __future__ import annotations

from typing import cast

from cutile.base.dtypes import float32, float64
from cutile.base.errors import TypeCheckingError
from cutile.ir import Fn
from cutile.language.casts import astype
from cutile.language.context import operation
from cutile.language.elementwise import Function, apply, check_domain, to_float
from cutile.language.operands import dtype_of, numeric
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
def log1p(x: TileLike, /) -> Tile:
    """`log(1 + x)`, accurate near zero.

    >>> f"{ct.log1p(ct.astile((0.25, 0.5), dtype=ct.float32)):.3f}"
    [0.223, 0.405]
    """
    return apply(Fn.LOG1P, x, widen=to_float)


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
def erf(x: TileLike, /) -> Tile:
    """The error function.

    >>> f"{ct.erf(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [0.276, 0.843]
    """
    return apply(Fn.ERF, x, widen=to_float)


@operation
def sigmoid(x: TileLike, /) -> Tile:
    """`1 / (1 + exp(-x))`. 16-bit floats are computed in float32 and rounded once.

    >>> f"{ct.sigmoid(ct.arange(2)):.3f}"
    [0.500, 0.731]
    """
    x = numeric(x)
    if not isinstance(x, Tile):
        small = exp(-abs(x))  # a constant must not overflow
        return (small if x < 0 else 1) / (1 + small)
    dtype = to_float(x.dtype)
    check_domain(Fn.EXP, dtype)
    return astype(1 / (1 + exp(-astype(x, float64 if dtype is float64 else float32))), dtype)


@operation
def atan2(x1: TileLike, x2: TileLike, /) -> Tile:
    """The angle of the point (`x2`, `x1`), from -pi to pi. One operand must be a float.

    >>> f"{ct.atan2(1.0, ct.arange(2)):.3f}"
    [1.571, 0.785]
    """
    return apply(Fn.ATAN2, x1, x2)


@operation
def floor(x: TileLike, /) -> Tile:
    """Rounds a float down. The result is still a float.

    >>> ct.floor(ct.astile((1.5, -1.5), dtype=ct.float32))
    [1.000000, -2.000000]
    """
    return apply(Fn.FLOOR, x)


@operation
def ceil(x: TileLike, /) -> Tile:
    """Rounds a float up. The result is still a float.

    >>> ct.ceil(ct.astile((1.5, -1.5), dtype=ct.float32))
    [2.000000, -1.000000]
    """
    return apply(Fn.CEIL, x)


@operation
def round(x: TileLike, /) -> Tile:
    """Rounds to the nearest whole number, ties to even, keeping the dtype.

    >>> ct.round(ct.astile((1.5, 2.5), dtype=ct.float32))
    [2.000000, 2.000000]
    """
    x = numeric(x)
    return cast(Tile, x) if dtype_of(x).is_integer else apply(Fn.ROUND, x)


@operation
def isnan(x: TileLike, /) -> Tile:
    """Whether each element of a float tile is NaN.

    >>> ct.isnan(ct.sqrt(ct.arange(2, start=-1)))
    [1, 0]
    """
    if isinstance(x := numeric(x), Tile) and not x.dtype.is_float:
        raise TypeCheckingError(f"isnan() needs floats, but {x.dtype} has no NaN")
    return apply(Fn.NE, x, x)
