"""The compilation in progress, into which operations emit their IR."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

from cutile.base.errors import TileStaticEvalError
from cutile.ir import Builder, Value
from cutile.language.lowering.doubles import Doubles

P = ParamSpec("P")
R = TypeVar("R")

HOST_CALL_MESSAGE = "Tile functions can only be called from tile code."


@dataclass
class Trace:
    """What the front end lends to operations. It keeps `builder.location` at the call being compiled."""

    builder: Builder
    call: Callable[..., Any]  # `call(function, *args)` inlines a user's function, such as a reduction's
    static_form: str | None = None  # "static_eval", say, while real Python evaluates its argument
    how_to_make_constant: dict[Value, str] = field(default_factory=dict)  # advice, for parameters and loop counters
    doubles: Doubles = field(default_factory=Doubles)


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)

OPERATIONS: set[Callable[..., Any]] = set()
"""The functions that the front end calls, where it would inline any other."""

OPERATIONS_BY_NAME: dict[str, Callable[..., Any]] = {}
NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""Operations make tiles, so a tile's methods find them in these two, and do not import them."""


@contextlib.contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    token = _current.set(trace)
    try:
        yield trace
    finally:
        _current.reset(token)


def in_kernel() -> bool:
    return _current.get() is not None


# `torch.compile` cannot read a `ContextVar`. This has it call the function, and so lets it trace `cdiv` and its like.
in_kernel._dynamo_marked_constant = True  # type: ignore[attr-defined]


def current_trace() -> Trace:
    if (trace := _current.get()) is None:
        raise RuntimeError(HOST_CALL_MESSAGE)
    return trace


def builder() -> Builder:
    return current_trace().builder


def operation(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a function that only a kernel's own code may call."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        if form := current_trace().static_form:
            raise TileStaticEvalError(
                f"{function.__name__}() cannot be called inside {form}(); move the call out of it"
            )
        return function(*args, **kwargs)

    return host_operation(guarded)


def static_operation(function: Callable[P, R]) -> Callable[P, R]:
    """Marks an operation that also works inside `static_eval` and its kin."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        current_trace()
        return function(*args, **kwargs)

    return host_operation(guarded)


def host_operation(function: Callable[P, R]) -> Callable[P, R]:
    """Marks an operation that works everywhere, even on the host."""
    OPERATIONS.add(function)
    OPERATIONS_BY_NAME[function.__qualname__] = function
    return function
