"""Arithmetic, logic and mathematical functions, and the operators that stand for them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cutile.conformance.model import absence
from cutile.conformance.model.dtypes import BOOL, FLOAT32, INT32, DType, convert, default_dtype, promote, widened
from cutile.conformance.model.tiles import Operand, Tile, as_tile, astype, common_shape, implicit_cast
from cutile.conformance.model.verdicts import Refused, Undefined, inexact
from cutile.testing.values import Array

Function = Callable[..., Any]


def common_dtype(x: Operand, y: Operand) -> DType:
    if isinstance(x, Tile) == isinstance(y, Tile):
        return promote(as_tile(x).dtype, as_tile(y).dtype)
    typed, loose = (x, y) if isinstance(x, Tile) else (y, x)
    assert isinstance(typed, Tile) and not isinstance(loose, Tile)
    return default_dtype(loose) if default_dtype(loose).category > typed.dtype.category else typed.dtype


def _promoted(x: Operand, y: Operand) -> tuple[Tile, Tile]:
    dtype = common_dtype(x, y)
    common_shape(x, y)
    return implicit_cast(x, dtype), implicit_cast(y, dtype)


def _numbers(x: Operand, y: Operand) -> tuple[Tile, Tile]:
    if (dtype := common_dtype(x, y)).is_restricted or dtype == BOOL:
        raise Refused(f"{dtype} has no arithmetic")
    return _promoted(x, y)


def _apply(function: Function, *tiles: Tile) -> Tile:
    """Computes on wide values, and rounds once."""
    dtype = tiles[0].dtype
    data = convert(np.asarray(function(*(widened(tile.data) for tile in tiles))), dtype)
    return _made_of(Tile(data, dtype, is_weak=all(tile.is_weak for tile in tiles)), *tiles)


def _made_of(result: Tile, *operands: Tile) -> Tile:
    result.absent = absence.broadcast(result.shape, *(tile.absent for tile in operands))
    return result


def _additive(function: Function, x: Operand, y: Operand) -> Tile:
    x, y = _numbers(x, y)
    if x.holds_rounded_product or y.holds_rounded_product:
        inexact("the result depends on whether a product is fused")
    return _apply(function, x, y)


def mul(x: Operand, y: Operand) -> Tile:
    x, y = _numbers(x, y)
    product = _apply(np.multiply, x, y)
    if x.dtype.is_float:
        a, b = widened(x.data), widened(y.data)
        exact = (a == a.astype(np.float32)) & (b == b.astype(np.float32)) & (widened(product.data) == a * b)
        product.holds_rounded_product = not np.all(exact | _never_rounds(a) | _never_rounds(b))
    return product


def _never_rounds(factor: Array) -> Array:
    return np.asarray(np.isin(factor, (0, 1, -1)) | ~np.isfinite(factor))


def truediv(x: Operand, y: Operand) -> Tile:
    if (dtype := common_dtype(x, y)).is_float:
        return _apply(np.divide, *_numbers(x, y))
    return truediv(*(astype(astype(each, dtype) if isinstance(each, Tile) else each, FLOAT32) for each in (x, y)))


def _dividing(function: Function, x: Tile, y: Tile) -> Tile:
    lowest = x.dtype.integers.start
    if np.any(y.data == 0) or (lowest < 0 and np.any((x.data == lowest) & (y.data == -1))):
        raise Undefined("an integer is divided by zero, or the quotient overflows")
    return _apply(function, x, y)


def floordiv(x: Operand, y: Operand) -> Tile:
    x, y = _numbers(x, y)
    return floor(truediv(x, y)) if x.dtype.is_float else _dividing(np.floor_divide, x, y)


def mod(x: Operand, y: Operand) -> Tile:
    x, y = _numbers(x, y)
    return _apply(np.remainder, x, y) if x.dtype.is_float else _dividing(np.remainder, x, y)


def cdiv(x: Operand, y: Operand) -> Tile:
    x, y = _numbers(x, y)
    if x.dtype.is_float:
        raise Undefined("cdiv is for integers")
    return _dividing(lambda a, b: a // b + (a % b != 0).astype(a.dtype), x, y)


def _extreme(beats: Function, x: Operand, y: Operand, propagate_nan: bool = False) -> Tile:
    def choose(a: Array, b: Array) -> Array:
        wins = beats(a, b) | ((a == b) & beats(np.signbit(b), np.signbit(a)))  # -0 is below +0
        return np.where(wins | np.isnan(a if propagate_nan else b), a, b)

    return _apply(choose, *_numbers(x, y))


def _bitwise(function: Function, x: Operand, y: Operand) -> Tile:
    if isinstance(x, Tile) and isinstance(y, Tile) and x.dtype != y.dtype:
        raise Refused("bitwise operands need one dtype")
    if common_dtype(x, y).is_float:
        raise Refused("floats have no bitwise operations")
    x, y = _promoted(x, y)
    result = _apply(function, x, y)
    if result.dtype == BOOL and function is not np.bitwise_xor:
        for settling in (x, y):
            settles = (settling.data == (function is np.bitwise_or)) & ~absence.lanes_of(settling.absent)
            result.absent = absence.only(result.absent, ~settles)
    return result


def _shift(function: Function, x: Operand, y: Operand) -> Tile:
    if not common_dtype(x, y).is_integer:
        raise Refused("only integers shift")
    if BOOL in (as_tile(x).dtype, as_tile(y).dtype):
        raise Undefined("an implementation need not promote a bool in a shift")
    x, y = _promoted(x, y)
    if np.any((y.data < 0) | (y.data >= x.dtype.bits)):
        raise Undefined("a shift count is out of range")
    return _apply(function, x, y)


def _compare(function: Function, x: Operand, y: Operand) -> Tile:
    x, y = _promoted(x, y)
    return _made_of(Tile(function(widened(_arithmetic(x).data), widened(y.data)), BOOL), x, y)


def where(condition: Operand, x: Operand, y: Operand) -> Tile:
    common_shape(condition, x, y)
    x, y = _promoted(x, y)
    test = astype(condition, BOOL)
    data = np.where(test.data, x.data, y.data)
    picked = [absence.only(absence.broadcast(data.shape, t.absent), test.data == (t is x)) for t in (x, y)]
    absent = absence.broadcast(data.shape, test.absent, *(picked if x is not y else [x.absent]))
    return Tile(
        data, x.dtype, x.holds_rounded_product or y.holds_rounded_product, x.is_weak and y.is_weak, absent=absent
    )


def _arithmetic(x: Tile) -> Tile:
    if x.dtype.is_restricted:
        raise Undefined(f"an implementation need not compute with {x.dtype}")
    return x


def negative(x: Tile) -> Tile:
    result = _apply(np.negative, astype(x, INT32) if x.dtype == BOOL else _arithmetic(x))
    return Tile(result.data, result.dtype, x.holds_rounded_product, x.is_weak, absent=x.absent)


def absolute(x: Tile) -> Tile:
    return _apply(np.abs, _arithmetic(x))


def bitwise_not(x: Tile) -> Tile:
    if x.dtype.is_float:
        raise Refused("floats have no bitwise operations")
    return _apply(np.invert, x)


def _float(x: Tile) -> Tile:
    if not x.dtype.is_float:
        raise Refused(f"a float is needed, not {x.dtype}")
    return _arithmetic(x)


def floor(x: Tile) -> Tile:
    return _apply(np.floor, _float(x))


def _mathematical(function: Function, x: Tile) -> Tile:
    return _apply(function, _arithmetic(x) if x.dtype.is_float else astype(x, FLOAT32))


def _on_integers(function: Function, *operands: Tile) -> Tile:
    """`function` takes the dtype's width, and unbounded integers."""
    tiles = _promoted(*operands) if len(operands) == 2 else operands
    if not (dtype := tiles[0].dtype).is_integer:
        raise Refused(f"an integer is needed, not {dtype}")
    exact = np.vectorize(lambda *numbers: function(dtype.bits, *map(int, numbers)) % 2**64, otypes=[np.uint64])
    return _made_of(Tile(exact(*(tile.data for tile in tiles)).astype(dtype.storage), dtype), *tiles)


