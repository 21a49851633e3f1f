"""The solvers of `numpy.linalg` and `scipy.linalg`.

As in `linear_algebra`, the identity completes a matrix that has absent rows. Here they are absent in the result too.
"""

from __future__ import annotations

import functools
from typing import Any

from cutile.base.errors import TileTypeError
from cutile.language import checks, linear_algebra, reductions
from cutile.language.absence import absent_with, filled
from cutile.language.complex_numbers import conj
from cutile.language.factories import arange
from cutile.language.logic import where
from cutile.language.mathematics import log
from cutile.language.numpy_calls.arrays import diagonal, eye
from cutile.language.numpy_calls.table import LINEAR_ALGEBRA, SCIPY_LINEAR_ALGEBRA, enter, stands_for
from cutile.language.operands import broadcast_shapes, converted, promote
from cutile.language.pieces import take_along_axis
from cutile.language.rounding import sign
from cutile.language.shapes import broadcast_to, cat
from cutile.language.tile import Tile


def _with_absent_rows(x: Tile, a: Tile, b: Tile) -> Tile:
    """The solution of `a @ x == b`, absent in the rows that either of them lacks."""
    return absent_with(x, b, a[..., 0] if b.ndim == 1 else a[..., :1])


@functools.wraps(linear_algebra.cholesky)
def _factor(a: Tile, /, *, upper: bool = False) -> Tile:
    return absent_with(linear_algebra.cholesky(a, upper=upper), a)


enter(LINEAR_ALGEBRA, cholesky=_factor)


@stands_for(table=LINEAR_ALGEBRA)
def solve(a: Tile, b: Tile) -> Tile:
    """A singular matrix gives infinities or NaNs."""
    dtype, columns = promote(a, b, 0.0), b[:, None] if b.ndim == 1 else b
    square = linear_algebra.prepared(converted(a, dtype), "solve")
    if columns.shape[-2:-1] != (size := a.shape[-1],):
        raise TileTypeError(f"A matrix of shape {a.shape} needs {size} rows on the right, not the shape {b.shape}")
    batch = broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    sides = square, filled(converted(columns, square.dtype), [-2], 0)
    reduced, _ = _eliminated(cat(tuple(broadcast_to(side, (*batch, *side.shape[-2:])) for side in sides), -1))
    x = linear_algebra.solve_triangular(reduced[..., :size], reduced[..., size:], lower=False)
    return _with_absent_rows(converted(x[..., 0] if b.ndim == 1 else x, dtype), a, b)


@stands_for(table=LINEAR_ALGEBRA)
def inv(a: Tile) -> Tile:
    return absent_with(solve(a, eye(linear_algebra.check_square(a, "inv")) != 0), a)


@stands_for(table=LINEAR_ALGEBRA)
def det(a: Tile) -> Tile:
    pivots, parity = _pivots(a, "det")
    return converted(reductions.prod(pivots, -1) * parity, promote(a, 0.0))


@stands_for(table=LINEAR_ALGEBRA)
def slogdet(a: Tile) -> tuple[Tile, Tile]:
    pivots, parity = _pivots(a, "slogdet")
    direction, size = reductions.prod(sign(pivots), -1) * parity, reductions.sum(log(abs(pivots)), -1)
    return converted(direction, promote(a, 0.0)), converted(size, promote(a.real, 0.0))


def _pivots(a: Tile, name: str) -> tuple[Tile, Tile]:
    upper, swaps = _eliminated(linear_algebra.prepared(a, name))
    return diagonal(upper, 0, -2, -1), 1 - 2 * (swaps & 1)


def _eliminated(m: Tile) -> tuple[Tile, Tile]:
    """Gauss's method with partial pivoting. It gives the upper triangle, and how many rows were swapped."""
    rows, swaps = arange(m.shape[-2])[:, None], arange(1)
    for k in range(m.shape[-2] - 1):
        best = reductions.argmax(where(rows >= k, abs(m[..., k : k + 1]), -1), -2, keepdims=True, propagate_nan=True)
        row, swaps = take_along_axis(m, best, -2), swaps + (best != k)[..., 0]
        m, pivot = where(rows == best, m[..., k : k + 1, :], m), row[..., k : k + 1]
        multipliers = where(pivot == 0, 0, m[..., k : k + 1] / pivot)
        m = where(rows > k, m - multipliers * row, where(rows == k, row, m))
    return m, swaps[..., 0]


# SciPy's, which take the upper triangle by default


enter(SCIPY_LINEAR_ALGEBRA, solve=solve, inv=inv, det=det)


@stands_for(table=SCIPY_LINEAR_ALGEBRA)
def cholesky(a: Tile, lower: bool = False, *, check_finite: bool = True) -> Tile:
    return _factor(a, upper=not checks.flag(lower, "lower"))


@stands_for(table=SCIPY_LINEAR_ALGEBRA)
def solve_triangular(
    a: Tile, b: Tile, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False, *, check_finite: bool = True
) -> Tile:
    if not isinstance(trans, int | str) or trans not in (0, 1, 2, "N", "T", "C"):
        raise TileTypeError(f"`trans` must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    if trans not in (0, "N"):
        a, lower = (conj(a) if trans in (2, "C") else a).mT, not checks.flag(lower, "lower")
    matrices = b[(None,) * (a.ndim - b.ndim)] if 1 < b.ndim < a.ndim else b  # and never a batch of vectors
    return _with_absent_rows(linear_algebra.solve_triangular(a, matrices, lower, unit_diagonal=unit_diagonal), a, b)


@stands_for(table=SCIPY_LINEAR_ALGEBRA)
def cho_factor(a: Tile, lower: bool = False, *, check_finite: bool = True) -> tuple[Tile, bool]:
    return cholesky(a, lower), lower


@stands_for(table=SCIPY_LINEAR_ALGEBRA)
def cho_solve(c_and_lower: Any, b: Tile, *, check_finite: bool = True) -> Tile:
    if not (isinstance(c_and_lower, tuple) and len(c_and_lower) == 2 and isinstance(c_and_lower[0], Tile)):
        raise TileTypeError("cho_solve() takes a pair of a factor and whether it is the lower one")
    factor, lower = c_and_lower
    first, second = "NC" if checks.flag(lower, "lower") else "CN"
    halfway = solve_triangular(factor, b[:, None] if b.ndim == 1 else b, first, lower)
    x = solve_triangular(factor, halfway, second, lower)
    return x[..., 0] if b.ndim == 1 else x
