"""Arithmetic.

Operands are promoted to one dtype and broadcast as in NumPy. Integers wrap at run time. Operations on constants are
evaluated at compile time, where overflow and division by zero are errors.

`rounding_mode` takes `RN` (the default), `RZ`, `RM` or `RP`, for floats. `flush_to_zero` replaces float32 subnormals by
zeros. A float product that only one `+` or `-` uses is fused with it, and rounded once.

The array API standard's names work too: `subtract`, `multiply`, `divide`, `floor_divide` and `remainder`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, cast, overload

from cutile.base.dtypes import Category, DType, bool_, int32, integer_range, wrap_integer
from cutile.base.errors import TileTypeError, TileValueError
from cutile.ir import Fn
from cutile.ir.terms import Term, where
from cutile.language import checks
from cutile.language.absence import absent_with
from cutile.language.complex_numbers import imag, real
from cutile.language.context import builder, host_operation, in_kernel, static_operation
from cutile.language.elementwise import Function, apply, apply_in, check_domain, fold_constants, to_float
from cutile.language.operands import (
    broadcast_shapes,
    check_range,
    constant_of,
    converted,
    describe,
    dtype_of,
    numeric,
    promote,
    shape_of,
    to_value,
)
from cutile.language.tile import Rounding, Tile, TileLike, strict_constant


@static_operation
def add(x: TileLike, y: TileLike, /, *, rounding_mode: Rounding = None, flush_to_zero: bool = False) -> Tile:
    """`x + y`.

    >>> ct.add(ct.arange(4), 10)
    [10, 11, 12, 13]
    """
    return apply(Function(Fn.ADD, rounding_mode, flush_to_zero), x, y)


@static_operation
def sub(x: TileLike, y: TileLike, /, *, rounding_mode: Rounding = None, flush_to_zero: bool = False) -> Tile:
    """`x - y`.

    >>> ct.sub(1, ct.arange(4))
    [1, 0, -1, -2]
    """
    return apply(Function(Fn.SUB, rounding_mode, flush_to_zero), x, y)


@static_operation
def mul(x: TileLike, y: TileLike, /, *, rounding_mode: Rounding = None, flush_to_zero: bool = False) -> Tile:
    """`x * y`.

    >>> ct.mul(ct.arange(2), 1.5)
    [0.000000, 1.500000]
    """
    return apply(Function(Fn.MUL, rounding_mode, flush_to_zero), x, y)


@static_operation
def truediv(x: TileLike, y: TileLike, /, *, rounding_mode: Rounding = None, flush_to_zero: bool = False) -> Tile:
    """`x / y`. Integers and bools give float32. For float32, `rounding_mode` may also be `FULL` or `APPROX`.

    >>> ct.truediv(ct.arange(2), 4)
    [0.000000, 0.250000]
    """
    return apply(Function(Fn.DIV, rounding_mode, flush_to_zero), x, y, widen=to_float)


@static_operation
def floordiv(x: TileLike, y: TileLike, /) -> Tile:
    """`x // y`, rounded towards negative infinity. For floats it is the floor of the rounded quotient.

    >>> ct.floordiv(ct.astile((7, -7), dtype=ct.int32), 2)
    [3, -4]
    """
    return _rounded_quotient(Fn.FLOORDIV, Fn.FLOOR, x, y)


@overload
def cdiv(x: int, y: int, /) -> int: ...
@overload
def cdiv(x: TileLike, y: TileLike, /) -> Any: ...
@host_operation
def cdiv(x: Any, y: Any, /) -> Any:
    """`x / y` rounded towards positive infinity, with no intermediate overflow. It also works on the host.

    >>> ct.cdiv(ct.astile((7, -7), dtype=ct.int32), 2)
    [4, -3]
    """
    return _rounded_quotient(Fn.CEILDIV, Fn.CEIL, x, y) if in_kernel() else -(-x // y)


def _rounded_quotient(division: Fn, rounding: Fn, x: TileLike, y: TileLike) -> Tile:
    x, y = numeric(x), numeric(y)
    if (isinstance(x, Tile) or isinstance(y, Tile)) and promote(x, y).is_float:
        return apply(rounding, apply(Fn.DIV, x, y))
    return apply(division, x, y)


@static_operation
def mod(x: TileLike, y: TileLike, /) -> Tile:
    """`x % y`, which takes the sign of `y`.

    >>> ct.mod(ct.astile((7, -7), dtype=ct.int32), 4)
    [3, 1]
    """
    return apply(Fn.MOD, x, y)


@static_operation
def divmod(x: TileLike, y: TileLike, /) -> tuple[Tile, Tile]:
    """`(x // y, x % y)`, for integers.

    >>> ct.divmod(ct.arange(4), 3)
    ([0, 0, 0, 1], [0, 1, 2, 0])
    """
    return apply(Fn.FLOORDIV, x, y), apply(Fn.MOD, x, y)


@static_operation
def pow(x: TileLike, y: TileLike, /) -> Tile:
    """`x ** y`. Exponents that fit int32 use integer powering. Integers wrap, and a negative power of one truncates.

    >>> ct.pow(2.0, ct.arange(2, start=3))
    [8.000000, 16.000000]
    >>> ct.arange(4) ** 3
    [0, 1, 8, 27]
    """
    x, y = numeric(x), numeric(y)
    if not isinstance(x, Tile) and not isinstance(y, Tile):
        return apply(Fn.POW, x, y)
    dtype, exponent = promote(x, y), constant_of(y)
    check_domain(Fn.MUL, dtype)
    if (folded := fold_constants(Fn.POW, dtype, x, y)) is not None:
        return folded
    if exponent == 2:
        return apply_in(dtype, Function(Fn.MUL), x, x)
    shape = broadcast_shapes(shape_of(x), shape_of(y))
    if dtype.is_integer or (dtype.is_complex and isinstance(exponent, int)):
        check_range(x, dtype)
        base = Tile(to_value(x, dtype, shape))
        return _power_by_squaring(base, exponent) if isinstance(exponent, int) else _integer_power(base, cast(Tile, y))
    if dtype.is_complex or not _fits_int32(dtype_of(y)):
        return apply(Fn.POW, x, y)
    return Tile(builder().apply(Fn.POWI, to_value(x, dtype, shape), to_value(y, int32, shape)))


def _power_by_squaring(base: Tile, exponent: int) -> Tile:
    if exponent < 0 and base.dtype.is_integer:
        raise TileValueError(f"Integers cannot be raised to the negative power {exponent}; make the base a float")
    if exponent == 0:
        return absent_with(converted(1, base.dtype, base.shape), base)
    if exponent < 0:
        return 1 / _power_by_squaring(base, -exponent)
    power = base
    for bit in f"{exponent:b}"[1:]:
        power = power * power * base if bit == "1" else power * power
    return power


def _integer_power(base: Tile, exponent: Tile) -> Tile:
    build, dtype = builder(), base.dtype
    square, bits = Term(build, to_value(base)), Term(build, to_value(exponent, dtype, base.shape))
    power, is_fraction = square.like(1), (bits < 0) & square.differs_from(1) & square.differs_from(-1)
    for level in range(exponent.dtype.bitwidth - exponent.dtype.is_signed):
        power, square = where((bits >> level & 1).equals(1), power * square, power), square * square
    return absent_with(Tile(where(is_fraction, 0, power).value), base)


def _fits_int32(dtype: DType) -> bool:
    return (dtype.is_integer or dtype is bool_) and integer_range(dtype).stop <= integer_range(int32).stop


@static_operation
def minimum(x: TileLike, y: TileLike, /, *, flush_to_zero: bool = False, propagate_nan: bool = False) -> Tile:
    """The lesser operand, as `min(x, y)` gives. A NaN is ignored unless `propagate_nan`; -0 is below +0.

    >>> ct.minimum(ct.arange(4), 2)
    [0, 1, 2, 2]
    """
    fn = Fn.MIN_NAN if checks.flag(propagate_nan, "propagate_nan") else Fn.MIN
    return apply(Function(fn, flush_to_zero=flush_to_zero), x, y)


@static_operation
def maximum(x: TileLike, y: TileLike, /, *, flush_to_zero: bool = False, propagate_nan: bool = False) -> Tile:
    """The greater operand, as `max(x, y)` gives. A NaN is ignored unless `propagate_nan`; -0 is below +0.

    >>> ct.maximum(ct.arange(4), 2)
    [2, 2, 2, 3]
    """
    fn = Fn.MAX_NAN if checks.flag(propagate_nan, "propagate_nan") else Fn.MAX
    return apply(Function(fn, flush_to_zero=flush_to_zero), x, y)


@static_operation
def clip(x: TileLike, /, min: TileLike | None = None, max: TileLike | None = None) -> Tile:
    """`x` limited to the range from `min` to `max`, either of which may be None. A NaN stays, as in NumPy.

    >>> ct.clip(ct.arange(4), 1, 2)
    [1, 1, 2, 2]
    """
    raised = numeric(x) if min is None else apply(Fn.MAX_NAN, x, min)
    return cast(Tile, raised) if max is None else apply(Fn.MIN_NAN, raised, max)


@static_operation
def negative(x: TileLike, /) -> Tile:
    """`-x`. Bools become int32.

    >>> ct.negative(ct.arange(4))
    [0, -1, -2, -3]
    """
    return apply(Fn.NEG, x, widen=lambda dtype: int32 if dtype is bool_ else dtype)


@static_operation
def positive(x: TileLike, /) -> Tile:
    """`+x`, which only turns bools into integers.

    >>> ct.positive(ct.arange(2) > 0)
    [0, 1]
    """
    x = numeric(x)
    if dtype_of(x) is bool_:
        return apply(Fn.ADD, x, 0)
    check_domain(Fn.ADD, dtype_of(x))
    return cast(Tile, x)


@static_operation
def abs(x: TileLike, /) -> Tile:
    """The magnitude of `x`, in the same dtype or that of its parts. That of the lowest signed integer is itself.

    >>> ct.abs(ct.arange(4, start=-2))
    [2, 1, 0, 1]
    """
    x = numeric(x)
    if isinstance(x, Tile) and x.dtype.is_complex:
        return apply(Fn.HYPOT, real(x), imag(x))
    return x if isinstance(x, Tile) and x.dtype.category in (Category.BOOL, Category.UNSIGNED) else apply(Fn.ABS, x)


@static_operation
def square(x: TileLike, /) -> Tile:
    """`x * x`.

    >>> ct.square(ct.arange(4))
    [0, 1, 4, 9]
    """
    return mul(x, x)


@static_operation
def reciprocal(x: TileLike, /) -> Tile:
    """`1 / x`.

    >>> ct.reciprocal(ct.arange(2, start=1))
    [1.000000, 0.500000]
    """
    return truediv(1, x)


@static_operation
def fma(x: TileLike, y: TileLike, z: TileLike, /) -> Tile:
    """`x * y + z` for floats, rounded once whatever else uses the product.

    >>> ct.fma(ct.arange(2), 0.5, 1)
    [1.000000, 1.500000]
    """
    operands = tuple(map(numeric, (x, y, z)))
    return apply_in(to_float(promote(*operands)), Function(Fn.FMA), *operands)


@static_operation
def mulhi(x: TileLike, y: TileLike, /) -> Tile:
    """The high half of the full product of two integers, which are promoted.

    >>> ct.mulhi(ct.arange(4, dtype=ct.uint8), 200)
    [0, 0, 1, 2]
    """
    return apply(Fn.MULHI, x, y)


@host_operation
def wrapping_add(x: TileLike, y: TileLike, /) -> Tile:
    """`x + y` modulo 2**bits, for constants too. The operands share one integer dtype, which a plain number takes.

    >>> ct.wrapping_add(ct.int8(127), 1)
    -128
    """
    return _wrapping(Fn.ADD, operator.add, x, y)


@host_operation
def wrapping_sub(x: TileLike, y: TileLike, /) -> Tile:
    """`x - y` modulo 2**bits; see `wrapping_add`.

    >>> ct.wrapping_sub(ct.uint8(0), 1)
    255
    """
    return _wrapping(Fn.SUB, operator.sub, x, y)


@host_operation
def wrapping_mul(x: TileLike, y: TileLike, /) -> Tile:
    """`x * y` modulo 2**bits; see `wrapping_add`.

    >>> ct.wrapping_mul(ct.arange(2), 0xFFFFFFFF)
    [0, -1]
    """
    return _wrapping(Fn.MUL, operator.mul, x, y)


def _wrapping(fn: Fn, exact: Callable[[int, int], int], x: TileLike, y: TileLike) -> Tile:
    if not in_kernel():
        raise TypeError(f"wrapping_{fn.label}() needs an integer tile, and so works only inside a kernel")
    x, y = (checks.integer_operand(operand, f"An operand of wrapping_{fn.label}()") for operand in (x, y))
    dtypes = {operand.dtype for operand in (x, y) if isinstance(operand, Tile)}
    if len(dtypes) != 1:
        raise TileTypeError(
            f"wrapping_{fn.label}() needs exactly one integer dtype, but got {describe(x)} and {describe(y)}; "
            "convert an operand with `.astype`"
        )
    dtype, a, b = dtypes.pop(), constant_of(x), constant_of(y)
    if a is not None and b is not None:
        return strict_constant(wrap_integer(exact(int(a), int(b)), dtype), dtype)
    shape = broadcast_shapes(shape_of(x), shape_of(y))
    return Tile(builder().apply(fn, to_value(x, dtype, shape), to_value(y, dtype, shape)))


@overload
def next_power_of_2(x: int, /) -> int: ...
@overload
def next_power_of_2(x: Tile, /) -> Tile: ...
@host_operation
def next_power_of_2(x: Any, /) -> Any:
    """The least power of two that is at least the integer `x`. It also works on the host.

    >>> ct.next_power_of_2(1000)
    1024
    >>> ct.next_power_of_2(ct.arange(4, start=2))
    [2, 4, 4, 8]
    """
    if in_kernel():
        x = checks.integer_operand(x, "The operand of next_power_of_2()")
    if not isinstance(x, Tile):
        least, power = x if type(x).__name__ in ("int", "SymInt") else operator.index(x), 1
        while power < least:  # comparing ties a graph of PyTorch to a range of sizes, and not to one
            power *= 2
        return power
    below = maximum(x, 1) - 1
    for level in range(x.dtype.bitwidth.bit_length() - 1):  # sets every bit under the highest
        below |= below >> (1 << level)
    return below + 1


subtract, multiply, divide, floor_divide, remainder = sub, mul, truediv, floordiv, mod
