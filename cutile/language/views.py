"""Views of an array."""

from __future__ import annotations

from dataclasses import dataclass, field

from cutile.base.dtypes import DType, int64, integer_range
from cutile.base.enums import MemoryOrder, MemoryScope, PaddingMode
from cutile.ir import AtomicFn, Fn, Shape
from cutile.ir.indexed import clamped_index
from cutile.language import access, checks
from cutile.language.access import Elements, Strided
from cutile.language.context import builder, operation
from cutile.language.structure import STATIC
from cutile.language.tile import Integer, Integers, KernelObject, Tile, TileLike, strict_constant


@dataclass(frozen=True, eq=False, repr=False)
class TiledView(KernelObject):
    """An array seen as a grid of tiles, from `Array.tiled_view`. Tile `index` starts at `index * traversal_steps`.

    The `atomic_store_` methods update each element atomically, with relaxed order and device scope, and give nothing.

    >>> view = vector.tiled_view(4, traversal_steps=3, padding_mode=ct.PaddingMode.ZERO)
    >>> view.atomic_store_add(0, 10)
    >>> view.num_tiles(0), view.load(1), view.load(2)
    (3, [13, 4, 5, 6], [6, 7, 0, 0])
    """

    _array: Strided
    _shape: Shape = field(metadata=STATIC)
    _steps: Shape = field(metadata=STATIC)
    _padding: PaddingMode

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    @property
    def tile_shape(self) -> Shape:
        return self._shape

    @property
    def traversal_steps(self) -> Shape:
        return self._steps

    @operation
    def num_tiles(self, axis: int) -> Integer:
        """How many tiles start inside the array along an axis, as an int32."""
        axis = checks.axis(axis, self._array.rank)
        return self._array.count_tiles(axis, self._steps[axis])

    @operation
    def load(
        self,
        index: Integers,
        *,
        offset: Integers | None = None,
        check_bounds: bool = True,
        latency: int | None = None,
        allow_tma: bool | None = None,
    ) -> Tile:
        """One tile, padded by the view's mode. `offset` is as for `ct.load`."""
        options = access.options(check_bounds, latency) | {"allow_tma": access.tma_hint(allow_tma)}
        return access.load_tile(self._array, index, self._shape, self._steps, offset, padding=self._padding, **options)

    @operation
    def store(
        self,
        index: Integers,
        tile: TileLike,
        *,
        offset: Integers | None = None,
        check_bounds: bool = True,
        latency: int | None = None,
        allow_tma: bool | None = None,
    ) -> None:
        """Writes one tile. Unlike `ct.store`, it broadcasts to `tile_shape`."""
        options = access.options(check_bounds, latency) | {"allow_tma": access.tma_hint(allow_tma)}
        access.store_tile(self._array, index, tile, self._shape, self._steps, offset, **options)

    @operation
    def atomic_store_add(self, index: Integers, update: TileLike, /) -> None:
        self._update(AtomicFn.ADD, index, update)

    @operation
    def atomic_store_max(self, index: Integers, update: TileLike, /) -> None:
        self._update(AtomicFn.MAX, index, update)

    @operation
    def atomic_store_min(self, index: Integers, update: TileLike, /) -> None:
        self._update(AtomicFn.MIN, index, update)

    @operation
    def atomic_store_and(self, index: Integers, update: TileLike, /) -> None:
        self._update(AtomicFn.AND, index, update)

    @operation
    def atomic_store_or(self, index: Integers, update: TileLike, /) -> None:
        self._update(AtomicFn.OR, index, update)

    @operation
    def atomic_store_xor(self, index: Integers, update: TileLike, /) -> None:
        self._update(AtomicFn.XOR, index, update)

    def _update(self, fn: AtomicFn, index: Integers, update: TileLike) -> None:
        position = zip(access.tile_position(self._array, index), self._steps, strict=True)
        indices = [builder().apply(Fn.MUL, clamped_index(builder(), item, step), step) for item, step in position]
        if self._shape:
            indices = [access.run_of_indices(start, self._shape, axis) for axis, start in enumerate(indices)]
        Elements(self._array, tuple(map(Tile, indices))).atomic(fn, update, MemoryOrder.RELAXED, MemoryScope.DEVICE)

    def __repr__(self) -> str:
        return f"<tiled view[{self.dtype}, {self._shape}]>"


