"""For operations that combine lanes by themselves, and so must deal with those that a load left absent."""

from __future__ import annotations

from collections.abc import Iterable

from cutile.base.dtypes import int32
from cutile.ir.absence_ops import FillAbsent
from cutile.language import reductions
from cutile.language.context import builder
from cutile.language.lowering.front_ops import sharing_absence
from cutile.language.operands import to_value
from cutile.language.tile import Tile, TileLike


def filled(x: Tile, axes: Iterable[int], filler: TileLike) -> Tile:
    """`x`, with `filler` in the lanes that are absent along these axes."""
    return _filled_like(x, x, axes, filler)


def presence(x: Tile, axes: Iterable[int]) -> Tile:
    """int32 ones, with zeros where `x` is absent along these axes."""
    return _filled_like(Tile(to_value(1, int32, x.shape)), x.real, axes, 0)


def absent_at_end(x: Tile, axis: int) -> Tile:
    """How many absent lanes follow the last one that is present. It folds to zero for a tile that has no edge there."""
    later = reductions.cumsum(presence(x, [axis]), axis, reverse=True)
    return reductions.sum(_filled_like(Tile(to_value(0, int32, x.shape)), x.real, [axis], later == 0), axis)


def absent_with(x: Tile, *operands: TileLike) -> Tile:
    """`x`, absent where any operand is. It is for an elementwise result that may not depend on an operand's value."""
    tiles = [to_value(operand) for operand in operands if isinstance(operand, Tile)]
    return Tile(sharing_absence(builder(), to_value(x), *tiles)) if tiles else x


def _filled_like(source: Tile, like: Tile, axes: Iterable[int], filler: TileLike) -> Tile:
    value, fill = to_value(source), to_value(filler, source.dtype, source.shape)
    for axis in axes:
        value = builder().value(FillAbsent(value, fill, to_value(like), axis % like.ndim), value.dtype, value.shape)
    return Tile(value)
