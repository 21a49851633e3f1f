"""Tiles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Self, TypeAlias, cast

import numpy as np

from cutile.base.dtypes import DType
from cutile.base.enums import RoundingMode
from cutile.ir import Shape, TileType, Value
from cutile.language.context import NUMPY_FUNCTIONS, OPERATIONS_BY_NAME

Number: TypeAlias = bool | int | float
"""A loose constant: it takes its dtype from where it is used. One may also be `complex`, which has no order."""

TileLike: TypeAlias = "Tile | Number"

Scalar: TypeAlias = "Tile | int | float"
"""A number or a tile of rank 0."""

Integer: TypeAlias = Any
"""An integer scalar, usually known only at run time. Type checkers let it go wherever an `int` or a `Tile` does."""

Integers: TypeAlias = "Tile | int | tuple[Tile | int, ...]"
Axes: TypeAlias = int | tuple[int, ...] | None
Rounding: TypeAlias = RoundingMode | str | None

DTypeLike: TypeAlias = object
"""A `DType`, or NumPy's or PyTorch's name for one."""


class KernelObject:
    """Something that exists only in kernels, which see its public properties and methods."""

    __slots__ = ()


def _call(name: str, /, *args: object, **kwargs: object) -> Tile:
    return cast(Tile, OPERATIONS_BY_NAME[name](*args, **kwargs))


def _numpy(name: str, /, *args: object, **kwargs: object) -> Tile:
    return cast(Tile, NUMPY_FUNCTIONS[name](*args, **kwargs))


_Binary: TypeAlias = "Callable[[Tile, TileLike | complex], Tile]"


def _operator(name: str, *, reflected: bool = False) -> Callable[[Tile, TileLike | complex], Any]:
    def method(self: Tile, value: object, /) -> Any:
        if not isinstance(value, Tile | int | float | complex | np.generic):
            return NotImplemented
        return _call(name, *((value, self) if reflected else (self, value)))

    return method


def _both_ways(name: str) -> tuple[_Binary, _Binary]:
    return _operator(name), _operator(name, reflected=True)


class Tile(KernelObject):
    """An immutable block of elements, with a constant dtype and shape.

    A run-time scalar is a tile of rank 0. Python's arithmetic, bitwise and comparison operators and `@` stand for
    the operations of this page, and so does each method for the function of the same name, or else for NumPy's.

    A subscript takes `None` for a new axis, `:`, one `...`, integers, constant slices, and tiles of integers.

    >>> t = ct.arange(8).reshape((2, 4))
    >>> (t * 10 + 1)[1]
    [41, 51, 61, 71]
    >>> t[:, 1:3].T
    [[1, 5], [2, 6]]
    >>> t.sum(axis=1)[:, None]
    [[6], [22]]
    """

    __slots__ = ("_content", "_type")
    __array_ufunc__ = None  # NumPy's scalars leave their operators to ours
    __iter__ = None

    def __init__(self, value: Value) -> None:
        self._content: Value | Number = value
        self._type = value.type

    @classmethod
    def _of_constant(cls, value: Number, dtype: DType) -> Self:
        """A strict constant has no IR until it is used, so it may outlive the branch that made it."""
        self = cls.__new__(cls)
        self._content, self._type = value, TileType(dtype)
        return self

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    @property
    def shape(self) -> Shape:
        return self._type.shape

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def T(self) -> Tile:
        """The tile with its axes in reverse order."""
        return _call("permute", self, tuple(reversed(range(len(self.shape)))))

    @property
    def mT(self) -> Tile:
        """The tile with its last two axes swapped."""
        return _call("transpose", self, -2, -1)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def real(self) -> Tile:
        return _call("real", self)

    @property
    def imag(self) -> Tile:
        return _call("imag", self)

    def item(self) -> Integer:
        """The only element, as a scalar."""
        return _call("reshape", self, ())

    def astype(self, dtype: DTypeLike, *, rounding_mode: Rounding = None, copy: bool = True) -> Tile:
        """`copy` is NumPy's, and makes no difference to a tile."""
        return _call("astype", self, dtype, rounding_mode=rounding_mode)

    def reshape(self, shape: int | Shape, *extents: int) -> Tile:
        """The shape may be spelled out, as in `reshape(2, 4)`."""
        return _call("reshape", self, (shape, *extents) if extents else shape)

    def permute(self, axes: tuple[int, ...]) -> Tile:
        return _call("permute", self, axes)

    def transpose(self, axis0: Axes = None, axis1: int | None = None, *axes: int) -> Tile:
        """Swaps two axes. As in NumPy, a tuple or more axes are a permutation, and none reverse the order."""
        if axes or (axis1 is None and (axis0 is None or isinstance(axis0, tuple))):
            return _numpy("transpose", self, (axis0, axis1, *axes) if axes else axis0)
        return _call("transpose", self, axis0, axis1)

    def extract(self, index: Integers, shape: int | Shape) -> Tile:
        return _call("extract", self, index, shape)

    def insert(self, index: Integers, value: TileLike) -> Tile:
        return _call("insert", self, index, value)

    def sum(self, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tile:
        return _call("sum", self, axis, dtype=dtype, keepdims=keepdims)

    def prod(self, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tile:
        return _call("prod", self, axis, dtype=dtype, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tile:
        return _call("max", self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tile:
        return _call("min", self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        return _call("argmax", self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        return _call("argmin", self, axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tile:
        return _call("any", self, axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tile:
        return _call("all", self, axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tile:
        return _numpy("mean", self, axis, dtype, keepdims=keepdims)

    def var(self, axis: Axes = None, dtype: DTypeLike = None, *, ddof: float = 0, keepdims: bool = False) -> Tile:
        return _numpy("var", self, axis, dtype, ddof=ddof, keepdims=keepdims)

    def std(self, axis: Axes = None, dtype: DTypeLike = None, *, ddof: float = 0, keepdims: bool = False) -> Tile:
        return _numpy("std", self, axis, dtype, ddof=ddof, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike = None) -> Tile:
        """By default over the flattened tile, as in NumPy."""
        return _numpy("cumsum", self, axis, dtype)

    def cumprod(self, axis: int | None = None, dtype: DTypeLike = None) -> Tile:
        """By default over the flattened tile, as in NumPy."""
        return _numpy("cumprod", self, axis, dtype)

    def argsort(self, axis: int | None = -1) -> Tile:
        return _numpy("argsort", self, axis)

    def clip(self, min: TileLike | None = None, max: TileLike | None = None) -> Tile:
        return _call("clip", self, min, max)

    def round(self, decimals: int = 0) -> Tile:
        return _numpy("round", self, decimals)

    def conj(self) -> Tile:
        return _call("conj", self)

    conjugate = conj

    def dot(self, other: TileLike) -> Tile:
        return _numpy("dot", self, other)

    def ravel(self) -> Tile:
        return _call("reshape", self, (-1,))

    flatten = ravel

    def squeeze(self, axis: Axes = None) -> Tile:
        return _numpy("squeeze", self, axis)

    def swapaxes(self, axis1: int, axis2: int) -> Tile:
        return _call("transpose", self, axis1, axis2)

    def repeat(self, repeats: int, axis: int | None = None) -> Tile:
        return _numpy("repeat", self, repeats, axis)

    def take(self, indices: TileLike, axis: int | None = None) -> Tile:
        return _numpy("take", self, indices, axis)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tile:
        return _numpy("diagonal", self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tile:
        return _numpy("trace", self, offset, axis1, axis2)

    def copy(self) -> Tile:
        """The tile itself, since it cannot change."""
        return self

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """NumPy, which follows the array API standard, and whose functions take tiles in a kernel."""
        return np

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self!r} is a scalar, and has no length")
        return self.shape[0]

    def __getitem__(self, key: object, /) -> Tile:
        return _call("subscript", self, key)

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = _both_ways("truediv")
    __floordiv__, __rfloordiv__ = _both_ways("floordiv")
    __mod__, __rmod__ = _both_ways("mod")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("bitwise_lshift")
    __rshift__, __rrshift__ = _both_ways("bitwise_rshift")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__: _Binary = _operator("equal")  # type: ignore[assignment]
    __ne__: _Binary = _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __divmod__ = _operator("divmod")
    __rdivmod__ = _operator("divmod", reflected=True)

    def __neg__(self) -> Tile:
        return _call("negative", self)

    def __pos__(self) -> Tile:
        return _call("positive", self)

    def __abs__(self) -> Tile:
        return _call("abs", self)

    def __invert__(self) -> Tile:
        return _call("bitwise_not", self)

    # Only real Python, inside `static_eval`, converts tiles this way, so the errors are Python's.

    def __bool__(self) -> bool:
        return bool(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        if isinstance(number := self._number(), float | complex):
            raise TypeError(f"{self!r} is not an integer")
        return int(number)

    def _number(self) -> Number:
        if isinstance(self._content, Value):
            raise TypeError(f"The value of {self!r} is not known at compile time")
        return self._content

    def __repr__(self) -> str:
        return f"<tile[{self.dtype}, {self.shape}]>"


def strict_constant(value: Number, dtype: DType) -> Tile:
    """`dtype` must hold `value` exactly."""
    return Tile._of_constant(value, dtype)


def content_of(x: TileLike) -> Value | Number:
    """The IR value of a run-time tile, or the number that a loose or strict constant is."""
    return x._content if isinstance(x, Tile) else x
