"""Checks of the arguments that configure an operation: constants, axes, shapes, dtypes, enums and indices."""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import TypeVar

from cutile.base.dtypes import Category, DType, spelled_dtype
from cutile.base.errors import TileTypeError
from cutile.ir import Shape, Value
from cutile.language.context import current_trace
from cutile.language.operands import check_size, constant_of, describe, dtype_of, numeric, shape_of
from cutile.language.tile import Tile, TileLike, content_of

E = TypeVar("E", bound=enum.Enum)


def not_a_constant(x: object, what: str, expected: str) -> TileTypeError:
    """The error for an argument that should be a constant. It names the parameters that `x` was computed from."""
    advice = "; divide with `//` or `ct.cdiv`" if isinstance(x, float) and expected == "integer" else ""
    subject = what[0].upper() + what[1:]
    return TileTypeError(f"{subject} must be a constant {expected}, not {describe(x)}{advice}{advice_on_constants(x)}")


def advice_on_constants(x: object) -> str:
    """The end of a message: how to make constants of the parameters that `x` was computed from."""
    advice = current_trace().how_to_make_constant
    pending = [content] if isinstance(x, Tile) and isinstance(content := content_of(x), Value) else []
    seen = set(pending)
    fixes: dict[str, None] = {}
    while pending:
        value = pending.pop()
        if value in advice:
            fixes[advice[value]] = None
        elif value.producer and not value.producer.effect:
            pending += [operand for operand in value.producer.operands() if operand not in seen]
            seen.update(value.producer.operands())
    return "".join(f"; {fix}" for fix in fixes)


def integer(x: object, what: str) -> int:
    known = constant_of(x)
    if not isinstance(known, int) or isinstance(known, bool):
        raise not_a_constant(x, what, "integer")
    return int(known)


def integers(x: object, what: str) -> tuple[int, ...]:
    """A bare integer stands for a tuple of one."""
    return tuple(integer(item, f"Each item of {what}") for item in x) if isinstance(x, tuple) else (integer(x, what),)


def flag(x: object, name: str) -> bool:
    if not isinstance(known := constant_of(x), bool):
        raise not_a_constant(x, f"`{name}`", "bool")
    return known


def string(x: object, what: str) -> str:
    if not isinstance(x, str):
        raise not_a_constant(x, what, "string")
    return x


def axis(x: object, rank: int) -> int:
    """A negative axis counts from the end."""
    number = integer(x, "An axis")
    if not -rank <= number < rank:
        raise TileTypeError(f"Axis {number} is out of range for rank {rank}")
    return number % rank


def distinct_axes(x: object, rank: int) -> tuple[int, ...]:
    axes = tuple(axis(item, rank) for item in (x if isinstance(x, tuple) else (x,)))
    if len(set(axes)) < len(axes):
        raise TileTypeError(f"The axes {axes} name one axis twice")
    return axes


def axes_or_all(x: object, rank: int) -> tuple[int, ...]:
    """None stands for every axis."""
    return tuple(range(rank)) if x is None else distinct_axes(x, rank)


def permutation(x: object, rank: int) -> tuple[int, ...]:
    if len(axes := distinct_axes(x, rank)) != rank:
        raise TileTypeError(f"A permutation must list each of the {rank} axes once, but got {axes}")
    return axes


def shape(x: object) -> Shape:
    extents = integers(x, "a tile's shape")
    if any(extent < 1 for extent in extents):
        raise TileTypeError(f"Every extent of a tile must be positive, but the shape is {extents}")
    return check_size(extents)


def dtype(x: object) -> DType:
    if (recognized := spelled_dtype(x)) is None:
        raise TileTypeError(f"Expected a dtype, such as `ct.float32` or `x.dtype`, not {describe(x)}")
    return recognized


def member(x: object, enumeration: type[E], allowed: Collection[E] | None = None, user: str = "") -> E:
    """An enum's member, which may be given by name. `user` is what accepts only the `allowed` ones."""
    name = enumeration.__name__
    found = enumeration.__members__.get(x) if isinstance(x, str) else x
    if not isinstance(found, enumeration):
        raise TileTypeError(f"Expected a {name}, one of {', '.join(enumeration.__members__)}, not {describe(x)}")
    if allowed is not None and found not in allowed:
        choices = ", ".join(choice.name for choice in enumeration if choice in allowed)
        raise TileTypeError(f"{name}.{found.name} is not supported for {user}; use one of {choices}")
    return found


def scalar(x: object, what: str) -> TileLike:
    operand = numeric(x, what)
    if shape_of(operand):
        raise TileTypeError(
            f"{what} must be a scalar, not {describe(operand)}; `.item()` makes one of a tile with one element"
        )
    return operand


def integer_operand(x: object, what: str) -> TileLike:
    operand = numeric(x, what)
    if not dtype_of(operand).is_integer:
        raise TileTypeError(f"{what} must be an integer, not {describe(operand)}; convert it with `.astype`")
    return operand


def signed_scalar(x: object, what: str) -> TileLike:
    operand = scalar(x, what)
    if dtype_of(operand).category is not Category.SIGNED:
        advice = "convert it with `ct.int32`" + ", or divide with `//`" * dtype_of(operand).is_float
        raise TileTypeError(f"{what} must be a signed integer, not {describe(operand)}; {advice}")
    return operand


def one_for_each_axis(x: object, rank: int, what: str) -> tuple[object, ...]:
    """A bare item does for rank 1."""
    items = x if isinstance(x, tuple) else (x,)
    if len(items) != rank:
        raise TileTypeError(f"{what} must have one item for each of the {rank} axes, but it has {len(items)}")
    return items


def position(x: object, rank: int) -> tuple[TileLike, ...]:
    """The index of a tile in an array, or of a piece in a tile."""
    return tuple(signed_scalar(item, "An index") for item in one_for_each_axis(x, rank, "The index"))
