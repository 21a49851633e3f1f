"""NumPy's functions that ask about shapes and dtypes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cutile.base import dtypes
from cutile.base.dtypes import DType
from cutile.base.errors import TileTypeError
from cutile.base.floats import FORMATS
from cutile.language import checks, factories
from cutile.language.numpy_calls.arrays import asarray
from cutile.language.numpy_calls.table import stands_for
from cutile.language.operands import dtype_of, is_numeric, numeric, promote
from cutile.language.tile import DTypeLike, Tile, TileLike

_ABSTRACT_TYPES = {
    np.generic: "biufc",
    np.number: "iufc",
    np.integer: "iu",
    np.signedinteger: "i",
    np.unsignedinteger: "u",
    np.inexact: "fc",
    np.floating: "f",
    np.complexfloating: "c",
}


@stands_for()
def dtype(dtype: DTypeLike) -> DType:
    return checks.dtype(dtype)


@stands_for()
def issubdtype(arg1: DTypeLike, arg2: Any) -> bool:
    if isinstance(arg2, type) and arg2 in _ABSTRACT_TYPES:
        return checks.dtype(arg1).kind in _ABSTRACT_TYPES[arg2]
    return checks.dtype(arg1) is checks.dtype(arg2)


@stands_for()
def shape(a: Any) -> Any:
    return getattr(asarray(a) if isinstance(a, tuple) else a, "shape", ())


@stands_for()
def ndim(a: Any) -> int:
    return len(shape(a))


@stands_for()
def size(a: Any, axis: int | None = None) -> Any:
    if axis is not None:
        return shape(a)[checks.axis(axis, ndim(a))]
    return getattr(asarray(a) if isinstance(a, tuple) else a, "size", 1)


@stands_for()
def isscalar(element: Any) -> bool:
    return is_numeric(element) and not shape(element)


@stands_for()
def iscomplexobj(x: TileLike) -> bool:
    return dtype_of(numeric(x)).is_complex


@stands_for()
def result_type(*arrays_and_dtypes: Any) -> DType:
    is_operand = (Tile, int, float, complex)
    return promote(*(x if isinstance(x, is_operand) else factories.zeros((), x) for x in arrays_and_dtypes))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Limits:
    """What `finfo` and `iinfo` give, as plain numbers."""

    bits: int
    min: float
    max: float
    eps: float | None = None
    tiny: float | None = None
    smallest_normal: float | None = None


@stands_for()
def finfo(dtype: DTypeLike) -> Limits:
    if (part := dtypes.real_dtype(checks.dtype(dtype))) not in FORMATS:
        raise TileTypeError(f"finfo() takes a float or complex dtype, not {part}")
    form = FORMATS[part]
    tiny = 2.0**form.min_exponent
    return Limits(part.bitwidth, -form.largest, form.largest, 2.0**-form.fraction_bits, tiny, tiny)


@stands_for()
def iinfo(dtype: DTypeLike) -> Limits:
    if not (integer := checks.dtype(dtype)).is_integer:
        raise TileTypeError(f"iinfo() takes an integer dtype, not {integer}")
    return Limits(integer.bitwidth, dtypes.integer_range(integer)[0], dtypes.integer_range(integer)[-1])
