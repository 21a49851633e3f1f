"""How tiles are held: as NumPy arrays or scalars with the bits that memory has. None is ever modified.

Floats of 8 or 4 bits are held as their codes, one to a byte, and pointers as their addresses.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from cutile.base import dtypes, floats
from cutile.base.dtypes import DType

Tile: TypeAlias = Any

_NOT_IN_NUMPY: dict[DType, np.dtype[Any]] = {
    dtypes.bfloat16: np.dtype(ml_dtypes.bfloat16),
    dtypes.tfloat32: np.dtype(np.float32),
}


def is_coded(dtype: DType) -> bool:
    return dtype.is_float and dtype.bitwidth <= 8


def storage_of(dtype: DType) -> np.dtype[Any]:
    if dtype.pointee or is_coded(dtype):
        return np.dtype(f"u{dtype.size_bytes}")
    return _NOT_IN_NUMPY[dtype] if dtype in _NOT_IN_NUMPY else np.dtype(dtype.name.rstrip("_"))


def scalar(value: bool | int | float, dtype: DType) -> Tile:
    if dtype.is_float:
        return np.array(floats.to_bits(value, dtype), f"u{dtype.size_bytes}").view(storage_of(dtype))[()]
    return storage_of(dtype).type(value)


def filled(shape: tuple[int, ...], source: Tile) -> Tile:
    """Broadcasts into a new array, which for small tiles is several times quicker than `np.broadcast_to`."""
    tile = np.empty(shape, source.dtype)
    tile[...] = source
    return tile


def bits_of(tile: Tile) -> Tile:
    return np.asarray(tile).view(f"u{tile.dtype.itemsize}")


def first_true(flags: Tile) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(flags), flags.shape)))
