"""Tiles."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np

from cutile import language  # operations make tiles, so methods look them up only when called
from cutile.base.dtypes import DType
from cutile.base.enums import RoundingMode
from cutile.ir import Shape, TileType, Value

Number: TypeAlias = bool | int | float
"""A loose constant: it takes its dtype from where it is used."""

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


_Binary: TypeAlias = "Callable[[Tile, TileLike], Tile]"


def _operator(path: str, *, reflected: bool = False) -> Callable[[Tile, TileLike], Any]:
    find_operation = operator.attrgetter(path)

    def method(self: Tile, value: object, /) -> Any:
        if not isinstance(value, Tile | int | float | np.generic):
            return NotImplemented
        return find_operation(language)(*((value, self) if reflected else (self, value)))

    return method


def _both_ways(path: str) -> tuple[_Binary, _Binary]:
    return _operator(path), _operator(path, reflected=True)


class Tile(KernelObject):
    """An immutable block of elements, with a constant dtype and shape.

    A run-time scalar is a tile of rank 0. Python's arithmetic, bitwise and comparison operators and `@` stand for
    the operations of this page, and so does each method for the function of the same name.

    A subscript takes `None` for a new axis, `:`, one `...`, integers, and constant slices.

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
        return language.shapes.permute(self, tuple(reversed(range(len(self.shape)))))

    def item(self) -> Integer:
        """The only element, as a scalar."""
        return language.shapes.reshape(self, ())

    def astype(self, dtype: DTypeLike, *, rounding_mode: Rounding = None) -> Tile:
        return language.casts.astype(self, dtype, rounding_mode=rounding_mode)

    def reshape(self, shape: Shape) -> Tile:
        return language.shapes.reshape(self, shape)

    def permute(self, axes: tuple[int, ...]) -> Tile:
        return language.shapes.permute(self, axes)

    def transpose(self, axis0: int | None = None, axis1: int | None = None) -> Tile:
        return language.shapes.transpose(self, axis0, axis1)

    def extract(self, index: Integers, shape: int | Shape) -> Tile:
        return language.pieces.extract(self, index, shape)

    def insert(self, index: Integers, value: TileLike) -> Tile:
        return language.pieces.insert(self, index, value)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tile:
        return language.reductions.sum(self, axis, keepdims=keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Tile:
        return language.reductions.prod(self, axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tile:
        return language.reductions.max(self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tile:
        return language.reductions.min(self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        return language.reductions.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        return language.reductions.argmin(self, axis, keepdims=keepdims)

    def __getitem__(self, key: object, /) -> Tile:
        return language.pieces.subscript(self, key)

    __add__, __radd__ = _both_ways("arithmetic.add")
    __sub__, __rsub__ = _both_ways("arithmetic.sub")
    __mul__, __rmul__ = _both_ways("arithmetic.mul")
    __truediv__, __rtruediv__ = _both_ways("arithmetic.truediv")
    __floordiv__, __rfloordiv__ = _both_ways("arithmetic.floordiv")
    __mod__, __rmod__ = _both_ways("arithmetic.mod")
    __pow__, __rpow__ = _both_ways("arithmetic.pow")
    __matmul__, __rmatmul__ = _both_ways("products.matmul")
    __and__, __rand__ = _both_ways("logic.bitwise_and")
    __or__, __ror__ = _both_ways("logic.bitwise_or")
    __xor__, __rxor__ = _both_ways("logic.bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("logic.bitwise_lshift")
    __rshift__, __rrshift__ = _both_ways("logic.bitwise_rshift")
    __lt__, __gt__ = _both_ways("logic.less")
    __le__, __ge__ = _both_ways("logic.less_equal")
    __eq__: _Binary = _operator("logic.equal")  # type: ignore[assignment]
    __ne__: _Binary = _operator("logic.not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __divmod__ = _operator("arithmetic.divmod")
    __rdivmod__ = _operator("arithmetic.divmod", reflected=True)

    def __neg__(self) -> Tile:
        return language.arithmetic.negative(self)

    def __pos__(self) -> Tile:
        return language.arithmetic.positive(self)

    def __abs__(self) -> Tile:
        return language.arithmetic.abs(self)

    def __invert__(self) -> Tile:
        return language.logic.bitwise_not(self)

    # Only real Python, inside `static_eval`, converts tiles this way, so the errors are Python's.

    def __bool__(self) -> bool:
        return bool(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __index__(self) -> int:
        if isinstance(number := self._number(), float):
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
