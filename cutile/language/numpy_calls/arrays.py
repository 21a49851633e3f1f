"""NumPy's functions that make arrays or change their shapes."""

from __future__ import annotations

import math
from typing import Any

from cutile.base.dtypes import float32, float64
from cutile.base.errors import TileTypeError
from cutile.ir import Shape, with_extent
from cutile.language import checks, factories, pieces, shapes
from cutile.language.absence import absent_with
from cutile.language.casts import astype
from cutile.language.logic import where
from cutile.language.numpy_calls.table import NUMPY, enter, stands_for
from cutile.language.operands import (
    broadcast_shapes,
    check_range,
    constant_of,
    converted,
    is_complex_constant,
    numeric,
    promote,
    shape_of,
    strictly,
    to_value,
)
from cutile.language.rounding import floor
from cutile.language.tile import Axes, DTypeLike, Scalar, Tile, TileLike

enter(NUMPY, astype=astype, broadcast_to=shapes.broadcast_to, flip=pieces.flip, take_along_axis=pieces.take_along_axis)


# Making


@stands_for("array", "asanyarray", "ascontiguousarray", "copy")
def asarray(a: Any, dtype: DTypeLike = None) -> Tile:
    if isinstance(a, tuple):
        return stack(a, dtype=dtype)
    a = numeric(a)
    return astype(a, dtype) if dtype is not None else a if isinstance(a, Tile) else Tile(to_value(a))


@stands_for()
def full(shape: int | Shape, fill_value: TileLike, dtype: DTypeLike = None) -> Tile:
    return shapes.broadcast_to(asarray(fill_value, dtype), checks.shape(shape))


@stands_for("empty")
def zeros(shape: int | Shape, dtype: DTypeLike = None) -> Tile:
    return full(shape, 0.0, dtype)


@stands_for()
def ones(shape: int | Shape, dtype: DTypeLike = None) -> Tile:
    return full(shape, 1.0, dtype)


def as_floats(counts: Tile, dtype: DTypeLike = None) -> Tile:
    """Integers in `dtype`. With none they stand for doubles, as Python's floats do."""
    return converted(counts, float32) if dtype is None else astype(counts, dtype)


@stands_for()
def full_like(a: Tile, fill_value: TileLike, dtype: DTypeLike = None) -> Tile:
    fill = converted(fill_value, a.dtype) if dtype is None else astype(fill_value, dtype)
    return absent_with(shapes.broadcast_to(fill, a.shape), a)


@stands_for("empty_like")
def zeros_like(a: Tile, dtype: DTypeLike = None) -> Tile:
    return full_like(a, 0, dtype)


@stands_for()
def ones_like(a: Tile, dtype: DTypeLike = None) -> Tile:
    return full_like(a, 1, dtype)


@stands_for()
def arange(start: Scalar, stop: Scalar | None = None, step: Scalar = 1, dtype: DTypeLike = None) -> Tile:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    first, last, distance = (_number(bound, "A bound of arange()") for bound in bounds)
    count = math.ceil((last - first) / distance) if distance else 0
    if dtype is None and promote(*bounds) is float32:
        return as_floats(factories.arange(count)) * step + bounds[0]
    if dtype is not None and checks.dtype(dtype).is_integer:  # NumPy truncates the first two items, and goes on so
        first, distance = int(first), int(first + distance) - int(first)
    return factories.arange(count, dtype=dtype or promote(*bounds), start=first, step=distance)


def _number(x: object, what: str) -> float:
    if (known := constant_of(x)) is None or is_complex_constant(x):
        raise checks.not_a_constant(x, what, "real number")
    return known


@stands_for()
def linspace(start: TileLike, stop: TileLike, num: int = 50, endpoint: bool = True, *, dtype: DTypeLike = None) -> Tile:
    index = factories.arange(num)
    steps = max(index.shape[0] - checks.flag(endpoint, "endpoint"), 1)
    is_whole = dtype is not None and checks.dtype(dtype).is_integer
    least = 0.0 if dtype is None else factories.zeros((), float64 if is_whole else dtype)
    if (working := promote(start, stop, least)).bitwidth == 16:  # which could not count the points
        working = float32
    first, last = (converted(end, working) if isinstance(end, Tile) else end for end in (start, stop))
    upright = index.reshape((-1, *(1,) * max(len(shape_of(first)), len(shape_of(last)))))
    is_last, offsets = upright == steps, converted(upright, working) * ((last - first) / steps)
    if is_whole:  # `where` keeps the product from fusing with the sum, which could then fall just short of an integer
        return asarray(floor(where(is_last, 0, offsets) + where(is_last, converted(last, working), first)), dtype)
    return asarray(converted(where(is_last, last, offsets + first), promote(start, stop, least)), dtype)


