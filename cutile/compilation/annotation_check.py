"""Holds a handwritten signature against the kernel's annotations. A launch derives its own from them."""

from __future__ import annotations

from cutile.base import constraints
from cutile.base.constraints import (
    ArrayConstraint,
    ConstantConstraint,
    DataclassConstraint,
    ListConstraint,
    MulticastArrayConstraint,
    ParameterConstraint,
    ScalarConstraint,
    TupleConstraint,
)
from cutile.base.dtypes import int64
from cutile.language.annotations import (
    Annotation,
    ArrayAnnotation,
    ConflictingAnnotations,
    ConstantAnnotation,
    ListAnnotation,
    ScalarAnnotation,
    TupleAnnotation,
    item_annotation,
)


def check_annotation(name: str, annotation: Annotation, constraint: ParameterConstraint) -> None:
    """Raises TypeError unless the parameter called `name` can take what the constraint describes."""

    def contradiction(need: str) -> TypeError:
        return TypeError(f"The annotation of parameter `{name}` calls for {need}, but the signature has {constraint}")

    match annotation, constraint:
        case ConflictingAnnotations(annotations=annotations), _:
            raise TypeError(f"Parameter `{name}` has annotations that cannot be combined: {annotations}")
        case ConstantAnnotation(), _:
            constant = ConstantConstraint | TupleConstraint | DataclassConstraint
            if not all(isinstance(part, constant) for part in constraints.walk([constraint])):
                raise contradiction("a constant")
        case ScalarAnnotation(dtype=dtype), _ if constraint != ScalarConstraint(dtype):
            raise contradiction(f"a ScalarConstraint of {dtype}")
        case ArrayAnnotation() as wanted, (ArrayConstraint() as array) | MulticastArrayConstraint(array=array):
            if need := _unmet_need(wanted, array):
                raise contradiction(need)
        case ArrayAnnotation(), _:
            raise contradiction("an ArrayConstraint")
        case ListAnnotation(element=wanted), ListConstraint(element=element):
            check_annotation(f"{name}[...]", wanted, element)
        case ListAnnotation(), _:
            raise contradiction("a ListConstraint")
        case TupleAnnotation(items=parts, repeats=repeats), TupleConstraint(items=items):
            if not repeats and len(parts) != len(items):
                raise contradiction(f"a tuple of {len(parts)} items")
            for position, item in enumerate(items):
                check_annotation(f"{name}[{position}]", item_annotation(annotation, position), item)
        case TupleAnnotation(), _:
            raise contradiction("a TupleConstraint")


def _unmet_need(annotation: ArrayAnnotation, array: ArrayConstraint) -> str | None:
    if annotation.index_dtype is int64 and array.index_dtype is not int64:
        return "an `index_dtype` of int64"
    for field, axes in (
        ("shape_constant", annotation.static_shape_dims),
        ("stride_constant", annotation.static_stride_dims),
    ):
        for axis in axes:
            if not -array.ndim <= axis < array.ndim or getattr(array, field)[axis] is None:
                return f"a `{field}` on axis {axis}"
    return None
