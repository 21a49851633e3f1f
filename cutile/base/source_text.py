"""The text of the files that kernels are defined in, which may be edited while the program runs."""

from __future__ import annotations

import linecache
import weakref
from collections.abc import Iterator
from types import FunctionType

_remembered: weakref.WeakKeyDictionary[FunctionType, list[str]] = weakref.WeakKeyDictionary()


def remember(function: FunctionType) -> None:
    """Keeps the present text of a function's file, for it and for the helpers beside it."""
    _remembered.setdefault(function, _present(function))


def versions(function: FunctionType) -> Iterator[list[str]]:
    """The lines of the function's file as it is, and then as it was when each kernel in it was defined."""
    seen = [_present(function)]
    yield seen[0]
    for reference in _remembered.keyrefs():
        other = reference()
        if other and other.__code__.co_filename == function.__code__.co_filename and _remembered[other] not in seen:
            seen.append(_remembered[other])
            yield seen[-1]


def _present(function: FunctionType) -> list[str]:
    """IPython and doctest have no files, but serve their cells through `linecache` too."""
    filename = function.__code__.co_filename
    linecache.checkcache(filename)
    return linecache.getlines(filename, function.__globals__)  # the globals lead to the loader of an archive
