"""What the model can say about a kernel, other than its results."""

import contextlib
import contextvars
from collections.abc import Iterator

_is_approximate = contextvars.ContextVar("is_approximate", default=False)


class Refused(Exception):
    """The language forbids the kernel. `error` names the class that an implementation must raise."""

    def __init__(self, reason: str, error: str = "TileTypeError") -> None:
        super().__init__(reason)
        self.error = error


class Undefined(Exception):
    """The language allows the kernel more than one result, so it proves nothing."""


def inexact(reason: str) -> None:
    """Says that implementations may differ in the last bits of a result."""
    if not _is_approximate.get():
        raise Undefined(reason)


@contextlib.contextmanager
def approximately() -> Iterator[None]:
    """For a caller that compares within a tolerance."""
    token = _is_approximate.set(True)
    try:
        yield
    finally:
        _is_approximate.reset(token)
