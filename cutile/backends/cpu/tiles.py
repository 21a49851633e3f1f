"""How a tile is held: as one repeated scalar, in memory, or as a formula that each reader computes for itself."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cutile.backends.cpu.llvm import memory
from cutile.backends.cpu.llvm.lanes import Lanes, bits_in
from cutile.backends.cpu.numerics.conversions import kind_of
from cutile.base.dtypes import DType, bool_
from cutile.ir import Shape, TileType

SHORT_ROW = 4
"""A row of at most this many elements would waste most of a vector, so several go together."""


class Point:
    """The position of one element, or of a vector of them. It remembers what was read there."""

    def __init__(self, index: Sequence[Lanes]) -> None:
        self.index = tuple(index)  # int64, for each axis
        self.width = max((position.width for position in self.index), default=1)
        self._elements: dict[Tile, Lanes] = {}

    def __getitem__(self, tile: Tile) -> Lanes:
        """A scalar if the tile is the same in all the lanes."""
        if tile not in self._elements:
            self._elements[tile] = tile.read(self)
        return self._elements[tile]

    @property
    def first(self) -> Point:
        """Of a sweep's vector of positions."""
        return Point([position.first or position for position in self.index])

    def moved(self, axis: int, position: Lanes) -> Point:
        return Point((*self.index[:axis], position, *self.index[axis + 1 :]))


@dataclass(frozen=True, eq=False)
class Tile:
    type: TileType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def long_extents(self) -> list[int]:
        return [extent for extent in self.shape if extent != 1]

    @property
    def cost(self) -> int:
        """About how many ops it takes to read an element."""
        return 0

    def read(self, point: Point) -> Lanes:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Uniform(Tile):
    scalar: Lanes

    def read(self, point: Point) -> Lanes:
        return self.scalar


@dataclass(frozen=True, eq=False)
class Formula(Tile):
    element_at: Callable[[Point], Lanes]
    operations: int

    @property
    def cost(self) -> int:
        return self.operations

    def read(self, point: Point) -> Lanes:
        return self.element_at(point)


@dataclass(frozen=True, eq=False)
class Buffer(Tile):
    """In scratch memory, or in place in an array. A bool or a 4-bit float takes a byte."""

    pointer: Lanes
    strides: tuple[Lanes | int, ...]  # in elements

    @property
    def kind(self) -> str:
        return stored_kind(self.type.dtype)

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in axes)

    @property
    def unit_axis(self) -> int | None:
        """The last axis along which elements are neighbours."""
        axes = reversed(range(len(self.shape)))
        return next((axis for axis in axes if self.shape[axis] > 1 and self.strides[axis] == 1), None)

    def reinterpreted(self, type: TileType) -> Buffer:
        assert self.is_dense
        return Buffer(type, self.pointer, dense_strides(type.shape))

    def with_unit_axes_of(self, shape: Shape) -> Buffer:
        strides = (stride for stride, extent in zip(self.strides, self.shape, strict=True) if extent != 1)
        return Buffer(
            TileType(self.type.dtype, shape), self.pointer, tuple(0 if n == 1 else next(strides) for n in shape)
        )

    def part(self, corner: Sequence[Lanes], shape: Shape) -> Buffer:
        pointer = memory.advance(self.pointer, self.kind, self.offset(Point(corner)))
        return dataclasses.replace(self, type=TileType(self.type.dtype, shape), pointer=pointer)

    def permuted(self, axes: Sequence[int]) -> Buffer:
        type = TileType(self.type.dtype, tuple(self.shape[axis] for axis in axes))
        return Buffer(type, self.pointer, tuple(self.strides[axis] for axis in axes))

    def offset(self, point: Point) -> Lanes | int:
        return sum(position * stride for position, stride in zip(point.index, self.strides, strict=True))

    def read(self, point: Point) -> Lanes:
        return from_stored(memory.load(self.kind, self.pointer, self.offset(point)), self.type.dtype)

    def write(self, point: Point, elements: Lanes) -> None:
        memory.store(to_stored(elements), self.pointer, self.offset(point))


def stored_kind(dtype: DType) -> str:
    return "i8" if dtype is bool_ else kind_of(dtype)


def to_stored(elements: Lanes) -> Lanes:
    return elements.to("i8", signed=False) if elements.kind == "i1" else elements


def from_stored(elements: Lanes, dtype: DType) -> Lanes:
    return elements.ne(0) if dtype is bool_ else elements


def size_bytes(type: TileType) -> int:
    return type.size * bits_in(stored_kind(type.dtype)) // 8


def dense_strides(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def vector_axis(shape: Shape) -> int | None:
    """The axis that loops take in vectors: the last that has more than one element."""
    return next((axis for axis in reversed(range(len(shape))) if shape[axis] > 1), None)
