"""The values that kernels hold beside the language's own, and the door through which the host's objects come in.

Whatever can contain a tile is a frozen dataclass, so that `flatten` finds the tile where paths join.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cutile.base.dtypes import DType
from cutile.base.errors import TileError, TileSyntaxError, TileTypeError
from cutile.base.location import UNKNOWN_LOCATION, Location
from cutile.language.checks import not_a_constant
from cutile.language.protocol import KernelObject, Tile, constant_of, describe, flatten, from_host, materialize, type_of
from cutile.language.structure import instantiate
from cutile.language.text import is_generated


class FrontEndObject:
    """A value that only the front end looks into."""


@dataclass(frozen=True)
class BoundMethod(FrontEndObject):
    function: object
    receiver: object


class Poison:
    """Stands where there is no single value. It is harmless until it is read."""

    def __init__(self, problem: str, error_class: type[TileError] = TileTypeError) -> None:
        self._problem = problem
        self._error_class = error_class

    def error(self, subject: str, location: Location = UNKNOWN_LOCATION) -> TileError:
        return self._error_class(f"{subject} {self._problem}", location)


UNSET = Poison("is undefined here: it is read before it is assigned", TileSyntaxError)

_ATOMS = (
    bool,
    int,
    float,
    complex,
    str,
    type,
    enum.Enum,
    DType,
    slice,
    types.ModuleType,
    types.NoneType,
    types.EllipsisType,
    types.NotImplementedType,
)
_KERNEL_MADE = (KernelObject, FrontEndObject)


def admit(host_value: object, subject: str) -> Any:
    """The kernel's view of a global, an attribute or a result of compile-time evaluation."""
    if isinstance(host_value, types.FunctionType | types.ModuleType):
        return host_value
    value = from_host(host_value)
    if isinstance(value, _ATOMS + _KERNEL_MADE):
        return value
    if isinstance(value, tuple):
        return tuple(admit(item, f"An item of {_uncapitalized(subject)}") for item in value)
    if isinstance(value, types.MethodType):
        return BoundMethod(value.__func__, admit(value.__self__, f"The object behind {_uncapitalized(subject)}"))
    if is_record(value):
        check_record_class(type(value))
        fields = {name: admit(content, f"Field '{name}'") for name, content in fields_of(value).items()}
        return instantiate(type(value), fields)
    if callable(value) and not isinstance(value, functools.partial):
        return value  # if kernels cannot call it, the call says so
    raise TileTypeError(f"{subject} has type {type(value).__name__}, which kernels cannot hold; {_way_in(value)}")


def _uncapitalized(subject: str) -> str:
    return subject[0].lower() + subject[1:]


def _way_in(value: object) -> str:
    if hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__"):
        return "pass arrays as arguments of the kernel"
    if isinstance(value, functools.partial):
        return "use a lambda or a 'def'"
    return "use a tuple or a frozen dataclass, or take what is needed from it with ct.static_eval(...)"


def is_record(value: object) -> bool:
    """Whether this is an instance of a user's dataclass."""
    return dataclasses.is_dataclass(type(value)) and not isinstance(value, (DType, *_KERNEL_MADE))


def fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def check_record_class(cls: Any) -> None:
    """A record must be nothing more than its fields, since joins take it apart and put it together again."""
    fields = dataclasses.fields(cls)
    if "__dataclass_fields__" not in vars(cls):
        needs = "its own @dataclass(frozen=True) decorator"
    elif not cls.__dataclass_params__.frozen:
        needs = "to be frozen: declare it with @dataclass(frozen=True)"
    elif not is_generated(vars(cls).get("__init__")) or cls.__new__ is not object.__new__:
        needs = "the generated __init__ and no __new__: move the custom code into a function"
    elif any(field.default_factory is not dataclasses.MISSING or not field.init for field in fields):
        needs = "fields with neither default_factory nor init=False"
    else:
        return
    raise TileTypeError(f"To be used in a kernel, dataclass '{cls.__name__}' needs {needs}")


def constant_integer(value: object, subject: str) -> int:
    """As in Python, and unlike an operation's axis, a bool will do."""
    number = constant_of(value)
    if not isinstance(number, int):
        raise not_a_constant(value, subject, "integer")
    return int(number)


def contrast(first: Any, second: Any) -> tuple[str, str]:
    """Words for two values of different types, down to the part in which they differ."""
    parts: Iterable[tuple[str, Any, Any]] = ()
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        parts = ((f"a tuple whose item {i}", first[i], second[i]) for i in range(len(first)))
    elif is_record(first) and type(first) is type(second):
        name = type(first).__name__
        parts = ((f"a {name} whose '{f}'", getattr(first, f), getattr(second, f)) for f in fields_of(first))
    for part, one, other in parts:
        if _type(one) != _type(other):
            words = contrast(one, other)
            return f"{part} is {words[0]}", f"{part} is {words[1]}"
    words = describe(first), describe(second)
    return words if words[0] != words[1] else (words[0], "a different one")


def _type(value: object) -> object:
    structure, leaves = flatten(value)
    return structure, [type_of(leaf) for leaf in leaves]


def give_name(value: object, name: str) -> None:
    """Generated code calls a value after the first variable that holds it."""
    if isinstance(value, Tile) and constant_of(value) is None:
        ir_value = materialize(value)
        ir_value.name = ir_value.name or name
