"""Element types."""

from __future__ import annotations

import contextlib
import enum
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np


class Category(enum.Enum):
    BOOL = "boolean"
    SIGNED = "signed integer"
    UNSIGNED = "unsigned integer"
    FLOAT = "float"
    RESTRICTED_FLOAT = "restricted float"  # storage, casts and matrix products, but no arithmetic
    POINTER = "pointer"
    # The front end lowers tiles of the others, so later stages see them only as what a pointer points to.
    COMPLEX = "complex"
    RESTRICTED_SIGNED = "restricted signed integer"  # storage and casts
    RESTRICTED_UNSIGNED = "restricted unsigned integer"


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """The type of an array's or a tile's elements. Inside a kernel, calling one converts a scalar."""

    name: str
    bitwidth: int
    category: Category
    pointee: DType | None = None
    element: DType | None = None  # for another encoding of a dtype in memory: the dtype that a kernel sees

    @property
    def __name__(self) -> str:
        """As NumPy's scalar types have."""
        return self.name

    @functools.cached_property
    def is_integer(self) -> bool:
        return self.category in (Category.SIGNED, Category.UNSIGNED)

    @property
    def is_signed(self) -> bool:
        return self.category in (Category.SIGNED, Category.RESTRICTED_SIGNED)

    @functools.cached_property
    def is_float(self) -> bool:
        """True for restricted floats too."""
        return self.category in (Category.FLOAT, Category.RESTRICTED_FLOAT)

    @property
    def is_complex(self) -> bool:
        return self.category is Category.COMPLEX

    @property
    def size_bytes(self) -> int:
        """Bytes that one element takes on its own. Arrays pack 4-bit elements in pairs."""
        return -(-self.bitwidth // 8)

    # NumPy's attributes, for helpers that were written for its arrays.

    itemsize = size_bytes

    @property
    def kind(self) -> str:
        """Floats and integers that NumPy lacks count as floats and integers."""
        if self.is_complex or self.is_float:
            return "c" if self.is_complex else "f"
        return "b" if self is bool_ else "O" if self.pointee else "i" if self.is_signed else "u"

    @property
    def type(self) -> DType:
        return self

    def __call__(self, x: Any = 0, /) -> Any:
        raise TypeError(f"{self} converts scalars only inside a kernel")

    def __eq__(self, other: object) -> bool:
        """As one of NumPy's does, a dtype equals each of its spellings, but does not hash like them."""
        return self is (other if type(other) is DType else spelled_dtype(other))

    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<DType '{self.name}'>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return (pointer_to, (self.pointee,)) if self.pointee else self.name


bool_ = DType("bool_", 8, Category.BOOL)
int8 = DType("int8", 8, Category.SIGNED)
int16 = DType("int16", 16, Category.SIGNED)
int32 = DType("int32", 32, Category.SIGNED)
int64 = DType("int64", 64, Category.SIGNED)
uint8 = DType("uint8", 8, Category.UNSIGNED)
uint16 = DType("uint16", 16, Category.UNSIGNED)
uint32 = DType("uint32", 32, Category.UNSIGNED)
uint64 = DType("uint64", 64, Category.UNSIGNED)
float16 = DType("float16", 16, Category.FLOAT)
bfloat16 = DType("bfloat16", 16, Category.FLOAT)
float32 = DType("float32", 32, Category.FLOAT)
float64 = DType("float64", 64, Category.FLOAT)
tfloat32 = DType("tfloat32", 32, Category.RESTRICTED_FLOAT)
float8_e4m3fn = DType("float8_e4m3fn", 8, Category.RESTRICTED_FLOAT)
float8_e5m2 = DType("float8_e5m2", 8, Category.RESTRICTED_FLOAT)
float8_e8m0fnu = DType("float8_e8m0fnu", 8, Category.RESTRICTED_FLOAT)
float8_e5m3fnu = DType("float8_e5m3fnu", 8, Category.RESTRICTED_FLOAT)
float4_e2m1fn = DType("float4_e2m1fn", 4, Category.RESTRICTED_FLOAT)

BY_NAME: dict[str, DType] = {name: value for name, value in dict(globals()).items() if isinstance(value, DType)}
"""The dtypes of the IR's tiles."""

complex64 = DType("complex64", 64, Category.COMPLEX)
complex128 = DType("complex128", 128, Category.COMPLEX)
int4 = DType("int4", 4, Category.RESTRICTED_SIGNED)
uint4 = DType("uint4", 4, Category.RESTRICTED_UNSIGNED)

# PyTorch conjugates a tensor lazily, and `ml_dtypes` gives each 4-bit element the low half of a byte.
complex64_conjugated = DType("complex64_conjugated", 64, Category.COMPLEX, element=complex64)
complex128_conjugated = DType("complex128_conjugated", 128, Category.COMPLEX, element=complex128)
int4_unpacked = DType("int4_unpacked", 8, Category.RESTRICTED_SIGNED, element=int4)
uint4_unpacked = DType("uint4_unpacked", 8, Category.RESTRICTED_UNSIGNED, element=uint4)
float4_e2m1fn_unpacked = DType("float4_e2m1fn_unpacked", 8, Category.RESTRICTED_FLOAT, element=float4_e2m1fn)

OF_ARRAYS: dict[str, DType] = {name: value for name, value in dict(globals()).items() if isinstance(value, DType)}
"""The dtypes of arguments, by name."""


def recognize_dtype(x: object) -> DType | None:
    """Our dtype for one of ours, JAX's, NumPy's or PyTorch's."""
    if isinstance(x, DType):
        return x
    if isinstance(x, np.dtype):
        name = x.name
    elif isinstance(x, type) and issubclass(x, np.generic):
        try:
            name = np.dtype(x).name
        except TypeError:  # an abstract type, such as np.floating
            return None
    elif isinstance(x, type) and type(x).__module__.startswith("jax."):
        name = x.__name__
    elif (type(x).__module__, type(x).__name__) == ("torch", "dtype"):
        name = str(x).removeprefix("torch.")
    else:
        return None
    return OF_ARRAYS.get("bool_" if name == "bool" else name)


def spelled_dtype(x: object) -> DType | None:
    """Also takes Python's `float`, `int`, `bool` and `complex`, and names such as `"f4"`, as NumPy reads them."""
    spelled: Any = BY_NAME.get(x, x) if isinstance(x, str) else x
    if isinstance(spelled, str) or any(x is kind for kind in (bool, int, float, complex)):
        with contextlib.suppress(TypeError, ValueError, SyntaxError):
            spelled = np.dtype(spelled)
    return recognize_dtype(spelled)


@functools.cache
def pointer_to(pointee: DType) -> DType:
    return DType(f"pointer[{pointee}]", 64, Category.POINTER, pointee)


def unsigned_of_width(bitwidth: int) -> DType:
    return BY_NAME[f"uint{bitwidth}"]


def real_dtype(dtype: DType) -> DType:
    """That of each part of a complex dtype. A real dtype is its own."""
    return BY_NAME[f"float{dtype.bitwidth // 2}"] if dtype.is_complex else dtype


def complex_dtype(part: DType) -> DType:
    """The narrowest complex dtype that holds a real or complex one."""
    return complex128 if real_dtype(part) is float64 else complex64


def integer_range(dtype: DType) -> range:
    """The values of an integer or boolean dtype."""
    if dtype is bool_:
        return range(2)
    count = 1 << dtype.bitwidth
    return range(-count // 2, count // 2) if dtype.is_signed else range(count)


def extremes(dtype: DType) -> tuple[int | float, int | float]:
    """The lowest value and the highest, which for floats are the infinities."""
    return (-math.inf, math.inf) if dtype.is_float else (integer_range(dtype)[0], integer_range(dtype)[-1])


def wrap_integer(value: int, dtype: DType) -> int:
    """The value of an integer dtype that has the same low bits as `value`."""
    lowest = integer_range(dtype).start
    return (value - lowest) % (1 << dtype.bitwidth) + lowest
