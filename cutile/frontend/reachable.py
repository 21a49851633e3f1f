"""Guards what real Python can read when it evaluates an expression at compile time.

The reads cannot be observed, so they are bounded from the bytecode. A path such as `self.config["tile"]` is guarded
step by step, and nothing beside it is. The value at its end may be used in any way, so all that it leads to is
guarded too: a container's items, a function's own paths, and of an object's attributes, the paths that any code on the
way takes from one of that name. Of the standard library and of array frameworks, only getters are followed.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import gc
import importlib.util
import inspect
import operator
import os
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, MappingView, MutableSequence, Set
from typing import Any

import numpy as np

from cutile.base import guards
from cutile.base.guards import ABSENT, Guard, Place
from cutile.frontend import snapshots
from cutile.frontend.access_paths import Import, Item, Length, Steps, reads_of
from cutile.language.text import is_generated

_MAX_INSTALLED = 16
"""Functions and objects of installed packages. One call may lead to a whole library, and slow every launch."""

_FRAMEWORKS = {"numpy", "ml_dtypes", "torch", "jax", "jaxlib", "cupy", "numba"}
_LIBRARIES = sys.stdlib_module_names | _FRAMEWORKS | {"cutile"}
_REFLECTION = {"getattr", "hasattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}
_CONVERSIONS = {"item", "tolist", "numpy", "float", "int", "bool"}
_NEVER_COMPUTE = {"__repr__", "__del__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__setattr__"}
_OPERATORS = "__getitem__", "__len__", "__iter__", "__contains__"
_GETTERS = "get", "_get", "is", "has", *_OPERATORS
_CONTAINERS = Mapping, MappingView, MutableSequence, Set, memoryview, np.ndarray
_EVERY_ATTRIBUTE: Steps = ()
_CachedFunction = type(functools.cache(len))


@contextlib.contextmanager
def guarding(code: types.CodeType, namespace: Mapping[str, Any]) -> Iterator[None]:
    """The `with` body runs `code`. What that changes, such as a log, is not among its inputs.

    What it creates on first use is, since the next run would find it: a lazy setting, an entry of a memo, a module.
    """
    with guards.recording() as found:
        search = _Search(code, namespace)
        try:
            yield
        finally:
            changed = {identity: found.pop(identity) for identity, guard in list(found.items()) if not guard.holds()}
            if changed or search.may_grow:
                _Search(code, namespace)
            for identity, guard in changed.items():
                if guard.expected is not ABSENT and guard.expected is not None:
                    found.pop(identity, None)
                    _guard_steady_items(guard)


def _guard_steady_items(failed: Guard) -> None:
    """Those that the evaluation added to a mapping, or left alone."""
    if failed.key is snapshots.contents and isinstance(mapping := failed.present_owner, Mapping):
        before = snapshots.mapping_of(failed.expected)
        for key, value in list(mapping.items()):
            if guards.is_same(before.get(key, value), value):
                _read_item(mapping, key)


def _read_item(container: Any, key: Any) -> Any:
    subject = f"item {key!r} of a {type(container).__name__}"
    if type(container) is dict:
        return guards.read(Place.ITEM, container, key, subject)
    return guards.read(Place.COMPUTED, container, snapshots.ItemAt(key), subject)


class _Search:
    def __init__(self, code: types.CodeType, namespace: Mapping[str, Any]) -> None:
        self.may_grow = False
        """Whether running the code may make more reachable, in a way that no guard sees."""
        self._names: set[str] = set()
        self._tails: dict[Steps, None] = {}
        self._strings: dict[Steps, None] = {}
        self._installed_count = 0
        self._pending: collections.deque[Any] = collections.deque()
        self._seen: dict[int, Any] = {}
        self._objects: list[tuple[Any, set[Steps]]] = []  # each with the paths that it has been asked for
        self._follow(code, lambda name: namespace.get(name, ABSENT))
        self._exhaust()

    def _exhaust(self) -> None:
        while self._pending:
            while self._pending:
                value = self._pending.popleft()
                if id(value) not in self._seen and not (type(value) in (int, float, str) or value is ABSENT):
                    self._seen[id(value)] = value
                    self._open(value)
            for owner, asked in self._objects:  # code that was found later may have brought new paths
                self._ask(owner, asked)

    def _follow(self, code: types.CodeType, look_up: Callable[[str], Any]) -> None:
        reads = reads_of(code)
        self._names |= reads.names
        self._tails |= dict.fromkeys(reads.tails)
        self._strings |= dict.fromkeys((text,) for text in reads.strings)
        for root, steps in reads.paths:
            value = self._imported(root, look_up) if isinstance(root, Import) else look_up(root)
            if value is os and steps[:1] == ("getenv",):
                value, steps = os.getenv, steps[1:]
            if value is os.getenv:
                value, steps = os.environ, ("get", *steps) if steps else ()
            self._pending.append(self._walk(value, steps))

    def _imported(self, root: Import, look_up: Callable[[str], Any]) -> Any:
        self.may_grow = True
        try:
            package = look_up("__package__") if root.module.startswith(".") else None
            return sys.modules.get(importlib.util.resolve_name(root.module, package), ABSENT)
        except ImportError:
            return ABSENT

    def _walk(self, value: Any, steps: Steps) -> Any:
        """The value at the end of a path, or at the last step that can be taken without running the user's code."""
        for step, following in zip(steps, (*steps[1:], None), strict=False):
            is_data = _is_indexable(value) and not _has_own_lookup(value)
            if value is ABSENT or not (isinstance(step, str) or is_data):
                break
            if isinstance(step, Length):
                value = guards.read(Place.COMPUTED, value, len, f"the length of a {type(value).__name__}")
            elif isinstance(step, Item):
                value = _read_item(value, step.key)
            elif not (step == "get" and is_data and isinstance(value, Mapping) and isinstance(following, Item)):
                owner, value = value, self._attribute(value, step)
                if value is owner:
                    break
        return value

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
                    self._pending += guards.read_attribute(base, name), vars(base).get(name, ABSENT)
            if hasattr(owner, "__dict__"):
                own = snapshots.OwnAttribute(name)
                self._pending.append(guards.read(Place.COMPUTED, owner, own, f"attribute '{name}'"))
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
        if _is_setting_getter(value):
            guards.read(Place.COMPUTED, value, operator.call, f"the result of {value.__name__}()")
        elif isinstance(value, types.FunctionType):
            self._open_function(value)
        elif isinstance(value, _CachedFunction):
            self._open_cache(value)
        elif isinstance(value, types.MethodType):
            self._pending += value.__func__, value.__self__
        elif isinstance(value, types.BuiltinMethodType):
            self._pending.append(ABSENT if isinstance(value.__self__, types.ModuleType) else value.__self__)
        elif isinstance(value, functools.partial | functools.partialmethod):
            self._pending += value.func, value.args, value.keywords
        elif isinstance(value, property):
            self._pending.append(value.fget)
        elif isinstance(value, functools.cached_property):
            self._pending.append(value.func)
        elif isinstance(value, contextvars.ContextVar):
            self._pending.append(
                guards.read(Place.COMPUTED, value, snapshots.present_value, f"variable '{value.name}'")
            )
        elif isinstance(value, weakref.ref):
            self._pending.append(value())
        elif isinstance(value, operator.attrgetter):
            self._names.add("attrgetter")
        elif isinstance(value, tuple | frozenset):
            self._pending += value
        elif isinstance(value, dict | list) or (isinstance(value, _CONTAINERS) and not _has_own_lookup(value)):
            subject = f"the contents of a {type(value).__name__}"
            self._pending.append(guards.read(Place.COMPUTED, value, snapshots.contents, subject))
        if callable(value):  # a decorator's result
            self._pending.append(inspect.getattr_static(value, "__wrapped__", ABSENT))
        self._open_object(value)

    def _open_function(self, function: types.FunctionType) -> None:
        if function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES:
            self._pending.append(vars(function).get("registry", ABSENT))  # that of `functools.singledispatch`
            return
        guards.watch_function(function)
        self._pending += (function.__defaults__ or ()) + tuple((function.__kwdefaults__ or {}).values())
        self._follow(function.__code__, functools.partial(guards.read_name, function))
        if (reads := reads_of(function.__code__)).names & {"globals", "eval"}:
            self._pending += (guards.read_name(function, name) for name in reads.strings)

    def _open_cache(self, cached: Any) -> None:
        """Its results may be mutable, as those of a `get_settings()` are. Only the collector can list them."""
        self.may_grow = True
        code = getattr(cached.__wrapped__, "__code__", None)
        if code and not (code.co_argcount or code.co_kwonlyargcount or code.co_flags & inspect.CO_VARARGS):
            subject = f"the result of {code.co_name}()"
            self._pending.append(guards.read(Place.COMPUTED, cached, snapshots.cached_result, subject))
            return
        for held in gc.get_referents(cached):
            if held is not vars(cached):
                self._pending += held.values() if type(held) is dict else (held,)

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

    def _ask(self, owner: Any, asked: set[Steps]) -> None:
        """Takes each path that may start at this object, and has not been taken."""
        tails = [*self._tails, *_read_by_getters(type(owner), *_OPERATORS)]
        if hasattr(type(owner), "__dlpack__"):
            if hasattr(owner, "untyped_storage") and (self._names & _CONVERSIONS or owner.numel() == 1):
                guards.read(Place.COMPUTED, owner, snapshots.tensor_state, "the contents of a tensor")
            tails = [(name,) for name in ("dtype", "ndim", "requires_grad") if name in self._names] + [("shape",)]
        elif self._names & _REFLECTION or _library_of(type(owner)) == "numpy":  # a polynomial, say
            tails += [*self._strings, *(() if _EVERY_ATTRIBUTE in asked else self._every_attribute(owner))]
            asked.add(_EVERY_ATTRIBUTE)
        # The user's own `__getattr__` is followed, and a mock's would make up objects without end. That leaves those of
        # frameworks, by which a module of PyTorch finds its layers.
        is_dynamic = _library_of(getattr(type(owner), "__getattr__", None)) in _FRAMEWORKS
        own = getattr(owner, "__dict__", ())  # where `getattr_static` does not look, for a `threading.local`
        while tails:
            if (tail := tails.pop()) not in asked:
                asked.add(tail)
                name = str(tail[0])
                if is_dynamic or name in own or inspect.getattr_static(owner, name, ABSENT) is not ABSENT:
                    self._pending.append(self._walk(owner, tail))
                    tails += _read_by_getters(type(owner), name)

    def _every_attribute(self, owner: Any) -> list[Steps]:
        """Guards an object's own attributes, and gives the paths to those of its classes, such as slots."""
        subject = f"an attribute of a {type(owner).__name__}"
        if hasattr(owner, "__dict__") and not guards.is_frozen_dataclass(owner):
            self._pending.append(guards.read(Place.COMPUTED, owner, snapshots.attributes, subject))
        cls = owner if isinstance(owner, type) else type(owner)
        members = (item for base in filter(_is_the_users, cls.__mro__) for item in vars(base).items())
        names = [name for name, member in members if not (name.startswith("_") or inspect.isroutine(member))]
        return [(name,) for name in (*names, *getattr(cls, "__dataclass_fields__", ()))]


