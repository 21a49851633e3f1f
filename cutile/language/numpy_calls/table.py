"""The operations that stand for each library's functions, by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from cutile.language import checks
from cutile.language.context import NUMPY_FUNCTIONS
from cutile.language.operands import numeric, to_value
from cutile.language.tile import Tile, TileLike

Function = TypeVar("Function", bound=Callable[..., Any])
Table = dict[str, Callable[..., Any]]

NUMPY: Table = NUMPY_FUNCTIONS
LINEAR_ALGEBRA: Table = {}
TRANSFORMS: Table = {}
SPECIAL: Table = {}


def stands_for(*other_names: str, table: Table = NUMPY) -> Callable[[Function], Function]:
    """Enters a function under its own name, and any others."""

    def enter(function: Function) -> Function:
        table.update(dict.fromkeys((function.__name__, *other_names), _checking_arguments(function)))
        return function

    return enter


def _array_like(given: object, what: str) -> TileLike:
    return numeric(NUMPY["asarray"](given) if isinstance(given, tuple) else given, what)


def _as_tile(given: object, what: str) -> Tile:
    return operand if isinstance(operand := _array_like(given, what), Tile) else Tile(to_value(operand))


_CHECKS: dict[str, Callable[[object, str], object]] = {
    "Tile": _as_tile,
    "TileLike": _array_like,
    "Scalar": checks.scalar,
    "int": checks.integer,
    "int | None": lambda given, what: given if given is None else checks.integer(given, what),
    "DTypeLike": lambda given, what: given if given is None else checks.dtype(given),
}


def _checking_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    """Checks what is given for each parameter, by its annotation."""

    @functools.wraps(function)
    def checked(*args: object, **kwargs: object) -> Any:
        bound = inspect.signature(function).bind(*args, **kwargs)
        for name, given in bound.arguments.items():
            if check := _CHECKS.get(function.__annotations__.get(name, "")):
                bound.arguments[name] = check(given, f"`{name}`")
        return function(*bound.args, **bound.kwargs)

    return checked
