"""Arrays, and every way to read and write them. Hints and memory orders change nothing in one serial run."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutile.conformance.model import absence
from cutile.conformance.model.dtypes import BOOL, INT32, DType, dtype_of
from cutile.conformance.model.elementwise import Function
from cutile.conformance.model.loops import Counter
from cutile.conformance.model.tiles import Operand, Shape, Tile, as_tile, as_tuple, broadcast_to, common_shape
from cutile.conformance.model.tiles import implicit_cast as cast
from cutile.conformance.model.verdicts import Refused, Undefined
from cutile.testing.values import FLOATS, Array

# No result may depend on undetermined padding, so it is a value that would stand out.
PADDING = {"UNDETERMINED": 90, "ZERO": 0, "NEG_ZERO": -0.0, "NAN": np.nan, "POS_INF": np.inf, "NEG_INF": -np.inf}

WORDS = ("int32", "int64", "uint32", "uint64")
ATOMIC_DTYPES = {
    "add": WORDS + FLOATS,
    **dict.fromkeys(("and", "or", "xor"), WORDS),
    **dict.fromkeys(("max", "min", "xchg", "cas"), (*WORDS, "float32", "float64")),
}
ATOMIC_UPDATES: dict[str, Function] = {
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "xchg": lambda old, new: new,
    "cas": lambda old, expected, desired: desired if old.tobytes() == expected.tobytes() else old,
}


@dataclass
class GlobalArray:
    data: Array

    @property
    def dtype(self) -> DType:
        return dtype_of(self.data)

    @property
    def shape(self) -> tuple[Tile, ...]:
        return tuple(Tile(np.array(extent), INT32) for extent in self.data.shape)

    def slice(self, axis: int, start: Any, stop: Any) -> GlobalArray:
        extent = self.data.shape[axis]
        if not (0 <= int(start) < extent and int(start) <= int(stop) <= extent):
            raise Undefined("the slice reaches outside its array")
        return GlobalArray(self.data[(slice(None),) * axis + (slice(int(start), int(stop)),)])

    def tiled_view(
        self, tile_shape: Shape, *, padding_mode: str = "UNDETERMINED", traversal_steps: Shape | None = None
    ) -> TiledView:
        return TiledView(self.data, tile_shape, traversal_steps or tile_shape, padding_mode)


@dataclass
class TiledView:
    data: Array
    tile_shape: Shape
    steps: Shape
    padding_mode: str = "UNDETERMINED"

    def load(self, index: Any, *, offset: Any = None, check_bounds: bool = True, **hints: Any) -> Tile:
        region, part = self._overlap(index, check_bounds, offset)
        tile = np.full(self.tile_shape or (1,) * self.data.ndim, PADDING[self.padding_mode]).astype(region.dtype)
        tile[part] = region
        absent = self._beyond(part, as_tuple(index)) if self.padding_mode == "UNDETERMINED" and self.tile_shape else {}
        return Tile(tile.reshape(self.tile_shape), dtype_of(tile), absent=absent)

    def _beyond(self, part: tuple[slice, ...], index: tuple[Any, ...]) -> absence.Absence:
        """Beyond an axis of extent 1, the whole tile is absent."""
        long_axes = frozenset(axis for axis, extent in enumerate(self.tile_shape) if extent > 1)
        return absence.joined(
            (
                absence.Cause(frozenset({axis}) & long_axes or long_axes, isinstance(index[axis], Counter)),
                (positions < part[axis].start) | (positions >= part[axis].stop),
            )
            for axis, positions in enumerate(np.indices(self.tile_shape))
        )

    def store(self, index: Any, tile: Operand, *, offset: Any = None, check_bounds: bool = True, **hints: Any) -> None:
        value = broadcast_to(cast(tile, dtype_of(self.data)), self.tile_shape or (1,) * self.data.ndim)
        region, part = self._overlap(index, check_bounds, offset)
        region[...] = _present(value, part)

    def atomic_store_add(self, index: Any, update: Operand) -> None:
        value = broadcast_to(_atomic_operand("add", dtype_of(self.data), update), self.tile_shape)
        region, part = self._overlap(index, True)
        region += _present(value, part)

    def _overlap(self, index: Any, check_bounds: bool, offset: Any = None) -> tuple[Array, tuple[slice, ...]]:
        """The elements of the array that a tile covers, and the part of the tile that they fill."""
        ones = (1,) * self.data.ndim
        shape, index = self.tile_shape or ones, as_tuple(index)
        if not len(index) == len(shape) == self.data.ndim:
            raise Refused("the index and the tile must have the rank of the array")
        starts = [int(i) * step for i, step in zip(index, self.steps or ones, strict=True)]
        if offset is not None:
            starts = [start + int(distance) for start, distance in zip(starts, as_tuple(offset), strict=True)]
        spans = [slice(max(start, 0), max(start + extent, 0)) for start, extent in zip(starts, shape, strict=True)]
        region = self.data[tuple(spans)]
        starts_outside = min(starts) < 0 or region.size == 0
        if (starts_outside and offset is None) or (not check_bounds and region.shape != shape):
            raise Undefined("the tile is out of range")
        skipped = [max(-start, 0) for start in starts]
        return region, tuple(slice(first, first + count) for first, count in zip(skipped, region.shape, strict=True))


def _present(tile: Tile, part: Any) -> Array:
    """Some lanes of a tile, which are about to decide a result."""
    absence.require_present({cause: lanes[part] for cause, lanes in tile.absent.items()})
    return np.asarray(tile.data[part])


def _require_present(*operands: Operand) -> None:
    for operand in operands:
        absence.require_present(as_tile(operand).absent)


def _tiled(array: GlobalArray, shape: Any, order: Any, padding_mode: str = "UNDETERMINED") -> TiledView:
    data = array.data if order == "C" else array.data.transpose(None if order == "F" else order)
    return TiledView(data, as_tuple(shape), as_tuple(shape), padding_mode)


def load(
    array: GlobalArray, index: Any, shape: Any, *, order: Any = "C", padding_mode: str = "UNDETERMINED", **options: Any
) -> Tile:
    return _tiled(array, shape, order, padding_mode).load(index, **options)


def store(array: GlobalArray, index: Any, tile: Operand, *, order: Any = "C", **options: Any) -> None:
    _tiled(array, as_tile(tile).shape, order).store(index, tile, **options)


def num_tiles(array: GlobalArray, axis: int, shape: Any, order: Any = "C") -> Tile:
    view = _tiled(array, shape, order)
    return Tile(np.array(-(-view.data.shape[axis] // view.tile_shape[axis])), INT32)


def _select(array: GlobalArray, indices: Any, mask: Operand, check_bounds: bool) -> tuple[Array, tuple[Array, ...]]:
    """Which elements of the tile are active, and where those lie in the array."""
    tiles = [as_tile(index) for index in as_tuple(indices)]
    if len(tiles) != array.data.ndim or not all(tile.dtype.is_integer for tile in tiles) or as_tile(mask).dtype != BOOL:
        raise Refused("each axis needs an integer index, and the mask must be boolean")
    shape = common_shape(*tiles)
    positions = [broadcast_to(tile, shape).data for tile in tiles]
    wanted = active = broadcast_to(mask, shape).data
    for position, extent in zip(positions, array.data.shape, strict=True):
        active = active & (position >= 0) & (position < extent)
    if not check_bounds and np.any(active != wanted):
        raise Undefined("an index is out of range")
    return np.asarray(active), tuple(position[active].astype(np.int64) for position in positions)


def gather(
    array: GlobalArray, indices: Any, *, mask: Operand = True, padding_value: Operand = 0, check_bounds: bool = True
) -> Tile:
    active, positions = _select(array, indices, mask, check_bounds)
    data = broadcast_to(cast(padding_value, array.dtype), active.shape).data.copy()
    data[active] = array.data[positions]
    _require_present(padding_value)
    by_index = absence.broadcast(active.shape, *(as_tile(index).absent for index in as_tuple(indices)))
    absent = absence.broadcast(active.shape, absence.only(by_index, as_tile(mask).data), as_tile(mask).absent)
    return Tile(data, array.dtype, absent=absent)


def scatter(
    array: GlobalArray, indices: Any, value: Operand, *, mask: Operand = True, check_bounds: bool = True
) -> None:
    active, positions = _select(array, indices, mask, check_bounds)
    _require_present(mask, *as_tuple(indices))
    data = _present(broadcast_to(cast(value, array.dtype), active.shape), active)
    array.data[positions] = data
    if array.data[positions].tobytes() != data.tobytes():
        raise Undefined("different values are scattered to one element")


def _atomic_operand(name: str, dtype: DType, operand: Operand) -> Tile:
    if dtype.name not in ATOMIC_DTYPES[name] or (name in ("and", "or", "xor") and as_tile(operand).dtype != dtype):
        raise Refused(f"atomic_{name} does not take these dtypes")
    return cast(operand, dtype)


def _atomic(name: str, array: GlobalArray, indices: Any, *operands: Operand, **ordering: Any) -> Tile:
    """Duplicates are applied in row-major order, which is only one of the allowed orders."""
    active, positions = _select(array, indices, True, ordering.get("check_bounds", True))
    _require_present(*operands, *as_tuple(indices))
    updates = [broadcast_to(_atomic_operand(name, array.dtype, each), active.shape).data for each in operands]
    previous = []
    for position, *update in zip(zip(*positions, strict=True), *(each[active] for each in updates), strict=True):
        previous.append(array.data[position])
        array.data[position] = ATOMIC_UPDATES[name](previous[-1], *update)
    result = updates[0].copy()  # where an element is out of range, `atomic_cas` must give this and the others may
    result[active] = np.array(previous, result.dtype)
    return Tile(result, array.dtype)


FUNCTIONS: dict[str, Function] = {
    **{function.__name__: function for function in (load, store, num_tiles, gather, scatter)},
    **{f"atomic_{name}": functools.partial(_atomic, name) for name in ATOMIC_UPDATES},
}
