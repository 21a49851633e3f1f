"""Decides whether two configurations computed the same thing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from cutile.base.dtypes import DType
from cutile.tune.benches import Bytes
from cutile.tune.regions import Placed

Elements = np.ndarray[Any, Any]
Answer = dict[int, Elements]
"""The contents of the written arrays, by their `id`."""

UNWRITTEN_BYTE = 0xFF  # NaN in every float format that has one

_CHUNK_ELEMS = 1 << 15
_SAMPLE_ELEMS = 1 << 16
_OUTLIER_FACTOR = 100


def numpy_dtype(dtype: DType) -> np.dtype[Any] | None:
    """None for the packed dtypes, and those that `ml_dtypes` lacks."""
    dtype = dtype.element or dtype
    name = {"bool_": "bool", "tfloat32": "float32"}.get(dtype.name, dtype.name)
    scalar_type = getattr(ml_dtypes, name, None) or getattr(np, name, None)
    return np.dtype(scalar_type) if scalar_type and dtype.bitwidth >= 8 else None


def elements_of(array: Placed, content: Bytes, offset_bytes: int) -> Elements:
    """Arrays that NumPy cannot view are compared as bytes."""
    if (dtype := numpy_dtype(array.dtype)) is None:
        return content
    return np.ndarray(array.shape, dtype, content, offset_bytes, [each * dtype.itemsize for each in array.strides])


def is_inexact(elements: Elements) -> bool:
    """NumPy gives most floats of `ml_dtypes` the kind "V"."""
    return elements.dtype.kind not in "biu"


def agree(first: Elements, second: Elements, tolerance: float) -> bool:
    """Floats may differ by `tolerance` times their size plus the array's typical size. Others must be equal."""
    pairs = zip(_chunks(first), _chunks(second), strict=True)
    differing = [(a, b) for a, b in pairs if a.tobytes() != b.tobytes()]
    if not (differing and is_inexact(first)):
        return not differing
    with np.errstate(all="ignore"):
        slack = tolerance * _typical_magnitude(first)
        return all(_are_close(_widened(a), _widened(b), tolerance, slack) for a, b in differing)


def count_changes(first: Elements, second: Elements, tolerance: float) -> tuple[int, int]:
    """How many elements differ at all, and how many by more than `agree` allows."""
    differs = (_bytes_of(first) != _bytes_of(second)).any(axis=-1)
    a, b = _widened(first[differs]), _widened(second[differs])
    if not (a.size and is_inexact(first)):
        return a.size, a.size
    with np.errstate(all="ignore"):
        are_close = np.isclose(b, a, tolerance, tolerance * _typical_magnitude(first), equal_nan=True)
    return a.size, int(np.count_nonzero(~are_close))


def _are_close(a: Elements, b: Elements, tolerance: float, slack: float) -> bool:
    """As `np.allclose`, which is slow enough to leave it only the doubtful elements: infinities, NaN and zeros."""
    doubtful = ~(np.abs(b - a) < tolerance * np.abs(a) + slack)
    return np.allclose(b[doubtful], a[doubtful], tolerance, slack, equal_nan=True)


def has_gaps(elements: Elements, from_zeros: Elements) -> bool:
    """For the results of two runs, whose output started as `UNWRITTEN_BYTE` and as zeros."""
    return bool(((_bytes_of(elements) == UNWRITTEN_BYTE) & (_bytes_of(from_zeros) == 0)).all(axis=-1).any())


def is_revealing(elements: Elements) -> bool:
    """Whether any mistake is likely to show in a result that is computed from these.

    Equal values hide a wrong position, zeros hide a missing part (often the last), and a huge value hides all others.
    """
    with np.errstate(all="ignore"):
        magnitudes = np.abs(_widened(elements.reshape(-1)))
        has_zeros = magnitudes[-1] == 0 or np.mean(magnitudes == 0) > 0.01
        is_even = magnitudes.size > 1 and magnitudes.min() == magnitudes.max()
        return bool(not has_zeros and not is_even and magnitudes.max() <= _OUTLIER_FACTOR * np.median(magnitudes))


def _typical_magnitude(elements: Elements) -> float:
    """The mean, without outliers. Their measure is the median of distinct values, so a mask of -1e9 counts once."""
    sample = np.abs(_widened(elements.flat[:: elements.size // _SAMPLE_ELEMS | 1]))
    sample = sample[np.isfinite(sample)].astype(np.float64)
    if not len(distinct := np.unique(sample[sample > 0])):
        return 0.0
    ordinary = sample[sample <= _OUTLIER_FACTOR * distinct[(len(distinct) - 1) // 2]]
    return float(np.sum(ordinary / len(ordinary)))


def _bytes_of(elements: Elements) -> Bytes:
    """With a last axis for the bytes of each element."""
    return elements[..., None].view(np.uint8)


def _widened(elements: Elements) -> Elements:
    return elements.astype(np.float32) if elements.itemsize < 4 else elements


def _chunks(elements: Elements) -> Iterator[Elements]:
    flat = elements.reshape(-1)
    return (flat[start : start + _CHUNK_ELEMS] for start in range(0, flat.size, _CHUNK_ELEMS))