def _read_by_getters(cls: type, *names: str) -> list[Steps]:
    """The paths in those of a class's methods that are a library's getters. Most start at their own object."""
    methods = (inspect.getattr_static(cls, name, None) for name in names if name.startswith(_GETTERS))
    library_code = (each.__code__ for each in methods if inspect.isfunction(each) and not _is_the_users(each))
    return [tail for code in library_code for tail in reads_of(code).tails]


def _is_setting_getter(value: Any) -> bool:
    """Such as `torch.get_default_dtype` or `torch.is_grad_enabled`."""
    if not (inspect.isroutine(value) and getattr(value, "__module__", None) == "torch"):
        return False
    with contextlib.suppress(TypeError):  # it takes arguments
        return value.__name__.startswith(("get_", "are_", "is_")) and value() is not None
    return False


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


def _is_indexable(value: object) -> bool:
    """Whether its items are objects that it keeps, as those of PyTorch's `ModuleList` are."""
    is_module_list = hasattr(type(value), "named_children") and hasattr(type(value), "__getitem__")
    return is_module_list or isinstance(value, Mapping | list | tuple | np.ndarray)


def _has_own_lookup(container: object) -> bool:
    """Whether reading an item may run the user's code."""
    methods = (getattr(type(container), name, None) for name in ("__getitem__", "__missing__", "get"))
    return any(inspect.isfunction(method) and _is_the_users(method) for method in methods)
