"""All that the front end needs to know about the objects that kernels handle.

A *numeric* is a `Tile` or a plain Python number, which is a loose constant. A strict constant is a `Tile` too.
Arrays, views and lists are other `KernelObject`s. Errors carry no location: the front end adds it.
"""

from __future__ import annotations

import builtins
import functools
import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

from cutile.base.dtypes import DType, bool_
from cutile.base.errors import TileTypeError
from cutile.ir import Value
from cutile.language import arithmetic, casts, complex_numbers, logic, numpy_calls, printing, products
from cutile.language.arguments import ArrayList, build_arguments
from cutile.language.array import Array
from cutile.language.context import OPERATIONS
from cutile.language.function import MADE_OPERATIONS
from cutile.language.indexing import Slice
from cutile.language.operands import constant_of, describe, dtype_of, from_host, is_numeric, shape_of, to_value
from cutile.language.structure import (
    Structure,
    can_become,
    common_structure,
    flatten,
    is_constant,
    materialize,
    rebuild,
    shared_leaf,
    type_of,
)
from cutile.language.suggestions import advice_on_operation, call_mismatch, did_you_mean
from cutile.language.text import Text, concatenate, format_field, to_text
from cutile.language.tile import KernelObject, Tile

__all__ = [  # noqa: RUF022
    "KernelObject", "Tile", "is_numeric", "is_constant", "constant_of", "describe", "from_host", "build_arguments",
    "NUMERIC_OPERATORS", "as_operation", "get_attribute", "length", "condition",
    "Structure", "common_structure", "flatten", "rebuild", "type_of", "shared_leaf", "can_become", "materialize",
    "Text", "concatenate", "format_field", "to_text",
]  # fmt: skip

NUMERIC_OPERATORS: dict[Callable[..., Any], Callable[..., Any]] = {
    operator.add: arithmetic.add,
    operator.sub: arithmetic.sub,
    operator.mul: arithmetic.mul,
    operator.truediv: arithmetic.truediv,
    operator.floordiv: arithmetic.floordiv,
    operator.mod: arithmetic.mod,
    operator.pow: arithmetic.pow,
    operator.matmul: products.matmul,
    operator.neg: arithmetic.negative,
    operator.pos: arithmetic.positive,
    operator.abs: arithmetic.abs,
    operator.and_: logic.bitwise_and,
    operator.or_: logic.bitwise_or,
    operator.xor: logic.bitwise_xor,
    operator.lshift: logic.bitwise_lshift,
    operator.rshift: logic.bitwise_rshift,
    operator.invert: logic.invert,
    operator.not_: logic.logical_not,
    operator.eq: logic.equal,
    operator.ne: logic.not_equal,
    operator.lt: logic.less,
    operator.le: logic.less_equal,
    operator.gt: logic.greater,
    operator.ge: logic.greater_equal,
    builtins.abs: arithmetic.abs,
    builtins.divmod: arithmetic.divmod,
    builtins.min: arithmetic.minimum,
    builtins.max: arithmetic.maximum,
}
"""What Python's operators mean when every operand is numeric. Constants fold, by the language's rules."""


def as_operation(callee: object) -> Callable[..., Any] | None:
    """What to call if `callee` is part of the language: an operation, a method, a dtype, or a function of NumPy."""
    function = callee.__func__ if isinstance(callee, types.MethodType) else callee
    if not (isinstance(function, types.FunctionType) and any(function in known for known in _OPERATIONS)):
        if isinstance(dtype := from_host(callee), DType):
            callee = functools.partial(casts.convert_scalar, dtype)
        elif (callee := _BUILTINS.get(id(callee)) or numpy_calls.find(callee)) is None:
            return None
    return functools.partial(_call, callee)


_BUILTINS = {id(print): printing.print, id(complex): complex_numbers.complex, id(Slice): Slice}
_TILE_METHODS = frozenset(member for member in vars(Tile).values() if isinstance(member, types.FunctionType))
_OPERATIONS = (OPERATIONS, _TILE_METHODS, MADE_OPERATIONS)


def _call(function: Any, /, *args: object, **kwargs: object) -> Any:
    try:
        return function(*args, **kwargs)
    except TypeError:
        signature = inspect.signature(function)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as mismatch:
            name = getattr(function, "__name__", "dtype")
            raise TileTypeError(call_mismatch(name, signature, kwargs, mismatch)) from None
        raise


def get_attribute(target: Any, name: str) -> Any:
    """A property's value, or a bound method. Plain numbers have the attributes of tiles."""
    owner = type(target) if isinstance(target, KernelObject) else Tile
    public = [member for member in dir(owner) if not member.startswith("_")]
    if name not in public and (owner, name) != (Tile, "__array_namespace__"):
        if owner is Array and hasattr(Tile, name):
            advice = "; tiles have it, so use `ct.load` first"
        else:
            advice = (advice_on_operation if owner is Tile else did_you_mean)(name, public)
        raise TileTypeError(f"No such attribute '{name}' for {describe(target)}{advice}")
    if isinstance(target, KernelObject):
        return getattr(target, name)
    member = getattr(Tile, name)
    if name in ("real", "imag"):
        return getattr(target, name)
    if isinstance(member, property):
        return getattr(casts.convert_scalar(dtype_of(target), target), name)
    return types.MethodType(member, target)


def length(target: KernelObject) -> Any:
    """`len(target)`."""
    if isinstance(target, ArrayList):
        return target.length
    if not isinstance(target, Array | Tile) or not target.ndim:
        raise TileTypeError(f"len() does not apply to {describe(target)}")
    return target.shape[0]


def condition(test: object) -> bool | Value:
    """The truth of a constant, or else a run-time bool scalar."""
    if not isinstance(test, KernelObject):
        return bool(test)
    if not isinstance(test, Tile) or test.dtype.pointee:
        raise TileTypeError(f"A condition must be a numeric scalar, not {describe(test)}")
    if shape_of(test):
        raise TileTypeError(
            f"A condition must be a scalar, not {describe(test)}; use `ct.where` to choose element by element, "
            "`&` and `|` to combine tiles, `.any()` or `.all()`, or `.item()` for a tile of one element"
        )
    known = constant_of(test)
    return to_value(test, bool_) if known is None else bool(known)
