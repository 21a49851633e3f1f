"""Takes objects apart into their numeric leaves and puts them together again, to pass them through control flow.

Two objects can meet where paths join if they have a `common_structure`, and the types of their leaves are equal.
"""

from __future__ import annotations

import abc
import dataclasses
import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, cast

from cutile.base.dtypes import DType
from cutile.base.guards import is_frozen_dataclass
from cutile.ir import TileType, Value
from cutile.language.operands import constant_of, dtype_of, fits_implicitly, shape_of, to_value
from cutile.language.tile import KernelObject, Tile, TileLike, content_of

STATIC = {"static": True}
"""The metadata of a dataclass field that is part of the structure, even if it holds numbers."""


class Promises(abc.ABC):
    """A `STATIC` field's value that only helps the compiler, and so may be weakened where paths join."""

    @abc.abstractmethod
    def shared_with(self, other: Self) -> Self | None:
        """What both promise, or None if they differ in more than that."""


class Structure(NamedTuple):
    """An object without its leaves. Compare these with `==`."""

    kind: type  # `Tile` for any leaf
    static: Any = None  # the names of the children, or the object itself if it has none
    children: tuple[Structure, ...] | None = None


_LEAF = Structure(Tile)


def flatten(target: object) -> tuple[Structure, list[TileLike]]:
    """Looks into tuples, dicts, frozen dataclasses and the language's own objects. It emits no IR."""
    leaves: list[TileLike] = []
    return _flatten(target, leaves), leaves


def _flatten(target: Any, leaves: list[TileLike]) -> Structure:
    kind = type(target)
    if isinstance(target, Tile | bool | int | float | complex) and not isinstance(target, enum.Enum):
        leaves.append(cast(TileLike, target))
        return _LEAF
    if isinstance(target, tuple):
        return Structure(kind, None, tuple(_flatten(item, leaves) for item in target))
    if kind is dict:
        return Structure(dict, tuple(target), tuple(_flatten(item, leaves) for item in target.values()))
    if kind is not DType and is_frozen_dataclass(target):
        fields = dataclasses.fields(kind)
        children = (
            Structure(object, getattr(target, f.name))
            if f.metadata == STATIC
            else _flatten(getattr(target, f.name), leaves)
            for f in fields
        )
        return Structure(kind, tuple(f.name for f in fields), tuple(children))
    return Structure(kind, target)


def common_structure(first: Structure, second: Structure) -> Structure | None:
    """The structure that describes either object, if they differ only in their `Promises`."""
    if first == second:
        return first
    if isinstance(first.static, Promises) and type(second.static) is type(first.static):
        shared = first.static.shared_with(second.static)
        return None if shared is None else first._replace(static=shared)
    if first[:2] != second[:2] or not first.children or len(first.children) != len(second.children or ()):
        return None
    children = tuple(filter(None, map(common_structure, first.children, second.children or ())))
    return first._replace(children=children) if len(children) == len(first.children) else None


def rebuild(structure: Structure, leaves: Iterable[TileLike | Value]) -> Any:
    """The inverse of `flatten`. An IR value stands for a run-time tile; an iterator gives up only what is needed."""
    return _rebuild(structure, iter(leaves))


def _rebuild(structure: Structure, leaves: Iterator[TileLike | Value]) -> Any:
    if structure.kind is Tile:
        leaf = next(leaves)
        return Tile(leaf) if isinstance(leaf, Value) else leaf
    if structure.children is None:
        return structure.static
    children = [_rebuild(child, leaves) for child in structure.children]
    if issubclass(structure.kind, tuple):
        return tuple.__new__(structure.kind, children)
    named = dict(zip(structure.static, children, strict=True))
    return named if structure.kind is dict else instantiate(structure.kind, named)


def instantiate(dataclass: type, fields: dict[str, object]) -> Any:
    """A frozen dataclass with these fields. Its `__post_init__` has run once already, and does not run again."""
    instance: Any = object.__new__(dataclass)
    for name, content in fields.items():
        object.__setattr__(instance, name, content)
    return instance


def is_constant(target: object) -> bool:
    """Whether all of an object is known at compile time."""
    if isinstance(target, KernelObject) and not isinstance(target, Tile):
        return False
    return all(constant_of(leaf) is not None for leaf in flatten(target)[1])


def type_of(leaf: TileLike) -> TileType:
    """A loose constant counts as its default dtype."""
    return TileType(dtype_of(leaf), shape_of(leaf))


def shared_leaf(leaves: Sequence[TileLike]) -> TileLike | None:
    """For leaves of one type: one that stands for all, if they are the same run-time value or equal constants."""
    first, *others = map(content_of, leaves)
    if isinstance(first, Value):
        return leaves[0] if all(other is first for other in others) else None
    # As text, NaN equals itself and the two zeros differ.
    if any(isinstance(other, Value) or repr(other) != repr(first) for other in others):
        return None
    return next((leaf for leaf in leaves if isinstance(leaf, Tile)), leaves[0])


def can_become(leaf: TileLike, wanted: TileType) -> bool:
    """Whether a leaf is a loose constant that can fill a tile of this type, as the `0.0` that starts a sum does."""
    return not isinstance(leaf, Tile) and fits_implicitly(leaf, wanted.dtype)


def materialize(leaf: TileLike, wanted: TileType | None = None) -> Value:
    """A leaf's IR value; a constant is emitted into the current block. `wanted` is a type that it `can_become`."""
    wanted = wanted or type_of(leaf)
    return to_value(leaf, wanted.dtype, wanted.shape)
