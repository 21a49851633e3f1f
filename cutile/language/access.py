"""The rules that memory operations share, on the two ways of addressing an array: by tile and by element."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from cutile.base import floats
from cutile.base.dtypes import (
    DType,
    bfloat16,
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int32,
    int64,
    integer_range,
    uint32,
    uint64,
)
from cutile.base.enums import MemoryOrder, MemoryScope, PaddingMode
from cutile.base.errors import TileTypeError, TileValueError
from cutile.ir import ArrayRef, AtomicFn, Fn, Shape, Value, ops
from cutile.ir.indexed import clamped_index
from cutile.language import checks
from cutile.language.context import builder
from cutile.language.operands import (
    broadcast_shapes,
    cast_implicitly,
    check_broadcasts_to,
    constant_of,
    describe,
    dtype_of,
    numeric,
    shape_of,
    to_value,
)
from cutile.language.structure import STATIC
from cutile.language.tile import Tile, TileLike

LOAD_ORDERS = (MemoryOrder.WEAK, MemoryOrder.RELAXED, MemoryOrder.ACQUIRE)
STORE_ORDERS = (MemoryOrder.WEAK, MemoryOrder.RELAXED, MemoryOrder.RELEASE)
_ATOMIC_ORDERS = (MemoryOrder.RELAXED, MemoryOrder.ACQUIRE, MemoryOrder.RELEASE, MemoryOrder.ACQ_REL)
_ORDERED_SCOPES = (MemoryScope.BLOCK, MemoryScope.DEVICE, MemoryScope.SYS)

_WORDS = (int32, int64, uint32, uint64)
_BITWISE = (AtomicFn.AND, AtomicFn.OR, AtomicFn.XOR)
_ATOMIC_DTYPES = {
    AtomicFn.ADD: (*_WORDS, float16, bfloat16, float32, float64, complex64, complex128),
    **dict.fromkeys((AtomicFn.MAX, AtomicFn.MIN, AtomicFn.XCHG, AtomicFn.CAS), (*_WORDS, float32, float64)),
    **dict.fromkeys(_BITWISE, _WORDS),
}


@dataclass(frozen=True, eq=False)
class Strided:
    """Where an array's elements are. Extents and strides share one dtype, and may be strict constants."""

    pointer: Tile
    shape: tuple[Tile, ...]
    strides: tuple[Tile, ...]
    # A leaf, not a static field, so that arrays which differ in it can meet: it then stops being the constant True.
    offsets_fit_int32: TileLike = False
    wide_axes: tuple[int, ...] = field(default=(), metadata=STATIC)  # their extents are known to exceed int32
    axes: tuple[int, ...] = field(default=(), metadata=STATIC)  # as in `ArrayRef`

    @property
    def dtype(self) -> DType:
        assert self.pointer.dtype.pointee
        return self.pointer.dtype.pointee.element or self.pointer.dtype.pointee

    @property
    def rank(self) -> int:
        return len(self.shape)

    def ref(self) -> ArrayRef:
        shape, strides = tuple(map(to_value, self.shape)), tuple(map(to_value, self.strides))
        return ArrayRef(to_value(self.pointer), shape, strides, self.offsets_fit_int32 is True, self.axes)

    def permuted(self, order: object) -> Strided:
        """By the `order` of a load or a store."""
        if isinstance(order, str):
            if order not in ("C", "F"):
                raise TileTypeError(f"`order` must be 'C', 'F' or a permutation of the axes, not {order!r}")
            order = tuple(range(self.rank))[:: 1 if order == "C" else -1]
        axes = checks.permutation(order, self.rank)
        if list(axes) == sorted(axes):
            return self
        shape, strides = (tuple(sizes[i] for i in axes) for sizes in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides, axes=tuple(axes))

    def tile_shape(self, shape: Shape) -> Shape:
        """The shape at the array's rank: `()` stands for a single element."""
        if shape and len(shape) != self.rank:
            raise TileTypeError(
                f"An array of rank {self.rank} takes tiles of that rank, or scalars, but the tile's shape is {shape}; "
                "add or drop axes of extent 1"
            )
        return shape or (1,) * self.rank

    def count_tiles(self, axis: int, step: int) -> Tile:
        extent, build = to_value(self.shape[axis]), builder()
        return Tile(build.cast(build.apply(Fn.CEILDIV, extent, step), int32))


