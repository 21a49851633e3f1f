"""Statistics and searching.

`axis` and `keepdims` are as for the reductions. Means are accumulated in float32 or a wider dtype; integers and bools
give float32. Absent lanes do not count.
"""

from __future__ import annotations

from cutile.base.dtypes import bool_, int32
from cutile.base.errors import TileTypeError
from cutile.ir import Fn, with_extent
from cutile.language import checks, reductions
from cutile.language.absence import absent_with, filled, presence
from cutile.language.casts import astype
from cutile.language.complex_numbers import real, squared_size
from cutile.language.context import builder, operation
from cutile.language.elementwise import apply, check_domain, widened
from cutile.language.factories import full
from cutile.language.logic import where
from cutile.language.operands import check_range, converted, numeric, promote, shape_of, to_value
from cutile.language.pieces import take_along_axis
from cutile.language.shapes import cat, reshape
from cutile.language.tile import Axes, DTypeLike, Scalar, Tile, TileLike


@operation
def mean(x: TileLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    """The arithmetic mean.

    >>> ct.mean(ct.arange(4).reshape(2, 2), axis=1)
    [0.500000, 2.500000]
    """
    return widened(lambda wide: reductions.sum(wide, axis, keepdims=keepdims) / _count(wide, axis, keepdims), Fn.DIV, x)


def _count(x: Tile, axis: Axes, keepdims: bool) -> Tile:
    axes = checks.axes_or_all(axis, x.ndim)
    return reductions.sum(presence(x, axes), axis, keepdims=keepdims)


@operation
def var(x: TileLike, /, axis: Axes = None, *, correction: Scalar = 0, keepdims: bool = False) -> Tile:
    """The variance: the sum of the squared distances from the mean, over their number less `correction`.

    >>> ct.var(ct.arange(4)), ct.var(ct.arange(3), correction=1)
    (1.250000, 1.000000)
    """
    return _spread(x, axis, correction, keepdims, takes_root=False)


@operation
def std(x: TileLike, /, axis: Axes = None, *, correction: Scalar = 0, keepdims: bool = False) -> Tile:
    """The standard deviation, which is the square root of `var`.

    >>> ct.std(ct.arange(2))
    0.500000
    """
    return _spread(x, axis, correction, keepdims, takes_root=True)


def _spread(x: TileLike, axis: Axes, correction: Scalar, keepdims: bool, takes_root: bool) -> Tile:
    def formula(wide: Tile) -> Tile:
        squares = squared_size(wide - mean(wide, axis, keepdims=True))
        freedom = apply(Fn.MAX, _count(wide, axis, keepdims) - checks.scalar(correction, "`correction`"), 0)
        variance = reductions.sum(squares, axis, keepdims=keepdims) / freedom
        return apply(Fn.SQRT, variance) if takes_root else variance

    return real(widened(formula, Fn.DIV, x))


@operation
def any(x: TileLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    """Whether any element is non-zero.

    >>> ct.any(ct.arange(4) > 2)
    1
    """
    return count_nonzero(x, axis, keepdims=keepdims) != 0


@operation
def all(x: TileLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    """Whether every element is non-zero.

    >>> ct.all(ct.arange(4).reshape(2, 2), axis=1)
    [0, 1]
    """
    return count_nonzero(~astype(x, bool_), axis, keepdims=keepdims) == 0


@operation
def count_nonzero(x: TileLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    """How many elements are non-zero, as int32.

    >>> ct.count_nonzero(ct.arange(4))
    3
    """
    return reductions.sum(astype(x, bool_), axis, keepdims=keepdims)


@operation
def cumulative_sum(
    x: Tile, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tile:
    """`cumsum`, perhaps in another dtype or after a zero. A vector needs no `axis`.

    >>> ct.cumulative_sum(ct.arange(3, start=1), include_initial=True)
    [0, 1, 3, 6]
    """
    along = _sole_axis(x, axis)
    sums = reductions.cumsum(x if dtype is None else astype(x, dtype), along)
    return _after_initial(sums, along, 0) if checks.flag(include_initial, "include_initial") else sums


@operation
def cumulative_prod(
    x: Tile, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tile:
    """`cumprod`, perhaps in another dtype or after a one. A vector needs no `axis`.

    >>> ct.cumulative_prod(ct.arange(3, start=2))
    [2, 6, 24]
    """
    along = _sole_axis(x, axis)
    products = reductions.cumprod(x if dtype is None else astype(x, dtype), along)
    return _after_initial(products, along, 1) if checks.flag(include_initial, "include_initial") else products


def _after_initial(x: Tile, axis: int, initial: int) -> Tile:
    """In a row that lies past the edge, the initial value is absent as the row's sum is."""
    rows = reductions.sum(x, axis, keepdims=True)
    return cat((absent_with(converted(initial, x.dtype, rows.shape), rows), x), axis)


def _sole_axis(x: Tile, axis: int | None) -> int:
    rank = len(shape_of(numeric(x)))
    if axis is None and rank != 1:
        raise TileTypeError(f"A tile of rank {rank} needs an `axis`")
    return checks.axis(0 if axis is None else axis, rank)


def _extended(x: Tile, axis: int, before: TileLike | None, after: TileLike | None = None) -> Tile:
    """A scalar stands for one more element along the axis."""
    parts = [numeric(part) for part in (before, x, after) if part is not None]
    dtype, edge = promote(*parts), with_extent(x.shape, axis, 1)
    for part in parts:
        check_range(part, dtype)
    return cat(tuple(converted(part, dtype, shape_of(part) or edge) for part in parts), axis)


@operation
def diff(
    x: Tile, /, *, axis: int = -1, n: int = 1, prepend: TileLike | None = None, append: TileLike | None = None
) -> Tile:
    """The differences of neighbours along an axis, taken `n` times, after joining `prepend` and `append` to `x`.

    >>> ct.diff(ct.arange(4) ** 2)
    [1, 3, 5]
    """
    along, build = _sole_axis(x, axis), builder()
    x = _extended(x, along, prepend, append)
    if not 0 <= (n := checks.integer(n, "`n`")) < x.shape[along]:
        raise TileTypeError(f"`n` must be from 0 to {x.shape[along] - 1} for the shape {x.shape}, not {n}")
    for _ in range(n):
        earlier, later = (Tile(build.slice(to_value(x), along, start, x.shape[along] - 1)) for start in (0, 1))
        x = later != earlier if x.dtype is bool_ else later - earlier
    return x


@operation
def searchsorted(x1: Tile, x2: TileLike, /, *, side: str = "left", sorter: Tile | None = None) -> Tile:
    """The int32 places at which each element of `x2` would keep the ascending vector `x1` in order, NaNs last.

    `side` says whether it goes to the `"left"` or the `"right"` of its equals. `sorter` holds indices that sort `x1`.

    >>> ct.searchsorted(ct.arange(4) * 10, ct.astile((10, 25), dtype=ct.int32))
    [1, 3]
    """
    table, needles = numeric(x1), numeric(x2)
    if len(shape_of(table)) != 1 or checks.string(side, "`side`") not in ("left", "right"):
        raise TileTypeError(f"searchsorted() takes a vector and 'left' or 'right', not {shape_of(table)} and {side!r}")
    check_domain(Fn.LT, promote(table, needles))
    ordered, (length,) = x1 if sorter is None else take_along_axis(x1, sorter), shape_of(table)
    present, ordered = _count(ordered, 0, False), filled(ordered, [0], False)
    flat = reshape(needles, (-1,)) if isinstance(needles, Tile) else needles
    count = full(shape_of(flat) or (1,), 0, int32)  # of the elements known to go before each needle
    for level in reversed(range(length.bit_length())):
        tried = count + (1 << level)
        probe = take_along_axis(ordered, tried - 1)
        goes_before = _is_below(probe, flat) if side == "left" else ~_is_below(flat, probe)
        count = where(goes_before & (tried <= present), tried, count)
    return reshape(count, shape_of(needles))


def _is_below(a: TileLike, b: TileLike) -> Tile:
    return apply(Fn.LT, a, b) | (apply(Fn.NE, b, b) & apply(Fn.EQ, a, a))
