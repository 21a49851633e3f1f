"""Faults that the CPU back end finds while a kernel runs, and the switch that makes it look for more."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from cutile.base.location import Location
from cutile.base.switches import is_on


class KernelFault(RuntimeError):
    """A kernel went wrong while it ran on the CPU. What it had stored by then stays in its arrays.

    `kind` is "assertion", "bounds" or "deadlock", or, under `checked_execution`, "race", "padding",
    "assumption", "division" or "shift". `loc` is the operation, `block` the block's index on each of the
    grid's three axes, and `element` the index within the operation's tile, which is `()` for a scalar.
    """

    def __init__(
        self, kind: str, message: str, loc: Location, block: tuple[int, ...], element: tuple[int, ...] = ()
    ) -> None:
        super().__init__(kind, message, loc, block, element)
        self.kind = kind
        self.message = message
        self.loc = loc
        self.block = block
        self.element = element

    def __str__(self) -> str:
        element = f", at element {self.element} of the tile" if self.element else ""
        return f"{self.message}\nIn block {self.block}{element}:\n{self.loc}"


_checked: ContextVar[bool | None] = ContextVar("checked", default=None)


@contextlib.contextmanager
def checked_execution(enabled: bool = True, /) -> Iterator[None]:
    """Makes this thread's launches on the CPU raise `KernelFault` for races and undefined behaviour.

    `CUTILE_CHECKED=1` does the same for the whole process, and `checked_execution(False)` suspends that.
    Launches on a GPU are not checked.
    """
    token = _checked.set(enabled)
    try:
        yield
    finally:
        _checked.reset(token)


def is_checked() -> bool:
    chosen = _checked.get()
    return is_on("CUTILE_CHECKED") if chosen is None else chosen
