"""Comparisons, bitwise operations and selection.

Comparisons promote their operands and give bools; with a NaN only `!=` is true. `&`, `|` and `^` take integers or
bools, and two tiles must have the same dtype. `not x` negates a tile element by element.

The array API standard's names work too: `bitwise_invert`, `bitwise_left_shift` and `bitwise_right_shift`.
"""

from __future__ import annotations

from typing import cast

from cutile.base.dtypes import bool_
from cutile.base.errors import TileTypeError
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
        raise TileTypeError(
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
        raise TileTypeError(f"Python makes ~{x} an integer, where tiles negate it; write `not` instead")
    return bitwise_not(x)


@static_operation
def popcount(x: TileLike, /) -> Tile:
    """How many bits of each integer are set, in the same dtype. A negative number counts its two's complement.

    >>> ct.popcount(ct.arange(4, start=-1))
    [32, 0, 1, 1]
    """
    return apply(Fn.POPCOUNT, x)


@static_operation
def clz(x: TileLike, /) -> Tile:
    """How many zero bits lead each integer, in the same dtype. Zero gives the dtype's width.

    >>> ct.clz(ct.arange(4, start=-1))
    [0, 32, 31, 30]
    """
    return apply(Fn.CLZ, x)


@static_operation
def logical_and(x: TileLike, y: TileLike, /) -> Tile:
    """Whether both are non-zero.

    >>> ct.logical_and(ct.arange(4), 0.5)
    [0, 1, 1, 1]
    """
    return apply(Fn.AND, truth(x), truth(y))


@static_operation
def logical_or(x: TileLike, y: TileLike, /) -> Tile:
    """Whether either is non-zero.

    >>> ct.logical_or(ct.arange(4), False)
    [0, 1, 1, 1]
    """
    return apply(Fn.OR, truth(x), truth(y))


@static_operation
def logical_xor(x: TileLike, y: TileLike, /) -> Tile:
    """Whether exactly one is non-zero.

    >>> ct.logical_xor(ct.arange(4), 2)
    [1, 0, 0, 0]
    """
    return apply(Fn.XOR, truth(x), truth(y))


def truth(x: TileLike) -> TileLike:
    """Whether each element is non-zero."""
    known = constant_of(x := numeric(x))
    return Tile(to_value(x, bool_)) if known is None else bool(known)


@static_operation
def logical_not(x: TileLike, /) -> Tile:
    """`not x`: whether each element is zero.

    >>> ct.logical_not(ct.arange(4))
    [1, 0, 0, 0]
    """
    x = numeric(x)
    if (known := constant_of(x)) is None:
        return Tile(builder().apply(Fn.NOT, to_value(x, bool_)))
    return strict_constant(not known, bool_) if isinstance(x, Tile) else cast(Tile, not known)


bitwise_invert, bitwise_left_shift, bitwise_right_shift = bitwise_not, bitwise_lshift, bitwise_rshift
