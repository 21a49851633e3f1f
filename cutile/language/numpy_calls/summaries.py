"""NumPy's statistics. Absent lanes do not count."""

from __future__ import annotations

import math

from cutile.base.dtypes import float32, int32
from cutile.base.errors import TileTypeError
from cutile.ir import with_extent
from cutile.language import checks, sorting, statistics
from cutile.language.absence import presence
from cutile.language.complex_numbers import conj, squared_size
from cutile.language.logic import where
from cutile.language.mathematics import sqrt
from cutile.language.numpy_calls.arrays import asarray, atleast_2d, diagonal, moveaxis, vstack
from cutile.language.numpy_calls.reductions import nansum, sum
from cutile.language.numpy_calls.table import stands_for
from cutile.language.operands import constant_of, converted, promote, shape_of
from cutile.language.pieces import take_along_axis
from cutile.language.tile import Axes, DTypeLike, Tile, TileLike

# Moments


@stands_for()
def nanmean(a: Tile, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tile:
    a = asarray(a, dtype)
    means = nansum(_widened(a), axis, keepdims=keepdims) / sum(a == a, axis, keepdims=keepdims)
    return converted(means, promote(a, 0.0))


@stands_for()
def mean(a: TileLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tile:
    return asarray(statistics.mean(asarray(a, dtype), axis, keepdims=keepdims), dtype)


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
def nanvar(a: Tile, axis: Axes = None, dtype: DTypeLike = None, *, ddof: float = 0, keepdims: bool = False) -> Tile:
    a = asarray(a, dtype)
    wide = _widened(a)
    squares = where(a == a, squared_size(wide - nanmean(wide, axis, keepdims=True)), 0)
    freedom = sum(a == a, axis, keepdims=keepdims) - ddof
    variance = where(freedom > 0, sum(squares, axis, keepdims=keepdims) / freedom, math.nan)
    return converted(variance, promote(a.real, 0.0))


@stands_for()
def nanstd(a: Tile, axis: Axes = None, dtype: DTypeLike = None, *, ddof: float = 0, keepdims: bool = False) -> Tile:
    return sqrt(nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _widened(a: Tile) -> Tile:
    """In a float dtype that is wide enough to sum in."""
    return converted(a, float32 if promote(a, 0.0).bitwidth == 16 else promote(a, 0.0))


@stands_for()
def average(a: Tile, axis: Axes = None, weights: Tile | None = None, *, keepdims: bool = False) -> Tile:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    weights = converted(weights, promote(a, weights, 0.0))  # a product of integers would wrap
    if weights.shape != a.shape:
        along = checks.axis(axis, a.ndim)
        if weights.shape != (a.shape[along],):
            raise TileTypeError(f"Weights of shape {weights.shape} fit neither the shape {a.shape} nor its axis")
        weights = weights.reshape(with_extent((1,) * a.ndim, along, -1))
    counted = weights * presence(a, range(a.ndim))
    return sum(a * weights, axis, keepdims=keepdims) / sum(counted, axis, keepdims=keepdims)


@stands_for()
def cov(m: Tile, y: Tile | None = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Tile:
    by_rows = checks.flag(rowvar, "rowvar")
    given = [atleast_2d(x) if by_rows or x.ndim < 2 else x.T for x in (m, y) if x is not None]
    if (rows := _widened(vstack(tuple(given)))).ndim != 2:
        raise TileTypeError(f"cov() takes vectors and matrices, not the shape {m.shape}")
    distances = rows - mean(rows, 1, keepdims=True)
    lost = int(not checks.flag(bias, "bias")) if ddof is None else ddof
    freedom = (sum(presence(rows, [1]), 1, keepdims=True) - lost).clip(0)
    return (distances @ conj(distances).T / freedom).squeeze()


@stands_for()
def corrcoef(x: Tile, y: Tile | None = None, rowvar: bool = True) -> Tile:
    if not (covariances := cov(x, y, rowvar)).ndim:
        return covariances / covariances
    spreads = sqrt(diagonal(covariances).real)
    ratios = covariances / spreads[:, None] / spreads
    return ratios if ratios.dtype.is_complex else ratios.clip(-1, 1)


# Order


@stands_for()
def quantile(a: Tile, q: TileLike, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    return _quantiles(a, q, axis, keepdims, skips_nans=False)


@stands_for()
def nanquantile(a: Tile, q: TileLike, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    return _quantiles(a, q, axis, keepdims, skips_nans=True)


@stands_for()
def percentile(a: Tile, q: TileLike, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    return quantile(a, q / 100, axis, keepdims=keepdims)


@stands_for()
def nanpercentile(a: Tile, q: TileLike, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    return nanquantile(a, q / 100, axis, keepdims=keepdims)


@stands_for()
def median(a: Tile, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    return quantile(a, 0.5, axis, keepdims=keepdims)


@stands_for()
def nanmedian(a: Tile, axis: Axes = None, *, keepdims: bool = False) -> Tile:
    return nanquantile(a, 0.5, axis, keepdims=keepdims)


def _quantiles(a: Tile, q: TileLike, axis: Axes, keepdims: bool, skips_nans: bool) -> Tile:
    """They lie on the line between the two nearest elements. A `q` that is out of range at run time gives NaN."""
    if (known := constant_of(q)) is not None and not 0 <= known <= 1:
        raise TileTypeError(f"A quantile must be from 0 to 1, and a percentile from 0 to 100; this one is {known:.0%}")
    axes = checks.axes_or_all(axis, a.ndim)
    kept = tuple(extent for i, extent in enumerate(a.shape) if i not in axes)
    lanes = moveaxis(_widened(a), axes, tuple(range(len(kept), a.ndim))).reshape((*kept, -1))
    ordered, count = sorting.sort(lanes), sum(lanes == lanes, -1, keepdims=True)  # NaNs sort last
    shares = converted(q, lanes.dtype).reshape((-1,))
    place = shares * (count - 1)
    index = place.clip(0).astype(int32)
    low, high = (take_along_axis(ordered, i) for i in (index, (index + 1).clip(None, count - 1)))
    between = where((place == index) | (low == high), low, (index + 1 - place) * low + (place - index) * high)
    is_known = count > 0 if skips_nans else count == sum(presence(lanes, [-1]), -1, keepdims=True)
    result = where(is_known & (shares >= 0) & (shares <= 1), between, math.nan)
    keep = checks.flag(keepdims, "keepdims")
    shape = tuple(1 if i in axes else extent for i, extent in enumerate(a.shape)) if keep else kept
    return converted(moveaxis(result, -1, 0).reshape((*shape_of(q), *shape)), promote(a, 0.0))
