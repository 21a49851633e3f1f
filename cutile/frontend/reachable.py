"""Guards what real Python can read when it evaluates an expression at compile time.

The reads cannot be observed, so they are bounded from the bytecode. A path such as `self.config["tile"]` is guarded
step by step, and nothing beside it is. The value at its end may be used in any way, so all that it leads to is
guarded too: a container's items, a function's own paths, and of an object's attributes, those that any code on the
way names. The insides of the standard library and of array frameworks are not followed.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import dataclasses
import functools
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping, MutableSequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutile.base import guards
from cutile.base.guards import ABSENT, Place
from cutile.frontend.access_paths import Item, reads_of
from cutile.language.text import is_generated

MAX_ITEMS = 65536
"""Every launch compares the items of a list or an array. Of a larger one, it compares only the length."""

_MAX_INSTALLED = 16
"""Functions and objects of installed packages. One call may lead to a whole library, and slow every launch."""

_FRAMEWORKS = {"numpy", "ml_dtypes", "torch", "jax", "jaxlib", "cupy", "numba"}
_LIBRARIES = sys.stdlib_module_names | _FRAMEWORKS | {"cutile"}
_REFLECTION = {"getattr", "hasattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}
_CONVERSIONS = {"item", "tolist", "numpy", "float", "int", "bool"}
_NEVER_COMPUTE = {"__repr__", "__del__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__setattr__"}


@contextlib.contextmanager
def guarding(code: types.CodeType, namespace: Mapping[str, Any]) -> Iterator[None]:
    """The `with` body runs `code`. What that changes, such as a log or a memo, is not among its inputs."""
    with guards.recording() as found:
        _Search().run(code, namespace)
        try:
            yield
        finally:
            for identity in [identity for identity, guard in found.items() if not guard.holds()]:
                del found[identity]


@dataclass(frozen=True)
class _ItemAt:
    key: Any

    def __call__(self, container: Any) -> Any:
        item = container.get(self.key, ABSENT) if isinstance(container, Mapping) else container[self.key]
        return _contents(item) if isinstance(item, np.ndarray) and isinstance(container, np.ndarray) else item


@dataclass(frozen=True)
class _OwnAttribute:
    name: str

    def __call__(self, instance: object) -> Any:
        return vars(instance).get(self.name, ABSENT)


class _Search:
    def __init__(self) -> None:
        self._names: set[str] = set()
        self._installed_count = 0
        self._pending: collections.deque[Any] = collections.deque()
        self._seen: dict[int, Any] = {}
        self._objects: list[tuple[Any, set[str]]] = []  # each with the names that it has been asked for

    def run(self, code: types.CodeType, namespace: Mapping[str, Any]) -> None:
        self._follow(code, lambda name: namespace.get(name, ABSENT))
        while self._pending:
            while self._pending:
                value = self._pending.popleft()
                if id(value) not in self._seen and not (type(value) in (int, float, str) or value is ABSENT):
                    self._seen[id(value)] = value
                    self._open(value)
            for owner, asked in self._objects:  # code that was found later may have brought new names
                self._ask(owner, self._names - asked)
                asked |= self._names

    def _follow(self, code: types.CodeType, look_up: Callable[[str], Any]) -> None:
        paths, names = reads_of(code)
        self._names |= names
        for root, steps in paths:
            value = sys.modules.get(root.removeprefix("import "), ABSENT) if " " in root else look_up(root)
            if value is os and steps[:1] == ("getenv",):
                value, steps = os.getenv, steps[1:]
            if value is os.getenv:
                value, steps = os.environ, ("get", *steps) if steps else ()
            self._pending.append(self._walk(value, steps))

    def _walk(self, value: Any, steps: tuple[str | Item, ...]) -> Any:
        """The value at the end of a path, or at the last step that can be taken without running the user's code."""
        for step, following in zip(steps, (*steps[1:], None), strict=False):
            is_data = isinstance(value, Mapping | list | tuple | np.ndarray) and _is_plain(value)
            if value is ABSENT or (isinstance(step, Item) and not is_data):
                break
            if isinstance(step, Item):
                value = self._item(value, step)
            elif not (step == "get" and is_data and isinstance(following, Item)):
                value = self._attribute(value, step)
        return value

    def _item(self, container: Any, step: Item) -> Any:
        subject = f"item {step.key!r} of a {type(container).__name__}"
        if type(container) is dict:
            return guards.read(Place.ITEM, container, step.key, subject)
        return guards.read(Place.COMPUTED, container, _ItemAt(step.key), subject)

    def _attribute(self, owner: Any, name: str) -> Any:
        """What the attribute leads to. A method or a property leads to its owner."""
        cls = type(owner)
        if cls.__module__.startswith("cutile."):  # a tile, say
            return ABSENT
        if isinstance(owner, types.ModuleType):
            return guards.read_attribute(owner, name)
        member = inspect.getattr_static(cls, name, ABSENT)
        if isinstance(member, functools.cached_property) and name in vars(owner):
            member = ABSENT
        runs_code = inspect.isroutine(member) or isinstance(member, property | functools.cached_property)
        if runs_code and not isinstance(owner, type):
            for base in filter(_is_the_users, cls.__mro__):  # `super()` leads to those that are overridden
                if base is cls or name in vars(base):
                    self._pending.append(guards.read_attribute(base, name))
            if hasattr(owner, "__dict__"):
                self._pending.append(guards.read(Place.COMPUTED, owner, _OwnAttribute(name), f"attribute '{name}'"))
            if not isinstance(member, property) or _is_the_users(member.fget):
                return owner
        if isinstance(owner, tuple) or (guards.is_frozen_dataclass(owner) and name in cls.__dataclass_fields__):
            return getattr(owner, name, ABSENT)
        holder = cls if guards.is_frozen_dataclass(owner) else owner
        value = guards.read_attribute(holder, name)
        is_made_anew = not guards.is_same(value, guards.read_attribute(holder, name))
        return owner if is_made_anew else value

    def _open(self, value: Any) -> None:
        """Guards a value that may be used in any way."""
        if _is_installed(value):
            self._installed_count += 1
            if self._installed_count > _MAX_INSTALLED:
                return
        if isinstance(value, types.FunctionType):
            if value.__globals__.get("__name__", "").partition(".")[0] not in _LIBRARIES:
                guards.watch_function(value)
                self._pending += (value.__defaults__ or ()) + tuple((value.__kwdefaults__ or {}).values())
                self._follow(value.__code__, functools.partial(guards.read_name, value))
                if "globals" in value.__code__.co_names:
                    names = (each for each in value.__code__.co_consts if isinstance(each, str))
                    self._pending += (guards.read_name(value, name) for name in names)
        elif isinstance(value, types.MethodType):
            self._pending += value.__func__, value.__self__
        elif isinstance(value, types.BuiltinMethodType):
            self._pending.append(ABSENT if isinstance(value.__self__, types.ModuleType) else value.__self__)
        elif isinstance(value, functools.partial):
            self._pending += value.func, value.args, value.keywords
        elif isinstance(value, property):
            self._pending.append(value.fget)
        elif isinstance(value, functools.cached_property):
            self._pending.append(value.func)
        elif isinstance(value, contextvars.ContextVar):
            self._pending.append(guards.read(Place.COMPUTED, value, _present_value, f"variable '{value.name}'"))
        elif isinstance(value, tuple | frozenset):
            self._pending += value
        elif isinstance(value, Mapping | MutableSequence | Set | np.ndarray) and _is_plain(value):
            contents = guards.read(Place.COMPUTED, value, _contents, f"the contents of a {type(value).__name__}")
            self._pending += contents if isinstance(contents, tuple) else ()
        if callable(value):  # a decorator's result, such as that of `functools.cache`
            self._pending.append(inspect.getattr_static(value, "__wrapped__", ABSENT))
        self._open_object(value)

    def _open_object(self, value: Any) -> None:
        cls = value if isinstance(value, type) else type(value)
        if isinstance(value, type | types.ModuleType | types.FunctionType):
            has_state = _is_the_users(value)
        else:
            has_state = hasattr(value, "__dict__") or _is_the_users(cls)
        if has_state and not cls.__module__.startswith("cutile."):
            self._objects.append((value, set()))
        for base in filter(_is_the_users, cls.__mro__):  # operators and calls name no method
            for name, member in vars(base).items():
                is_special = name.startswith("__") and name.endswith("__") and name not in _NEVER_COMPUTE
                if is_special and inspect.isfunction(member) and not is_generated(member):
                    self._pending.append(guards.read_attribute(cls, name))

    def _ask(self, owner: Any, names: set[str]) -> None:
        if hasattr(type(owner), "__dlpack__"):
            if names & _CONVERSIONS:
                guards.read_attribute(owner, "_version")  # PyTorch counts the writes to a tensor
            names = names & {"shape", "dtype"}
        elif names & _REFLECTION:
            self._open_every_attribute(owner)
        # The user's own `__getattr__` is followed, and a mock's would make up objects without end. That leaves those of
        # frameworks, by which a module of PyTorch finds its layers.
        is_dynamic = _library_of(getattr(type(owner), "__getattr__", None)) in _FRAMEWORKS
        for name in sorted(names):
            if is_dynamic or inspect.getattr_static(owner, name, ABSENT) is not ABSENT:
                self._pending.append(self._attribute(owner, name))

    def _open_every_attribute(self, owner: Any) -> None:
        if guards.is_frozen_dataclass(owner):
            self._pending += (getattr(owner, field.name) for field in dataclasses.fields(owner))
        else:
            found = guards.read(Place.COMPUTED, owner, _attributes, f"an attribute of a {type(owner).__name__}")
            self._pending += found if isinstance(found, tuple) else ()


