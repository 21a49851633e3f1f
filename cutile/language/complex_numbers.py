"""Complex numbers.

`complex64` and `complex128` work in arrays, tiles, scalars and literals such as `1j`. They take arithmetic, `==` and
`!=`, the mathematical functions, sums, scans, matrix products and `atomic_add`, which adds each part atomically. They
have no order. With a complex operand, float64 promotes to `complex128` and any other dtype to `complex64`.

A real or an imaginary constant factor scales the parts, as in C: `(inf + 1j) * 2` has no NaN, where NumPy's has.
"""

from __future__ import annotations

import builtins
from typing import cast

from cutile.base.dtypes import complex_dtype, real_dtype
from cutile.ir import Fn
from cutile.language.absence import absent_with
from cutile.language.context import builder, static_operation
from cutile.language.elementwise import apply, check_domain, to_float
from cutile.language.lowering.front_ops import ComplexPart, MakeComplex
from cutile.language.operands import (
    broadcast_shapes,
    constant_of,
    converted,
    dtype_of,
    numeric,
    promote,
    shape_of,
    to_value,
)
from cutile.language.tile import Tile, TileLike, strict_constant


@static_operation
def complex(real: TileLike = 0.0, imag: TileLike = 0.0) -> Tile:
    """The complex tile with these real parts. The builtin `complex` is the same.

    >>> ct.complex(ct.arange(2), 0.5)
    ([0.000000, 1.000000] + [0.500000, 0.500000]j)
    """
    parts = numeric(real, "The real part"), numeric(imag, "The imaginary part")
    check_domain(Fn.HYPOT, part_dtype := to_float(promote(*parts)))
    if not any(isinstance(part, Tile) for part in parts):
        return cast(Tile, builtins.complex(*parts))
    dtype, shape = complex_dtype(part_dtype), broadcast_shapes(*map(shape_of, parts))
    x, y = (converted(part, real_dtype(dtype), shape) for part in parts)
    return from_parts(absent_with(x, y), absent_with(y, x))


def from_parts(real: Tile, imag: Tile) -> Tile:
    """They have one type, and are absent in the same lanes."""
    return Tile(builder().value(MakeComplex(to_value(real), to_value(imag)), complex_dtype(real.dtype), real.shape))


@static_operation
def real(x: TileLike, /) -> Tile:
    """The real part, which `x.real` gives too.

    >>> ct.real(ct.arange(2) + 2j)
    [0.000000, 1.000000]
    """
    return _part(numeric(x), is_imaginary=False)


@static_operation
def imag(x: TileLike, /) -> Tile:
    """The imaginary part, which `x.imag` gives too. That of a real tile is zeros.

    >>> ct.imag(ct.arange(2) + 2j)
    [2.000000, 2.000000]
    """
    return _part(numeric(x), is_imaginary=True)


def _part(x: TileLike, is_imaginary: bool) -> Tile:
    if not isinstance(x, Tile):
        return cast(Tile, x.imag if is_imaginary else x.real)
    if not x.dtype.is_complex:
        return absent_with(converted(0, x.dtype, x.shape), x) if is_imaginary else x
    if (known := constant_of(x)) is not None:
        return strict_constant(known.imag if is_imaginary else known.real, real_dtype(x.dtype))
    return Tile(builder().value(ComplexPart(to_value(x), is_imaginary), real_dtype(x.dtype), x.shape))


@static_operation
def conj(x: TileLike, /) -> Tile:
    """The complex conjugate. A real tile is its own.

    >>> ct.conj(ct.arange(1) + 2j)
    ([0.000000] + [-2.000000]j)
    """
    x = numeric(x)
    if not isinstance(x, Tile):
        return cast(Tile, x.conjugate() if dtype_of(x).is_complex else x)
    return from_parts(real(x), -imag(x)) if x.dtype.is_complex else x


def squared_size(x: Tile) -> Tile:
    """`abs(x) ** 2`, with no root to take and no corner at zero."""
    return real(x) ** 2 + imag(x) ** 2 if x.dtype.is_complex else x**2


@static_operation
def angle(x: TileLike, /) -> Tile:
    """The argument, from -pi to pi.

    >>> f"{ct.angle(ct.arange(2) + 1j):.3f}"
    [1.571, 0.785]
    """
    return apply(Fn.ATAN2, imag(x), real(x), widen=to_float)
