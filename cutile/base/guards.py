"""Guards: the values that a compilation read from the host program, and where it read them.

Compiled code is current for as long as all its guards hold. The front end reads globals, closure cells and attributes
through the functions here, which note each read while a `recording` is open.
"""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import enum
import operator
import struct
import types
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutile.base.dtypes import DType

ABSENT = object()
"""The value of a name that is not bound."""

_SCALARS = (types.NoneType, int, float, complex, str, bytes, range, np.generic, np.dtype, DType, enum.Enum)


class Place(enum.IntEnum):
    """How a guard's value is found. The warm path reads all but the last without running Python."""

    ITEM = 0  # owner[key], in a dict
    CELL = 1  # owner.cell_contents
    CODE = 2  # owner.__code__
    ATTRIBUTE = 3  # getattr(owner, key)
    COMPUTED = 4  # key(owner)


class Weak(weakref.ref[Any]):
    """Stands for an instance in a guard, which must not keep a model and its arrays alive."""


@dataclass(eq=False)
class Guard:
    place: Place
    owner: Any
    key: Any
    expected: Any
    subject: str
    """Such as "global 'SCALE'", for messages."""

    def holds(self) -> bool:
        """An equal constant will do, and is expected from then on, since comparing identities is quicker."""
        if (owner := self.present_owner) is None:
            return True  # whatever led to it has a guard of its own
        value = _fetch(self.place, owner, self.key)
        if type(self.expected) is Weak:
            return value is not None and value is self.expected()
        if not is_same(value, self.expected):
            return False
        self.expected = value
        return True

    def agrees_with(self, other: Guard) -> bool:
        """For two guards of one place: whether they were made while it had the same owner and value."""
        pairs = (self.owner, other.owner), (self.expected, other.expected)
        return all(a() is b() if type(a) is type(b) is Weak else is_same(a, b) for a, b in pairs)

    @property
    def present_owner(self) -> Any:
        return self.owner() if type(self.owner) is Weak else self.owner

    @property
    def expects_constant(self) -> bool:
        return self.expected is ABSENT or is_constant(self.expected)


Guards = dict[Hashable, Guard]
"""By what they watch, so that each place has one."""

_recorded: ContextVar[Guards | None] = ContextVar("guards", default=None)


@contextlib.contextmanager
def recording() -> Iterator[Guards]:
    """Collects the reads of the `with` body. An enclosing recording then gets those that the body has left in."""
    outer, guards = _recorded.get(), Guards()
    token = _recorded.set(guards)
    try:
        yield guards
    finally:
        _recorded.reset(token)
        if outer is not None:
            outer.update(guards | outer)


def read(place: Place, owner: Any, key: Any, subject: str) -> Any:
    """The value that is there now, or `ABSENT`."""
    value, guards = _fetch(place, owner, key), _recorded.get()
    if guards is not None and (identity := (place, id(owner), key)) not in guards:
        guard = Guard(place, owner if place is Place.ITEM else _weakened(owner), key, _weakened(value), subject)
        if guard.holds():  # otherwise each read makes a new object, and nothing can be learned from it
            guards[identity] = guard
    return value


def read_name(function: types.FunctionType, name: str) -> Any:
    """A closure cell, a global or a builtin, as the function would find it."""
    if name in function.__code__.co_freevars and function.__closure__:
        cell = function.__closure__[function.__code__.co_freevars.index(name)]
        return read(Place.CELL, cell, None, f"variable '{name}'")
    value = read(Place.ITEM, function.__globals__, name, f"global '{name}'")
    return read(Place.ITEM, vars(builtins), name, f"builtin '{name}'") if value is ABSENT else value


def read_attribute(owner: object, name: str) -> Any:
    is_named = isinstance(owner, types.ModuleType | type | types.FunctionType)
    subject = f"attribute '{name}' of {getattr(owner if is_named else type(owner), '__name__', 'a module')}"
    if type(owner) is types.ModuleType and name in vars(owner):
        return read(Place.ITEM, vars(owner), name, subject)
    return read(Place.ATTRIBUTE, owner, name, subject)


def watch_function(function: types.FunctionType) -> None:
    """Its code and its defaults can be replaced in place, as IPython's `autoreload` does."""
    read(Place.CODE, function, None, f"the code of {function.__name__}()")
    if function.__defaults__:
        read_attribute(function, "__defaults__")
    if function.__kwdefaults__:
        for name in read_attribute(function, "__kwdefaults__"):
            read(Place.ITEM, function.__kwdefaults__, name, f"the default of '{name}' in {function.__name__}()")


def is_constant(value: object) -> bool:
    """Whether a value is immutable data, which is compared by its content."""
    parts = _parts(value)
    return isinstance(value, _SCALARS) if parts is None else all(map(is_constant, parts))


def is_same(a: Any, b: Any) -> bool:
    """Whether no kernel can tell two values apart: 1 is not 1.0, 0.0 is not -0.0, and NaN is NaN."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, np.generic):
        return (a.dtype, a.tobytes()) == (b.dtype, b.tobytes())
    if isinstance(a, float | complex):
        return struct.pack("dd", a.real, a.imag) == struct.pack("dd", b.real, b.imag)
    if isinstance(a, (*_SCALARS, types.MethodType, types.BuiltinMethodType)):
        return bool(a == b)
    ours, theirs = _parts(a), _parts(b)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return False
    return all(map(operator.is_, ours, theirs)) or all(map(is_same, ours, theirs))


def is_frozen_dataclass(value: object) -> bool:
    parameters = getattr(type(value), "__dataclass_params__", None)
    return parameters is not None and bool(parameters.frozen)


def _parts(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, tuple):
        return value
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if is_frozen_dataclass(value) and not isinstance(value, _SCALARS):
        return tuple(getattr(value, field.name, ABSENT) for field in dataclasses.fields(value))
    return None


_FETCH: dict[Place, Callable[[Any, Any], Any]] = {
    Place.ITEM: lambda owner, key: dict.get(owner, key, ABSENT),
    Place.CELL: lambda owner, _: owner.cell_contents,
    Place.CODE: lambda owner, _: owner.__code__,
    Place.ATTRIBUTE: getattr,
    Place.COMPUTED: lambda owner, key: key(owner),
}


def _fetch(place: Place, owner: Any, key: Any) -> Any:
    try:
        return _FETCH[place](owner, key)
    except Exception:  # an empty cell, a missing attribute, or whatever a `__getattr__` raises for one
        return ABSENT


def _weakened(value: Any) -> Any:
    is_code = isinstance(value, types.ModuleType | type | types.CodeType | types.FunctionType | types.MethodType)
    if is_code or isinstance(value, (*_SCALARS, types.BuiltinMethodType)) or _parts(value) is not None:
        return value
    try:
        return Weak(value)
    except TypeError:
        return value
