"""Changing a tile's shape.

These keep the dtype, and count elements in row-major order. A negative axis counts from the end.
"""

from __future__ import annotations

import math

from cutile.base.errors import TileTypeError
from cutile.ir import Shape, TileType, with_extent
from cutile.language import checks
from cutile.language.context import builder, operation, static_operation
from cutile.language.operands import check_broadcasts_to, check_size, describe, numeric, shape_of, to_value
from cutile.language.tile import Tile, TileLike


@static_operation
def reshape(x: TileLike, /, shape: Shape) -> Tile:
    """The same elements in another shape. One extent may be -1, which stands for the rest.

    >>> ct.reshape(ct.arange(4), (-1, 2))
    [[0, 1], [2, 3]]
    """
    x, wanted = numeric(x), checks.integers(shape, "a tile's shape")
    if isinstance(x, Tile) and wanted == x.shape:
        return x
    if wanted.count(-1) > 1:
        raise TileTypeError(f"Only one extent may be -1, but the shape is {wanted}")
    size, given = math.prod(shape_of(x)), math.prod(checks.shape(tuple(n for n in wanted if n != -1)))
    extents = tuple(size // given if n == -1 else n for n in wanted)
    if math.prod(extents) != size:
        raise TileTypeError(f"Cannot reshape {shape_of(x)}, which has {size} elements, to {wanted}")
    return Tile(builder().reshape(to_value(x), extents))


@operation
def broadcast_to(x: TileLike, /, shape: Shape) -> Tile:
    """Repeats `x` to fill a shape, by NumPy's rules.

    >>> ct.broadcast_to(ct.arange(2), (2, 2))
    [[0, 1], [0, 1]]
    """
    x, extents = numeric(x), checks.shape(shape)
    check_broadcasts_to(x, extents, "The tile")
    return Tile(to_value(x, shape=extents))


@operation
def expand_dims(x: TileLike, /, axis: int) -> Tile:
    """Adds an axis of extent 1. `axis` is its place in the result.

    >>> ct.expand_dims(ct.arange(2), -1)
    [[0], [1]]
    """
    shape = shape_of(numeric(x))
    place = checks.axis(axis, len(shape) + 1)
    return reshape(x, (*shape[:place], 1, *shape[place:]))


@operation
def permute(x: TileLike, /, axes: tuple[int, ...]) -> Tile:
    """Reorders the axes: axis `i` of the result is axis `axes[i]` of `x`.

    >>> ct.permute(ct.zeros((2, 4, 8), ct.int32), (2, 0, 1)).shape
    (8, 2, 4)
    """
    value = to_value(numeric(x))
    return Tile(builder().permute(value, checks.permutation(axes, len(value.shape))))


@operation
def transpose(x: TileLike, /, axis0: int | None = None, axis1: int | None = None) -> Tile:
    """Swaps two axes. For rank 2 they need not be given.

    >>> ct.transpose(ct.arange(4).reshape((2, 2)))
    [[0, 2], [1, 3]]
    """
    rank = len(shape_of(numeric(x)))
    if axis0 is None and axis1 is None and rank == 2:
        return permute(x, (1, 0))
    if axis0 is None or axis1 is None:
        raise TileTypeError(
            f"Give transpose() both axes, or neither if the rank is 2 (here {rank}); `ct.permute` takes a tuple of axes"
        )
    first, second = checks.axis(axis0, rank), checks.axis(axis1, rank)
    return permute(x, tuple({first: second, second: first}.get(axis, axis) for axis in range(rank)))


@operation
def cat(tiles: tuple[Tile, ...], /, axis: int) -> Tile:
    """Joins tiles along an axis. They share their dtype and all other extents.

    >>> t = ct.arange(2)
    >>> ct.cat((t, t + 10, ct.zeros(1, ct.int32)), 0)
    [0, 1, 10, 11, 0]
    """
    if not isinstance(tiles, tuple) or not tiles:
        raise TileTypeError(f"cat() takes a tuple of one or more tiles, not {describe(tiles)}")
    values = [to_value(numeric(tile)) for tile in tiles]
    if len(values) == 1:
        return Tile(values[0])
    first = values[0]
    along = checks.axis(axis, len(first.shape))
    for value in values:
        same_rank = len(value.shape) == len(first.shape)
        if not same_rank or TileType(value.dtype, with_extent(value.shape, along, first.shape[along])) != first.type:
            raise TileTypeError(
                f"cat() joins tiles of one dtype that differ only along axis {along}, not {first.type} and {value.type}"
            )
    check_size(with_extent(first.shape, along, sum(value.shape[along] for value in values)))
    while len(values) > 1:  # in pairs, so that equal tiles make equal halves
        joined = [builder().concat(*pair, along) for pair in zip(values[::2], values[1::2], strict=False)]
        values = joined + values[2 * len(joined) :]
    return Tile(values[0])
