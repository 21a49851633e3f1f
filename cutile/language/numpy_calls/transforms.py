"""The functions of `numpy.fft`."""

from __future__ import annotations

import functools
from collections.abc import Callable

from cutile.base.errors import TileTypeError
from cutile.ir import Shape, with_extent
from cutile.language import checks, factories, fourier, pieces, shapes
from cutile.language.complex_numbers import conj
from cutile.language.logic import where
from cutile.language.numpy_calls.arrays import as_floats, take
from cutile.language.numpy_calls.table import TRANSFORMS, stands_for
from cutile.language.operands import converted
from cutile.language.tile import Axes, DTypeLike, Scalar, Tile

Transform = Callable[[Tile, int | None, int, str | None], Tile]

_in_fft = functools.partial(stands_for, table=TRANSFORMS)


def _resized(a: Tile, n: int | None, axis: int) -> Tile:
    """Cut short, or extended with zeros."""
    along = checks.axis(axis, a.ndim)
    missing = 0 if n is None else checks.shape(n)[0] - a.shape[along]
    if missing > 0:
        return shapes.cat((a, converted(0, a.dtype, with_extent(a.shape, along, missing))), along)
    return a[(*(slice(None),) * along, slice(n))]


@_in_fft()
def fft(a: Tile, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tile:
    return fourier.fft(_resized(a, n, axis), axis, norm=norm or "backward")


@_in_fft()
def ifft(a: Tile, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tile:
    return fourier.ifft(_resized(a, n, axis), axis, norm=norm or "backward")


@_in_fft()
def rfft(a: Tile, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tile:
    if a.dtype.is_complex:
        raise TileTypeError(f"rfft() takes a real tile, not one of {a.dtype}; use fft()")
    whole = fft(a, n, axis, norm)
    return _resized(whole, whole.shape[axis] // 2 + 1, axis)


@_in_fft()
def irfft(a: Tile, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tile:
    along = checks.axis(axis, a.ndim)
    (count,) = checks.shape(2 * (a.shape[along] - 1) if n is None else n)
    half, k = _resized(a, count // 2 + 1, along), factories.arange(count)
    mirrored = take(half, where(k > count // 2, count - k, k), along)
    is_negative = shapes.reshape(k > count // 2, with_extent((1,) * a.ndim, along, count))
    return ifft(where(is_negative, conj(mirrored), mirrored), None, along, norm).real


def _enter_for_axes(name: str, last: Transform, others: Transform, default: Axes) -> None:
    """`last` is for the last axis. It runs first, unless its result is real."""

    def along_each(a: Tile, s: Shape | None = None, axes: Axes = default, norm: str | None = None) -> Tile:
        extents = None if s is None else checks.shape(s)
        chosen = checks.axes_or_all(tuple(range(-len(extents), 0)) if extents and axes is None else axes, a.ndim)
        if extents and len(extents) != len(chosen):
            raise TileTypeError(f"`s` must have an extent for each of the axes {chosen}, not {extents}")
        steps = list(zip(chosen, extents or (None,) * len(chosen), strict=True))
        for axis, n in steps if last is irfft else steps[::-1]:
            a = (last if axis == chosen[-1] else others)(a, n, axis, norm)
        return a

    along_each.__name__ = name
    _in_fft()(along_each)


for _last, _others in ((fft, fft), (ifft, ifft), (rfft, fft), (irfft, ifft)):
    _enter_for_axes(f"{_last.__name__}2", _last, _others, (-2, -1))
    _enter_for_axes(f"{_last.__name__}n", _last, _others, None)


@_in_fft()
def fftshift(x: Tile, axes: Axes = None) -> Tile:
    return functools.reduce(
        lambda a, axis: pieces.roll(a, x.shape[axis] // 2, axis), checks.axes_or_all(axes, x.ndim), x
    )


@_in_fft()
def ifftshift(x: Tile, axes: Axes = None) -> Tile:
    return functools.reduce(
        lambda a, axis: pieces.roll(a, -(x.shape[axis] // 2), axis), checks.axes_or_all(axes, x.ndim), x
    )


@_in_fft()
def fftfreq(n: int, d: Scalar = 1.0, *, dtype: DTypeLike = None) -> Tile:
    k = factories.arange(n)
    return as_floats(where(2 * k < n, k, k - n), dtype) / (n * d)


@_in_fft()
def rfftfreq(n: int, d: Scalar = 1.0, *, dtype: DTypeLike = None) -> Tile:
    return as_floats(factories.arange(n // 2 + 1), dtype) / (n * d)
