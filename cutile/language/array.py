"""Arrays.

A kernel's list argument holds arrays of one dtype and rank. It has `len(xs)` and `xs[i]`. Only the CPU checks `i`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from cutile.base.dtypes import DType, int4, int32, int64, uint4
from cutile.base.enums import PaddingMode
from cutile.base.errors import TileTypeError
from cutile.ir import Fn, Shape, ops
from cutile.language import access, checks
from cutile.language.access import Elements, Strided
from cutile.language.context import builder, operation
from cutile.language.operands import check_range, constant_of, describe, dtype_of, is_numeric, to_value
from cutile.language.tile import Integer, Integers, KernelObject, Scalar, Tile, TileLike, strict_constant
from cutile.language.views import RawArrayMemory, TiledView

_PACKED = (int4, uint4)


@dataclass(frozen=True, eq=False, repr=False)
class Array(KernelObject):
    """A strided view of global memory: what a kernel sees of an array argument.

    `dtype` and `ndim` are constants. `shape` and `strides` are tuples of run-time integers, unless annotated static;
    strides count elements. `len(x)` is `x.shape[0]`.

    `x[i, j]` is `ct.gather(x, (i, j))`, and assigning to it is `ct.scatter`: an index outside the array reads zero and
    writes nothing. Only a negative *constant* counts from the end.

    >>> vector[-1] = matrix[1, 2]
    >>> vector[ct.arange(4, start=5)]
    [5, 6, 6, 0]
    >>> matrix.shape, matrix.strides
    ((4, 4), (4, 1))
    >>> ct.load(matrix.slice(1, 1, 4), (0, 0), (1, 4), padding_mode=ct.PaddingMode.ZERO)
    [[1, 2, 3, 0]]
    >>> diagonal = ct.Array.from_foreign(matrix.foreign_pointer, (4,), (5,))
    >>> ct.load(diagonal, 0, 4)
    [0, 5, 10, 15]
    """

    _strided: Strided

    @property
    def dtype(self) -> DType:
        return self._strided.dtype

    @property
    def ndim(self) -> int:
        return self._strided.rank

    @property
    def shape(self) -> tuple[Integer, ...]:
        return self._strided.shape

    @property
    def strides(self) -> tuple[Integer, ...]:
        return self._strided.strides

    @property
    def size(self) -> Integer:
        """The number of elements. For several axes it is an int64."""
        return self.shape[0] if self.ndim == 1 else math.prod(extent.astype(int64) for extent in self.shape)

    @property
    def foreign_pointer(self) -> Tile:
        """The base address, as an opaque scalar."""
        return self._strided.pointer

    @staticmethod
    @operation
    def from_foreign(pointer: Tile, shape: tuple[Scalar, ...], strides: tuple[Scalar, ...]) -> Array:
        """An array from a pointer and non-negative extents and strides. It is int64-indexed if any of them is int64."""
        if not isinstance(pointer, Tile) or not pointer.dtype.pointee or pointer.shape:
            raise TileTypeError(f"Expected a scalar pointer, such as `x.foreign_pointer`, not {describe(pointer)}")
        if not isinstance(shape, tuple) or not isinstance(strides, tuple) or len(shape) != len(strides):
            raise TileTypeError(
                f"`shape` and `strides` must be equally long tuples, not {describe(shape)} and {describe(strides)}"
            )
        numbers = [_non_negative(item, "An extent or stride") for item in shape + strides]
        dtype = int64 if int64 in map(dtype_of, numbers) else int32
        scalars = tuple(_known_non_negative(number, dtype) for number in numbers)
        return Array(Strided(pointer, scalars[: len(shape)], scalars[len(shape) :]))

    @operation
    def slice(self, axis: int, start: Scalar, stop: Scalar) -> Array:
        """A view of the elements from `start` up to `stop` on one axis. The bounds must lie inside the array."""
        whole, build = self._strided, builder()
        axis = checks.axis(axis, whole.rank)
        start, stop = _non_negative(start, "A slice's start"), _non_negative(stop, "A slice's stop")
        first, last, dtype = constant_of(start), constant_of(stop), whole.shape[axis].dtype
        if first is None or last is None:
            length: TileLike = Tile(build.apply(Fn.SUB, to_value(stop, dtype), to_value(start, dtype)))
        elif (length := last - first) < 0:
            raise TileTypeError(f"A slice's stop, {last}, cannot be less than its start, {first}")
        pointer = whole.pointer
        if first != 0:
            offset = build.apply(Fn.MUL, to_value(start, int64), to_value(whole.strides[axis], int64))
            if whole.pointer.dtype.pointee in _PACKED and (first is None or first % 2):
                is_whole_byte = build.apply(Fn.EQ, build.apply(Fn.AND, offset, 1), 0)
                build.add(ops.Assert(is_whole_byte, "a slice of packed 4-bit elements must start at a whole byte"))
            pointer = Tile(build.value(ops.OffsetPointer(to_value(pointer), offset), pointer.dtype))
        shape = (*whole.shape[:axis], _known_non_negative(length, dtype), *whole.shape[axis + 1 :])
        wide_axes = tuple(wide for wide in whole.wide_axes if wide != axis)
        return Array(replace(whole, pointer=pointer, shape=shape, wide_axes=wide_axes))

    @operation
    def tiled_view(
        self,
        tile_shape: int | Shape,
        *,
        padding_mode: PaddingMode | str = PaddingMode.UNDETERMINED,
        traversal_steps: int | Shape | None = None,
    ) -> TiledView:
        """The array as a grid of tiles. Steps are any positive constants, and by default the tile's extents."""
        shape = checks.shape(tile_shape)
        steps = self._strided.tile_shape(shape)
        if traversal_steps is not None and (given := checks.integers(traversal_steps, "`traversal_steps`")) != shape:
            if len(given) != len(steps) or min(given) < 1:
                raise TileTypeError(f"`traversal_steps` must be {len(steps)} positive integers, not {given}")
            steps = given
        return TiledView(self._strided, shape, steps, access.padding_mode_for(padding_mode, self.dtype))

    @operation
    def get_raw_memory(self) -> RawArrayMemory:
        """The memory at the base address, addressed by offsets."""
        return RawArrayMemory(self._strided.pointer)

    @operation
    def __getitem__(self, key: Integers, /) -> Tile:
        return self._elements(key).gather(0)

    @operation
    def __setitem__(self, key: Integers, value: TileLike, /) -> None:
        self._elements(key).scatter(value)

    __iter__ = None

    def _elements(self, key: object) -> Elements:
        items = key if isinstance(key, tuple) else (key,)
        if len(items) != self.ndim or not all(map(is_numeric, items)):
            raise TileTypeError(
                f"A subscript of {self!r} takes one integer or tile of integers for each axis; "
                "for a range, use `ct.arange`, `ct.load` or `.slice`"
            )
        indices = (checks.integer_operand(item, "An index") for item in items)
        pairs = zip(indices, self.shape, strict=True)
        return Elements(self._strided, tuple(n + i if (constant_of(i) or 0) < 0 else i for i, n in pairs))

    def __repr__(self) -> str:
        return f"<array[{self.dtype}, rank {self.ndim}]>"


def strided_of(array: object) -> Strided:
    if not isinstance(array, Array):
        raise TileTypeError(f"Expected an array, which a kernel gets as an argument, not {describe(array)}")
    return array._strided


def _non_negative(x: object, what: str) -> TileLike:
    operand = checks.signed_scalar(x, what)
    if (known := constant_of(operand)) is not None and known < 0:
        raise TileTypeError(f"{what} cannot be negative, but it is {known}")
    return operand


def _known_non_negative(x: TileLike, dtype: DType) -> Tile:
    if (known := constant_of(x)) is not None:
        check_range(known, dtype)
        return strict_constant(known, dtype)
    value = to_value(x, dtype)
    is_fixed = ops.constant_of(value) is not None  # by the signature; a promise would only hide that
    return Tile(value if is_fixed else builder().value(ops.Assume(value, minimum=0), dtype))
