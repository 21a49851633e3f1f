"""Gathering and scattering.

`indices` holds one integer tile or scalar for each axis; a bare one does for rank 1. They broadcast to one shape, to
which masks and values broadcast in turn. An element is active if its mask is true and its indices lie inside the array.
Negative indices are outside, and do not wrap. Inactive elements touch no memory.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from cutile.base.dtypes import int32, int64
from cutile.base.enums import SPECIAL_PADDING, PaddingMode
from cutile.base.errors import TileTypeError
from cutile.language import access, checks
from cutile.language.access import Elements, Strided
from cutile.language.array import Array, strided_of
from cutile.language.context import builder, current_trace, operation
from cutile.language.operands import check_size, describe, dtype_of, numeric, shape_of, to_value
from cutile.language.structure import STATIC
from cutile.language.tile import Integers, KernelObject, Scalar, Tile, TileLike

_PADDING_VALUES = {PaddingMode.UNDETERMINED: None, PaddingMode.ZERO: 0, **SPECIAL_PADDING}


@operation
def gather(
    array: Array,
    indices: Integers,
    /,
    *,
    mask: TileLike | None = None,
    padding_value: TileLike = 0,
    check_bounds: bool = True,
    latency: int | None = None,
) -> Tile:
    """Reads the active elements, and gives `padding_value` for the others.

    >>> i = ct.arange(4, start=1)
    >>> ct.gather(matrix, (i, i), padding_value=-1)
    [5, 10, 15, -1]
    """
    return Elements(strided_of(array), indices, mask, **access.options(check_bounds, latency)).gather(padding_value)


@operation
def scatter(
    array: Array,
    indices: Integers,
    value: TileLike,
    /,
    *,
    mask: TileLike | None = None,
    check_bounds: bool = True,
    latency: int | None = None,
) -> None:
    """Writes the active elements. Of values with equal indices, any one lands.

    >>> ct.scatter(vector, ct.arange(4, step=3), -1)
    >>> ct.load(vector, 0, 8)
    [-1, 1, 2, -1, 4, 5, -1, 7]
    """
    Elements(strided_of(array), indices, mask, **access.options(check_bounds, latency)).scatter(value)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Slice(KernelObject):
    """`length` consecutive elements from `start`, for advanced indexing. `length` is a constant.

    >>> ct.load_advanced_indexing(matrix, (ct.Slice(1, 2), ct.arange(1)))
    [[4], [8]]
    """

    _start: TileLike
    _length: int = field(metadata=STATIC)

    def __init__(self, start: Scalar, length: int, /) -> None:
        current_trace()
        (extent,) = checks.shape(checks.integer(length, "A Slice's length"))
        vars(self).update(_start=checks.signed_scalar(start, "A Slice's start"), _length=extent)

    def __repr__(self) -> str:
        return f"<Slice of length {self._length}>"


@operation
def load_advanced_indexing(
    array: Array,
    indices: tuple[Tile | Slice, ...],
    /,
    *,
    padding_mode: PaddingMode | str = PaddingMode.UNDETERMINED,
    latency: int | None = None,
    allow_tma: bool | None = None,
) -> Tile:
    """Reads a tile, given a vector of positions on one axis and a `Slice` on each of the others.

    >>> rows = ct.astile((3, 0), dtype=ct.int32)
    >>> ct.load_advanced_indexing(matrix, (rows, ct.Slice(1, 2)))
    [[13, 14], [1, 2]]
    """
    elements = _advanced_elements(strided_of(array), indices, latency, allow_tma)
    return elements.gather(_PADDING_VALUES[access.padding_mode_for(padding_mode, elements.dtype)])


@operation
def store_advanced_indexing(
    array: Array,
    indices: tuple[Tile | Slice, ...],
    tile: Tile,
    /,
    *,
    latency: int | None = None,
    allow_tma: bool | None = None,
) -> None:
    """Writes a tile where `load_advanced_indexing` would read one of its shape.

    >>> ct.store_advanced_indexing(matrix, (ct.arange(2), ct.Slice(1, 2)), ct.zeros((2, 2), ct.int32))
    >>> ct.load(matrix, (0, 0), (2, 4))
    [[0, 0, 0, 3], [4, 0, 0, 7]]
    """
    elements = _advanced_elements(strided_of(array), indices, latency, allow_tma)
    if (shape := shape_of(numeric(tile, "The stored tile"))) != elements.shape:
        raise TileTypeError(f"The indices select the shape {elements.shape}, but the stored tile has {shape}")
    elements.scatter(tile)


def _advanced_elements(array: Strided, indices: object, latency: object, allow_tma: object) -> Elements:
    access.tma_hint(allow_tma)
    entries: tuple[Any, ...] = checks.one_for_each_axis(indices, array.rank, "The tuple of indices")
    vectors = [entry for entry in entries if not isinstance(entry, Slice)]
    if array.rank < 2 or len(vectors) != 1 or not isinstance(vectors[0], Tile) or vectors[0].ndim != 1:
        raise TileTypeError(
            "Advanced indexing takes one integer tile of rank 1 and a `ct.Slice` for each other axis, at least one, "
            f"not {', '.join(map(describe, entries))}; `ct.gather` and `ct.scatter` take any indices"
        )
    shape = check_size(tuple(entry._length if isinstance(entry, Slice) else entry.shape[0] for entry in entries))
    values = []
    for axis, entry in enumerate(entries):
        upright = tuple(extent if i == axis else 1 for i, extent in enumerate(shape))
        if isinstance(entry, Slice):
            dtype = int64 if int64 in (dtype_of(entry._start), array.shape[axis].dtype) else int32
            values.append(access.run_of_indices(to_value(entry._start, dtype), upright, axis))
        else:
            values.append(builder().reshape(to_value(entry), upright))
    return Elements(array, tuple(map(Tile, values)), **access.options(latency=latency))
