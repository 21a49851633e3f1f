"""The operations that stand for each library's functions, by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from cutile.language import checks
from cutile.language.context import NUMPY_FUNCTIONS, OPERATIONS, current_trace
from cutile.language.operands import numeric, to_value
from cutile.language.tile import Tile, TileLike

Function = TypeVar("Function", bound=Callable[..., Any])
Table = dict[str, Callable[..., Any]]

NUMPY: Table = NUMPY_FUNCTIONS
LINEAR_ALGEBRA: Table = {}
TRANSFORMS: Table = {}
SCIPY_LINEAR_ALGEBRA: Table = {}
SPECIAL: Table = {}
UFUNC_METHODS: Table = {}


def enter(table: Table, /, **functions: Callable[..., Any]) -> None:
    table.update({name: _as_numpy_function(function) for name, function in functions.items()})


def operations_of(*modules: object) -> dict[str, Callable[..., Any]]:
    members = {name: member for module in modules for name, member in vars(module).items()}
    return {name: member for name, member in members.items() if callable(member) and member in OPERATIONS}


def stands_for(*other_names: str, table: Table = NUMPY) -> Callable[[Function], Function]:
    """Enters a function under its own name, and any others."""

    def decorate(function: Function) -> Function:
        enter(table, **dict.fromkeys((function.__name__, *other_names), function))
        return function

    return decorate


def _array_like(given: object, what: str) -> TileLike:
    return numeric(NUMPY["asarray"](given) if isinstance(given, tuple) else given, what)


def _as_tile(given: object, what: str) -> Tile:
    return operand if isinstance(operand := _array_like(given, what), Tile) else Tile(to_value(operand))


_CHECKS: dict[str, Callable[[object, str], object]] = {
    "Tile": _as_tile,
    "TileLike": _array_like,
    "Scalar": checks.scalar,
    "int": checks.integer,
    "DTypeLike": lambda given, what: given if given is None else checks.dtype(given),
}


def _checked(given: object, name: str, annotation: str) -> object:
    check = _CHECKS.get(annotation.removesuffix(" | None"))
    return given if not check or (given is None and annotation.endswith(" | None")) else check(given, f"`{name}`")


def _as_numpy_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Checks what is given for each parameter, by its annotation, and notes that the results come from NumPy."""

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> Any:
        trace, bound = current_trace(), inspect.signature(function).bind(*args, **kwargs)
        block, start = trace.builder.block, len(trace.builder.block.ops)
        for name, given in bound.arguments.items():
            bound.arguments[name] = _checked(given, name, function.__annotations__.get(name, ""))
        returned = function(*bound.args, **bound.kwargs)
        trace.doubles.from_numpy.update(result for op in block.ops[start:] for result in op.results)
        return returned

    return call
