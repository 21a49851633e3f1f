"""Attributes and subscripts."""

from __future__ import annotations

import enum
import functools
import inspect
import types
from typing import Any

import numpy as np

from cutile.base import guards
from cutile.base.dtypes import DType
from cutile.base.errors import TileTypeError
from cutile.frontend.frame import Frame
from cutile.frontend.values import BoundMethod, admit, constant_integer, fields_of, is_record
from cutile.language import protocol
from cutile.language.array import Array
from cutile.language.numpy_calls.table import UFUNC_METHODS
from cutile.language.protocol import KernelObject, Text, describe
from cutile.language.suggestions import advice_on_operation, did_you_mean
from cutile.language.text import is_generated

_METHODS: dict[tuple[type, str], object] = {
    (dict, "get"): dict.get,
    (str, "join"): str.join,
    (Text, "join"): str.join,
    **{(np.ufunc, name): vars(np.ufunc)[name] for name in UFUNC_METHODS},
}


def get_attribute(frame: Frame, owner: Any, name: str) -> Any:
    if isinstance(owner, types.ModuleType | type):
        return _host_attribute(owner, name)
    if isinstance(owner, enum.Enum) or is_record(owner):
        return _instance_attribute(frame, owner, name)
    if method := _METHODS.get((type(owner), name)):
        return BoundMethod(method, owner)
    if isinstance(owner, KernelObject | int | float | complex):
        member = protocol.get_attribute(owner, name)
        return BoundMethod(member.__func__, member.__self__) if isinstance(member, types.MethodType) else member
    if isinstance(owner, DType) and name in ("type", "kind", "itemsize"):
        return getattr(owner, name)
    if isinstance(owner, DType | str | dict | tuple | slice) and hasattr(owner, name):
        raise TileTypeError(f"Attribute '{name}' of {describe(owner)} is only available inside ct.static_eval(...)")
    advice = "; a named tuple loses its names in a kernel, so use a frozen dataclass" * isinstance(owner, tuple)
    raise _no_such_attribute(name, describe(owner), advice)


def _host_attribute(owner: object, name: str) -> Any:
    if isinstance(owner, enum.Enum) and name in ("name", "value"):
        member = getattr(owner, name)
    else:
        member = guards.read_attribute(type(owner) if is_record(owner) else owner, name)
    if member is guards.ABSENT:
        is_module = isinstance(owner, types.ModuleType)
        label = f"{'module' if is_module else 'class'} '{getattr(owner, '__name__', type(owner).__name__)}'"
        advise = advice_on_operation if is_module and hasattr(owner, "mma") else did_you_mean
        raise _no_such_attribute(name, label, advise(name, dir(owner)))
    return admit(member, f"Attribute '{name}'")


def _instance_attribute(frame: Frame, owner: Any, name: str) -> Any:
    """Properties are inlined, where `getattr` would run them."""
    if is_record(owner) and name in (fields := fields_of(owner)):
        return fields[name]
    member = inspect.getattr_static(type(owner), name, None)
    if isinstance(member, property | functools.cached_property | types.FunctionType):
        guards.read_attribute(type(owner), name)
    if isinstance(member, property):
        return frame.call(member.fget, owner)
    if isinstance(member, functools.cached_property):
        return frame.call(member.func, owner)
    if isinstance(member, types.FunctionType):
        return BoundMethod(member, owner)
    if is_record(owner) and _may_set(getattr(type(owner), "__post_init__", None), name):
        raise TileTypeError(
            f"A kernel sees only the fields of a {type(owner).__name__}, and not the '{name}' that its __post_init__ "
            "sets; make that a field or a property"
        )
    return _host_attribute(owner, name)


def _may_set(post_init: object, name: str) -> bool:
    """On a frozen instance, that takes `object.__setattr__(self, "name", ...)`."""
    code = getattr(post_init, "__code__", None)
    return code is not None and "__setattr__" in code.co_names and name in code.co_consts


def _no_such_attribute(name: str, owner: str, advice: str) -> TileTypeError:
    return TileTypeError(f"No such attribute '{name}' for {owner}{advice}")


def special_method(owner: object, name: str) -> BoundMethod | None:
    """A method such as `__len__`, if the user has written one for this dataclass."""
    method = guards.read_attribute(type(owner), name) if is_record(owner) else None
    return BoundMethod(method, owner) if isinstance(method, types.FunctionType) and not is_generated(method) else None


def get_item(frame: Frame, container: Any, key: Any) -> Any:
    if isinstance(container, tuple):
        if isinstance(key, slice):
            return container[key]
        index = constant_integer(key, "The index of a tuple")
        if not -len(container) <= index < len(container):
            raise TileTypeError(f"Index {index} is out of range for a tuple of length {len(container)}")
        return container[index]
    if isinstance(container, dict):
        if checked_key(key) not in container:
            raise TileTypeError(f"No key '{key}' among the keyword arguments ({', '.join(container)})")
        return container[key]
    if method := special_method(container, "__getitem__"):
        return frame.call(method, key)
    if isinstance(container, KernelObject) and hasattr(container, "__getitem__"):
        return container[key]
    raise TileTypeError(f"Cannot subscript {describe(container)}")


def set_item(frame: Frame, container: Any, key: Any, value: Any) -> None:
    if method := special_method(container, "__setitem__"):
        frame.call(method, key, value)
        return
    if not isinstance(container, Array):
        raise TileTypeError(
            f"Cannot assign to an item of {describe(container)}: values are immutable. Make a new tile with ct.where "
            "or ct.insert"
        )
    container[key] = value


def checked_key(key: object) -> str:
    if not isinstance(key, str):
        raise TileTypeError(f"The key of a dict must be a constant string, not {describe(key)}")
    return key


def make_slice(*bounds: object) -> slice:
    result = slice(*(None if bound is None else constant_integer(bound, "A slice's bound") for bound in bounds))
    if result.step == 0:
        raise TileTypeError("The step of a slice must not be zero")
    return result
