"""The methods of NumPy's ufuncs, as in `np.subtract.outer(a, b)`. Each takes the ufunc first."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cutile.base.dtypes import DType, extremes
from cutile.base.errors import TileTypeError
from cutile.language import checks, reductions
from cutile.language.numpy_calls.table import NUMPY, UFUNC_METHODS, stands_for
from cutile.language.operands import converted, shape_of
from cutile.language.tile import Axes, Number, Tile, TileLike

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_SCANS = {"add": "cumsum", "multiply": "cumprod"}
_IDENTITIES: dict[str, Callable[[DType], Number]] = {
    **dict.fromkeys(("maximum", "logaddexp"), lambda dtype: extremes(dtype)[0]),
    **dict.fromkeys(("minimum", "logical_and"), lambda dtype: extremes(dtype)[1]),
    **dict.fromkeys(("logical_or", "logical_xor", "bitwise_or", "bitwise_xor"), lambda dtype: 0),
    "bitwise_and": lambda dtype: -1 if dtype.is_signed else extremes(dtype)[1],
}


@stands_for(table=UFUNC_METHODS)
def outer(ufunc: np.ufunc, a: Tile, b: TileLike, /) -> Any:
    if ufunc.nin != 2 or ufunc.signature or ufunc.__name__ not in NUMPY:
        raise TileTypeError(f"outer() takes an elementwise function of two operands, not {ufunc.__name__}()")
    return NUMPY[ufunc.__name__](a.reshape(a.shape + (1,) * len(shape_of(b))), b)


@stands_for(table=UFUNC_METHODS)
def reduce(ufunc: np.ufunc, array: Tile, /, axis: Axes = 0, *, keepdims: bool = False) -> Any:
    if name := _REDUCTIONS.get(ufunc.__name__):
        return NUMPY[name](array, axis, keepdims=keepdims)
    axes = checks.axes_or_all(axis, array.ndim)
    combine = functools.partial(reductions.reduce, keepdims=keepdims)
    for along in sorted(axes, reverse=True):
        array = _combined(combine, ufunc, array, along)
    return array


@stands_for(table=UFUNC_METHODS)
def accumulate(ufunc: np.ufunc, array: Tile, /, axis: int = 0) -> Any:
    if name := _SCANS.get(ufunc.__name__):
        return NUMPY[name](array, axis)
    return _combined(reductions.scan, ufunc, array, axis)


def _combined(combine: Callable[..., Tile], ufunc: np.ufunc, array: Tile, axis: int) -> Tile:
    if (name := ufunc.__name__) not in _IDENTITIES:
        known = ", ".join(sorted({*_SCANS, *_IDENTITIES}))
        raise TileTypeError(f"reduce() and accumulate() take an associative function ({known}), not {name}()")
    array = converted(array, NUMPY[name](array, array).dtype)  # the logical ones give bool, and `logaddexp` floats
    return combine(array, axis, ufunc, _IDENTITIES[name](array.dtype))
