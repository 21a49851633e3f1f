"""Where names are found: in a running call, in one that has returned, or on the host."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, TypeAlias

from cutile.base import guards
from cutile.base.errors import TileSyntaxError
from cutile.frontend.syntax import Definition
from cutile.frontend.values import FrontEndObject, Poison, admit
from cutile.language.protocol import Structure, flatten, rebuild
from cutile.language.structure import STATIC

Variables: TypeAlias = dict[str, Any]
Environment: TypeAlias = "Scope | FrozenScope | HostScope"

NOT_FOUND = guards.ABSENT


class HostScope:
    """The closure cells, globals and builtins of a Python function."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._values: Variables = {}  # a name has one value throughout a compilation

    def get(self, name: str) -> Any:
        if name not in self._values:
            self._values[name] = guards.read_name(self._function, name)
        return self._values[name]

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

    A closure among the variables refers back to this scope by an `_Enclosing`. So a recursive one makes no cycle, and
    the closures that two calls of a function return have one structure, and can meet where paths join.
    """

    variables: Variables
    parent: Environment


@dataclass(frozen=True)
class _Enclosing:
    """The frozen scope among whose variables this stands, skipping `depth` nearer ones: a de Bruijn index."""

    depth: int = field(metadata=STATIC)


@dataclass(frozen=True, eq=False)
class Closure(FrontEndObject):
    """A function, ready to be inlined."""

    definition: Definition = field(metadata=STATIC)
    defaults: Variables
    environment: Environment


def freeze(value: Any, scope: Scope, captured: Variables) -> Any:
    """Detaches the closures in a value from a scope that is ending."""
    variables = _replaced(captured, lambda part, depth: _Enclosing(depth) if part.static is scope else None)
    frozen = FrozenScope(variables, scope.parent)
    return _replaced(value, lambda part, depth: frozen if part.static is scope else None)


def _thawed(value: Any, frozen: FrozenScope) -> Any:
    """One of a frozen scope's variables, with its references back to that scope resolved."""
    return _replaced(value, lambda part, depth: frozen if part == flatten(_Enclosing(depth))[0] else None)


def _replaced(value: Any, replacement: Callable[[Structure, int], object]) -> Any:
    """`replacement` is given each reference to a scope, and among how many frozen scopes' variables it stands."""

    def visit(part: Structure, depth: int) -> Structure:
        if part.kind in (Scope, _Enclosing) and (found := replacement(part, depth)):
            return Structure(type(found), found)
        if part.children is None:
            return part
        depths = (depth + 1, depth) if part.kind is FrozenScope else itertools.repeat(depth)
        return part._replace(children=tuple(map(visit, part.children, depths)))

    structure, leaves = flatten(value)
    return rebuild(visit(structure, 0), leaves)


def find(environment: Environment, name: str) -> tuple[Any, bool]:
    """The value of a name, which may be `NOT_FOUND` or poison, and whether it comes from the host."""
    while not isinstance(environment, HostScope):
        if name in environment.variables:
            value = environment.variables[name]
            return (_thawed(value, environment) if isinstance(environment, FrozenScope) else value), False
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
