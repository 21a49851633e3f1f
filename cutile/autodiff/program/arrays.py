"""The arrays of a program that is being derived, and the accesses to them.

While it is being derived, a kernel is only a block. Its parameters are the values that the block uses and does not
define, so a transform adds an array by using it, and removes one by leaving it unused.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from cutile.base.dtypes import DType, bool_, float32, float64, int32, int64, pointer_to, real_dtype
from cutile.base.enums import MemoryOrder, MemoryScope, PaddingMode
from cutile.ir import ArrayRef, AtomicFn, Block, Builder, Effect, Fn, Op, TileType, Value, ops
from cutile.ir.rewriting import rewrite

_Access = TypeVar("_Access", bound=ops.Access)

CALL_GRID = tuple(Value(TileType(int32), f"grid_{axis}") for axis in "xyz")
"""Parameters that hold the grid of the call, for kernels that have another."""


def widened(dtype: DType) -> DType:
    """The dtype in which derivatives of `dtype` are computed and summed."""
    return dtype if dtype is float64 or dtype.is_complex else float32


def is_inexact(dtype: DType) -> bool:
    return dtype.is_float or dtype.is_complex


@dataclass(eq=False)
class Array(Value):
    """A pointer parameter that knows its extents and strides."""

    extents: tuple[Value, ...] = field(default=(), repr=False)
    strides: tuple[Value, ...] = field(default=(), repr=False)
    like: Array | None = field(default=None, repr=False)
    """The argument whose shape it has, if it is not an argument itself."""

    @classmethod
    def declare(cls, name: str, element: DType, rank: int, index_dtype: DType = int32) -> Self:
        array, index = cls(TileType(pointer_to(element)), name), TileType(index_dtype)
        array.extents = tuple(Dimension(index, f"{name}.shape[{i}]", None, array, i, False) for i in range(rank))
        array.strides = tuple(Dimension(index, f"{name}.strides[{i}]", None, array, i, True) for i in range(rank))
        return array

    def companion(self, name: str, element: DType | None = None) -> Array:
        """A new array of the same shape."""
        array = Array.declare(name, element or self.element, len(self.extents), self.index_dtype)
        array.like = self.origin
        return array

    @property
    def origin(self) -> Array:
        return self.like or self

    @property
    def element(self) -> DType:
        assert self.dtype.pointee
        return self.dtype.pointee

    @property
    def index_dtype(self) -> DType:
        return self.extents[0].dtype if self.extents else int32

    @property
    def whole(self) -> ArrayRef:
        return ArrayRef(self, self.extents, self.strides)


@dataclass(eq=False)
class Dimension(Value):
    """A parameter that is an extent or a stride."""

    array: Array = field(default=None, repr=False)  # type: ignore[assignment]
    axis: int = 0
    is_stride: bool = False


@dataclass(frozen=True)
class View:
    """How an `ArrayRef` lies in its array, in terms that hold for any other array of that shape."""

    array: Array
    axes: tuple[int, ...]
    """For each axis of the reference, the array's."""
    starts: tuple[tuple[int, Value | None], ...]
    """The slices taken: an axis of the array, and an int64 start. None stands for 1."""


def root_of(pointer: Value) -> Value:
    while isinstance(pointer.producer, ops.OffsetPointer | ops.Bitcast):
        pointer = pointer.producer.operands()[0]
    return pointer


def rebased(builder: Builder, pointer: Value, root: Value) -> Value:
    """The pointer that is made from `root` as this one is made from its own."""
    match pointer.producer:
        case ops.OffsetPointer(base, offset):
            base = rebased(builder, base, root)
            return builder.value(ops.OffsetPointer(base, offset), base.dtype)
        case ops.Bitcast(base):
            return builder.bitcast(rebased(builder, base, root), pointer.dtype)
    return root


def array_of(access: ops.Access) -> Array | None:
    """None if the array is chosen at run time."""
    root = root_of(access.array.pointer)
    return root if isinstance(root, Array) else None


