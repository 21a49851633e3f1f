"""Linear algebra.

The last two axes hold matrices, and those before them are batch axes, which broadcast. A large matrix is halved until
its blocks are small, and most of the work is then matrix products, which use the tensor cores as `mma` does: for
16-bit floats, tfloat32 and float64. The narrow dtypes are otherwise computed in float32, which tfloat32 also gives.

Absent rows and columns are those of the identity, so a tile may be larger than the matrix that was loaded into it.
They are present in the result; `np.linalg`'s functions and SciPy's leave them absent.
"""

from __future__ import annotations

from cutile.base.dtypes import DType, float32, tfloat32
from cutile.base.errors import TileTypeError
from cutile.ir import Fn
from cutile.language import checks
from cutile.language.absence import filled
from cutile.language.complex_numbers import conj, real
from cutile.language.context import operation
from cutile.language.elementwise import check_domain, to_float
from cutile.language.factories import arange
from cutile.language.logic import where
from cutile.language.mathematics import sqrt
from cutile.language.operands import broadcast_shapes, converted, dtype_of, numeric, promote, shape_of
from cutile.language.products import mma
from cutile.language.shapes import broadcast_to, cat
from cutile.language.tile import Tile, TileLike

_LARGEST_BLOCK = 32  # that is worked on one column at a time


@operation
def cholesky(a: Tile, /, *, upper: bool = False) -> Tile:
    """The lower triangular `l` with `l @ conj(l).mT == a`, or with `upper` its conjugate transpose.

    Only that triangle of `a` is read. A matrix that is not positive definite gives NaNs.

    >>> ct.cholesky(ct.astile(((4, 2), (2, 10)), dtype=ct.float32))
    [[2.000000, 0.000000], [1.000000, 3.000000]]
    """
    square = prepared(a, "cholesky")
    factors, result = _dtypes(a)
    if checks.flag(upper, "upper"):
        return converted(_factor(square.mT, factors).mT, result)
    return converted(_factor(square, factors), result)


@operation
def solve_triangular(a: Tile, b: Tile, /, lower: bool = True, *, unit_diagonal: bool = False) -> Tile:
    """The `x` with `a @ x == b`. Only one triangle of `a` is read, and with `unit_diagonal` not its diagonal.

    `b` holds matrices; if it has rank 1, or one axis fewer than `a` and the same extents, it holds vectors.

    >>> ct.solve_triangular(ct.astile(((2, 0), (1, 4)), dtype=ct.float32), ct.astile((2, 9), dtype=ct.float32))
    [1.000000, 2.000000]
    """
    size, given = check_square(numeric(a), "solve_triangular"), shape_of(numeric(b))
    holds_vectors = len(given) == 1 or given == a.shape[:-1]
    shape = (*given, 1) if holds_vectors else given
    if shape[-2:-1] != (size,):
        raise TileTypeError(f"A matrix of shape {a.shape} needs {size} rows on the right, not the shape {given}")
    factors, result = _dtypes(a, b)
    a, b = _completed(converted(a, _working(factors))), filled(converted(b, _working(factors)).reshape(shape), [-2], 0)
    b = broadcast_to(b, (*broadcast_shapes(a.shape[:-2], shape[:-2]), *shape[-2:]))
    x = _solve(a, b, checks.flag(lower, "lower"), checks.flag(unit_diagonal, "unit_diagonal"), factors)
    return converted(x[..., 0] if holds_vectors else x, result)


def prepared(a: Tile, name: str) -> Tile:
    """Square matrices in the dtype that they are worked on in, completed by the identity."""
    check_square(numeric(a), name)
    return _completed(converted(a, _working(_dtypes(a)[0])))


def check_square(a: TileLike, name: str) -> int:
    if len(shape := shape_of(a)) < 2 or shape[-1] != shape[-2]:
        raise TileTypeError(f"{name}() takes square matrices, of shape (..., N, N), not the shape {shape}")
    return shape[-1]


def _dtypes(*operands: Tile) -> tuple[DType, DType]:
    """That of the factors of products, and that of the result."""
    if tfloat32 in (dtypes := set(map(dtype_of, operands))) and dtypes <= {tfloat32, float32}:
        return tfloat32, float32
    check_domain(Fn.DIV, dtype := to_float(promote(*operands)))
    return dtype, dtype


def _working(dtype: DType) -> DType:
    return float32 if dtype.bitwidth <= 32 else dtype


def _completed(a: Tile) -> Tile:
    index = arange(a.shape[-1])
    return filled(a, (-2, -1), index[:, None] == index)


def _halves(size: int) -> tuple[slice, slice]:
    """The first is a power of two long, which tiles and tensor cores both prefer."""
    middle = 1 << (size - 1).bit_length() - 1
    return slice(0, middle), slice(middle, size)


def _minus_product(total: Tile, a: Tile, b: Tile, factors: DType) -> Tile:
    return mma(converted(-a, factors), converted(b, factors), total)


def _factor(a: Tile, factors: DType) -> Tile:
    if a.shape[-1] <= _LARGEST_BLOCK:
        return _factor_by_columns(a)
    first, second = _halves(a.shape[-1])
    top = _factor(a[..., first, first], factors)
    below = _solve(conj(top), a[..., second, first].mT, True, False, factors).mT
    rest = _factor(_minus_product(a[..., second, second], below, conj(below).mT, factors), factors)
    return cat((cat((top, converted(0, a.dtype, below.mT.shape)), -1), cat((below, rest), -1)), -2)


def _factor_by_columns(a: Tile) -> Tile:
    """Eliminates with each pivot in turn, which leaves the factor's columns, each times the root of its pivot."""
    size = a.shape[-1]
    rows, columns = arange(size)[:, None], arange(size)
    a = where(rows >= columns, a, conj(a).mT)
    for k in range(size - 1):
        row = a[..., k : k + 1, :]
        multipliers = where(columns > k, row * (1 / real(row[..., k : k + 1])), 0)
        a = a - a[..., k : k + 1] * multipliers
    pivots = real(_diagonal(a, -2))
    roots = sqrt(where(pivots > 0, pivots, float("nan")))
    return where(rows > columns, a * (1 / roots), where(rows == columns, roots, 0))


def _diagonal(a: Tile, axis: int) -> Tile:
    """As a row or a column, whichever has extent 1 along `axis`."""
    index = arange(a.shape[-1])
    return where(index[:, None] == index, a, 0).sum(axis, keepdims=True)


def _solve(a: Tile, b: Tile, lower: bool, unit_diagonal: bool, factors: DType) -> Tile:
    if a.shape[-1] <= _LARGEST_BLOCK:
        return _substitute(a, b, lower, unit_diagonal)
    early, late = _halves(a.shape[-1])[:: 1 if lower else -1]
    known = _solve(a[..., early, early], b[..., early, :], lower, unit_diagonal, factors)
    remainder = _minus_product(b[..., late, :], a[..., late, early], known, factors)
    rest = _solve(a[..., late, late], remainder, lower, unit_diagonal, factors)
    return cat((known, rest) if lower else (rest, known), -2)


def _substitute(a: Tile, b: Tile, lower: bool, unit_diagonal: bool) -> Tile:
    """Takes each solved row of `b` out of the others. The rows are divided by the diagonal first, all at once."""
    size = a.shape[-1]
    rows = arange(size)[:, None]
    if not unit_diagonal:
        scales = 1 / _diagonal(a, -1)
        a, b = a * scales, b * scales
    for k in range(size - 1) if lower else range(size - 1, 0, -1):
        b = where(rows > k if lower else rows < k, b - a[..., k : k + 1] * b[..., k : k + 1, :], b)
    return b
