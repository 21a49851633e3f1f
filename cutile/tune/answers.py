"""Decides whether two configurations computed the same thing."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import ml_dtypes
import numpy as np

from cutile.base.dtypes import DType
from cutile.tune.benches import Bytes
from cutile.tune.regions import Placed

Elements = np.ndarray[Any, Any]
Answer = dict[int, Elements]
"""The contents of the written arrays, by their `id`."""

_CHUNK_ELEMS = 1 << 18


def numpy_dtype(dtype: DType) -> np.dtype[Any] | None:
    """None for the packed dtypes, and those that `ml_dtypes` lacks."""
    name = {"bool_": "bool", "tfloat32": "float32"}.get(dtype.name, dtype.name)
    scalar_type = getattr(ml_dtypes, name, None) or getattr(np, name, None)
    return np.dtype(scalar_type) if scalar_type and dtype.bitwidth >= 8 else None


def elements_of(array: Placed, content: Bytes, offset_bytes: int) -> Elements:
    """Arrays that NumPy cannot view are compared as bytes."""
    if (dtype := numpy_dtype(array.dtype)) is None:
        return content
    return np.ndarray(array.shape, dtype, content, offset_bytes, [each * dtype.itemsize for each in array.strides])


def default_tolerance(dtypes: Iterable[DType]) -> float:
    """About half the digits of the coarsest float: tile sizes change the order of sums, and where they round."""
    floats = [known for dtype in dtypes if dtype.is_float and (known := numpy_dtype(dtype)) is not None]
    return max((math.sqrt(float(ml_dtypes.finfo(dtype).eps)) / 2 for dtype in floats), default=0.0)


def agree(first: Elements, second: Elements, tolerance: float) -> bool:
    """Floats may differ by `tolerance` times their size plus the array's typical size. Others must be equal."""
    bits = f"u{first.itemsize}"
    if np.array_equal(first.view(bits), second.view(bits)):
        return True
    if first.dtype.kind in "biu":
        return False
    with np.errstate(all="ignore"):
        finite = (np.abs(chunk[np.isfinite(chunk)]) for chunk in _chunks(first))
        typical = sum(float(np.sum(magnitudes / first.size)) for magnitudes in finite)
        pairs = zip(_chunks(second), _chunks(first), strict=True)
        return all(np.allclose(a, b, tolerance, tolerance * typical, equal_nan=True) for a, b in pairs)


def _chunks(elements: Elements) -> Iterator[Elements]:
    flat = elements.reshape(-1)
    return (flat[start : start + _CHUNK_ELEMS].astype(np.float64) for start in range(0, flat.size, _CHUNK_ELEMS))
