"""Tiles, casts, factories and shape operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cutile.conformance.model import absence
from cutile.conformance.model.dtypes import BOOL, DTYPES, FLOAT32, DType, Number, convert, default_dtype, promote
from cutile.conformance.model.verdicts import Refused, Undefined
from cutile.testing.values import Array

Shape = tuple[int, ...]


@dataclass(eq=False)
class Tile:
    """Its operators are added by `elementwise`. A Python number stands for a loose constant."""

    data: Array
    dtype: DType
    holds_rounded_product: bool = False  # then adding to it gives a result that depends on fusion
    is_weak: bool = False  # a float32 made of Python's numbers alone, which cutile keeps as a double too
    absent: absence.Absence = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        self.data = np.asarray(self.data, self.dtype.storage)
        if not self.data.size:
            raise Refused(f"the extents {self.shape} are not all positive")

    @property
    def shape(self) -> Shape:
        return tuple(self.data.shape)

    def rearranged(self, rearrange: Callable[..., Any], *arguments: Any) -> Tile:
        try:
            data = rearrange(self.data, *arguments)
        except (ValueError, IndexError) as error:
            raise Refused(str(error)) from None
        absent = absence.moved(self.absent, lambda lanes: rearrange(lanes, *arguments))
        return Tile(data, self.dtype, self.holds_rounded_product, self.is_weak, absent=absent)

    def filled(self, value: Number) -> Tile:
        """With this value in place of the absent lanes."""
        data = np.where(absence.lanes_of(self.absent), convert(np.array(value), self.dtype), self.data)
        return Tile(data, self.dtype, self.holds_rounded_product)

    def with_absent(self, absent: absence.Absence) -> Tile:
        return Tile(self.data, self.dtype, self.holds_rounded_product, self.is_weak, absent=absent)

    def astype(self, dtype: DType) -> Tile:
        return astype(self, dtype)

    def reshape(self, shape: Shape) -> Tile:
        return self.rearranged(np.reshape, shape)

    def item(self) -> Tile:
        return self.reshape(())

    def __getitem__(self, key: Any) -> Tile:
        return self.rearranged(lambda data: data[key])

    def __bool__(self) -> bool:
        return bool(self._scalar())

    def __index__(self) -> int:
        if self.dtype.storage.kind != "i":
            raise Refused(f"an index must be a signed integer, not {self.dtype}")
        return int(self._scalar())

    def _scalar(self) -> Array:
        if self.shape:
            raise Refused(f"a scalar is needed, not a tile of shape {self.shape}")
        return self.data


Operand = Tile | Number


def as_tile(x: Operand) -> Tile:
    return x if isinstance(x, Tile) else astype(x, default_dtype(x))


def as_tuple(x: Any) -> tuple[Any, ...]:
    return x if isinstance(x, tuple) else (x,)


def common_shape(*operands: Operand) -> Shape:
    try:
        return np.broadcast_shapes(*(as_tile(x).shape for x in operands))
    except ValueError as error:
        raise Refused(str(error)) from None


def astype(x: Operand, dtype: DType, rounding_mode: str = "RN") -> Tile:
    if not isinstance(x, Tile):
        return Tile(convert(np.array(x), dtype), dtype, is_weak=dtype == FLOAT32)
    if x.is_weak and dtype.name == "float64":
        raise Undefined("an implementation may have kept more bits of this float32")
    if x.dtype == dtype:
        return x
    is_weak = dtype == FLOAT32 and not x.dtype.is_float and not x.shape
    return Tile(convert(x.data, dtype, rounding_mode), dtype, x.holds_rounded_product, is_weak, absent=x.absent)


def implicit_cast(x: Operand, dtype: DType) -> Tile:
    if isinstance(x, Tile):
        allowed = promote(x.dtype, dtype) == dtype
    else:
        allowed = default_dtype(x).category <= dtype.category or (dtype == BOOL and type(x) is int and x in (0, 1))
        if allowed and dtype.is_integer and int(x) not in dtype.integers:
            raise Refused(f"{x} is out of the range of {dtype}", "TileValueError")
    if not allowed:
        raise Refused(f"cannot implicitly cast to {dtype}")
    return astype(x, dtype)


def bitcast(x: Tile, dtype: DType) -> Tile:
    if x.dtype.bits != dtype.bits or BOOL in (x.dtype, dtype):
        raise Refused(f"cannot view {x.dtype} as {dtype}")
    return Tile(x.data.view(dtype.storage), dtype, absent=x.absent)


def pack_to_bytes(x: Tile) -> Tile:
    if x.dtype == BOOL:
        raise Refused("bools cannot be packed")
    absent = absence.moved(x.absent, lambda lanes: lanes.ravel().repeat(x.dtype.storage.itemsize))
    return Tile(x.data.flatten().view(np.uint8), DTYPES["uint8"], absent=absent)


def unpack_from_bytes(x: Tile, dtype: DType) -> Tile:
    if x.dtype.name != "uint8" or len(x.shape) != 1 or x.data.size % dtype.storage.itemsize:
        raise Refused(f"these are not the bytes of {dtype}")
    absent = absence.moved(x.absent, lambda lanes: lanes.reshape(-1, dtype.storage.itemsize).max(1))
    return Tile(x.data.copy().view(dtype.storage), dtype, absent=absent)


def full(shape: Shape, fill_value: Operand, dtype: DType) -> Tile:
    return broadcast_to(astype(fill_value, dtype).item(), shape)


def zeros(shape: Shape, dtype: DType) -> Tile:
    return full(shape, 0, dtype)


def arange(size: int, *, dtype: DType) -> Tile:
    if dtype.is_integer and size not in dtype.integers:
        raise Undefined(f"{dtype} cannot count to {size}")
    return Tile(convert(np.arange(size), dtype), dtype)


def broadcast_to(x: Operand, shape: Shape) -> Tile:
    return as_tile(x).rearranged(np.broadcast_to, shape)


def expand_dims(x: Tile, axis: int) -> Tile:
    return x.rearranged(np.expand_dims, axis)


def permute(x: Tile, axes: Sequence[int]) -> Tile:
    return x.rearranged(np.transpose, axes)


def transpose(x: Tile) -> Tile:
    return permute(x, (1, 0))


def flip(x: Tile, axis: int) -> Tile:
    return x.rearranged(np.flip, axis)


def roll(x: Tile, shift: int, axis: int) -> Tile:
    return x.rearranged(np.roll, shift, axis)


def sort(x: Tile, axis: int) -> Tile:
    """Absent lanes come last."""
    is_absent = np.broadcast_to(absence.lanes_of(x.absent), x.shape)
    return _picked(x, np.lexsort((x.data, is_absent), axis) if x.absent else np.argsort(x.data, axis), axis)


def take_along_axis(x: Tile, indices: Tile, axis: int) -> Tile:
    picked = _picked(x, indices.data, axis)
    return picked.with_absent(absence.broadcast(picked.shape, picked.absent, indices.absent))


def _picked(x: Tile, indices: Array, axis: int) -> Tile:
    absent = absence.joined((cause, np.take_along_axis(lanes, indices, axis)) for cause, lanes in x.absent.items())
    return x.with_absent({}).rearranged(np.take_along_axis, indices, axis).with_absent(absent)


def cat(tiles: tuple[Tile, Tile], axis: int) -> Tile:
    x, y = tiles
    if x.dtype != y.dtype:
        raise Refused("cat needs tiles of one dtype")
    joined = x.with_absent({}).rearranged(lambda data: np.concatenate((data, y.data), axis))
    joined.holds_rounded_product |= y.holds_rounded_product
    joined.absent = absence.joined(
        (cause, np.concatenate([each.absent.get(cause, np.zeros(each.shape, bool)) for each in tiles], axis))
        for cause in x.absent | y.absent
    )
    return joined


def extract(x: Tile, index: tuple[Any, ...], shape: Shape) -> Tile:
    piece = _piece(x, index, shape)
    return x.rearranged(lambda data: data[piece].reshape(shape))


def insert(x: Tile, index: tuple[Any, ...], value: Tile) -> Tile:
    if value.dtype != x.dtype:
        raise Refused("insert needs tiles of one dtype")
    absence.require_present(x.absent)
    absence.require_present(value.absent)
    data = x.data.copy()
    data[_piece(x, index, value.shape)] = value.data
    return Tile(data, x.dtype, x.holds_rounded_product or value.holds_rounded_product)


def _piece(x: Tile, index: tuple[Any, ...], shape: Shape) -> tuple[slice, ...]:
    shape = shape or (1,) * len(x.shape)
    if not len(index) == len(shape) == len(x.shape):
        raise Refused("a piece must have the rank of its tile")
    if any(whole % extent for whole, extent in zip(x.shape, shape, strict=True)):
        raise Refused("the pieces must make up the tile")
    piece = tuple(slice(int(i) * extent, (int(i) + 1) * extent) for i, extent in zip(index, shape, strict=True))
    if min(map(int, index), default=0) < 0 or x.data[piece].size != math.prod(shape):
        raise Undefined("the piece is outside its tile")
    return piece


_CASTS = (astype, bitcast, pack_to_bytes, unpack_from_bytes)
_SHAPE_OPERATIONS = (
    broadcast_to,
    expand_dims,
    permute,
    transpose,
    flip,
    roll,
    sort,
    take_along_axis,
    cat,
    extract,
    insert,
)
FUNCTIONS = {function.__name__: function for function in (*_CASTS, full, zeros, arange, *_SHAPE_OPERATIONS)}