def options(check_bounds: object = True, latency: object = None) -> dict[str, Any]:
    """The attributes that any access has."""
    if latency is not None and (latency := checks.integer(latency, "`latency`")) not in range(1, 11):
        raise TileValueError(f"`latency` must be from 1 to 10, not {latency}")
    return {"check_bounds": checks.flag(check_bounds, "check_bounds"), "latency": latency}


def tma_hint(allow_tma: object) -> bool | None:
    return None if allow_tma is None else checks.flag(allow_tma, "allow_tma")


def ordering(order: object, scope: object, allowed: tuple[MemoryOrder, ...], user: str) -> dict[str, Any]:
    order = checks.member(order, MemoryOrder, allowed, user)
    scopes = (MemoryScope.NONE,) if order is MemoryOrder.WEAK else _ORDERED_SCOPES
    return {"order": order, "scope": checks.member(scope, MemoryScope, scopes, f"MemoryOrder.{order.name}")}


def padding_mode_for(mode: object, dtype: DType) -> PaddingMode:
    allowed = [PaddingMode.UNDETERMINED, PaddingMode.ZERO]
    if form := floats.FORMATS.get(dtype):
        if form.has_sign:
            allowed.append(PaddingMode.NEG_ZERO)
        if form.has_nan:
            allowed.append(PaddingMode.NAN)
        if form.has_infinity:
            allowed += [PaddingMode.POS_INF, PaddingMode.NEG_INF]
    return checks.member(mode, PaddingMode, allowed, f"an array of {dtype}")


def tile_position(array: Strided, index: object) -> tuple[Value, ...]:
    return tuple(_as_index(item, array.shape[0].dtype) for item in checks.position(index, array.rank))


def _as_index(index: TileLike, dtype: DType) -> Value:
    known = constant_of(index)
    if dtype_of(index).bitwidth > dtype.bitwidth and (known is None or int(known) not in integer_range(dtype)):
        return builder().value(ops.Cast(to_value(index), of_index=True), dtype)
    return to_value(index, dtype)


def _placement(array: Strided, index: object, shape: Shape, steps: Shape, offset: object) -> dict[str, Any]:
    """The attributes of an access that starts at element `index * steps + offset`."""
    if offset is None:
        return {"index": tile_position(array, index), "steps": steps}
    distances = (checks.signed_scalar(x, "An offset") for x in checks.one_for_each_axis(offset, array.rank, "`offset`"))
    axes = zip(array.shape, array.tile_shape(shape), checks.position(index, array.rank), steps, distances, strict=True)
    starts = [_start_with_offset(*axis) for axis in axes]
    return {"index": tuple(i for i, _ in starts), "steps": tuple(step for _, step in starts), "may_start_outside": True}