def _library_of(thing: object) -> str:
    """For a module, a class or a function."""
    module = getattr(thing, "__name__" if isinstance(thing, types.ModuleType) else "__module__", None)
    return str(module).partition(".")[0]


def _is_the_users(thing: object) -> bool:
    return _library_of(thing) not in _LIBRARIES


def _is_installed(value: object) -> bool:
    """Whether it comes from a package that is followed, but is not the user's own work."""
    thing = value if isinstance(value, types.ModuleType | type | types.FunctionType) else type(value)
    file = getattr(sys.modules.get(_library_of(thing)), "__file__", None)
    return _is_the_users(thing) and "-packages" in str(file)


def _is_plain(container: object) -> bool:
    """Whether reading its items runs none of the user's code."""
    read_item = getattr(type(container), "__getitem__", None)
    return isinstance(container, dict | list) or not (inspect.isfunction(read_item) and _is_the_users(read_item))


def _contents(container: Any) -> object:
    if isinstance(container, np.ndarray):
        return container.shape, container.dtype, container.tobytes() if container.size <= MAX_ITEMS else None
    if len(container) > MAX_ITEMS:
        return len(container)
    return (*container, *container.values()) if isinstance(container, Mapping) else tuple(container)


def _present_value(variable: contextvars.ContextVar[Any]) -> object:
    return variable.get(ABSENT)


def _attributes(owner: object) -> object:
    return _contents({name: value for name, value in vars(owner).items() if not name.startswith("__")})
