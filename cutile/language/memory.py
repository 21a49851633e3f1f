"""Loading and storing tiles.

The array's axes are first permuted by `order`: `'C'` leaves them, `'F'` reverses them, and a tuple lists them. Then
tile element `e` is array element `index * shape + e`, so `index` counts tiles. Where a tile reaches past the array,
loads pad and stores drop the excess; a tile wholly outside it is undefined, and so is any excess with
`check_bounds=False`. `latency` (1 to 10) and `allow_tma` are hints that change no result.

With the default `padding_mode`, lanes past the array's edge are *absent*:

- What is computed from an absent lane is absent too, and so is what a gather reads by an absent index. But `where`
  follows the operand that it picks, and `False & x` and `True | x` are present.
- Reductions, scans and sorts skip them, and in a product's inner sum they count as zero. The result for a row that
  lies past the edge is absent.
- Where a loop updates a tile by `+`, `-`, `*`, `maximum`, `minimum` or `mma` with them, that step is skipped. In any
  other elementwise update the tile keeps its value. If the edge's index and array do not depend on the loop, those
  lanes of the tile become absent.
- For any other use they are loaded as zero, and checked execution reports it if that decides a result.

A `padding_mode` that is given makes them ordinary elements.

`offset` moves the tile by a number of elements along each axis, for halos and windows. It may be negative and may vary
at run time. Such a tile may reach past either end of the array, or lie wholly outside it. Its start is computed in
int64 if the index, the offset or the array's extents are, and otherwise in int32.

A stored value is cast implicitly, which is allowed where promotion would give the array's dtype. `memory_order` other
than `WEAK` needs a `memory_scope` of `BLOCK`, `DEVICE` or `SYS`.
"""

from __future__ import annotations

from cutile.base.enums import MemoryOrder, MemoryScope, PaddingMode
from cutile.ir import Shape
from cutile.language import access, checks
from cutile.language.array import Array, strided_of
from cutile.language.context import operation
from cutile.language.operands import numeric, shape_of
from cutile.language.tile import Integer, Integers, Tile, TileLike


@operation
def load(
    array: Array,
    /,
    index: Integers,
    shape: int | Shape,
    *,
    offset: Integers | None = None,
    order: str | tuple[int, ...] = "C",
    padding_mode: PaddingMode | str = PaddingMode.UNDETERMINED,
    check_bounds: bool = True,
    latency: int | None = None,
    allow_tma: bool | None = None,
    memory_order: MemoryOrder | str = MemoryOrder.WEAK,
    memory_scope: MemoryScope | str = MemoryScope.NONE,
) -> Tile:
    """Reads one tile. The shape `()` reads the single element at `index`. `memory_order` may be `RELAXED` or `ACQUIRE`.

    >>> ct.load(matrix, (0, 1), (2, 2))
    [[2, 3], [6, 7]]
    >>> ct.load(matrix, (0, 1), (2, 2), order="F")
    [[8, 12], [9, 13]]
    >>> ct.load(vector, 0, 3, offset=4)
    [4, 5, 6]
    """
    source, extents = strided_of(array).permuted(order), checks.shape(shape)
    return access.load_tile(
        source,
        index,
        extents,
        source.tile_shape(extents),
        offset,
        padding=access.padding_mode_for(padding_mode, source.dtype),
        allow_tma=access.tma_hint(allow_tma),
        **access.options(check_bounds, latency),
        **access.ordering(memory_order, memory_scope, access.LOAD_ORDERS, "loads"),
    )


@operation
def store(
    array: Array,
    /,
    index: Integers,
    tile: TileLike,
    *,
    offset: Integers | None = None,
    order: str | tuple[int, ...] = "C",
    check_bounds: bool = True,
    latency: int | None = None,
    allow_tma: bool | None = None,
    memory_order: MemoryOrder | str = MemoryOrder.WEAK,
    memory_scope: MemoryScope | str = MemoryScope.NONE,
) -> None:
    """Writes one tile. A scalar writes the single element at `index`. `memory_order` may be `RELAXED` or `RELEASE`.

    >>> ct.store(vector, (1,), ct.zeros(2, ct.int32))
    >>> ct.load(vector, (0,), (8,))
    [0, 1, 0, 0, 4, 5, 6, 7]
    """
    target, extents = strided_of(array).permuted(order), shape_of(numeric(tile, "The stored tile"))
    access.store_tile(
        target,
        index,
        tile,
        extents,
        target.tile_shape(extents),
        offset,
        allow_tma=access.tma_hint(allow_tma),
        **access.options(check_bounds, latency),
        **access.ordering(memory_order, memory_scope, access.STORE_ORDERS, "stores"),
    )


@operation
def num_tiles(array: Array, /, axis: int, shape: int | Shape, order: str | tuple[int, ...] = "C") -> Integer:
    """How many tiles of `shape` cover the array along one of its permuted axes, as an int32.

    >>> ct.num_tiles(matrix, 1, (8, 2))
    2
    """
    source = strided_of(array).permuted(order)
    axis = checks.axis(axis, source.rank)
    return source.count_tiles(axis, source.tile_shape(checks.shape(shape))[axis])
