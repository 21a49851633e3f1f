"""Made-up values, on which a wrong configuration shows itself when the caller's values hide it."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cutile.runtime import leaves
from cutile.runtime.adapters import ArrayView
from cutile.tune.answers import Elements, numpy_dtype
from cutile.tune.benches import ALIGNMENT_BYTES, Bench
from cutile.tune.regions import Placed

_PERIOD_ELEMS = 1_000_003  # after which numbers repeat; it is prime, so that no two rows are alike
_LARGEST_INTEGER = 100
_FAINTNESS = 2**-8

SPIKES = 4, -3
"""For a last element. Among faint numbers, one of them changes even a maximum, a minimum or a sum of squares."""


class Probe(enum.IntEnum):
    POSITIVE = 0  # they survive a logarithm or a root
    SIGNED = 1  # a sum changes much when a few terms are missing
    FAINT = 2  # signed too


def numbers(array: Placed, generator: np.random.Generator, probe: Probe) -> Elements:
    signed = probe is not Probe.POSITIVE
    start, end = array.span
    if (dtype := numpy_dtype(array.dtype)) is None:
        return generator.integers(0, 128, min(end - start, _PERIOD_ELEMS), np.uint8)
    count = min((end - start) // dtype.itemsize, _PERIOD_ELEMS)
    if dtype.kind == "b":
        return generator.random(count) < 0.5
    if dtype.kind in "iu":
        least = -_LARGEST_INTEGER if signed and dtype.kind == "i" else 1
        return generator.integers(least, _LARGEST_INTEGER, count).astype(dtype)
    values = generator.standard_normal(count) if signed else generator.random(count)
    values *= _FAINTNESS if probe is Probe.FAINT else 1
    if dtype.kind == "c":
        return (values + 1j * values[::-1]).astype(dtype)
    return _representable(values, dtype)


def spike(array: Placed, value: int) -> Elements | None:
    if (dtype := numpy_dtype(array.dtype)) is None or dtype.kind == "b" or not all(array.shape):
        return None
    if dtype.kind in "iu":
        beyond = value + np.sign(value) * _LARGEST_INTEGER
        return np.array([max(beyond, np.iinfo(dtype).min)], dtype)
    return _representable(np.array([value], float), dtype)


def _representable(values: Elements, dtype: np.dtype[Any]) -> Elements:
    with np.errstate(all="ignore"):
        has_sign = np.float32(-1).astype(dtype) == -1
    return (values if has_sign else np.abs(values)).astype(dtype)


def indices(array: Placed, generator: np.random.Generator, extent: int, *, ascending: bool) -> Elements:
    """As distinct as the extent allows, so that a scatter's writes do not collide. Offsets ascend to the extent."""
    dtype, count = numpy_dtype(array.dtype), math.prod(array.shape)
    if dtype is None or dtype.kind not in "iu":
        return numbers(array, generator, Probe.POSITIVE)
    extent = min(extent, np.iinfo(dtype).max)
    values = np.resize(generator.choice(extent, min(count, extent), replace=False), count).astype(dtype)
    return np.append(np.sort(values)[:-1], dtype.type(extent)) if ascending else values


def with_memory(args: Sequence[Any], parts: Sequence[leaves.Leaf], bench: Bench) -> Sequence[Any]:
    """The arguments, with zeros on the bench in place of each row-major stand-in. A scalar is 1: it may be a step."""
    views = {}
    for array in (Placed.of(array) for part in parts for array in part.arrays):
        start, end = array.span
        address = bench.allocate(end - start + ALIGNMENT_BYTES) + array.address % ALIGNMENT_BYTES
        bench.fill(address, 0, end - start)
        if not array.shape and (dtype := numpy_dtype(array.dtype)) is not None:
            bench.write(address, np.ones(1, dtype).view(np.uint8))
        views[array.identity] = ArrayView(address, array.shape, None, array.dtype, bench.device)
    return leaves.replace(args, views)
