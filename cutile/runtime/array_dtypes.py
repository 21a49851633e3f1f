"""The dtypes of arrays, as each protocol spells them."""

from __future__ import annotations

import numpy as np

from cutile.base import dtypes
from cutile.base.dtypes import DType, recognize_dtype

BY_DLPACK_CODE: dict[tuple[int, int], DType] = {
    **{(0, bits): dtypes.BY_NAME[f"int{bits}"] for bits in (8, 16, 32, 64)},
    **{(1, bits): dtypes.BY_NAME[f"uint{bits}"] for bits in (8, 16, 32, 64)},
    **{(2, bits): dtypes.BY_NAME[f"float{bits}"] for bits in (16, 32, 64)},
    (2, 8): dtypes.float8_e5m2,  # from CuPy 14, which goes by the dtype's kind
    (4, 16): dtypes.bfloat16,
    (0, 4): dtypes.int4,
    (1, 4): dtypes.uint4,
    (5, 64): dtypes.complex64,
    (5, 128): dtypes.complex128,
    (6, 8): dtypes.bool_,
    (10, 8): dtypes.float8_e4m3fn,
    (12, 8): dtypes.float8_e5m2,
    (14, 8): dtypes.float8_e8m0fnu,
    (17, 4): dtypes.float4_e2m1fn,
}
"""Keyed by the code and the bits."""

CONJUGATED = {dtype.element: dtype for dtype in dtypes.OF_ARRAYS.values() if dtype.element and dtype.is_complex}
UNPACKED = {dtype.element: dtype for dtype in dtypes.OF_ARRAYS.values() if dtype.element and not dtype.is_complex}
"""For arrays that give each 4-bit element a byte, as NumPy's do. Our own 4-bit dtypes mean packed pairs."""

_NARROW_TYPESTRS = {"V2": dtypes.bfloat16, "f1": dtypes.float8_e5m2}


def of_array(dtype: object) -> DType:
    """Ours for the `dtype` of an array."""
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        raise TypeError(f"its dtype {dtype} is big-endian; convert it with astype")
    ours = recognize_dtype(dtype)
    if ours is None or ours.pointee:
        raise TypeError(f"kernels cannot take its dtype, {dtype}; convert it, or view it as real numbers or integers")
    return ours if ours is dtype else UNPACKED.get(ours, ours)


def of_typestr(typestr: str, array: object) -> object:
    """A typestr cannot name the narrow floats, so for those the array's own `dtype` has the last word."""
    if typestr[:1] not in ("<", "|", "=", ">"):
        raise TypeError(f"its typestr {typestr!r} does not start with a byte order")
    if typestr[0] != ">" and typestr[1:] in ("V1", *_NARROW_TYPESTRS):
        dtype = getattr(array, "dtype", None) or _NARROW_TYPESTRS.get(typestr[1:])
        if dtype is None or of_array(dtype).size_bytes != int(typestr[2:]):
            raise TypeError(f"its typestr {typestr!r} names no dtype, and it has no `dtype` of that size")
        return dtype
    return np.dtype(typestr)