def _copysign(x: Tile, y: Tile) -> Tile:
    if np.isnan(widened(_float(y).data)).any():
        raise Undefined("the sign of a NaN is open")
    return _apply(np.copysign, *_numbers(x, y))


def _nextafter(x: Tile, y: Tile) -> Tile:
    x, y = _numbers(_float(x), y)
    return _made_of(Tile(np.where(x.data == y.data, y.data, np.nextafter(x.data, y.data)), x.dtype), x, y)


add, sub = functools.partial(_additive, np.add), functools.partial(_additive, np.subtract)
maximum, minimum = functools.partial(_extreme, np.greater), functools.partial(_extreme, np.less)

TRANSCENDENTAL = ("exp", "exp2", "log", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh")
FUNCTIONS: dict[str, Function] = {
    **{name: functools.partial(_mathematical, getattr(np, name)) for name in (*TRANSCENDENTAL, "sqrt")},
    **{function.__name__: function for function in (cdiv, floor, where)},
    "rsqrt": functools.partial(_mathematical, lambda x: 1 / np.sqrt(x)),
    "ceil": lambda x: _apply(np.ceil, _float(x)),
    "isnan": lambda x: Tile(np.isnan(_float(x).data), BOOL, absent=x.absent),
    "isinf": lambda x: Tile(np.isinf(widened(_arithmetic(x).data)), BOOL, absent=x.absent),
    "trunc": lambda x: _apply(np.trunc, _numbers(x, x)[0]),
    "sign": lambda x: _apply(np.sign, _numbers(x, x)[0]),
    "copysign": _copysign,
    "nextafter": _nextafter,
    "popcount": functools.partial(_on_integers, lambda bits, x: (x % 2**bits).bit_count()),
    "clz": functools.partial(_on_integers, lambda bits, x: bits - (x % 2**bits).bit_length()),
    "mulhi": functools.partial(_on_integers, lambda bits, x, y: x * y >> bits),
    "pow": functools.partial(
        _on_integers, lambda bits, x, y: pow(x, y, 2**bits) if y >= 0 else x ** (y & 1) * (abs(x) == 1)
    ),
    "maximum": maximum,
    "minimum": minimum,
}


def _define_operators() -> None:
    reflectable: dict[str, Function] = {
        "add": add,
        "sub": sub,
        **{function.__name__: function for function in (mul, truediv, floordiv, mod)},
        **{name: functools.partial(_bitwise, getattr(np, f"bitwise_{name}")) for name in ("and", "or", "xor")},
        "lshift": functools.partial(_shift, np.left_shift),
        "rshift": functools.partial(_shift, np.right_shift),
    }
    for name, function in reflectable.items():
        setattr(Tile, f"__{name}__", lambda x, y, function=function: function(x, y))
        setattr(Tile, f"__r{name}__", lambda x, y, function=function: function(y, x))
    for name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
        setattr(Tile, name, lambda x, y, name=name: _compare(getattr(np.ndarray, name), x, y))
    for name, function in {"__neg__": negative, "__abs__": absolute, "__invert__": bitwise_not}.items():
        setattr(Tile, name, function)


_define_operators()
