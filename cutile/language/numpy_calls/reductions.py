"""NumPy's reductions, scans and searches."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from cutile.base.dtypes import bool_, int32, int64, uint32
from cutile.language import checks, reductions, sorting, statistics
from cutile.language.absence import absent_with, filled
from cutile.language.casts import astype
from cutile.language.logic import where
from cutile.language.numpy_calls.arrays import asarray, ravel
from cutile.language.numpy_calls.functions import isclose
from cutile.language.numpy_calls.table import NUMPY, enter, stands_for
from cutile.language.tile import Axes, DTypeLike, Tile, TileLike

enter(NUMPY, any=statistics.any, all=statistics.all, count_nonzero=statistics.count_nonzero)


def _summands(a: TileLike, dtype: DTypeLike) -> Tile:
    """NumPy adds narrow integers in a wider dtype."""
    a = asarray(a, dtype)
    is_narrow = dtype is None and a.dtype.is_integer and a.dtype.bitwidth < 32
    return astype(a, int32 if a.dtype.is_signed else uint32) if is_narrow else a


def _as_asked(total: Tile, dtype: DTypeLike) -> Tile:
    """The language counts bools, where NumPy with that `dtype` gives bools."""
    return astype(total, bool_) if dtype is bool_ else total


def _along(a: Tile, axis: int | None) -> tuple[Tile, int]:
    return (ravel(a), 0) if axis is None else (a, axis)


@stands_for()
def sum(a: TileLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tile:
    return _as_asked(reductions.sum(_summands(a, dtype), axis, keepdims=keepdims), dtype)


@stands_for()
def prod(a: Any, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Any:
    if isinstance(a, tuple) and all(type(n) is int for n in a) and axis is dtype is None and keepdims is False:
        return math.prod(a)  # that of a shape stays a constant
    return _as_asked(reductions.prod(_summands(a, dtype), axis, keepdims=keepdims), dtype)


@stands_for()
def cumsum(a: Tile, axis: int | None = None, dtype: DTypeLike = None) -> Tile:
    return _as_asked(reductions.cumsum(*_along(_summands(a, dtype), axis)), dtype)


@stands_for()
def cumprod(a: Tile, axis: int | None = None, dtype: DTypeLike = None) -> Tile:
    return _as_asked(reductions.cumprod(*_along(_summands(a, dtype), axis)), dtype)


@stands_for()
def cumulative_sum(
    x: Tile, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tile:
    return _as_asked(statistics.cumulative_sum(_summands(x, dtype), axis=axis, include_initial=include_initial), dtype)


@stands_for()
def cumulative_prod(
    x: Tile, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tile:
    return _as_asked(statistics.cumulative_prod(_summands(x, dtype), axis=axis, include_initial=include_initial), dtype)


def _extremum(reduce: Callable[..., Tile], propagate_nan: bool) -> Callable[..., Tile]:
    def extremum(a: TileLike, axis: Any = None, *, keepdims: bool = False) -> Tile:
        a = asarray(a)
        result = reduce(a, axis, keepdims=keepdims, propagate_nan=propagate_nan)
        if reduce not in (reductions.max, reductions.min):
            return result
        if a.dtype.is_float and not propagate_nan:  # among nothing but NaNs, an absent lane's infinity would win
            padded = filled(a, checks.axes_or_all(axis, a.ndim), math.nan)
            return absent_with(reduce(padded, axis, keepdims=keepdims), result)
        return astype(result, bool_) if a.dtype is bool_ else result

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
def allclose(a: TileLike, b: TileLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tile:
    return statistics.all(isclose(a, b, rtol, atol, equal_nan))


@stands_for()
def array_equal(a1: Tile, a2: Tile) -> TileLike:
    return a1.shape == a2.shape and statistics.all(a1 == a2)


@stands_for()
def diff(a: Tile, n: int = 1, axis: int = -1, prepend: TileLike | None = None, append: TileLike | None = None) -> Tile:
    if n == 0:  # NumPy then joins nothing
        prepend = append = None
    if a.dtype.is_integer and int in (type(prepend), type(append)):  # in NumPy that becomes a wide, signed array
        a = astype(a, int32 if a.dtype.bitwidth < 32 or a.dtype is int32 else int64)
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
