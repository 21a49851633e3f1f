"""The operations that stand for each library's functions, by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from cutile.language.context import NUMPY_FUNCTIONS
from cutile.language.operands import numeric, to_value
from cutile.language.tile import Tile

Function = TypeVar("Function", bound=Callable[..., Any])
Table = dict[str, Callable[..., Any]]

NUMPY: Table = NUMPY_FUNCTIONS
LINEAR_ALGEBRA: Table = {}
TRANSFORMS: Table = {}
SPECIAL: Table = {}


def stands_for(*other_names: str, table: Table = NUMPY) -> Callable[[Function], Function]:
    """Enters a function under its own name, and any others."""

    def enter(function: Function) -> Function:
        table.update(dict.fromkeys((function.__name__, *other_names), _checking_operands(function)))
        return function

    return enter


def _checking_operands(function: Callable[..., Any]) -> Callable[..., Any]:
    """Checks what is given for each parameter that is annotated `Tile` or `TileLike`, as `numeric` does."""

    @functools.wraps(function)
    def checked(*args: object, **kwargs: object) -> Any:
        bound = inspect.signature(function).bind(*args, **kwargs)
        for name, given in bound.arguments.items():
            if (annotation := function.__annotations__.get(name)) in ("Tile", "TileLike"):
                operand = numeric(given, f"`{name}`")
                is_ready = annotation == "TileLike" or isinstance(operand, Tile)
                bound.arguments[name] = operand if is_ready else Tile(to_value(operand))
        return function(*bound.args, **bound.kwargs)

    return checked