@stands_for()
def logspace(
    start: TileLike, stop: TileLike, num: int = 50, endpoint: bool = True, base: Scalar = 10.0, dtype: DTypeLike = None
) -> Tile:
    working = float64 if dtype is not None and checks.dtype(dtype).is_integer else dtype
    return asarray(base ** linspace(start, stop, num, endpoint, dtype=working), dtype)


@stands_for()
def indices(dimensions: Shape, dtype: DTypeLike = None) -> Tile:
    return stack(meshgrid(*map(factories.arange, checks.shape(dimensions)), indexing="ij"), dtype=dtype)


@stands_for()
def eye(N: int, M: int | None = None, k: Scalar = 0, dtype: DTypeLike = None) -> Tile:
    return as_floats(_above_diagonal((N, N if M is None else M)) == k, dtype)


@stands_for()
def identity(n: int, dtype: DTypeLike = None) -> Tile:
    return eye(n, dtype=dtype)


def _above_diagonal(shape: Shape) -> Tile:
    rows, columns = (shape[checks.axis(axis, len(shape))] for axis in (-2, -1))
    return factories.arange(columns) - factories.arange(rows)[:, None]


@stands_for()
def tril(m: Tile, k: Scalar = 0) -> Tile:
    return where(_above_diagonal(m.shape) <= k, m, zeros_like(m))


@stands_for()
def triu(m: Tile, k: Scalar = 0) -> Tile:
    return where(_above_diagonal(m.shape) >= k, m, zeros_like(m))


