"""Records the variables of every running call, for the debugger."""

from __future__ import annotations

import functools
import types
from collections.abc import Sequence
from typing import Any

from cutile.base.dtypes import int4, int8, uint4
from cutile.base.location import Location
from cutile.frontend.scopes import HostScope, Scope
from cutile.frontend.syntax import Definition
from cutile.frontend.values import Poison, fields_of, is_record
from cutile.ir import Builder, Value
from cutile.ir.checkpoint import ArraySlot, Call, Checkpoint, Composite, TileSlot
from cutile.language.array import Array
from cutile.language.protocol import Tile, constant_of, materialize


def add_checkpoint(builder: Builder, calls: Sequence[tuple[Definition, Scope]], *, is_breakpoint: bool) -> None:
    """The builder's location has a frame for each of the calls."""
    values: list[Value] = []
    places = reversed([*builder.location.frames()])
    stack = [_call(place, *call, values) for place, call in zip(places, reversed(calls), strict=False)]
    builder.add(Checkpoint(tuple(values), tuple(reversed(stack)), is_breakpoint))


def _call(location: Location, definition: Definition, scope: Scope, values: list[Value]) -> Call:
    visible, environment = dict(scope.variables), scope.parent
    while not isinstance(environment, HostScope):
        visible, environment = environment.variables | visible, environment.parent
    variables = {name: _recorded(x, values) for name, x in visible.items() if not isinstance(x, Poison)}
    return Call(location, definition.node.lineno, environment.variables, variables)


def _recorded(x: Any, values: list[Value]) -> object:
    def composite(build: Any, *parts: object) -> Composite:
        return Composite(build, tuple(_recorded(part, values) for part in parts))

    first = len(values)
    if isinstance(x, Array):
        values += map(materialize, (x.foreign_pointer, *x.shape, *x.strides))
        return ArraySlot(range(first, len(values)))
    if isinstance(x, Tile):
        if not x.shape and (known := constant_of(x)) is not None:
            return known
        if x.dtype.is_complex:
            return composite(lambda real, imag: real + 1j * imag, x.real, x.imag)
        values.append(materialize(x.astype(int8) if x.dtype in (int4, uint4) else x))
        return TileSlot(first)
    if isinstance(x, tuple):
        return composite(lambda *items: tuple.__new__(type(x), items), *x)
    if isinstance(x, dict) or is_record(x):
        kind, items = (dict, x) if isinstance(x, dict) else (types.SimpleNamespace, fields_of(x))
        return composite(functools.partial(_named, kind, tuple(items)), *items.values())
    return x


def _named(kind: type, names: tuple[Any, ...], *items: object) -> object:
    named = dict(zip(names, items, strict=True))
    return named if kind is dict else kind(**named)
