"""The dtypes that arrays can have, and values that are worth trying in them."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Fill: TypeAlias = range | tuple[float, float] | Literal["edges", "divisors", "special", "bits", "normal"]

SIGNED = ("int32", "int8", "int16", "int64")
UNSIGNED = ("uint32", "uint8", "uint16", "uint64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("float32", "float16", "bfloat16", "float64")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
ARITHMETIC = (*FLOATS, *INTEGERS, "bool_")
ALL = ARITHMETIC + FLOAT8
COMPLEX = ("complex64", "complex128")

EDGE_COUNT = 32


def is_float(dtype: np.dtype[Any]) -> bool:
    """NumPy gives most dtypes of `ml_dtypes` the kind "V"."""
    return dtype.kind not in "biu"


def float_info(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]


def edge_values(dtype: np.dtype[Any]) -> Array:
    """At most `EDGE_COUNT` values at which arithmetic and conversions tend to go wrong."""
    if dtype.kind == "b":
        return np.array([False, True])
    if not is_float(dtype):
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        small = [0, 1, 2, 3, 7, 100, -1, -2, -3, -7, low, low + 1, high, high - 1, high // 2, high // 2 + 1]
        narrowing = [128, 255, 256, -129, 65519, 65520, 2**31, 2**32 + 5]
        # Ties for bfloat16, float16, float32 and float64, then values that two roundings would take the wrong way.
        ties = [257, 2049, 2**24 + 1, 2**53 + 1, 2**30 + 2**22 + 1, 2**62 + 2**38 + 1]
        return np.array([value for value in dict.fromkeys(small + narrowing + ties) if low <= value <= high], dtype)
    info = float_info(dtype)
    largest, tiny, least, eps = map(float, (info.max, info.smallest_normal, info.smallest_subnormal, info.eps))
    signed = [0.0, 1.0, 0.5, 2.5, 7.0, 0.1, least, largest, np.inf]
    near_ties = [1 + 2.0**-8, 1 + 2.0**-11, 1 + 2.0**-8 + 2.0**-40, 1 + 2.0**-11 + 2.0**-40]
    others = [np.nan, tiny, 1 + eps, 3.0, 127.5, 255.5, 464.0, 65520.0, 2.0**31, 1e10]
    return np.array([*signed, *(-value for value in signed), *near_ties, *others]).astype(dtype)


def special_values(dtype: np.dtype[Any]) -> Array:
    """The values for which an optimiser's identities tend to be false. Those that matter most come twice."""
    if not is_float(dtype):
        return edge_values(dtype)
    info = float_info(dtype)
    magnitudes = [
        *[np.nan, np.inf, 0.0] * 2,
        1.0,
        *map(float, (info.smallest_subnormal, info.smallest_normal, info.max)),
    ]
    return np.array([*magnitudes, *(-value for value in magnitudes)]).astype(dtype)


def filled(dtype: np.dtype[Any], size: int, fill: Fill, seed: int) -> Array:
    """A new flat array of seeded values.

    A range gives integers from it, and a pair floats between its ends. "bits" gives any value of the dtype, and "edges"
    puts the edge values before those. "divisors" is "edges" without the integers 0 and -1. "normal" is a bell curve, or
    for integers -8 to 8. "special" is "normal" with half of the values, at random, replaced by special ones. Each part
    of a complex number is such a value.
    """
    if dtype.kind == "c":
        return filled(np.finfo(dtype).dtype, 2 * size, fill, seed).view(dtype)
    generator = np.random.default_rng(seed)
    if fill == "special":
        specials = generator.choice(special_values(dtype), size)
        return np.where(generator.random(size) < 0.5, specials, filled(dtype, size, "normal", seed + 1))
    if isinstance(fill, range):
        return generator.integers(fill.start, fill.stop, size, np.uint64 if fill.stop > 2**63 else np.int64).astype(
            dtype
        )
    if isinstance(fill, tuple):
        return generator.uniform(*fill, size).astype(dtype)
    if fill == "normal" and is_float(dtype):
        return generator.standard_normal(size).astype(dtype)
    if fill == "normal":
        return filled(dtype, size, range(-8 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 9), seed)
    values = generator.integers(0, 2 if dtype.kind == "b" else 256, size * dtype.itemsize, np.uint8).view(dtype).copy()
    with np.errstate(all="ignore"):
        if is_float(dtype):
            values[np.isnan(values)] = np.nan  # no signalling ones, which each math library treats in its own way
        if fill != "bits":
            edges = generator.permutation(edge_values(dtype))[:size]
            values[: len(edges)] = edges
    if fill == "divisors" and not is_float(dtype):
        values[(values == 0) | (values.astype(object) == -1)] = 5
    return values