def as_reals(builder: Builder, ref: ArrayRef, index_dtype: DType = int64) -> ArrayRef:
    """A complex array as the IR accesses it, with a last axis for the two parts. A real one is left as it is."""
    if not ref.dtype.is_complex:
        return ref
    shape = [builder.cast(extent, index_dtype) for extent in ref.shape]
    strides = [builder.apply(Fn.MUL, builder.cast(stride, index_dtype), 2) for stride in ref.strides]
    pointer = builder.bitcast(ref.pointer, pointer_to(real_dtype(ref.dtype)))
    return ArrayRef(pointer, (*shape, builder.constant(2, index_dtype)), (*strides, builder.constant(1, index_dtype)))


def _uncast(value: Value) -> Value:
    return value.producer.source if isinstance(value.producer, ops.Cast) else value


def _as_complex(access: ops.Access) -> ArrayRef | None:
    """The inverse of `as_reals`, for an access to both parts."""
    ref, cast = access.array, access.array.pointer.producer
    if not isinstance(cast, ops.Bitcast) or ops.tile_of(access).shape[-1:] != (2,):
        return None
    doubled = [op for stride in ref.strides[:-1] if isinstance(op := stride.producer, ops.Elementwise)]
    strides = tuple(_uncast(op.inputs[0]) for op in doubled if op.fn is Fn.MUL and ops.constant_of(op.inputs[1]) == 2)
    return ArrayRef(cast.source, ref.shape[:-1], strides) if len(strides) == len(ref.shape) - 1 else None


def view_of(access: ops.Access) -> View | None:
    """None unless the access is to an array, or to slices of one. Any other reckons in addresses."""
    array = array_of(access)
    ref = _as_complex(access) if array and array.element.is_complex else access.array
    if not array or not ref or len(ref.strides) != len(array.strides) or set(ref.strides) != set(array.strides):
        return None
    starts, pointer = [], ref.pointer
    while isinstance(step := pointer.producer, ops.OffsetPointer):
        pointer = step.pointer
        if ops.constant_of(step.offset) != 0:
            if (start := _slice_start(step.offset, array)) is None:
                return None
            starts.append(start)
    return View(array, tuple(map(array.strides.index, ref.strides)), tuple(starts)) if pointer is array else None


def _slice_start(offset: Value, array: Array) -> tuple[int, Value | None] | None:
    start: Value | None = None
    match offset.producer:
        case ops.Elementwise(Fn.MUL, (first, second)):
            start, offset = first, second
    stride = _uncast(offset)
    return (array.strides.index(stride), start) if stride in array.strides else None


def accesses(block: Block) -> Iterator[ops.Access]:
    return (op for op in block.walk() if isinstance(op, ops.Access))


def writes(op: Op) -> bool:
    return Effect.WRITE in op.effect


def written_arrays(block: Block) -> set[Array]:
    return {array for op in accesses(block) if writes(op) and (array := array_of(op))}


def moved(builder: Builder, access: _Access, target: Array) -> _Access:
    """A copy of `access`, for the same elements of `target`. Without a view, the two arrays must be laid out alike."""
    ref, view = access.array, view_of(access)
    if view is None:
        return dataclasses.replace(
            access, array=dataclasses.replace(ref, pointer=rebased(builder, ref.pointer, target))
        )
    pointer: Value = target
    for axis, start in view.starts:
        stride = builder.cast(target.strides[axis], int64)
        offset = stride if start is None else builder.apply(Fn.MUL, start, stride)
        pointer = builder.value(ops.OffsetPointer(pointer, offset), pointer.dtype)
    own = dict(zip(view.array.extents, target.extents, strict=True))
    shape = tuple(
        own.get(_uncast(extent) if target.element.is_complex else extent, extent)
        for extent in ref.shape[: len(view.axes)]
    )
    strides = tuple(target.strides[axis] for axis in view.axes)
    there = ArrayRef(pointer, shape, strides, axes=ref.axes)
    return dataclasses.replace(access, array=as_reals(builder, there, ref.shape[0].dtype if ref.shape else int32))


