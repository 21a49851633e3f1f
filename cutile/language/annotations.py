"""The annotations of a kernel's parameters. Any others are ignored: an argument's value decides its type."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

from cutile.base.dtypes import DType, float64, int32, int64, uint64

T = TypeVar("T")


@dataclass(frozen=True)
class ConstantAnnotation:
    """The argument is known at compile time, and each of its values compiles a variant of the kernel."""


@dataclass(frozen=True)
class ScalarAnnotation:
    """The argument is a run-time scalar of this dtype, and not an int32 or a float32."""

    dtype: DType


@dataclass(frozen=True, kw_only=True)
class ArrayAnnotation:
    """The dtype of an array's extents and strides, and the axes on which they are known at compile time."""

    index_dtype: DType = int32
    static_shape_dims: tuple[int, ...] = ()
    static_stride_dims: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.index_dtype not in (int32, int64):
            raise ValueError(f"index_dtype must be int32 or int64, got {self.index_dtype}")
        for name in ("static_shape_dims", "static_stride_dims"):
            axes = getattr(self, name)
            if not isinstance(axes, tuple) or any(type(axis) is not int for axis in axes):
                raise TypeError(f"{name} must be a tuple of ints, got {axes!r}")


@dataclass(frozen=True, init=False)
class ListAnnotation:
    """Annotates every array of a list. `element` is an `ArrayAnnotation`, or an alias that holds one."""

    element: ArrayAnnotation

    def __init__(self, *, element: object) -> None:
        annotation = element if isinstance(element, ArrayAnnotation) else _interpret(element)
        if not isinstance(annotation, ArrayAnnotation):
            raise TypeError(f"element must be an ArrayAnnotation, or an alias that holds exactly one, got {element!r}")
        object.__setattr__(self, "element", annotation)


Constant: TypeAlias = Annotated[T, ConstantAnnotation()]
IndexedWithInt64: TypeAlias = Annotated[T, ArrayAnnotation(index_dtype=int64)]
ScalarInt64: TypeAlias = Annotated[int, ScalarAnnotation(int64)]
ScalarUInt64: TypeAlias = Annotated[int, ScalarAnnotation(uint64)]
ScalarFloat64: TypeAlias = Annotated[float, ScalarAnnotation(float64)]


@dataclass(frozen=True)
class TupleAnnotation:
    """What `tuple[A, B]` says, or, if `repeats`, what `tuple[A, ...]` says."""

    items: tuple[Annotation, ...]
    repeats: bool = False


@dataclass(frozen=True)
class ConflictingAnnotations:
    """Several annotations on one value. No argument fits them."""

    annotations: tuple[Annotation, ...]


_Explicit: TypeAlias = ConstantAnnotation | ScalarAnnotation | ArrayAnnotation | ListAnnotation
Annotation: TypeAlias = _Explicit | TupleAnnotation | ConflictingAnnotations | None


def item_annotation(annotation: Annotation, position: int) -> Annotation:
    """What the annotation of a tuple says about one of its items."""
    if not isinstance(annotation, TupleAnnotation):
        return None
    return annotation.items[0 if annotation.repeats else position]


def parameter_annotations(function: Callable[..., Any]) -> tuple[Annotation, ...]:
    """One for each parameter. Annotations that are strings are evaluated."""
    hints = inspect.get_annotations(function, eval_str=True)
    return tuple(_interpret(hints.get(name)) for name in inspect.signature(function).parameters)


def _interpret(hint: object) -> Annotation:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        found = tuple(dict.fromkeys(item for item in arguments[1:] if isinstance(item, _Explicit)))
        if len(found) > 1:
            return ConflictingAnnotations(found)
        return found[0] if found else _interpret(arguments[0])
    if origin is tuple and hint is not typing.Tuple:  # noqa: UP006 (the bare alias says nothing about items)
        repeats = arguments[1:] == (...,)
        return TupleAnnotation(tuple(map(_interpret, arguments[:1] if repeats else arguments)), repeats)
    return None
