"""Where names are found: in a running call, in one that has returned, or on the host."""

from __future__ import annotations

import builtins
import contextlib
import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, TypeAlias

from cutile.base.errors import TileSyntaxError
from cutile.frontend.syntax import Definition
from cutile.frontend.values import FrontEndObject, Poison, admit
from cutile.language.protocol import Structure, flatten, rebuild
from cutile.language.structure import STATIC

Variables: TypeAlias = dict[str, Any]
Environment: TypeAlias = "Scope | FrozenScope | HostScope"

NOT_FOUND = object()


class HostScope:
    """The closure cells, globals and builtins of a Python function."""

    def __init__(self, function: FunctionType, captured: Variables) -> None:
        self._function = function
        self._captured = captured  # a name keeps the value that it first had

    def get(self, name: str) -> Any:
        if name not in self._captured:
            if (value := self._current_value(name)) is NOT_FOUND:
                return value
            self._captured[name] = value
        return self._captured[name]

    def _current_value(self, name: str) -> object:
        function = self._function
        if name in function.__code__.co_freevars and function.__closure__:
            with contextlib.suppress(ValueError):  # the cell is still empty
                return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
            return NOT_FOUND
        return function.__globals__.get(name, vars(builtins).get(name, NOT_FOUND))

    @property
    def variables(self) -> Variables:
        return self._function.__globals__


class Scope:
    """The variables of a call or a comprehension, on the path that is being compiled."""

    def __init__(self, variables: Variables, parent: Environment) -> None:
        self.variables = variables
        self.parent = parent


@dataclass(frozen=True, eq=False)
class FrozenScope:
    """What a returned closure keeps of its `Scope`.

    Closures among the variables still point to `origin`, so that a recursive one does not make this a cycle.
    """

    variables: Variables
    parent: Environment
    origin: Scope = field(metadata=STATIC)


@dataclass(frozen=True, eq=False)
class Closure(FrontEndObject):
    """A function, ready to be inlined."""

    definition: Definition = field(metadata=STATIC)
    defaults: Variables
    environment: Environment


def freeze(value: Any, scope: Scope, captured: Variables) -> Any:
    """Detaches the closures in a value from a scope that is ending."""
    return _moved(value, FrozenScope(captured, scope.parent, scope))


def _moved(value: Any, frozen: FrozenScope) -> Any:
    def move(part: Structure) -> Structure:
        if part.children is not None:
            return part._replace(children=tuple(map(move, part.children)))
        return part._replace(static=frozen) if part.kind is Scope and part.static is frozen.origin else part

    structure, leaves = flatten(value)
    return rebuild(move(structure), leaves)


def find(environment: Environment, name: str) -> tuple[Any, bool]:
    """The value of a name, which may be `NOT_FOUND` or poison, and whether it comes from the host."""
    while not isinstance(environment, HostScope):
        if name in environment.variables:
            value = environment.variables[name]
            return (_moved(value, environment) if isinstance(environment, FrozenScope) else value), False
        environment = environment.parent
    return environment.get(name), True


def read(environment: Environment, name: str) -> Any:
    value, is_from_host = find(environment, name)
    if value is NOT_FOUND:
        similar = difflib.get_close_matches(name, list(_visible_names(environment)), n=1)
        raise TileSyntaxError(f"Undefined name '{name}'" + "".join(f"; did you mean '{other}'?" for other in similar))
    if isinstance(value, Poison):
        raise value.error(f"Variable '{name}'")
    return admit(value, f"Global '{name}'") if is_from_host else value


def _visible_names(environment: Environment) -> Iterator[str]:
    yield from environment.variables
    if not isinstance(environment, HostScope):
        yield from _visible_names(environment.parent)
