"""NumPy's reductions, scans and searches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cutile.base.dtypes import bool_, int32, uint32
from cutile.base.errors import TileTypeError
from cutile.ir import with_extent
from cutile.language import checks, mathematics, reductions, sorting, statistics
from cutile.language.absence import presence
from cutile.language.arithmetic import clip
from cutile.language.casts import astype
from cutile.language.logic import where
from cutile.language.numpy_calls.arrays import asarray, ravel, take
from cutile.language.numpy_calls.functions import isclose
from cutile.language.numpy_calls.table import NUMPY, SPECIAL, enter, stands_for
from cutile.language.operands import promote
from cutile.language.pieces import take_along_axis
from cutile.language.rounding import isfinite
from cutile.language.tile import Axes, DTypeLike, Tile, TileLike

enter(NUMPY, any=statistics.any, all=statistics.all, count_nonzero=statistics.count_nonzero)


def _summands(a: TileLike, dtype: DTypeLike) -> Tile:
    """NumPy adds narrow integers in a wider dtype."""
    a = asarray(a, dtype)
    is_narrow = dtype is None and a.dtype.is_integer and a.dtype.bitwidth < 32
    return astype(a, int32 if a.dtype.is_signed else uint32) if is_narrow else a


def _along(a: Tile, axis: int | None) -> tuple[Tile, int]:
    return (ravel(a), 0) if axis is None else (a, axis)


@stands_for()
def sum(a: TileLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tile:
    return reductions.sum(_summands(a, dtype), axis, keepdims=keepdims)


@stands_for()
def prod(a: TileLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tile:
    return reductions.prod(_summands(a, dtype), axis, keepdims=keepdims)


@stands_for()
def cumsum(a: Tile, axis: int | None = None, dtype: DTypeLike = None) -> Tile:
    return reductions.cumsum(*_along(_summands(a, dtype), axis))


@stands_for()
def cumprod(a: Tile, axis: int | None = None, dtype: DTypeLike = None) -> Tile:
    return reductions.cumprod(*_along(_summands(a, dtype), axis))


@stands_for()
def cumulative_sum(
    x: Tile, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tile:
    return statistics.cumulative_sum(_summands(x, dtype), axis=axis, include_initial=include_initial)


@stands_for()
def cumulative_prod(
    x: Tile, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tile:
    return statistics.cumulative_prod(_summands(x, dtype), axis=axis, include_initial=include_initial)


def _extremum(reduce: Callable[..., Tile], propagate_nan: bool) -> Callable[..., Tile]:
    def extremum(a: TileLike, axis: Any = None, *, keepdims: bool = False) -> Tile:
        a = asarray(a)
        result = reduce(a, axis, keepdims=keepdims, propagate_nan=propagate_nan)
        return astype(result, bool_) if a.dtype is bool_ and reduce in (reductions.max, reductions.min) else result

    extremum.__name__ = reduce.__name__
    return extremum


for _reduce in (reductions.max, reductions.min, reductions.argmax, reductions.argmin):
    enter(NUMPY, **{_reduce.__name__: _extremum(_reduce, True), f"nan{_reduce.__name__}": _extremum(_reduce, False)})
enter(NUMPY, amax=NUMPY["max"], amin=NUMPY["min"])


@stands_for()
def ptp(a: Tile, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return NUMPY["max"](a, axis, keepdims=keepdims) - NUMPY["min"](a, axis, keepdims=keepdims)


@stands_for()
def nansum(a: Tile, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tile:
    return sum(where(a == a, a, False), axis, dtype, keepdims=keepdims)


@stands_for()
def nanmean(a: Tile, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tile:
    return nansum(a, axis, dtype, keepdims=keepdims) / sum(a == a, axis, keepdims=keepdims)


@stands_for()
def mean(a: TileLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tile:
    return statistics.mean(asarray(a, dtype), axis, keepdims=keepdims)


@stands_for()
def var(
    a: Tile,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Tile:
    return statistics.var(asarray(a, dtype), axis, correction=ddof + correction, keepdims=keepdims)


@stands_for()
def std(
    a: Tile,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Tile:
    return statistics.std(asarray(a, dtype), axis, correction=ddof + correction, keepdims=keepdims)


@stands_for()
def allclose(a: TileLike, b: TileLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tile:
    return statistics.all(isclose(a, b, rtol, atol, equal_nan))


@stands_for()
def diff(a: Tile, n: int = 1, axis: int = -1, prepend: TileLike | None = None, append: TileLike | None = None) -> Tile:
    return statistics.diff(a, axis=axis, n=n, prepend=prepend, append=append)


@stands_for()
def searchsorted(a: Tile, v: TileLike, side: str = "left", sorter: Tile | None = None) -> Tile:
    return statistics.searchsorted(asarray(a), v, side=side, sorter=sorter)


@stands_for()
def sort(a: Tile, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tile:
    return sorting.sort(*_along(a, axis))  # which is always stable


@stands_for()
def argsort(a: Tile, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tile:
    return sorting.argsort(*_along(where(a == 0, 0, a) if a.dtype.is_float else a, axis))  # to NumPy, -0 ties with +0


@stands_for()
def average(a: Tile, axis: Axes = None, weights: Any = None, *, keepdims: bool = False) -> Tile:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    weights = _table(weights, a) * 1.0  # a product of integers would wrap
    if weights.shape != a.shape:
        along = checks.axis(axis, a.ndim)
        if weights.shape != (a.shape[along],):
            raise TileTypeError(f"Weights of shape {weights.shape} fit neither the shape {a.shape} nor its axis")
        weights = weights.reshape(with_extent((1,) * a.ndim, along, -1))
    counted = weights * presence(a, range(a.ndim))
    return sum(a * weights, axis, keepdims=keepdims) / sum(counted, axis, keepdims=keepdims)


def _table(numbers: Any, like: TileLike) -> Tile:
    """Plain numbers take the precision of what they will meet."""
    return asarray(numbers, promote(like, 0.0) if isinstance(numbers, tuple) else None)


@stands_for()
def median(a: Tile, axis: int | None = None, *, keepdims: bool = False) -> Tile:
    lanes, along = _along(a * 1.0, axis)
    ordered, count = sorting.sort(lanes, along), sum(presence(lanes, [along]), along, keepdims=True)
    low, high, last = (take_along_axis(ordered, i, along) for i in ((count - 1) // 2, count // 2, count - 1))
    middle = where(last == last, where(low == high, low, (low + high) / 2), last)  # NaNs sort last
    shape = (1,) * a.ndim if axis is None else middle.shape
    return middle.reshape(shape) if keepdims else middle.squeeze(along)


@stands_for()
def interp(x: Tile, xp: Any, fp: Any, left: TileLike | None = None, right: TileLike | None = None) -> Tile:
    knots, values = _table(xp, x), _table(fp, x)
    if knots.ndim != 1 or knots.shape != values.shape:
        raise TileTypeError(f"`xp` and `fp` must be vectors of one length, not {knots.shape} and {values.shape}")
    last, passed = sum(presence(knots, [0])) - 1, searchsorted(knots, x, "right")
    (x0, y0), (x1, y1) = ((take(knots, i), take(values, i)) for i in (clip(passed - k, 0, last) for k in (1, 0)))
    y = where(x0 == x1, y0, (y1 - y0) / (x1 - x0) * (x - x0) + y0)
    y = y if left is None else where(x < x0, left, y)
    return where(x == x, y if right is None else where(x > x1, right, y), x)


def _below_peak(x: Tile, axis: Axes) -> tuple[Tile, Tile]:
    """`x` less its largest element if that is finite, and what was taken off."""
    peak = reductions.max(x * 1.0, axis, keepdims=True)
    peak = where(isfinite(peak), peak, 0)
    return x - peak, peak


@stands_for(table=SPECIAL)
def logsumexp(a: Tile, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    lowered, peak = _below_peak(a, axis)
    result = mathematics.log(sum(mathematics.exp(lowered), axis, keepdims=True)) + peak
    return result if keepdims else result.squeeze(axis)


@stands_for(table=SPECIAL)
def softmax(x: Tile, axis: Axes = None) -> Tile:
    powers = mathematics.exp(_below_peak(x, axis)[0])
    return powers / sum(powers, axis, keepdims=True)


@stands_for(table=SPECIAL)
def log_softmax(x: Tile, axis: Axes = None) -> Tile:
    lowered, _ = _below_peak(x, axis)
    return lowered - mathematics.log(sum(mathematics.exp(lowered), axis, keepdims=True))
