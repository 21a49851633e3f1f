"""Comparisons, bitwise operations and selection.

Comparisons promote their operands and give bools; with a NaN only `!=` is true. `&`, `|` and `^` take integers or
bools, and two tiles must have the same dtype. `not x` negates a tile element by element.
"""

from __future__ import annotations

from typing import cast

from cutile.base.dtypes import bool_
from cutile.base.errors import TypeCheckingError
from cutile.ir import Fn
from cutile.language.context import builder, operation, static_operation
from cutile.language.elementwise import apply
from cutile.language.operands import broadcast_shapes, check_range, constant_of, numeric, promote, shape_of, to_value
from cutile.language.tile import Tile, TileLike, strict_constant


@operation
def where(cond: TileLike, x: TileLike, y: TileLike, /) -> Tile:
    """`x` where `cond` is non-zero and `y` elsewhere. All three broadcast, and `x` and `y` are promoted.

    >>> t = ct.arange(4)
    >>> ct.where(t < 2, t, -1)
    [0, 1, -1, -1]
    """
    cond, x, y = numeric(cond, "The condition"), numeric(x), numeric(y)
    dtype, shape = promote(x, y), broadcast_shapes(shape_of(cond), shape_of(x), shape_of(y))
    check_range(x, dtype)
    check_range(y, dtype)
    values = to_value(cond, bool_, shape), to_value(x, dtype, shape), to_value(y, dtype, shape)
    return Tile(builder().apply(Fn.SELECT, *values))


@static_operation
def equal(x: TileLike, y: TileLike, /) -> Tile:
    """`x == y`.

    >>> ct.equal(ct.arange(4), 1)
    [0, 1, 0, 0]
    """
    return apply(Fn.EQ, x, y)


@static_operation
def not_equal(x: TileLike, y: TileLike, /) -> Tile:
    """`x != y`.

    >>> ct.not_equal(ct.arange(4), 1)
    [1, 0, 1, 1]
    """
    return apply(Fn.NE, x, y)


@static_operation
def less(x: TileLike, y: TileLike, /) -> Tile:
    """`x < y`.

    >>> ct.less(ct.arange(4), 1)
    [1, 0, 0, 0]
    """
    return apply(Fn.LT, x, y)


@static_operation
def less_equal(x: TileLike, y: TileLike, /) -> Tile:
    """`x <= y`.

    >>> ct.less_equal(ct.arange(4), 1)
    [1, 1, 0, 0]
    """
    return apply(Fn.LE, x, y)


@static_operation
def greater(x: TileLike, y: TileLike, /) -> Tile:
    """`x > y`.

    >>> ct.greater(ct.arange(4), 1)
    [0, 0, 1, 1]
    """
    return apply(Fn.GT, x, y)


@static_operation
def greater_equal(x: TileLike, y: TileLike, /) -> Tile:
    """`x >= y`.

    >>> ct.greater_equal(ct.arange(4), 1)
    [0, 1, 1, 1]
    """
    return apply(Fn.GE, x, y)


@static_operation
def bitwise_and(x: TileLike, y: TileLike, /) -> Tile:
    """`x & y`.

    >>> ct.bitwise_and(ct.arange(4), 1)
    [0, 1, 0, 1]
    """
    return _bitwise(Fn.AND, x, y)


@static_operation
def bitwise_or(x: TileLike, y: TileLike, /) -> Tile:
    """`x | y`.

    >>> ct.bitwise_or(ct.arange(4), 1)
    [1, 1, 3, 3]
    """
    return _bitwise(Fn.OR, x, y)


@static_operation
def bitwise_xor(x: TileLike, y: TileLike, /) -> Tile:
    """`x ^ y`.

    >>> ct.bitwise_xor(ct.arange(4), 1)
    [1, 0, 3, 2]
    """
    return _bitwise(Fn.XOR, x, y)


def _bitwise(fn: Fn, x: TileLike, y: TileLike) -> Tile:
    x, y = numeric(x), numeric(y)
    if isinstance(x, Tile) and isinstance(y, Tile) and x.dtype is not y.dtype:
        raise TypeCheckingError(
            f"Bitwise '{fn.label}' needs operands of one dtype, not {x.dtype} and {y.dtype}; convert one with `.astype`"
        )
    return apply(fn, x, y)


@static_operation
def bitwise_lshift(x: TileLike, y: TileLike, /) -> Tile:
    """`x << y`, for integers, which are promoted. A count below 0, or of the dtype's width or more, is undefined.

    >>> ct.bitwise_lshift(1, ct.arange(4))
    [1, 2, 4, 8]
    """
    return apply(Fn.SHL, x, y)


@static_operation
def bitwise_rshift(x: TileLike, y: TileLike, /) -> Tile:
    """`x >> y`, which keeps the sign of a signed `x`; see `bitwise_lshift`.

    >>> ct.bitwise_rshift(-8, ct.arange(4))
    [-8, -4, -2, -1]
    """
    return apply(Fn.SHR, x, y)


@static_operation
def bitwise_not(x: TileLike, /) -> Tile:
    """`~x`. For bools it is the logical negation.

    >>> ct.bitwise_not(ct.arange(4))
    [-1, -2, -3, -4]
    """
    return apply(Fn.NOT, x)


def invert(x: TileLike, /) -> Tile:
    """The `~` operator, which on a plain bool could be read in two ways."""
    if isinstance(x, bool):
        raise TypeCheckingError(f"Python makes ~{x} an integer, where tiles negate it; write `not` instead")
    return bitwise_not(x)


def logical_not(x: TileLike, /) -> Tile:
    """The `not` operator."""
    x = numeric(x)
    if (known := constant_of(x)) is None:
        return Tile(builder().apply(Fn.NOT, to_value(x, bool_)))
    return strict_constant(not known, bool_) if isinstance(x, Tile) else cast(Tile, not known)