def retarget(block: Block, targets: Mapping[Array, Array], only: Callable[[Op], bool] = lambda op: True) -> None:
    """Moves accesses to other arrays, converting what is read and written if their dtypes differ."""

    def rule(builder: Builder, op: Op) -> Sequence[Value] | None:
        if not (isinstance(op, ops.Access) and (array := array_of(op)) and array in targets and only(op)):
            return None
        twin = moved(builder, op, targets[array])
        dtype = twin.array.dtype
        if isinstance(twin, ops.Store | ops.Scatter | ops.Atomic):
            twin.value = builder.cast(twin.value, dtype)
        elif isinstance(twin, ops.Gather) and twin.padding:
            twin.padding = builder.cast(twin.padding, dtype)
        results = builder.add(twin, *(TileType(dtype, result.shape) for result in op.results))
        return [builder.cast(result, op.array.dtype) for result in results]

    rewrite(block, rule)


def position(access: ops.Access) -> dict[str, Any]:
    """The fields that say which elements are accessed."""
    common = {"array": access.array, "check_bounds": access.check_bounds}
    if isinstance(access, ops.TileAccess):
        return common | {"index": access.index, "steps": access.steps, "may_start_outside": access.may_start_outside}
    assert isinstance(access, ops.IndexedAccess)
    return common | {"indices": access.indices, "mask": access.mask}


def read(builder: Builder, at: ops.Access) -> Value:
    """Reads the elements that `at` accesses, and zeros for those that it leaves out."""
    dtype, shape = at.array.dtype, ops.tile_of(at).shape
    if isinstance(at, ops.TileAccess):
        return builder.value(ops.Load(padding=PaddingMode.ZERO, **position(at)), dtype, shape)
    return builder.value(ops.Gather(padding=builder.constant(0, dtype, shape), **position(at)), dtype, shape)


def write(builder: Builder, at: ops.Access, value: Value) -> None:
    builder.add((ops.Store if isinstance(at, ops.TileAccess) else ops.Scatter)(value=value, **position(at)))


def update(builder: Builder, at: ops.Access, fn: AtomicFn, value: Value) -> Value:
    """An atomic update of the elements that `at` accesses. It gives their previous values, and zeros for the rest."""
    indices, mask = elements(builder, at)
    op = ops.Atomic(
        array=at.array, check_bounds=at.check_bounds, indices=indices, mask=mask, fn=fn, value=value,
        order=MemoryOrder.RELAXED, scope=MemoryScope.DEVICE,
    )  # fmt: skip
    # To checked execution, the op's own zeros are undetermined.
    return builder.apply(Fn.SELECT, is_inside(builder, at), builder.value(op, value.dtype, value.shape), 0)


def elements(builder: Builder, access: ops.Access) -> tuple[tuple[Value, ...], Value | None]:
    """The indices and the mask of any access, as a gather would have them."""
    if isinstance(access, ops.IndexedAccess):
        return access.indices, access.mask
    assert isinstance(access, ops.TileAccess)
    shape = ops.tile_of(access).shape
    starts = [builder.apply(Fn.MUL, index, step) for index, step in zip(access.index, access.steps, strict=True)]
    return tuple(
        builder.apply(Fn.ADD, builder.broadcast(start, shape), builder.cast(builder.iota(shape, axis), start.dtype))
        for axis, start in enumerate(starts)
    ), None


def is_inside(builder: Builder, access: ops.Access) -> Value:
    """Which elements of the tile reach memory."""
    (indices, mask), shape = elements(builder, access), ops.tile_of(access).shape
    inside = mask or builder.constant(True, bool_, shape)
    for index, extent in zip(indices, access.array.shape, strict=True) if access.check_bounds else ():
        index, extent = builder.cast(index, int64), builder.broadcast(builder.cast(extent, int64), shape)
        within = builder.apply(Fn.AND, builder.apply(Fn.GE, index, 0), builder.apply(Fn.LT, index, extent))
        inside = builder.apply(Fn.AND, inside, within)
    return inside