def _start_with_offset(extent: Tile, size: int, index: TileLike, step: int, distance: TileLike) -> tuple[Value, int]:
    """An index and a step whose product is the start. Back ends prove alignment from the step, so it is large."""
    build, known = builder(), constant_of(distance)
    if any(dtype_of(x).bitwidth > extent.dtype.bitwidth for x in (index, distance)):
        # A start that is far outside the array must not wrap into it.
        position = clamped_index(build, to_value(index, int64), step)
        start = build.apply(Fn.ADD, build.apply(Fn.MUL, position, step), to_value(distance, int64))
        near = build.apply(Fn.MIN, build.apply(Fn.MAX, start, -size), to_value(extent, int64))
        return build.cast(near, extent.dtype), 1
    position = to_value(index, extent.dtype)
    if known == 0:
        return position, step
    new_step = 1 if known is None else math.gcd(step, int(known))
    scaled = build.apply(Fn.MUL, clamped_index(build, position, step // new_step), step // new_step)
    extra = to_value(distance if known is None else int(known) // new_step, extent.dtype)
    return build.apply(Fn.ADD, scaled, extra), new_step


def load_tile(
    array: Strided, index: object, shape: Shape, steps: Shape, offset: object = None, **attributes: Any
) -> Tile:
    op = ops.Load(array=array.ref(), **_placement(array, index, shape, steps, offset), **attributes)
    return Tile(builder().reshape(builder().value(op, array.dtype, array.tile_shape(shape)), shape))


def store_tile(
    array: Strided, index: object, tile: object, shape: Shape, steps: Shape, offset: object = None, **attributes: Any
) -> None:
    value = builder().reshape(cast_implicitly(tile, array.dtype, shape, "The stored tile"), array.tile_shape(shape))
    placement = _placement(array, index, shape, steps, offset)
    builder().add(ops.Store(array=array.ref(), value=value, **placement, **attributes))


def run_of_indices(start: Value, shape: Shape, axis: int) -> Value:
    """A tile that counts up from a scalar along one axis."""
    build = builder()
    return build.apply(Fn.ADD, build.broadcast(start, shape), build.cast(build.iota(shape, axis), start.dtype))


class Elements:
    """The elements of an array that some indices and a mask select, ready to be read or written."""

    def __init__(self, array: Strided, indices: object, mask: object = None, **attributes: Any) -> None:
        items = checks.one_for_each_axis(indices, array.rank, "The tuple of indices")
        operands = [checks.integer_operand(item, "An index") for item in items]
        for axis in array.wide_axes:
            if isinstance(index := operands[axis], Tile) and index.dtype.bitwidth < 64:
                raise TileTypeError(
                    f"The extent of axis {axis} exceeds int32, so {index.dtype} indices cannot reach all of it; "
                    "compute them in `ct.int64`"
                )
        self.dtype = array.dtype
        self.shape = broadcast_shapes(*map(shape_of, operands))
        values = tuple(to_value(operand, shape=self.shape) for operand in operands)
        self._operands = {"array": array.ref(), "indices": values, "mask": self._mask(mask), **attributes}

    def _mask(self, mask: object) -> Value | None:
        if mask is None:
            return None
        if dtype_of(operand := numeric(mask, "The mask")) is not bool_:
            raise TileTypeError(f"The mask must hold bools, not be {describe(operand)}; compare it with 0")
        check_broadcasts_to(operand, self.shape, "The mask")
        return to_value(operand, shape=self.shape)

    def _operand(self, x: object, what: str) -> Value:
        return cast_implicitly(x, self.dtype, self.shape, what)

    def gather(self, padding_value: object) -> Tile:
        padding = None if padding_value is None else self._operand(padding_value, "The padding value")
        return Tile(builder().value(ops.Gather(padding=padding, **self._operands), self.dtype, self.shape))

    def scatter(self, value: object) -> None:
        builder().add(ops.Scatter(value=self._operand(value, "The stored value"), **self._operands))

    def atomic(self, fn: AtomicFn, update: object, order: object, scope: object, expected: object = None) -> Tile:
        if self.dtype not in (supported := _ATOMIC_DTYPES[fn]):
            raise TileTypeError(
                f"Unsupported array dtype {self.dtype} for atomic {fn.value}; it takes {', '.join(map(str, supported))}"
            )
        if fn in _BITWISE and (given := dtype_of(numeric(update, "The update"))) is not self.dtype:
            raise TileTypeError(
                f"Bitwise atomic read-modify-write operations require that the update dtype ({given}) exactly matches "
                f"the array dtype ({self.dtype}); convert it with `.astype(ct.{self.dtype})`"
            )
        op = ops.Atomic(
            fn=fn,
            expected=self._operand(expected, "The expected value") if fn is AtomicFn.CAS else None,
            value=self._operand(update, "The update"),
            **ordering(order, scope, _ATOMIC_ORDERS, "atomic operations"),
            **self._operands,
        )
        return Tile(builder().value(op, self.dtype, self.shape))