@stands_for()
def diagonal(a: Tile, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tile:
    matrices = moveaxis(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    count = min(matrices.shape[-2:])
    picks = shapes.reshape(factories.arange(count), (*(1,) * (a.ndim - 2), count, 1))
    from_rows = pieces.take_along_axis(matrices[..., :count, :], picks)[..., 0]
    from_columns = pieces.take_along_axis(matrices[..., :count], picks.mT, -2)[..., 0, :]
    return absent_with(from_rows, from_columns)  # each forgets the edge of the axis that it picks from


@stands_for()
def diag(v: Tile, k: int = 0) -> Tile:
    if v.ndim != 1:
        return diagonal(v, k)
    row = pad(v, (max(k, 0), max(-k, 0)))
    column = pad(v, (max(-k, 0), max(k, 0)))[:, None]
    return absent_with(where(_above_diagonal(row.shape * 2) == k, row, zeros_like(row)), column)


@stands_for()
def meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Tile, ...]:
    if checks.string(indexing, "`indexing`") not in ("xy", "ij"):
        raise TileTypeError(f"`indexing` must be 'xy' or 'ij', not {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    return broadcast_arrays(
        *(shapes.reshape(asarray(x), with_extent((1,) * len(xi), axis, -1)) for x, axis in zip(xi, axes, strict=True))
    )


# Shapes


@stands_for()
def reshape(a: TileLike, /, shape: Shape) -> Tile:
    return shapes.reshape(a, shape)


@stands_for()
def ravel(a: TileLike) -> Tile:
    return shapes.reshape(a, (-1,))


@stands_for()
def squeeze(a: TileLike, axis: Axes = None) -> Tile:
    shape = shape_of(numeric(a))
    axes = (
        [i for i, extent in enumerate(shape) if extent == 1] if axis is None else checks.distinct_axes(axis, len(shape))
    )
    return shapes.reshape(a, tuple(extent for i, extent in enumerate(shape) if i not in axes))


@stands_for()
def expand_dims(a: TileLike, axis: int | tuple[int, ...]) -> Tile:
    extents = iter(shape_of(numeric(a)))
    rank = len(shape_of(a)) + len(checks.integers(axis, "`axis`"))
    added = checks.distinct_axes(axis, rank)
    return shapes.reshape(a, tuple(1 if i in added else next(extents) for i in range(rank)))


@stands_for()
def atleast_1d(a: Tile, /) -> Tile:
    return a if a.ndim else a[None]


@stands_for()
def atleast_2d(a: Tile, /) -> Tile:
    return a if a.ndim > 1 else a.reshape(1, -1)


@stands_for()
def flipud(m: Tile) -> Tile:
    return pieces.flip(m, 0)


@stands_for()
def fliplr(m: Tile) -> Tile:
    return pieces.flip(m, 1)


@stands_for()
def rot90(m: Tile, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Tile:
    if len(plane := checks.distinct_axes(axes, m.ndim)) != 2:
        raise TileTypeError(f"rot90() turns in the plane of two axes, not of {axes}")
    flipped = pieces.flip(m, ((), plane[1:], plane, plane[:1])[k % 4])
    return swapaxes(flipped, *plane) if k % 2 else flipped


@stands_for("permute_dims")
def transpose(a: TileLike, axes: tuple[int, ...] | None = None) -> Tile:
    return asarray(a).T if axes is None else shapes.permute(a, axes)


@stands_for()
def swapaxes(a: TileLike, axis1: int, axis2: int) -> Tile:
    return shapes.transpose(a, axis1, axis2)


@stands_for()
def matrix_transpose(x: Tile, /) -> Tile:
    return asarray(x).mT


@stands_for()
def moveaxis(a: Tile, source: int | tuple[int, ...], destination: int | tuple[int, ...]) -> Tile:
    sources, destinations = checks.distinct_axes(source, a.ndim), checks.distinct_axes(destination, a.ndim)
    if len(sources) != len(destinations):
        raise TileTypeError(f"moveaxis() needs a destination for each of the axes {sources}, not {destinations}")
    moved, others = dict(zip(destinations, sources, strict=True)), (i for i in range(a.ndim) if i not in sources)
    return shapes.permute(a, tuple(moved[i] if i in moved else next(others) for i in range(a.ndim)))


@stands_for()
def broadcast_arrays(*args: Any) -> tuple[Tile, ...]:
    shape = broadcast_shapes(*(shape_of(numeric(x)) for x in args))
    tiles = [shapes.broadcast_to(x, shape) for x in args]
    return tuple(absent_with(x, *tiles) for x in tiles)


def _promoted(arrays: Any, dtype: DTypeLike) -> tuple[Tile, ...]:
    arrays = unstack(arrays) if isinstance(arrays, Tile) else arrays
    if not isinstance(arrays, tuple) or not arrays:
        raise TileTypeError("Expected a tuple or a list of one or more tiles")
    operands = [asarray(x, dtype) if isinstance(x, tuple) else numeric(x) for x in arrays]
    common = checks.dtype(dtype) if dtype is not None else promote(*operands)
    if dtype is None:
        for operand in operands:
            check_range(operand, common)
    return tuple(Tile(to_value(x, common) if dtype is None else strictly(to_value(x, common))) for x in operands)


@stands_for("concat")
def concatenate(arrays: tuple[TileLike, ...], /, axis: int | None = 0, *, dtype: DTypeLike = None) -> Tile:
    tiles = _promoted(arrays, dtype)
    return shapes.cat(tuple(map(ravel, tiles)), 0) if axis is None else shapes.cat(tiles, axis)


@stands_for()
def stack(arrays: tuple[Any, ...], axis: int = 0, *, dtype: DTypeLike = None) -> Tile:
    return shapes.cat(tuple(shapes.expand_dims(x, axis) for x in _promoted(arrays, dtype)), axis)


@stands_for()
def hstack(tup: tuple[Tile, ...]) -> Tile:
    tiles = tuple(map(atleast_1d, _promoted(tup, None)))
    return shapes.cat(tiles, min(tiles[0].ndim - 1, 1))


@stands_for()
def vstack(tup: tuple[Tile, ...]) -> Tile:
    return shapes.cat(tuple(map(atleast_2d, _promoted(tup, None))), 0)


@stands_for()
def column_stack(tup: tuple[Tile, ...]) -> Tile:
    return shapes.cat(tuple(x if x.ndim > 1 else x.reshape(-1, 1) for x in _promoted(tup, None)), 1)


@stands_for()
def dstack(tup: tuple[Tile, ...]) -> Tile:
    return shapes.cat(tuple(x if x.ndim > 2 else atleast_2d(x)[..., None] for x in _promoted(tup, None)), 2)


@stands_for()
def append(arr: TileLike, values: TileLike, axis: int | None = None) -> Tile:
    return concatenate((arr, values), axis)


@stands_for()
def unstack(x: Tile, /, *, axis: int = 0) -> tuple[Tile, ...]:
    along = checks.axis(axis, x.ndim)
    return tuple(x[(*(slice(None),) * along, i)] for i in range(x.shape[along]))


@stands_for()
def split(ary: Tile, indices_or_sections: int | tuple[int, ...], axis: int = 0) -> tuple[Tile, ...]:
    extent = ary.shape[along := checks.axis(axis, ary.ndim)]
    cuts = checks.integers(indices_or_sections, "`indices_or_sections`")
    if not isinstance(indices_or_sections, tuple):
        if cuts[0] < 1 or extent % cuts[0]:
            raise TileTypeError(f"An axis of extent {extent} cannot be split into {cuts[0]} equal parts")
        cuts = tuple(range(0, extent, extent // cuts[0]))[1:]
    return tuple(ary[(*(slice(None),) * along, part)] for part in map(slice, (0, *cuts), (*cuts, extent)))


@stands_for()
def roll(a: Tile, shift: Scalar | tuple[Scalar, ...], axis: Axes = None) -> Tile:
    shifts, axes = shift if isinstance(shift, tuple) else (shift,), axis if isinstance(axis, tuple) else (axis,)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise TileTypeError(f"roll() cannot pair {len(shifts)} shifts with {len(axes)} axes")
    for i in range(len(axes) if len(shifts) == 1 else len(shifts)):
        a = pieces.roll(a, shifts[i % len(shifts)], axes[i % len(axes)])
    return a


@stands_for()
def repeat(a: TileLike, repeats: int, axis: int | None = None) -> Tile:
    a = ravel(a) if axis is None else asarray(a)
    along, count = checks.axis(axis or 0, a.ndim), checks.integer(repeats, "`repeats`")
    copies = shapes.broadcast_to(shapes.expand_dims(a, along + 1), with_extent(a.shape, along, a.shape[along], count))
    return shapes.reshape(copies, with_extent(a.shape, along, -1))


@stands_for()
def tile(A: TileLike, reps: int | Shape) -> Tile:
    a, counts = asarray(A), checks.shape(reps)
    rank = max(a.ndim, len(counts))
    pairs = list(zip(*((1,) * (rank - len(extents)) + extents for extents in (counts, a.shape)), strict=True))
    spread = shapes.reshape(a, tuple(n for _, extent in pairs for n in (1, extent)))
    return shapes.reshape(
        shapes.broadcast_to(spread, tuple(n for pair in pairs for n in pair)), tuple(map(math.prod, pairs))
    )


@stands_for()
def take(a: Tile, indices: Any, axis: int | None = None) -> Tile:
    a, picks = ravel(a) if axis is None else asarray(a), asarray(indices)
    along = checks.axis(axis or 0, a.ndim)
    taken = pieces.take_along_axis(a, shapes.reshape(picks, with_extent((1,) * a.ndim, along, -1)), along)
    return shapes.reshape(taken, with_extent(a.shape, along, *picks.shape))


@stands_for()
def pad(array: Tile, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tile:
    widths, fills = _for_each_end(pad_width, array.ndim), _for_each_end(constant_values, array.ndim)
    for axis, (extent, width, fill) in enumerate(zip(array.shape, widths, fills, strict=True)):
        before, after = checks.integers(width, "`pad_width`")
        if min(before, after) < 0:
            raise TileTypeError(f"`pad_width` cannot be negative, as {width} is")
        if mode == "constant":
            ends = [checks.scalar(value, "Each of `constant_values`") for value in fill]
            first, last = (
                [converted(value, array.dtype, with_extent(array.shape, axis, count))] if count else []
                for count, value in zip((before, after), ends, strict=True)
            )
            array = shapes.cat((*first, array, *last), axis)
        elif before or after:
            array = take(array, _folded(factories.arange(before + extent + after) - before, extent, mode), axis)
    return array


def _for_each_end(given: Any, rank: int) -> list[tuple[Any, ...]]:
    """Broadcasts one value, a pair, or a pair for each axis."""
    rows = given if isinstance(given, tuple) and given and isinstance(given[0], tuple) else (given,)
    pairs = [row if isinstance(row, tuple) else (row,) for row in rows]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise TileTypeError(f"pad() takes one value, a pair, or a pair for each of the {rank} axes, not {given}")
    return [(pair[0], pair[-1]) for pair in pairs] * (rank if len(pairs) == 1 else 1)


def _folded(index: Tile, extent: int, mode: str) -> Tile:
    """Brings indices back inside an axis."""
    if mode == "edge":
        return index.clip(0, extent - 1)
    if mode == "wrap":
        return index % extent
    if mode not in ("reflect", "symmetric"):
        raise TileTypeError(f"In a kernel, pad() has the modes constant, edge, wrap, reflect and symmetric: {mode}")
    period = 2 * extent if mode == "symmetric" else max(2 * extent - 2, 1)
    phase = index % period
    return where(phase < extent, phase, period - (mode == "symmetric") - phase)