@dataclass(frozen=True, eq=False, repr=False)
class RawArrayMemory(KernelObject):
    """The memory at an array's base address, from `Array.get_raw_memory`.

    Offsets count elements, ignore the array's shape and strides, and a GPU trusts them. Otherwise the methods behave as
    `gather`, `scatter` and the atomic operations do.

    >>> memory = matrix.get_raw_memory()
    >>> memory.store_offset(5, -1)
    >>> memory.load_offset(ct.arange(4) * 5, mask=ct.arange(4) < 3, padding_value=99)
    [0, -1, 10, 99]
    """

    _pointer: Tile

    @property
    def dtype(self) -> DType:
        return self._as_vector().dtype

    @operation
    def load_offset(
        self,
        offset: TileLike,
        /,
        *,
        mask: TileLike | None = None,
        padding_value: TileLike | None = 0,
        latency: int | None = None,
    ) -> Tile:
        """A `padding_value` of None leaves masked elements undetermined."""
        return self._at(offset, mask, latency).gather(padding_value)

    @operation
    def store_offset(
        self, offset: TileLike, value: TileLike, /, *, mask: TileLike | None = None, latency: int | None = None
    ) -> None:
        self._at(offset, mask, latency).scatter(value)

    @operation
    def atomic_add_offset(
        self,
        offset: TileLike,
        update: TileLike,
        /,
        *,
        mask: TileLike | None = None,
        memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope | str = MemoryScope.DEVICE,
    ) -> Tile:
        return self._at(offset, mask).atomic(AtomicFn.ADD, update, memory_order, memory_scope)

    @operation
    def atomic_max_offset(
        self,
        offset: TileLike,
        update: TileLike,
        /,
        *,
        mask: TileLike | None = None,
        memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope | str = MemoryScope.DEVICE,
    ) -> Tile:
        return self._at(offset, mask).atomic(AtomicFn.MAX, update, memory_order, memory_scope)

    @operation
    def atomic_min_offset(
        self,
        offset: TileLike,
        update: TileLike,
        /,
        *,
        mask: TileLike | None = None,
        memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope | str = MemoryScope.DEVICE,
    ) -> Tile:
        return self._at(offset, mask).atomic(AtomicFn.MIN, update, memory_order, memory_scope)

    @operation
    def atomic_and_offset(
        self,
        offset: TileLike,
        update: TileLike,
        /,
        *,
        mask: TileLike | None = None,
        memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope | str = MemoryScope.DEVICE,
    ) -> Tile:
        return self._at(offset, mask).atomic(AtomicFn.AND, update, memory_order, memory_scope)

    @operation
    def atomic_or_offset(
        self,
        offset: TileLike,
        update: TileLike,
        /,
        *,
        mask: TileLike | None = None,
        memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope | str = MemoryScope.DEVICE,
    ) -> Tile:
        return self._at(offset, mask).atomic(AtomicFn.OR, update, memory_order, memory_scope)

    @operation
    def atomic_xor_offset(
        self,
        offset: TileLike,
        update: TileLike,
        /,
        *,
        mask: TileLike | None = None,
        memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope | str = MemoryScope.DEVICE,
    ) -> Tile:
        return self._at(offset, mask).atomic(AtomicFn.XOR, update, memory_order, memory_scope)

    @operation
    def atomic_xchg_offset(
        self,
        offset: TileLike,
        update: TileLike,
        /,
        *,
        mask: TileLike | None = None,
        memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope | str = MemoryScope.DEVICE,
    ) -> Tile:
        return self._at(offset, mask).atomic(AtomicFn.XCHG, update, memory_order, memory_scope)

    @operation
    def atomic_cas_offset(
        self,
        offset: TileLike,
        expected: TileLike,
        desired: TileLike,
        /,
        *,
        mask: TileLike | None = None,
        memory_order: MemoryOrder | str = MemoryOrder.ACQ_REL,
        memory_scope: MemoryScope | str = MemoryScope.DEVICE,
    ) -> Tile:
        return self._at(offset, mask).atomic(AtomicFn.CAS, desired, memory_order, memory_scope, expected)

    def _as_vector(self) -> Strided:
        return Strided(self._pointer, (strict_constant(integer_range(int64)[-1], int64),), (strict_constant(1, int64),))

    def _at(self, offset: TileLike, mask: TileLike | None, latency: int | None = None) -> Elements:
        return Elements(self._as_vector(), (offset,), mask, **access.options(False, latency))

    def __repr__(self) -> str:
        return f"<raw memory[{self.dtype}]>"
