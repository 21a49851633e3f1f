"""Rounding, signs and classification.

These are exact.
"""

from __future__ import annotations

import math
from typing import cast

import numpy as np

from cutile.base.dtypes import BY_NAME, bool_
from cutile.base.errors import TileTypeError
from cutile.base.floats import FORMATS
from cutile.ir import Fn
from cutile.language.absence import absent_with
from cutile.language.casts import bitcast
from cutile.language.complex_numbers import imag, real
from cutile.language.context import operation
from cutile.language.elementwise import apply, check_domain, to_float
from cutile.language.logic import where
from cutile.language.operands import broadcast_shapes, converted, dtype_of, numeric, promote, shape_of, to_value
from cutile.language.tile import Tile, TileLike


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
def trunc(x: TileLike, /) -> Tile:
    """Rounds towards zero, keeping the dtype.

    >>> ct.trunc(ct.astile((1.5, -1.5), dtype=ct.float32))
    [1.000000, -1.000000]
    """
    x = numeric(x)
    return cast(Tile, x) if dtype_of(x).is_integer else apply(Fn.TRUNC, x)


@operation
def round(x: TileLike, /) -> Tile:
    """Rounds to the nearest whole number, ties to even, keeping the dtype.

    >>> ct.round(ct.astile((1.5, 2.5), dtype=ct.float32))
    [2.000000, 2.000000]
    """
    x = numeric(x)
    return cast(Tile, x) if dtype_of(x).is_integer else apply(Fn.ROUND, x)


@operation
def sign(x: TileLike, /) -> Tile:
    """-1, 0 or 1, in the dtype of `x`. A NaN stays, and a complex number gives `x / abs(x)`.

    >>> ct.sign(ct.arange(4, start=-2))
    [-1, -1, 0, 1]
    """
    x = numeric(x)
    if not isinstance(x, Tile):
        return cast(Tile, np.sign(+x).item())
    if x.dtype.is_complex:
        return where(x == 0, 0, x / abs(x))
    check_domain(Fn.NEG, x.dtype)
    positive = where(x > 0, 1, where(x == 0, 0, x))
    return where(x < 0, -1, positive) if x.dtype.is_float or x.dtype.is_signed else positive


@operation
def signbit(x: TileLike, /) -> Tile:
    """Whether the sign bit is set, as it is in -0.

    >>> ct.signbit(ct.astile((-0.0, 0.0), dtype=ct.float32))
    [1, 0]
    """
    x = numeric(x)
    return (_bits(x) if isinstance(x, Tile) and x.dtype.is_float else copysign(1.0, x)) < 0


def _bits(x: Tile) -> Tile:
    check_domain(Fn.COPYSIGN, x.dtype)
    return bitcast(x, BY_NAME[f"int{x.dtype.bitwidth}"])


@operation
def copysign(x1: TileLike, x2: TileLike, /) -> Tile:
    """The magnitude of `x1` with the sign of `x2`.

    >>> ct.copysign(2.0, ct.arange(2, start=-1))
    [-2.000000, 2.000000]
    """
    return apply(Fn.COPYSIGN, x1, x2, widen=to_float)


@operation
def nextafter(x1: TileLike, x2: TileLike, /) -> Tile:
    """The float next to `x1` in the direction of `x2`.

    >>> f"{ct.nextafter(ct.ones(2, ct.float32), ct.arange(2) * 2):.8f}"
    [0.99999994, 1.00000012]
    """
    x1, x2 = numeric(x1), numeric(x2)
    if not isinstance(x1, Tile) and not isinstance(x2, Tile):
        return cast(Tile, math.nextafter(copysign(x1, x1), copysign(x2, x2)))
    dtype, shape = to_float(promote(x1, x2)), broadcast_shapes(shape_of(x1), shape_of(x2))
    start, goal = (Tile(to_value(x, dtype, shape)) for x in (x1, x2))
    bits = _bits(start)
    neighbour = bitcast(where((goal > start) == (start > 0), bits + 1, bits - 1), dtype)
    moved = where(start == 0, copysign(FORMATS[dtype].smallest, goal), neighbour)
    return absent_with(where(isnan(start) | isnan(goal), math.nan, where(start == goal, goal, moved)), start, goal)


@operation
def isnan(x: TileLike, /) -> Tile:
    """Whether each element of a float or complex tile is NaN.

    >>> ct.isnan(ct.sqrt(ct.arange(2, start=-1)))
    [1, 0]
    """
    if isinstance(x := numeric(x), Tile) and not (x.dtype.is_float or x.dtype.is_complex):
        raise TileTypeError(f"isnan() needs floats, but {x.dtype} has no NaN")
    return apply(Fn.NE, x, x)


@operation
def isinf(x: TileLike, /) -> Tile:
    """Whether each element, or either of its parts, is infinite.

    >>> ct.isinf(1 / ct.arange(2))
    [1, 0]
    """
    return _test_size(Fn.EQ, Fn.OR, numeric(x))


@operation
def isfinite(x: TileLike, /) -> Tile:
    """Whether each element is neither infinite nor NaN.

    >>> ct.isfinite(1 / ct.arange(2))
    [0, 1]
    """
    return _test_size(Fn.LT, Fn.AND, numeric(x))


def _test_size(comparison: Fn, of_parts: Fn, x: TileLike) -> Tile:
    """Compares each magnitude with infinity."""
    dtype = dtype_of(x)
    if dtype.is_complex:
        return apply(of_parts, *(_test_size(comparison, of_parts, part) for part in (real(x), imag(x))))
    if isinstance(x, Tile) and (dtype.is_integer or dtype is bool_):
        return absent_with(converted(comparison is Fn.LT, bool_, x.shape), x)
    return apply(comparison, apply(Fn.ABS, x), math.inf)
