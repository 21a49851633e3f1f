"""Conversions between dtypes. `cutile.base.floats` does the same for one number at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from cutile.backends.interpreter.tiles import Tile, bits_of, is_coded, storage_of
from cutile.base import floats
from cutile.base.dtypes import Category, DType, bfloat16, bool_, float16, float32, float64
from cutile.base.enums import RoundingMode

_TO_INTEGER: dict[RoundingMode | None, Callable[[Tile], Tile]] = {
    None: np.rint,
    RoundingMode.RZ: np.trunc,
    RoundingMode.RM: np.floor,
    RoundingMode.RP: np.ceil,
    RoundingMode.RA: lambda x: np.trunc(x) + np.trunc(2 * np.fmod(x, 1)),
}


def cast(tile: Tile, source: DType, target: DType, rounding: RoundingMode | None = None) -> Tile:
    if is_coded(source):
        tile, source = _code_values(source)[tile], float32
    if not target.is_float:
        return tile != 0 if target is bool_ else tile.astype(storage_of(target))
    if rounding is None and _astype_rounds_once(source, target):
        return tile.astype(storage_of(target))
    return narrow(_to_odd_double(tile) if source.is_integer else tile.astype(np.float64), target, rounding)


def narrow(doubles: Tile, dtype: DType, rounding: RoundingMode | None = None) -> Tile:
    """Rounds float64 values to a float dtype."""
    if dtype is float64 or (rounding is None and _astype_rounds_once(float64, dtype)):
        return doubles.astype(storage_of(dtype))
    form = floats.FORMATS[dtype]
    doubles = doubles if form.has_sign else np.abs(doubles)
    ulp_exponent = np.maximum(np.frexp(doubles)[1] - 1, form.min_exponent) - form.fraction_bits
    ulps = np.where(np.isfinite(doubles), _TO_INTEGER[rounding](np.ldexp(doubles, -ulp_exponent)), doubles)
    rounded = np.ldexp(ulps, ulp_exponent)
    if floats.saturates(dtype):
        return _encode(np.clip(rounded, -form.largest, form.largest), dtype)
    lowest, highest = (floats.round_to(sign * 2 * form.largest, dtype, rounding) for sign in (-1, 1))
    overflowed = np.isfinite(doubles) & (np.abs(rounded) > form.largest)
    return np.where(overflowed, np.where(doubles < 0, lowest, highest), rounded).astype(storage_of(dtype))


def round_to_odd(nearest: Tile, error: Tile) -> Tile:
    """The float64 next to `nearest + error` whose last bit is set, unless that sum is `nearest` itself.

    It keeps enough of an exact result that a second rounding, to any narrower format, is the right one.
    """
    moves = (np.abs(error) > 0) & (bits_of(nearest) & 1 == 0)
    return np.where(moves, np.nextafter(nearest, np.copysign(np.inf, error)), nearest)


def bitcast(tile: Tile, source: DType, target: DType) -> Tile:
    tile = np.asarray(tile, order="C")
    if source.bitwidth == target.bitwidth:
        return tile.view(storage_of(target))
    if source.bitwidth == 4:
        return tile[::2] | tile[1::2] << 4
    if target.bitwidth == 4:
        return np.stack([tile & 15, tile >> 4], axis=1).ravel()
    return tile.view(storage_of(target))


def _astype_rounds_once(source: DType, target: DType) -> bool:
    if target is bfloat16:  # ml_dtypes goes through float32
        return source in (float32, float16) or source.bitwidth <= 16
    return target.category is Category.FLOAT


def _to_odd_double(integers: Tile) -> Tile:
    if integers.dtype.itemsize < 8:
        return integers.astype(np.float64)
    high, low = (integers >> 32).astype(np.float64) * 2.0**32, (integers & 0xFFFFFFFF).astype(np.float64)
    nearest = high + low
    return round_to_odd(nearest, low - (nearest - high))


@functools.cache
def _code_values(dtype: DType) -> Tile:
    return np.array([floats.from_bits(code, dtype) for code in range(1 << dtype.bitwidth)], np.float32)


def _encode(values: Tile, dtype: DType) -> Tile:
    """The codes of values that the dtype holds, or of NaNs."""
    form = floats.FORMATS[dtype]
    ascending = _code_values(dtype)[: floats.to_bits(form.largest, dtype) + 1]
    codes = np.searchsorted(ascending, np.abs(values)) | np.signbit(values).astype(np.intp) << form.magnitude_bits
    return np.where(np.isnan(values), floats.to_bits(np.nan, dtype), codes).astype(np.uint8)
