"""The ops that exist only until the front end has finished, and one idiom that lasts little longer."""

from __future__ import annotations

from dataclasses import dataclass

from cutile.base.dtypes import bool_
from cutile.ir import Builder, Fn, Pointwise, Value, View, ops


@dataclass(eq=False)
class MakeComplex(Pointwise):
    real: Value
    imag: Value


@dataclass(eq=False)
class ComplexPart(Pointwise):
    source: Value
    is_imaginary: bool


@dataclass(eq=False)
class Strict(View):
    """`source`, in a dtype that the kernel asked for by name. It no longer stands for a Python double."""

    source: Value


def sharing_absence(build: Builder, value: Value, *others: Value) -> Value:
    """`value`, absent where any other is. A select between equals says so, and is dropped once absence is settled."""
    for other in others:
        if other.shape and ops.constant_of(other) is None:
            value = build.apply(Fn.SELECT, build.broadcast(build.cast(other, bool_), value.shape), value, value)
    return value


def is_zero(value: Value) -> bool:
    """Whether it is the constant zero, in whichever lanes are present."""
    match (source := ops.unviewed(value)).producer:
        case ops.Elementwise(Fn.SELECT, (_, chosen, other)) if chosen is other:
            return is_zero(chosen)
    return ops.constant_of(source) == 0
