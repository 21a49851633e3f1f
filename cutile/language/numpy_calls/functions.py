"""NumPy's elementwise functions."""

from __future__ import annotations

import builtins
import functools
import math
from typing import Any, cast

from cutile.base.dtypes import bool_, float32, float64, int32, int64, uint8, uint64
from cutile.base.errors import TileTypeError
from cutile.base.floats import FORMATS
from cutile.ir import Fn
from cutile.language import arithmetic, checks, complex_numbers, logic, mathematics, rounding, special
from cutile.language.absence import absent_at_end, absent_with, filled
from cutile.language.casts import astype
from cutile.language.derivatives import sloping_as
from cutile.language.elementwise import apply, to_float
from cutile.language.logic import where
from cutile.language.numpy_calls.arrays import asarray, unstack
from cutile.language.numpy_calls.table import NUMPY, enter, operations_of, stands_for
from cutile.language.operands import converted, dtype_of, numeric, promote
from cutile.language.tile import Tile, TileLike

# Where NumPy has a function of our name, it means the same, unless it is entered again below.
enter(NUMPY, **operations_of(arithmetic, complex_numbers, logic, mathematics, rounding), i0=special.i0)
enter(NUMPY, fmin=arithmetic.minimum, fmax=arithmetic.maximum)
enter(NUMPY, **{f"arc{name}": NUMPY[f"a{name}"] for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")})
enter(NUMPY, absolute=arithmetic.abs, conjugate=complex_numbers.conj, power=arithmetic.pow, fix=rounding.trunc)
enter(NUMPY, true_divide=arithmetic.truediv, invert=logic.bitwise_not)
enter(NUMPY, left_shift=logic.bitwise_lshift, right_shift=logic.bitwise_rshift)


def _is_exact(x: TileLike) -> bool:
    return dtype_of(numeric(x)).is_integer or dtype_of(x) is bool_


@stands_for()
def minimum(x1: TileLike, x2: TileLike, /) -> Tile:
    return arithmetic.minimum(x1, x2, propagate_nan=True)


@stands_for()
def maximum(x1: TileLike, x2: TileLike, /) -> Tile:
    return arithmetic.maximum(x1, x2, propagate_nan=True)


@stands_for()
def clip(a: TileLike, a_min: TileLike | None = None, a_max: TileLike | None = None, **bounds: TileLike | None) -> Tile:
    return arithmetic.clip(a, **{"min": a_min, "max": a_max} | bounds)


@stands_for()
def floor(x: TileLike, /) -> TileLike:
    return x if _is_exact(x) else rounding.floor(x)


@stands_for()
def ceil(x: TileLike, /) -> TileLike:
    return x if _is_exact(x) else rounding.ceil(x)


@stands_for()
def fabs(x: TileLike, /) -> Tile:
    return apply(Fn.ABS, x, widen=to_float)


@stands_for()
def rint(x: TileLike, /) -> Tile:
    return apply(Fn.ROUND, x, widen=to_float)


@stands_for("around")
def round(a: TileLike, decimals: int = 0) -> TileLike:
    if (places := checks.integer(decimals, "`decimals`")) == 0 or (places > 0 and _is_exact(a)):
        return rounding.round(a)
    if isinstance(a, int):
        return builtins.round(a, places)
    if isinstance(a, Tile) and a.dtype.is_integer:
        return _nearest_multiple(a, 10**-places)
    scale = 10.0 ** abs(places)
    rounded = rounding.round(a * scale) / scale if places > 0 else rounding.round(a / scale) * scale
    return converted(rounded, a.dtype) if isinstance(a, Tile) else rounded


def _nearest_multiple(a: Tile, unit: int) -> Tile:
    """Ties go to the even multiple. A float could not hold every integer."""
    wide = a if a.dtype is uint64 else astype(a, int64)
    count, excess = arithmetic.divmod(wide, unit)
    return astype(where(excess + (count & 1) > unit // 2, count + 1, count) * unit, a.dtype)


@stands_for()
def isnan(x: TileLike, /) -> Tile:
    return logic.not_equal(x, x)


@stands_for("arctan2")
def atan2(x1: TileLike, x2: TileLike, /) -> Tile:
    return apply(Fn.ATAN2, x1, x2, widen=to_float)


@stands_for()
def fmod(x1: TileLike, x2: TileLike, /) -> Tile:
    if _is_exact(x1) and _is_exact(x2):
        rest = arithmetic.mod(x1, x2)
        return where(logic.not_equal(rest, 0) & logic.logical_xor(x1 < 0, x2 < 0), rest - x2, rest)
    a, b = x1 * 1.0, arithmetic.abs(x2 * 1.0)
    rest = rounding.copysign(arithmetic.mod(arithmetic.abs(a), b), a)
    return sloping_as(rest, where(a == 0, a, rest)) if isinstance(rest, Tile) else rest


@stands_for()
def floor_divide(x1: TileLike, x2: TileLike, /) -> Tile:
    """The floor of the exact quotient, which goes with `remainder`. `//` takes that of the rounded one."""
    if _is_exact(x1) and _is_exact(x2):
        return arithmetic.floordiv(x1, x2)

    def formula(a: Tile, b: Tile) -> Tile:
        rest = fmod(a, b)
        whole = rounding.round((a - rest) / b) - ((rest != 0) & ((rest < 0) != (b < 0)))
        return where(b == 0, a / b, rounding.copysign(whole, a / b))

    dtype = promote(x1, x2)
    working = dtype if dtype.bitwidth > 16 else float32
    return converted(formula(*(converted(converted(x, dtype), working) for x in (x1, x2))), dtype)


@stands_for()
def divmod(x1: TileLike, x2: TileLike, /) -> tuple[Tile, Tile]:
    return floor_divide(x1, x2), arithmetic.mod(x1, x2)


@stands_for()
def heaviside(x1: TileLike, x2: TileLike, /) -> Tile:
    return absent_with(where(logic.equal(x1, 0), x2, maximum(rounding.sign(x1), 0.0)), x2)


@stands_for()
def sinc(x: TileLike) -> Tile:
    """Near zero the quotient's derivatives would cancel, so they are those of its series."""
    turn = math.pi * x
    sine = mathematics.sin(turn) if dtype_of(x).is_complex else apply(Fn.SINPI, x, widen=to_float)
    if not isinstance(x, Tile):
        return sine / turn if x else cast(Tile, 1.0)
    series = polyval(tuple(1 / math.factorial(k) for k in range(15, 0, -2)), -turn * turn)
    quotient = sine / turn
    return sloping_as(where(x == 0, 1, quotient), where(arithmetic.abs(turn) < 0.5, series, quotient))


@stands_for("radians")
def deg2rad(x: TileLike, /) -> Tile:
    return arithmetic.mul(x, math.pi / 180)


@stands_for("degrees")
def rad2deg(x: TileLike, /) -> Tile:
    return arithmetic.mul(x, 180 / math.pi)


@stands_for()
def angle(z: TileLike, deg: bool = False) -> Tile:
    radians = complex_numbers.angle(z)
    return rad2deg(radians) if checks.flag(deg, "deg") else radians


@stands_for()
def bitwise_count(x: TileLike, /) -> Tile:
    return astype(logic.popcount(arithmetic.abs(x)), uint8)


@stands_for()
def nan_to_num(x: Tile, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tile:
    if _is_exact(x):
        return x
    if dtype_of(x).is_complex:
        parts = (nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (x.real, x.imag))
        return complex_numbers.complex(*parts)
    largest = FORMATS[dtype_of(x)].largest
    x, is_nan = where(x == math.inf, largest if posinf is None else posinf, x), isnan(x)
    return where(is_nan, nan, where(x == -math.inf, -largest if neginf is None else neginf, x))


@stands_for()
def isclose(a: TileLike, b: TileLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tile:
    if _is_exact(a) and _is_exact(b):  # their difference could wrap
        a, b = astype(a, float64), astype(b, float64)
    is_near = (arithmetic.abs(a - b) <= atol + rtol * arithmetic.abs(b)) & rounding.isfinite(b) | logic.equal(a, b)
    if checks.flag(equal_nan, "equal_nan"):
        is_near |= isnan(a) & isnan(b)
    return absent_with(is_near, a, b, rtol, atol)


@stands_for()
def polyval(p: Any, x: TileLike) -> TileLike:
    if not (isinstance(p, tuple) and p):
        return _polyval_of_tile(asarray(p), x)
    if _is_exact(x) and dtype_of(x).bitwidth < 32:  # in NumPy the list becomes a wide array
        x = astype(x, int32)
    return functools.reduce(lambda total, coefficient: total * x + numeric(coefficient), p[1:], x * 0 + numeric(p[0]))


def _polyval_of_tile(p: Tile, x: TileLike) -> Tile:
    """The last coefficient that is present is the constant term."""
    if isinstance(x, int) and _is_exact(p) and p.dtype.bitwidth < 32:  # in NumPy the number becomes a wide array
        p = astype(p, int32)
    first, *others = unstack(filled(p, [0], False))
    spare, total = absent_at_end(p, 0), x * 0 + first
    for power, coefficient in zip(reversed(range(len(others))), others, strict=True):
        total = where(power >= spare, total * x + coefficient, total)
    return total


@stands_for()
def select(condlist: Any, choicelist: Any, default: TileLike = 0) -> TileLike:
    if not (isinstance(condlist, tuple) and isinstance(choicelist, tuple) and len(condlist) == len(choicelist)):
        raise TileTypeError("select() takes two lists of one length")
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = where(condition, choice, default)
    return default
