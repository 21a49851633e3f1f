"""Fourier transforms.

They run along one axis of any extent, and fastest where its prime factors are small. float64 gives `complex128`, and
other real dtypes `complex64`. `norm` is `"backward"`, `"ortho"` or `"forward"`, as in NumPy. Absent lanes are
zeros.
"""

from __future__ import annotations

import cmath
import math
from typing import Any

from cutile.base.dtypes import DType, complex_dtype, real_dtype
from cutile.base.errors import TileTypeError
from cutile.ir import Fn
from cutile.language import checks
from cutile.language.absence import filled
from cutile.language.complex_numbers import conj, from_parts, imag, real
from cutile.language.context import operation
from cutile.language.elementwise import apply, check_domain, to_float
from cutile.language.factories import arange
from cutile.language.operands import converted, dtype_of, numeric, shape_of
from cutile.language.products import matmul
from cutile.language.shapes import cat, transpose
from cutile.language.tile import Tile

_LARGEST_RADIX = 16
"""The points that one thread transforms in registers. A larger prime factor takes a matrix product."""

_POWER_OF_LENGTH = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}  # by which the forward transform is divided


@operation
def fft(x: Tile, /, axis: int = -1, *, norm: str = "backward") -> Tile:
    """The discrete Fourier transform: element `k` is the sum of `x[j] * exp(-2j * pi * j * k / n)`.

    >>> ct.fft(ct.arange(4))
    ([6.000000, -2.000000, -2.000000, -2.000000] + [0.000000, 2.000000, 0.000000, -2.000000]j)
    """
    return _scaled_transform(x, axis, _power_for(norm))


@operation
def ifft(x: Tile, /, axis: int = -1, *, norm: str = "backward") -> Tile:
    """The inverse of `fft`.

    >>> ct.ifft(ct.fft(ct.arange(4))).real
    [0.000000, 1.000000, 2.000000, 3.000000]
    """
    return conj(_scaled_transform(conj(x), axis, 1 - _power_for(norm)))


def _power_for(norm: object) -> float:
    if (name := checks.string(norm, "`norm`")) not in _POWER_OF_LENGTH:
        raise TileTypeError(f"`norm` must be 'backward', 'ortho' or 'forward', not {name!r}")
    return _POWER_OF_LENGTH[name]


def _scaled_transform(x: Tile, axis: int, power: float) -> Tile:
    along, dtype = checks.axis(axis, len(shape_of(numeric(x)))), to_float(dtype_of(x))
    check_domain(Fn.DIV, dtype)
    points = converted(filled(x, [along], False), complex_dtype(dtype))
    result = transpose(_transform(transpose(points, along, -1)), along, -1)
    return result * x.shape[along] ** -power if power else result


def _transform(x: Tile) -> Tile:
    """A step of Cooley and Tukey's algorithm along the last axis, which is seen as a matrix of `radix` rows.

    It transforms the columns, multiplies by the twiddle factors, transforms the rows, and transposes.
    """
    *batch, length = x.shape
    if length == 1:
        return x
    if (radix := _radix_for(length)) is None:
        index = arange(length)
        return matmul(x, _roots_of_unity(index[:, None] * index % length, length, x.dtype))
    width = length // radix
    matrix = x.reshape((*batch, radix, width))
    rows = _transform_points([matrix[..., j : j + 1, :] for j in range(radix)])
    if width > 1:
        rows[1:] = (row * factor for row, factor in zip(rows[1:], _twiddles(radix, width, x.dtype), strict=True))
    return _transform(cat(tuple(rows), -2)).mT.reshape(x.shape)


def _radix_for(length: int) -> int | None:
    """Odd factors go first, so that what remains is a power of two. That is split as evenly as may be."""
    if length.bit_count() > 1:
        radices = (*range(3, _LARGEST_RADIX, 2), _LARGEST_RADIX, 8, 4, 2)
        return next((radix for radix in radices if length % radix == 0), None)
    bits = length.bit_length() - 1
    return 1 << math.ceil(bits / math.ceil(bits / math.log2(_LARGEST_RADIX)))


def _roots_of_unity(exponents: Tile, order: int, dtype: DType) -> Tile:
    half_turns = converted(exponents * -2, real_dtype(dtype)) / order
    return from_parts(apply(Fn.COSPI, half_turns), apply(Fn.SINPI, half_turns))


def _twiddles(radix: int, width: int, dtype: DType) -> list[Tile]:
    """Those of each row but the first. A product is far cheaper than a sine, and a few of them lose little."""
    factors: dict[int, Tile] = {}
    for row in range(1, radix):
        if (rest := row & row - 1) == 0:
            factors[row] = _roots_of_unity(arange(width) * row, radix * width, dtype)
        else:
            factors[row] = factors[rest] * factors[row - rest]
    return list(factors.values())


def _transform_points(points: list[Tile]) -> list[Tile]:
    """The transform of a few tiles, element by element, with constant factors."""
    count = len(points)
    if count % 2:
        return [sum((_turned(x, j * k, count) for j, x in enumerate(points[1:], 1)), points[0]) for k in range(count)]
    evens, odds = _transform_points(points[::2]), _transform_points(points[1::2])
    pairs = [(even, _turned(odd, k, count)) for k, (even, odd) in enumerate(zip(evens, odds, strict=True))]
    return [even + odd for even, odd in pairs] + [even - odd for even, odd in pairs]


def _turned(x: Tile, exponent: int, order: int) -> Tile:
    """`x` times a constant root of unity."""
    if exponent % order == 0:
        return x
    root: Any = cmath.exp(-2j * math.pi * (exponent % order) / order)
    return from_parts(imag(x), -real(x)) if 4 * exponent == order else x * root
