"""Takes the arrays out of an op's nested arguments or results, and puts others in their places.

Containers are tuples, lists and mappings with their subclasses, dataclasses, PyTorch's `ParameterList` and
`ParameterDict`, and JAX's registered pytrees. One that holds no array is kept as it is. `torch.compile` reads this
code, so it is plain Python.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

from cutile.base.dtypes import DType
from cutile.language.structure import instantiate
from cutile.portable import frameworks

_SIMPLE = int, float, str, type(None), type, DType


class Tree(NamedTuple):
    """A value without its arrays. An array has no kind; a value that holds none is the `extra` of the kind `object`."""

    kind: type | None
    keys: tuple[Any, ...] = ()
    children: tuple[Tree, ...] = ()
    extra: Any = None


ARRAY = Tree(None)


class _Parameters(dict[str, Any]):
    """Stands for a `ParameterDict`, which can hold nothing but parameters."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"No item '{name}': an op gets a mapping of arrays as a dict, without its own methods")
        return self[name]


class _Pytree:
    """Stands for a class that is registered with JAX. Its children are numbered, and its `extra` is a `PyTreeDef`."""


def items_of(value: Any) -> tuple[type, dict[Any, Any]] | None:
    """The class to rebuild a container as, and its items by key. Those of a plain sequence are numbered.

    It asks the value for attributes, and not its class, which Dynamo cannot do before PyTorch 2.13.
    """
    cls = type(value)
    if isinstance(value, (tuple, list)):
        return cls, dict(zip(value._fields if _is_named(value) else range(len(value)), value, strict=True))
    if isinstance(value, dict):
        return cls, dict(value.items())
    if isinstance(value, _SIMPLE) or hasattr(value, "__dlpack__"):
        return None
    if hasattr(value, "__dataclass_fields__") and not hasattr(value, "__cuda_array_interface__"):
        return cls, {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    holds_parameters = hasattr(value, "named_parameters") and hasattr(value, "__getitem__")
    if isinstance(value, Mapping) or (holds_parameters and hasattr(value, "items")):
        return _Parameters, dict(value.items())
    if holds_parameters:
        return list, dict(enumerate(value))
    return (_Pytree, _pytree_parts(value)[0]) if _holds_jax_arrays(value) else None


def _holds_jax_arrays(value: Any) -> bool:
    if frameworks.dynamo_is_tracing() or not (jax := sys.modules.get("jax")) or not hasattr(jax, "tree"):
        return False
    return any(leaf is not value and isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))


def _pytree_parts(value: Any) -> tuple[dict[int, Any], Any]:
    """Its children, which may be None, and what puts them together again."""
    children, structure = sys.modules["jax"].tree.flatten(value, is_leaf=lambda each: each is not value)
    return dict(enumerate(children)), structure


def _is_named(sequence: Any) -> TypeGuard[NamedTuple]:
    return isinstance(sequence, tuple) and hasattr(sequence, "_fields")


def leaves(values: Iterable[Any]) -> list[Any]:
    """Every call of an op pays for this, so it knows arrays and numbers by their class. Dynamo does not read it."""
    found = []
    for value in values:
        if _is_leaf_class(type(value)) or (opened := items_of(value)) is None:  # type: ignore[arg-type]
            found.append(value)
        else:
            found += leaves(opened[1].values())
    return found


@functools.cache
def _is_leaf_class(cls: type) -> bool:
    return issubclass(cls, _SIMPLE) or hasattr(cls, "__dlpack__")


def flatten(value: Any, array_types: Any) -> tuple[Tree, list[Any]]:
    if isinstance(value, array_types):
        return ARRAY, [value]
    arrays: list[Any] = []
    return _flatten(value, array_types, arrays), arrays


def flatten_each(values: Sequence[Any], array_types: Any) -> tuple[list[Tree], list[Any]]:
    arrays: list[Any] = []
    return [_flatten(value, array_types, arrays) for value in values], arrays


def _flatten(value: Any, array_types: Any, arrays: list[Any]) -> Tree:
    if isinstance(value, array_types):
        arrays.append(value)
        return ARRAY
    opened, before = items_of(value), len(arrays)
    if opened is not None:
        kind, items = opened
        children = tuple([_flatten(item, array_types, arrays) for item in items.values()])
        if len(arrays) > before:
            return Tree(kind, tuple(items), children, _state_of(kind, value, items))
    return Tree(object, extra=value)


def _state_of(kind: type, value: Any, items: dict[Any, Any]) -> Any:
    """What a container has besides its items. True means that its items are its attributes."""
    if kind is _Pytree:
        return _pytree_parts(value)[1]
    if kind is collections.defaultdict:
        return {"default_factory": value.default_factory}
    if kind in (dict, list, collections.OrderedDict, _Parameters) or issubclass(kind, tuple):
        return None
    attributes = getattr(value, "__dict__", {})
    if not issubclass(kind, (dict, list)):  # a dataclass, to which `__post_init__` may have added
        names = _likely_attributes(kind) if frameworks.dynamo_is_tracing() else attributes
        return {name: getattr(value, name) for name in names if name not in items and name in attributes}
    return True if attributes is value else dict(attributes)


def _likely_attributes(cls: type) -> tuple[str, ...]:
    """Before PyTorch 2.13, Dynamo can ask an object for an attribute, but cannot list them."""
    members = {name: member for base in cls.__mro__[:-1] for name, member in vars(base).items()}
    codes = [member.__code__ for member in members.values() if isinstance(member, types.FunctionType)]
    mentioned = (*members, *(each for code in codes for each in (*code.co_names, *code.co_consts)))
    return tuple({name: None for name in mentioned if type(name) is str and not name.startswith("__")})


