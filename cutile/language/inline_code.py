"""Inline PTX and CUDA.

These decorators make an elementwise function that the CUDA back end takes from your own code. The decorated Python
function is the *fallback*: the other back ends and the host run it, it decides the dtypes of the results, and
derivatives are taken of it. Operands broadcast, but are not promoted; convert them before the call. A float
constant is float32, or float64 beside a float64 operand.

The code must have no effects, since it may be moved, repeated or left out. Nothing checks that it agrees with the
fallback. If it does not compile, the kernel raises `TileSyntaxError` at the decorator's line.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cutile.base.dtypes import Category, DType, float32, float64, int32, uint32
from cutile.base.errors import TileTypeError
from cutile.base.location import Location
from cutile.ir import Value
from cutile.ir.inline_code import InlineCode, Snippet
from cutile.ir.surrogate import surrogate
from cutile.language.context import builder, current_trace, in_kernel
from cutile.language.function import MADE_OPERATIONS
from cutile.language.lowering.front_ops import sharing_absence
from cutile.language.operands import broadcast_shapes, cast_implicitly, converted, dtype_of, numeric, shape_of, to_value
from cutile.language.tile import Tile

F = TypeVar("F", bound=Callable[..., Any])


def inline_ptx(ptx: str, /) -> Callable[[F], F]:
    """PTX instructions, in which `%0`, `%1` and so on are the results and then the operands.

    Each is a register of its dtype's width; bools and 8-bit integers take 32 bits. The fallback may return a tuple.

    >>> @ct.inline_ptx("lop3.b32 %0, %1, %2, %3, 0xE8;")
    ... def majority(a, b, c):
    ...     return a & b | a & c | b & c
    >>> majority(ct.arange(4), 1, 2)
    [0, 1, 2, 3]
    """
    return functools.partial(_decorate, ptx, True)


def inline_cuda(expression: str, /) -> Callable[[F], F]:
    """A CUDA C++ expression of the fallback's parameters, which may call any function that NVRTC has built in.

    16-bit floats arrive as `float`, and the value is converted to the dtype of the fallback's result.

    >>> @ct.inline_cuda("fmodf(x, period)")
    ... def wrapped(x, period):
    ...     return ct.copysign(abs(x) % period, x)
    >>> wrapped(ct.arange(2) * -5.0 - 1, 4.0)
    [-1.000000, -2.000000]
    """
    return functools.partial(_decorate, expression, False)


def _decorate(text: str, is_ptx: bool, fallback: F) -> F:
    if not isinstance(text, str) or not inspect.isfunction(fallback):
        raise TypeError(f'Write @ct.inline_{"ptx" if is_ptx else "cuda"}("...") above a Python function')
    signature = inspect.signature(fallback)

    @functools.wraps(fallback)
    def function(*args: object, **kwargs: object) -> Any:
        if not in_kernel():
            return fallback(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return _apply(text, is_ptx, fallback, bound)

    MADE_OPERATIONS.add(function)
    return cast(F, function)


def _apply(text: str, is_ptx: bool, fallback: Callable[..., Any], bound: inspect.BoundArguments) -> Any:
    build, code = builder(), fallback.__code__
    operands = {name: numeric(x, f"`{name}`") for name, x in bound.arguments.items()}
    shape = broadcast_shapes(*map(shape_of, operands.values()))
    literal = float64 if float64 in map(dtype_of, operands.values()) else float32
    for name, x in operands.items():
        bound.arguments[name] = converted(x, literal if isinstance(x, float) else dtype_of(x), shape)
    returned = current_trace().call(fallback, *bound.args, **bound.kwargs)
    items = [numeric(x, "The fallback's result") for x in (returned if isinstance(returned, tuple) else (returned,))]
    if len(items) != 1 and not is_ptx:
        raise TileTypeError("A CUDA expression has one value, so its fallback cannot return a tuple")
    results = [cast_implicitly(x, dtype_of(x), shape, "The fallback's result") for x in items]

    results = [sharing_absence(build, result, *map(to_value, bound.arguments.values())) for result in results]

    def in_register(value: Value) -> Value:
        """Derivatives come from the fallback alone."""
        return build.cast(surrogate(build, value), _register_dtype(value.dtype, is_ptx))

    inputs = tuple(in_register(to_value(tile)) for tile in bound.arguments.values())
    fallbacks, line = tuple(map(in_register, results)), code.co_firstlineno
    snippet = Snippet(
        text,
        is_ptx,
        tuple(zip(operands, (value.dtype for value in inputs), strict=True)),
        tuple(value.dtype for value in fallbacks),
        Location(code.co_filename, code.co_name, line, 0, line, 0, build.location),
    )
    tiles = []
    for which, (result, other) in enumerate(zip(results, fallbacks, strict=True)):
        inlined = build.value(InlineCode(snippet, which, inputs, other), other.dtype, shape)
        tiles.append(Tile(surrogate(build, build.cast(inlined, result.dtype), result)))
    return tuple(tiles) if isinstance(returned, tuple) else tiles[0]


def _register_dtype(dtype: DType, is_ptx: bool) -> DType:
    if dtype.category not in (Category.BOOL, Category.SIGNED, Category.UNSIGNED, Category.FLOAT):
        raise TileTypeError(f"Inline code cannot take or give {dtype}; use its parts, or `ct.bitcast` it")
    if is_ptx:
        return dtype if dtype.bitwidth > 8 else int32 if dtype.is_signed else uint32
    return float32 if dtype.is_float and dtype.bitwidth == 16 else dtype
