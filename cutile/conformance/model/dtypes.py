"""Dtypes, their promotion, and conversions between them."""

from __future__ import annotations

import enum
import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutile.conformance.model.verdicts import Refused, Undefined
from cutile.testing import values
from cutile.testing.values import Array, float_info

Number = bool | int | float


class Category(enum.IntEnum):
    BOOLEAN = 0
    INTEGER = 1
    FLOAT = 2


@dataclass(frozen=True)
class DType:
    name: str

    @functools.cached_property
    def storage(self) -> np.dtype[Any]:
        return np.dtype("float32" if self.name == "tfloat32" else self.name)

    @functools.cached_property
    def category(self) -> Category:
        return {"b": Category.BOOLEAN, "i": Category.INTEGER, "u": Category.INTEGER}.get(
            self.storage.kind, Category.FLOAT
        )

    @property
    def is_float(self) -> bool:
        return self.category is Category.FLOAT

    @property
    def is_integer(self) -> bool:
        return self.category is Category.INTEGER

    @property
    def is_restricted(self) -> bool:
        return self.name not in values.ARITHMETIC

    @property
    def bits(self) -> int:
        return 8 * self.storage.itemsize

    @property
    def precision_bits(self) -> int:
        return 11 if self.name == "tfloat32" else int(float_info(self.storage).nmant) + 1

    @functools.cached_property
    def integers(self) -> range:
        info = np.iinfo(self.storage)
        return range(info.min, info.max + 1)

    def __str__(self) -> str:
        return f"ct.{self.name}"


DTYPES = {name: DType(name) for name in (*values.ALL, "tfloat32")}
BOOL, INT32, FLOAT32 = DTYPES["bool_"], DTYPES["int32"], DTYPES["float32"]


def dtype_of(array: Array) -> DType:
    return BOOL if array.dtype == bool else DTYPES[array.dtype.name]


def default_dtype(number: Number) -> DType:
    if isinstance(number, bool | float):
        return BOOL if isinstance(number, bool) else FLOAT32
    for name in ("int32", "int64", "uint64"):
        if operator.index(number) in DTYPES[name].integers:
            return DTYPES[name]
    raise Refused(f"no dtype holds {number}", "TileValueError")


def promote(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if not (a.is_restricted or b.is_restricted):
        if a.category != b.category:
            return max(a, b, key=lambda dtype: dtype.category)
        if a.bits != b.bits and (a.is_float or a.storage.kind == b.storage.kind):
            return max(a, b, key=lambda dtype: dtype.bits)
    raise Refused(f"{a} and {b} do not promote")


def convert(data: Array, dtype: DType, mode: str = "RN") -> Array:
    if dtype == BOOL:
        return np.asarray(widened(data) != 0)
    if dtype.is_float:
        return _rounded(data, dtype, mode).astype(dtype.storage)
    if values.is_float(data.dtype):
        data = np.trunc(widened(data))
        if not np.all((data >= float(dtype.integers.start)) & (data < float(dtype.integers.stop))):
            raise Undefined(f"a float is out of the range of {dtype}")
    return np.asarray(data).astype(dtype.storage)


def widened(data: Array) -> Array:
    """Floats as float64, whose precision is such that rounding + - * / and sqrt a second time does no harm."""
    return data.astype(np.float64) if values.is_float(data.dtype) and data.itemsize < 8 else data


_TO_INTEGER = {"RN": np.rint, "RZ": np.trunc, "RM": np.floor, "RP": np.ceil}


def _rounded(data: Array, dtype: DType, mode: str) -> Array:
    """Values that `astype` takes to the dtype correctly. `ml_dtypes` alone would round twice, and not saturate."""
    data = widened(data)
    if dtype.name == "float64" or (dtype.name == "float32" and mode == "RN"):
        return data
    info = float_info(dtype.storage)
    exact: Array = data.astype(np.float64 if data.dtype == np.float64 or data.itemsize < 8 else np.longdouble)
    last_place = np.maximum(np.frexp(exact)[1], info.minexp + 1) - dtype.precision_bits
    rounded = np.ldexp(_TO_INTEGER[mode](np.ldexp(exact, -last_place)), last_place)
    largest = float(info.max) if dtype.name != "tfloat32" else (2 - 2.0**-10) * 2.0**127
    clipped = np.clip(rounded, -largest, largest)
    towards_zero = {"RN": False, "RZ": True, "RM": exact > 0, "RP": exact < 0}[mode] & np.isfinite(exact)
    return np.asarray(np.where(towards_zero | (dtype.name in values.FLOAT8), clipped, rounded), np.float64)
