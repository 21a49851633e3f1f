"""Compile-time evaluation.

All but `ensure_constant` are keywords in effect: the front end recognises them and has real Python evaluate their
arguments, so the bodies here run only on the host or when one is nested in another.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from cutile.base.errors import TileStaticAssertionError, TileStaticEvalError
from cutile.language.context import HOST_CALL_MESSAGE, current_trace, in_kernel, operation
from cutile.language.operands import describe
from cutile.language.structure import is_constant

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)


def static_eval(expr: T, /) -> T:
    """Evaluates an expression with real Python, and all its syntax and libraries, while the kernel is compiled.

    Loose constants arrive as Python objects, and tiles and arrays as `Tile` and `Array`, whose attributes and
    operators work. The result must be a value that a kernel can hold.

    >>> t = ct.zeros((2, 8), ct.int32)
    >>> ct.static_eval(sorted(t.shape)[-1] * t.dtype.bitwidth)
    256
    """
    _refuse_nesting("static_eval")
    raise RuntimeError(HOST_CALL_MESSAGE)


def static_assert(condition: bool, message: object = None, /) -> None:
    """Raises `TileStaticAssertionError` while compiling, unless `condition` is the constant `True`.

    Both arguments are evaluated as by `static_eval`, the message only on failure.

    >>> t = ct.arange(4)
    >>> ct.static_assert(t.ndim == 1, f"expected a vector, got {t}")
    """
    _refuse_nesting("static_assert")
    raise RuntimeError(HOST_CALL_MESSAGE)


def static_iter(iterable: Iterable[T]) -> Iterable[T]:
    """Unrolls a `for` loop or a tuple comprehension over at most 1000 items, evaluated as by `static_eval`.

    The items are constants, and variables may change their types between iterations.

    >>> tuple(2**i for i in ct.static_iter(range(4)))
    (1, 2, 4, 8)
    """
    _refuse_nesting("static_iter")
    return iterable


def static_exception(exc: E, /) -> E:
    """`raise static_exception(exc)` raises `StaticException` if the statement is compiled.

    >>> if ct.arange(4).ndim != 1:
    ...     raise ct.static_exception(ValueError("expected a vector"))
    """
    _refuse_nesting("static_exception")
    return exc


@operation
def ensure_constant(value: T, /) -> T:
    """Gives `value` if it is known at compile time, and otherwise raises `TileStaticAssertionError`.

    >>> ct.ensure_constant(3 * 4)
    12
    """
    if not is_constant(value):
        raise TileStaticAssertionError(f"Expected a compile-time constant, got {describe(value)}")
    return value


def _refuse_nesting(name: str) -> None:
    if in_kernel() and (outer := current_trace().static_form):
        raise TileStaticEvalError(
            f"{name}() cannot be used inside {outer}(), which is evaluated at compile time already"
        )
