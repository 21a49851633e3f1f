"""Takes nested arguments apart and puts them together again, for code that stands between a caller and a launch.

`torch.compile` traces `flatten`, so it keeps to plain Python.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from cutile.base.constraints import (
    ArrayConstraint,
    DataclassConstraint,
    ListConstraint,
    ParameterConstraint,
    TupleConstraint,
)
from cutile.base.dtypes import DType
from cutile.language.structure import instantiate
from cutile.runtime import protocols, signatures
from cutile.runtime.adapters import ArrayView

if TYPE_CHECKING:
    from cutile.runtime.kernel import kernel as Kernel

Skeleton: TypeAlias = tuple[type, tuple[str, ...], tuple["Skeleton", ...]] | None
"""A container's class, the names of its items if they have any, and their skeletons. None is a leaf."""


def flatten(value: object, whole: tuple[type, ...] = ()) -> tuple[list[Any], Skeleton]:
    """Opens tuples, lists, dicts and dataclasses, except for instances of `whole`."""
    found: list[Any] = []
    return found, _collect(value, (DType, *whole), found)


def flatten_arguments(args: Sequence[Any], whole: tuple[type, ...] = ()) -> tuple[Sequence[Any], Skeleton]:
    """`flatten` of a tuple. It is quicker when nothing nests, but `torch.compile` cannot trace it."""
    for value in args:
        if _may_open(type(value)) and not isinstance(value, whole):  # type: ignore[arg-type]
            return flatten(tuple(args), whole)
    return args, (tuple, (), (None,) * len(args))


@functools.cache
def _may_open(cls: type) -> bool:
    return issubclass(cls, tuple | list | dict) or dataclasses.is_dataclass(cls)


def _collect(value: Any, whole: tuple[type, ...], found: list[Any]) -> Skeleton:
    opened = None if isinstance(value, whole) else _open(value)
    if opened is None:
        found.append(value)
        return None
    cls, names, items = opened
    return cls, names, tuple([_collect(item, whole, found) for item in items])


def _open(value: Any) -> tuple[type, tuple[str, ...], Iterable[Any]] | None:
    cls = type(value)
    if isinstance(value, list):
        return list, (), value
    if isinstance(value, tuple):
        return None if hasattr(value, "_fields") else (tuple, (), value)
    if cls is dict:
        return dict, tuple(value), value.values()
    if hasattr(cls, "__dataclass_fields__") and not protocols.offered_by(cls):
        names = tuple([field.name for field in dataclasses.fields(value)])
        return cls, names, [getattr(value, name) for name in names]
    return None


def rebuild(skeleton: Skeleton, leaves: Iterable[Any]) -> Any:
    return _build(skeleton, iter(leaves))


def rebuild_arguments(skeleton: Skeleton, leaves: Sequence[Any]) -> Any:
    """The inverse of `flatten_arguments`."""
    return rebuild(skeleton, leaves) if skeleton is None or any(skeleton[2]) else tuple(leaves)


def _build(skeleton: Skeleton, leaves: Iterator[Any]) -> Any:
    if skeleton is None:
        return next(leaves)
    cls, names, parts = skeleton
    return _assemble(cls, names, [next(leaves) if part is None else _build(part, leaves) for part in parts])


def _assemble(cls: type, names: Sequence[str], items: list[Any]) -> Any:
    if cls is tuple or cls is list:
        return cls(items)
    named = dict(zip(names, items, strict=True))
    return named if cls is dict else instantiate(cls, named)


class Leaf(NamedTuple):
    """An argument of a kernel, or a part of one: an array, a list of arrays, a scalar or a constant."""

    name: str
    value: Any
    constraint: ParameterConstraint

    @property
    def parameter(self) -> str:
        return self.name.replace("[", ".").partition(".")[0]

    @property
    def arrays(self) -> Sequence[Any]:
        if isinstance(self.constraint, ListConstraint):
            return list(self.value)
        return [self.value] if isinstance(self.constraint, ArrayConstraint) else []


def of_launch(kernel: Kernel, kernel_args: Sequence[Any]) -> tuple[list[Leaf], tuple[ParameterConstraint, ...]]:
    """The leaves, defaults included, and the constraint of each whole argument."""
    constraints = kernel.constraints_for(kernel_args)
    values = _parts(kernel.complete_arguments(kernel_args), constraints)
    named = signatures.leaves(kernel.parameter_names, constraints)
    return [Leaf(name, value, leaf) for (name, leaf), value in zip(named, values, strict=True)], constraints


def _parts(values: Iterable[Any], constraints: Sequence[ParameterConstraint]) -> Iterator[Any]:
    for value, constraint in zip(values, constraints, strict=True):
        match constraint:
            case TupleConstraint(items=items):
                yield from _parts(value, items)
            case DataclassConstraint(cls=cls, fields=fields):
                yield from _parts((getattr(value, name) for name in signatures.field_names(cls)), fields)
            case _:
                yield value


def replace(kernel_args: Sequence[Any], replacement_by_id: Mapping[int, Any]) -> tuple[Any, ...]:
    """The arguments with some objects, at any depth, exchanged for others."""
    return tuple(_replaced(value, replacement_by_id) for value in kernel_args)


def _replaced(value: Any, replacement_by_id: Mapping[int, Any]) -> Any:
    if id(value) in replacement_by_id:
        return replacement_by_id[id(value)]
    if isinstance(value, DType) or (opened := _open(value)) is None:
        return value
    cls, names, items = opened
    return _assemble(cls, names, [_replaced(item, replacement_by_id) for item in items])


def stand_in(number: int, shape: Sequence[int], dtype: Any, strides_bytes: Sequence[int] | None = None) -> ArrayView:
    """An aligned array that has no memory yet. Those with different numbers do not overlap."""
    return ArrayView((number + 1) << 48, shape, strides_bytes, dtype, "cpu")
