"""Finds the framework that a call's arrays belong to."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from cutile.runtime import adapters, protocols


def of_arrays(leaves: Iterable[Any]) -> tuple[ModuleType, Any] | None:
    """A module of `cutile_adapters.calls`, and the array that chose it: the first, but NumPy yields to any other."""
    found = None
    for leaf in leaves:
        name = _framework_name(type(leaf))  # type: ignore[arg-type]
        if name == "numpy":
            found = found or (_module(name), leaf)
        elif name:
            return _module(name), leaf
    return found


@functools.cache
def _framework_name(cls: type) -> str | None:
    return next(iter(adapters.frameworks_of(cls)), None) if protocols.offered_by(cls) else None


@functools.cache
def _module(name: str) -> ModuleType:
    return importlib.import_module(f"cutile_adapters.calls.{name}")


def dynamo_is_tracing() -> bool:
    """Whether `torch.compile` is reading the caller's bytecode, rather than running it."""
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_dynamo_compiling())
