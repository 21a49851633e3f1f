"""Special functions.

They take real numbers, with the dtypes of the mathematical functions, and follow `scipy.special` outside their domains.
At an infinity they follow C or give their limit, where SciPy may give NaN.
"""

from __future__ import annotations

from cutile.ir import Fn
from cutile.ir.expansions import special
from cutile.ir.terms import Term
from cutile.language.context import builder, operation
from cutile.language.elementwise import apply, to_float, widened
from cutile.language.operands import to_value
from cutile.language.tile import Tile, TileLike


@operation
def erf(x: TileLike, /) -> Tile:
    """The error function.

    >>> f"{ct.erf(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [0.276, 0.843]
    """
    return apply(Fn.ERF, x, widen=to_float)


@operation
def erfc(x: TileLike, /) -> Tile:
    """`1 - erf(x)`, accurate for large `x`.

    >>> f"{ct.erfc(ct.astile((0.25, 1.0), dtype=ct.float32)):.3f}"
    [0.724, 0.157]
    """
    return apply(Fn.ERFC, x, widen=to_float)


@operation
def erfinv(x: TileLike, /) -> Tile:
    """The inverse of `erf`.

    >>> f"{ct.erfinv(ct.astile((0.25, 0.9), dtype=ct.float32)):.3f}"
    [0.225, 1.163]
    """
    return apply(Fn.ERFINV, x, widen=to_float)


@operation
def lgamma(x: TileLike, /) -> Tile:
    """The logarithm of the gamma function's magnitude.

    >>> f"{ct.lgamma(ct.astile((0.5, 4.0), dtype=ct.float32)):.3f}"
    [0.572, 1.792]
    """
    return apply(Fn.LGAMMA, x, widen=to_float)


@operation
def digamma(x: TileLike, /) -> Tile:
    """The derivative of `lgamma`.

    >>> f"{ct.digamma(ct.astile((0.5, 4.0), dtype=ct.float32)):.3f}"
    [-1.964, 1.256]
    """
    return widened(lambda wide: Tile(special.digamma(Term(builder(), to_value(wide))).value), Fn.LGAMMA, x)


@operation
def j0(x: TileLike, /) -> Tile:
    """The Bessel function of the first kind and order 0.

    >>> f"{ct.j0(ct.astile((0.0, 1.0), dtype=ct.float32)):.3f}"
    [1.000, 0.765]
    """
    return apply(Fn.J0, x, widen=to_float)


@operation
def j1(x: TileLike, /) -> Tile:
    """The Bessel function of the first kind and order 1.

    >>> f"{ct.j1(ct.astile((0.0, 1.0), dtype=ct.float32)):.3f}"
    [0.000, 0.440]
    """
    return apply(Fn.J1, x, widen=to_float)


@operation
def i0(x: TileLike, /) -> Tile:
    """The modified Bessel function of the first kind and order 0.

    >>> f"{ct.i0(ct.astile((0.0, 1.0), dtype=ct.float32)):.3f}"
    [1.000, 1.266]
    """
    return apply(Fn.I0, x, widen=to_float)


@operation
def i1(x: TileLike, /) -> Tile:
    """The modified Bessel function of the first kind and order 1.

    >>> f"{ct.i1(ct.astile((0.0, 1.0), dtype=ct.float32)):.3f}"
    [0.000, 0.565]
    """
    return apply(Fn.I1, x, widen=to_float)
