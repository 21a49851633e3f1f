"""The one op that exists only for debugging. A kernel that calls `breakpoint()` has one before each statement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cutile.base.errors import TileUnsupportedFeatureError
from cutile.base.location import Location
from cutile.ir.core import Effect, Kernel, Op, TileType, Value
from cutile.ir.verifier import result_types


class TileSlot(NamedTuple):
    position: int  # among the checkpoint's values


class ArraySlot(NamedTuple):
    positions: range  # of its pointer, extents and strides


class Composite(NamedTuple):
    build: Callable[..., object]
    parts: tuple[object, ...]


@dataclass(frozen=True, eq=False)
class Call:
    """A call that has not yet returned."""

    location: Location
    first_line: int = field(repr=False)  # of its function
    globals: dict[str, Any] = field(repr=False)
    variables: dict[str, object] = field(repr=False)
    """Each is a slot, a `Composite`, or else a constant."""


@dataclass(eq=False)
class Checkpoint(Op):
    """A place at which a debugger may stop, with all that it can show there."""

    EFFECT = Effect.OBSERVABLE

    values: tuple[Value, ...]
    stack: tuple[Call, ...]  # the kernel's own call first
    is_breakpoint: bool = False


def first_breakpoint(kernel: Kernel) -> Checkpoint | None:
    return next((op for op in kernel.body.walk() if isinstance(op, Checkpoint) and op.is_breakpoint), None)


def refuse_breakpoints(kernel: Kernel) -> None:
    if op := first_breakpoint(kernel):
        message = "breakpoint() works only on host arrays; use those, or set PYTHONBREAKPOINT=0 to ignore it"
        raise TileUnsupportedFeatureError(message, op.location)


@result_types.register
def _result_types(op: Checkpoint) -> list[TileType]:
    return []
