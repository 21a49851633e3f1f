"""Finds the framework that a call's arrays belong to. Its adapter is a plug-in, loaded by name on first sight."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from cutile.runtime import adapters, protocols


class Framework(Protocol):
    """A module of `cutile_adapters.calls`, or the one that an array's class names in `__cutile_framework__`."""

    def call(self, call: Any, like: Any) -> Sequence[Any]:
        """The results of a `Call`. `like` is the array that chose the framework."""

    def apply(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The result of an `op`."""


def of_arrays(leaves: Iterable[Any]) -> tuple[Framework, Any] | None:
    """The framework and the array that chose it: the first, but NumPy yields to any other, and all to a tracer."""
    found, highest = None, 0
    for leaf in leaves:
        precedence, framework = _of_class(type(leaf))  # type: ignore[arg-type]
        if precedence > highest:
            found, highest = (framework, leaf), precedence
    return found


@functools.cache
def _of_class(cls: type) -> tuple[int, Any]:
    if own := getattr(cls, "__cutile_framework__", None):
        return 3, importlib.import_module(own)
    is_array = protocols.offered_by(cls) or hasattr(cls, "addressable_shards")  # JAX's random keys have no protocol
    names = adapters.frameworks_of(cls) if is_array else []
    return (1 if names[0] == "numpy" else 2, named(names[0])) if names else (0, None)


@functools.cache
def named(name: str) -> Any:
    return importlib.import_module(f"cutile_adapters.calls.{name}")


class _Dynamo:
    """`torch.compile` reads bytecode, and cannot read ours. Its adapter fills these in with what it can read."""

    is_tracing: Any = None
    call: Any = None
    apply: Any = None


dynamo = _Dynamo()


def dynamo_is_tracing() -> bool:
    """Whether `torch.compile` is reading the caller's bytecode, rather than running it."""
    return _dynamo_is_loaded() and dynamo.is_tracing()


def _dynamo_is_loaded() -> bool:
    return "torch._dynamo" in sys.modules and bool(named("torch.dynamo"))


# This is all that `torch.compiler.assume_constant_result` does: Dynamo runs the function, and does not read it.
# Reading it would iterate over `sys.modules`, which Dynamo's own imports change meanwhile.
_dynamo_is_loaded._dynamo_marked_constant = True  # type: ignore[attr-defined]
