"""NumPy's functions of sampled signals."""

from __future__ import annotations

import math
from typing import Any

from cutile.base.dtypes import DType, int64, unsigned_of_width
from cutile.base.errors import TileTypeError
from cutile.ir import with_extent
from cutile.language import checks, factories, reductions, statistics
from cutile.language.absence import absent_with, filled, presence
from cutile.language.complex_numbers import conj
from cutile.language.logic import where
from cutile.language.mathematics import cos
from cutile.language.numpy_calls.arrays import asarray, take
from cutile.language.numpy_calls.table import stands_for
from cutile.language.operands import converted, numeric, promote, promote_dtypes, shape_of
from cutile.language.pieces import flip, take_along_axis
from cutile.language.tile import Axes, Scalar, Tile, TileLike


@stands_for()
def convolve(a: Tile, v: Tile, mode: str = "full") -> Tile:
    """Absent lanes are zeros."""
    if a.ndim != 1 or v.ndim != 1:
        raise TileTypeError(f"Convolution takes two vectors, not the shapes {a.shape} and {v.shape}")
    signal, taps = (filled(x, [0], False) for x in ((a, v) if len(a) >= len(v) else (v, a)))
    count = len(taps)
    margins = {"full": (count - 1, count - 1), "same": (count // 2, (count - 1) // 2), "valid": (0, 0)}
    if checks.string(mode, "`mode`") not in margins:
        raise TileTypeError(f"`mode` must be 'full', 'same' or 'valid', not {mode!r}")
    before, after = margins[mode]
    places = factories.arange(before + len(signal) + after - count + 1)[:, None] - before + factories.arange(count)
    is_inside = (places >= 0) & (places < len(signal))
    return reductions.sum(where(is_inside, take(signal, places) * flip(taps), 0), 1)


@stands_for()
def correlate(a: Tile, v: Tile, mode: str = "valid") -> Tile:
    if a.size < v.size:  # which decides the side that `same` trims more
        return flip(convolve(flip(a), conj(v), mode))
    return convolve(a, flip(conj(v)), mode)


@stands_for()
def gradient(f: Tile, *varargs: Any, axis: Axes = None) -> Tile | tuple[Tile, ...]:
    axes = checks.axes_or_all(axis, f.ndim)
    spacings = (varargs or (1.0,)) * len(axes) if len(varargs) < 2 else varargs
    if len(spacings) != len(axes):
        raise TileTypeError(f"gradient() takes one spacing, or one for each of the {len(axes)} axes")
    slopes = tuple(_slopes(f * 1.0, spacing, along) for spacing, along in zip(spacings, axes, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _slopes(f: Tile, spacing: Any, axis: int) -> Tile:
    """Central differences, and one-sided ones at the first and the last lane that is present."""
    if f.shape[axis] < 2:
        raise TileTypeError(f"gradient() needs two elements along axis {axis} of the shape {f.shape}")
    here = _upright(factories.arange(f.shape[axis]), f, axis)

    def neighbours(places: Tile) -> tuple[Tile, Tile]:
        """A lane stands in for its absent neighbour. A halo or a flip puts absent lanes at the start too."""
        values = take_along_axis(f, places, axis)
        return where(presence(values, [axis]) != 0, places, here), filled(values, [axis], f)

    earlier, before = neighbours((here - 1).clip(0))
    later, after = neighbours((here + 1).clip(None, f.shape[axis] - 1))
    if not isinstance(spacing, tuple) and not shape_of(numeric(spacing, "A spacing")):
        return absent_with((after - before) / (later - earlier) / spacing, f)
    dtype = promote(coordinates := asarray(spacing), f.real)
    x = _upright(_unrounded(coordinates, dtype), f, axis)
    gaps = x - take_along_axis(x, earlier, axis), take_along_axis(x, later, axis) - x
    behind, ahead = (converted(gap, dtype) for gap in gaps)
    weighted = ahead * (f - before) / behind + behind * (after - f) / ahead
    return where((here == earlier) | (here == later), after - before, weighted) / (behind + ahead)


def _is_rounded(coordinates: DType, dtype: DType) -> bool:
    """Whether these are integers, such as times since 1970, that a float dtype may not tell apart."""
    return coordinates.is_integer and coordinates.bitwidth >= dtype.bitwidth


def _unrounded(x: Tile, dtype: DType) -> Tile:
    """Coordinates in a dtype in which they can be subtracted."""
    return converted(x, int64 if _is_rounded(x.dtype, dtype) else dtype)


def _upright(vector: Tile, like: Tile, axis: int) -> Tile:
    if vector.shape != (like.shape[axis],):
        raise TileTypeError(f"Coordinates of shape {vector.shape} do not fit axis {axis} of the shape {like.shape}")
    return vector.reshape(with_extent((1,) * like.ndim, axis, -1))


@stands_for()
def trapezoid(y: Tile, x: Tile | None = None, dx: Scalar = 1.0, axis: int = -1) -> Tile:
    along = checks.axis(axis, y.ndim)
    if x is not None:
        x = _unrounded(x, dtype := promote(x, y.real, 0.0))
        gaps = statistics.diff(_upright(x, y, along), axis=along) if x.ndim == 1 else statistics.diff(x, axis=axis)
        dx = converted(gaps, dtype)
    heights, whole = y * 0.5, (slice(None),) * along
    return reductions.sum((heights[(*whole, slice(1, None))] + heights[(*whole, slice(-1))]) * dx, axis)


@stands_for()
def unwrap(p: Tile, discont: Scalar | None = None, axis: int = -1, *, period: Scalar = 2 * math.pi) -> Tile:
    p, along, half = p * 1.0, checks.axis(axis, p.ndim), period / 2
    jumps = statistics.diff(p, axis=along)
    shortest = (jumps + half) % period - half
    shortest = where((shortest == -half) & (jumps > 0), half, shortest)
    corrections = where(abs(jumps) < (half if discont is None else discont), 0, shortest - jumps)
    return p + statistics.cumulative_sum(corrections, axis=along, include_initial=True)


@stands_for()
def interp(x: Tile, xp: Tile, fp: Tile, left: TileLike | None = None, right: TileLike | None = None) -> Tile:
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise TileTypeError(f"`xp` and `fp` must be vectors of one length, not {xp.shape} and {fp.shape}")
    dtype = promote(*(tile.real * 1.0 for tile in (x, xp, fp)))
    common = promote_dtypes(x.dtype, xp.dtype)
    x, knots = (converted(tile, common if common and _is_rounded(common, dtype) else dtype) for tile in (x, xp))
    values = fp * converted(1, dtype)
    last, passed = reductions.sum(presence(knots, [0])) - 1, statistics.searchsorted(knots, x, side="right")
    (x0, y0), (x1, y1) = ((take(knots, i), take(values, i)) for i in ((passed - k).clip(0, last) for k in (1, 0)))
    slope = (y1 - y0) / _distance(x1, x0, dtype)
    y = slope * _distance(x, x0, dtype) + y0
    from_right = y1 - slope * _distance(x1, x, dtype)
    y = where(y == y, y, where((x == x0) | (y0 == y1), y0, from_right))  # beside a value that is not finite
    y = where(x0 == x1, y0, y)
    y = y if left is None else where(x < x0, left, y)
    return where(x == x, y if right is None else where(x > x1, right, y), x)


def _distance(high: Tile, low: Tile, dtype: DType) -> Tile:
    """Between integers it may overflow a signed dtype, but not the unsigned one."""
    gap = high - low
    return converted(converted(gap, unsigned_of_width(gap.dtype.bitwidth)) if gap.dtype.is_integer else gap, dtype)


@stands_for()
def hanning(M: int) -> Tile:
    return _cosine_window(M, 0.5, 0.5)


@stands_for()
def hamming(M: int) -> Tile:
    return _cosine_window(M, 0.54, 0.46)


@stands_for()
def blackman(M: int) -> Tile:
    return _cosine_window(M, 0.42, 0.5, 0.08)


def _cosine_window(count: int, level: float, *weights: float) -> Tile:
    angles = factories.arange(count, start=1 - count, step=2) * math.pi / max(count - 1, 1)
    first, *others = (weight * cos(k * angles) for k, weight in enumerate(weights, 1))
    return sum(others, level + first)
