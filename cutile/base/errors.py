"""The errors that compiling a kernel can raise."""

import contextlib
import traceback
from collections.abc import Iterator

from cutile.base.location import UNKNOWN_LOCATION, Location


class TileError(Exception):
    """Any failure to compile a kernel. Its text ends with the inlined calls that led to it."""

    def __init__(self, message: str, loc: Location = UNKNOWN_LOCATION) -> None:
        super().__init__(message)
        self.message = message
        self.loc = loc

    def __str__(self) -> str:
        return f"{self.message}\n{self.loc}"


class TileSyntaxError(TileError):
    """The source is outside the Python subset, or names something undefined."""


class TileTypeError(TileError):
    """A dtype, shape, axis, attribute or call does not fit, or a constant was needed."""


class TileValueError(TileError):
    """A constant has a value that the operation cannot take."""


class TileRecursionError(TileError):
    """Inlined calls nest too deeply."""


class TileUnsupportedFeatureError(TileError):
    """The GPU or the back end lacks something that the kernel needs."""


class UnsupportedCallError(TileError):
    """Kernels cannot call this function or class."""


class NotDifferentiableError(TileError):
    """A derivative was asked for, and the kernel does something that has none."""


class TileStaticAssertionError(TileError):
    """A compile-time assertion is false."""


class TileStaticEvalError(TileError):
    """Compile-time evaluation was misused."""


class StaticException(TileStaticEvalError):
    """Python code that ran at compile time raised an exception. Its frames follow those of the kernel."""

    def __str__(self) -> str:
        frames = traceback.format_tb(self.__cause__.__traceback__) if self.__cause__ else []
        return "".join([super().__str__(), "  (evaluated at compile time)\n" * bool(frames), *frames])


class TileInternalError(TileError):
    """A fault of the compiler, not of the kernel."""


class InternalCompilerError(TileInternalError):
    """The external compiler gave no binary."""

    def __init__(
        self,
        message: str,
        loc: Location = UNKNOWN_LOCATION,
        compiler_flags: str = "",
        compiler_version: str | None = None,
    ) -> None:
        super().__init__(message, loc)
        self.compiler_flags = compiler_flags
        self.compiler_version = compiler_version


class TileCompilerExecutionError(InternalCompilerError):
    """The external compiler is missing, or rejected the generated code."""


class TileCompilerTimeoutError(InternalCompilerError):
    """The external compiler ran past its time limit."""


@contextlib.contextmanager
def faults_reported_as_ours() -> Iterator[None]:
    """Turns an exception that the compiler did not mean to raise into a `TileInternalError`."""
    try:
        yield
    except (TileError, Warning, OSError, MemoryError):
        raise
    except Exception as fault:
        raise TileInternalError(
            f"This is a fault of cutile, so please report it, with the kernel: {fault!r}"
        ) from fault