_likely_attributes._dynamo_marked_constant = True  # type: ignore[attr-defined]  # as in `frameworks`


def rebuild(tree: Tree, arrays: Sequence[Any], keep_others: bool = True) -> Any:
    """The inverse of `flatten`. Without `keep_others`, None replaces all but the arrays, as in a tangent."""
    return arrays[0] if tree.kind is None else _rebuild(tree, iter(arrays), keep_others)


def rebuild_each(trees: Sequence[Tree], arrays: Sequence[Any], keep_others: bool = True) -> list[Any]:
    remaining = iter(arrays)
    return [next(remaining) if tree.kind is None else _rebuild(tree, remaining, keep_others) for tree in trees]


def _rebuild(tree: Tree, arrays: Iterator[Any], keep_others: bool) -> Any:
    kind: Any = tree.kind
    if kind is None:
        return next(arrays)
    if kind is object:
        return tree.extra if keep_others else None
    items = [_rebuild(child, arrays, keep_others) for child in tree.children]
    if kind is _Pytree:
        return tree.extra.unflatten(items)
    if issubclass(kind, tuple):
        return kind(*items) if type(tree.keys[0]) is str else kind(items)
    named = dict(zip(tree.keys, items, strict=True))
    if not issubclass(kind, (dict, list)):
        return instantiate(kind, {**tree.extra, **named})
    if tree.extra is None:
        return kind(items if kind is list else named)
    container = kind.__new__(kind)  # a subclass's constructor may take anything
    for name, attribute in ({"__dict__": container} if tree.extra is True else tree.extra).items():
        object.__setattr__(container, name, attribute)
    if isinstance(container, list):
        container.extend(items)
    else:
        for key, item in named.items():
            container[key] = item
    return container


def has_new_array(tree: Tree, rebuilt: Any, arrays: Sequence[Any], array_types: Any) -> bool:
    """Whether any but these has since been put into a container that `rebuild` made."""
    if not tree.children or (opened := items_of(rebuilt)) is None:
        return False
    items, children = opened[1], dict(zip(tree.keys, tree.children, strict=True))
    return any(
        all(item is not array for array in arrays)
        if isinstance(item, array_types)
        else has_new_array(children.get(key, ARRAY), item, arrays, array_types)
        for key, item in items.items()
    )


class MismatchError(ValueError):
    """A derivative does not have the structure of its value."""


class _Missing:
    pass


MISSING = _Missing()


def match(tree: Tree, derivative: Any, name: str) -> list[tuple[str, Any]]:
    """For each array of `tree`, its name and its part of `derivative`: an array, None, or `MISSING`.

    Parts are found by key. A sequence may also stand for a named tuple or a dataclass, whose fields have an order.
    """
    if tree.kind is None:
        return [(name, derivative)]
    if tree.kind is object:
        _refuse_unopened(tree.extra, derivative, name)
        return []
    is_mapping = issubclass(tree.kind, dict)
    kind = tree.extra.node_data()[0] if tree.kind is _Pytree else tree.kind
    if derivative is None or derivative is MISSING:
        parts = dict.fromkeys(tree.keys, derivative)
    elif tree.kind is _Pytree and type(derivative) is kind:  # it need hold no array
        parts = _pytree_parts(derivative)[0]
    elif (opened := items_of(derivative)) is None:
        raise MismatchError(f"a {type(derivative).__name__} for '{name}', which is a {kind.__name__}")
    elif issubclass(opened[0], (tuple, list)) and not (_is_named(derivative) and type(tree.keys[0]) is str):
        if is_mapping:
            raise MismatchError(f"a sequence for '{name}', whose parts have keys; return a dict")
        if len(opened[1]) != len(tree.keys):
            raise MismatchError(f"{len(opened[1])} parts for '{name}', which has {len(tree.keys)}")
        parts = dict(zip(tree.keys, opened[1].values(), strict=True))
    else:
        parts = opened[1]
    for key in parts:
        if key not in tree.keys:
            raise MismatchError(f"a part {key!r} for '{name}', which has none of that name")
    found = []
    for key, child in zip(tree.keys, tree.children, strict=True):
        label = f"{name}[{key!r}]" if is_mapping or type(key) is int else f"{name}.{key}"
        found += match(child, parts.get(key, MISSING), label)
    return found


def _refuse_unopened(value: Any, derivative: Any, name: str) -> None:
    """The arrays in any other object count as closed over, so a rule's derivative for them would be ignored."""
    if derivative is MISSING or isinstance(derivative, _SIMPLE) or isinstance(value, _SIMPLE):
        return
    if (opened := items_of(value)) is not None:
        parts = items_of(derivative)
        for key, part in parts[1].items() if parts else ():
            _refuse_unopened(opened[1].get(key), part, name)
    elif not hasattr(value, "__float__"):  # a number, or another framework's array, is a constant
        raise MismatchError(
            f"a derivative for '{name}', but an op does not look into a {type(value).__name__}; "
            "pass its arrays in a tuple, a dict or a dataclass"
        )


def distinct(arrays: Iterable[Any], copy: Callable[[Any], Any], others: Iterable[Any] = ()) -> list[Any]:
    """With a copy in place of each array that is the same object as an earlier one, or as one of `others`."""
    seen, found = set(map(id, others)), []
    for array in arrays:
        found.append(copy(array) if array is not None and id(array) in seen else array)
        seen.add(id(array))
    return found
