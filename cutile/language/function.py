"""`ct.function`, which says where a helper may be called."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from cutile.base import source_text
from cutile.language.context import HOST_CALL_MESSAGE

P = ParamSpec("P")
R = TypeVar("R")

# Not an attribute of the wrapper, which `functools.wraps` would copy onto a user's own decorator.
CALLABLE_IN_KERNELS: weakref.WeakKeyDictionary[Callable[..., Any], bool] = weakref.WeakKeyDictionary()
"""The `tile` option of each wrapper that `function` has made. Kernels inline its `__wrapped__`."""

MADE_OPERATIONS: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()
"""Operations that a user has made, as with `inline_ptx`. Unlike the language's own, they may be freed."""


@overload
def function(func: Callable[P, R], /, *, host: bool = False, tile: bool = True) -> Callable[P, R]: ...
@overload
def function(*, host: bool = False, tile: bool = True) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def function(func: Callable[..., Any] | None = None, /, *, host: bool = False, tile: bool = True) -> Any:
    """Declares whether a helper may be called on the `host` and in `tile` code.

    The decorator is optional: kernels inline any Python function that they call.
    """
    if func is None:
        return functools.partial(function, host=host, tile=tile)
    if not callable(func):
        raise TypeError(f"ct.function decorates a function, not {func!r}; give its options as keywords")

    if inspect.isfunction(func):
        source_text.remember(func)

    @functools.wraps(func)
    def wrapper(*args: object, **kwargs: object) -> Any:
        if not host:
            raise RuntimeError(HOST_CALL_MESSAGE)
        return func(*args, **kwargs)

    CALLABLE_IN_KERNELS[wrapper] = tile
    return wrapper
