"""NumPy's reductions, scans, searches and products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cutile.base.dtypes import bool_, int32, uint32
from cutile.base.errors import TypeCheckingError
from cutile.language import checks, fourier, linear_algebra, products, reductions, sorting, statistics
from cutile.language.arithmetic import abs as absolute
from cutile.language.casts import astype
from cutile.language.complex_numbers import conj
from cutile.language.logic import where
from cutile.language.mathematics import sqrt
from cutile.language.numpy_calls.arrays import asarray, diagonal, ravel
from cutile.language.numpy_calls.functions import isclose
from cutile.language.numpy_calls.table import LINEAR_ALGEBRA, NUMPY, TRANSFORMS, stands_for
from cutile.language.operands import promote
from cutile.language.tile import Axes, DTypeLike, Tile, TileLike

NUMPY.update(cumulative_sum=statistics.cumulative_sum, cumulative_prod=statistics.cumulative_prod)
NUMPY.update(any=statistics.any, all=statistics.all, count_nonzero=statistics.count_nonzero)
LINEAR_ALGEBRA.update(cholesky=linear_algebra.cholesky)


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


def _extremum(reduce: Callable[..., Tile], propagate_nan: bool) -> Callable[..., Tile]:
    def extremum(a: TileLike, axis: Any = None, *, keepdims: bool = False) -> Tile:
        a = asarray(a)
        result = reduce(a, axis, keepdims=keepdims, propagate_nan=propagate_nan)
        return astype(result, bool_) if a.dtype is bool_ and reduce in (reductions.max, reductions.min) else result

    extremum.__name__ = reduce.__name__
    return extremum


for _reduce in (reductions.max, reductions.min, reductions.argmax, reductions.argmin):
    NUMPY[_reduce.__name__], NUMPY[f"nan{_reduce.__name__}"] = _extremum(_reduce, True), _extremum(_reduce, False)
NUMPY.update(amax=NUMPY["max"], amin=NUMPY["min"])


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
    return sorting.argsort(*_along(a, axis))


# Products


@stands_for()
def matmul(x1: Tile, x2: Tile, /) -> Tile:
    """Integers multiply without the tensor cores, which take only 8-bit ones."""
    a, b = asarray(x1), asarray(x2)
    if not promote(a, b).is_integer:
        return products.matmul(a, b)
    if b.ndim == 1:
        return reductions.sum(a * b, -1)
    return reductions.sum(a[..., None] * (b if a.ndim == 1 else b[..., None, :, :]), -2)


@stands_for()
def dot(a: TileLike, b: TileLike) -> Tile:
    a, b = asarray(a), asarray(b)
    if b.ndim > 2 and a.ndim > 1:
        raise TypeCheckingError("dot() takes a matrix or a vector on the right; for batches, use `@`")
    return matmul(a, b) if a.ndim and b.ndim > 1 else vecdot(conj(a), b) if a.ndim and b.ndim else a * b


@stands_for()
def vecdot(x1: Tile, x2: Tile, /, *, axis: int = -1) -> Tile:
    if x1.shape[checks.axis(axis, x1.ndim)] != x2.shape[checks.axis(axis, x2.ndim)]:
        raise TypeCheckingError(f"The vectors of the shapes {x1.shape} and {x2.shape} differ in length")
    return reductions.sum(conj(x1) * x2, axis)


@stands_for()
def vdot(a: Tile, b: Tile, /) -> Tile:
    return vecdot(ravel(a), ravel(b))


@stands_for()
def outer(a: Tile, b: Tile) -> Tile:
    return ravel(a)[:, None] * ravel(b)


@stands_for()
def trace(a: Tile) -> Tile:
    return sum(diagonal(a), -1)


@stands_for(table=LINEAR_ALGEBRA)
def norm(x: Tile, ord: float | None = None, axis: Axes = None, keepdims: bool = False) -> Any:
    """The Euclidean or Frobenius norm, or a vector's p-norm."""
    size = absolute(x * 1.0)
    if ord is not None and (x.ndim if axis is None else len(checks.distinct_axes(axis, x.ndim))) != 1:
        raise TypeCheckingError("In a kernel, norm() takes an `ord` only for vectors")
    if ord is None or ord == 2:
        return sqrt(reductions.sum(size * size, axis, keepdims=keepdims))
    if abs(ord) == math.inf:
        return NUMPY["max" if ord > 0 else "min"](size, axis, keepdims=keepdims)
    if ord in (0, 1):
        return reductions.sum(size if ord else astype(size != 0, size.dtype), axis, keepdims=keepdims)
    return reductions.sum(size**ord, axis, keepdims=keepdims) ** (1 / ord)


def _transform(function: Callable[..., Tile]) -> Callable[..., Tile]:
    def transform(a: Tile, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tile:
        if n is not None and n != a.shape[checks.axis(axis, a.ndim)]:
            raise TypeCheckingError(
                f"`n` must be the tile's own extent, not {n}; slice the tile or pad it with `ct.cat`"
            )
        return function(a, axis, norm=norm or "backward")

    transform.__name__ = function.__name__
    return transform


TRANSFORMS.update(fft=_transform(fourier.fft), ifft=_transform(fourier.ifft))
