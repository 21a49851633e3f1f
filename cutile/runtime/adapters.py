"""How the launcher learns to read the arrays and streams of a library."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cutile.base import forks
from cutile.base.guards import Guard


class ArrayView(NamedTuple):
    """Strided memory, as an adapter describes it. It is also an array argument itself, which keeps nothing alive."""

    address: int
    """Of the element whose indices are all zero."""
    shape: Sequence[int]
    strides_bytes: Sequence[int] | None
    """None means row-major."""
    dtype: Any
    """One of ours, NumPy's or PyTorch's."""
    device: int | str
    """A GPU's ordinal, "cpu", or "cuda" to have the driver look the address up."""
    read_only: bool = False
    stream: Any = None
    """The stream that owns the memory, against which a launch is ordered both ways. None means no ordering."""


class OnDefaultStream(NamedTuple):
    """A capsule from `__dlpack__(stream=None)`, which orders a GPU's work only before the legacy default stream."""

    capsule: object


class Field(NamedTuple):
    """Some bits of the C++ object behind an array: `((uint64_t**) array)[pointer_word][word] & mask`."""

    pointer_word: int
    word: int
    mask: int


@dataclass(frozen=True, kw_only=True)
class Supervision:
    """How a library's tracers and autograd oversee a launch.

    A launch is *ordinary* if the guards hold, no thread is busy and nothing traces. The warm path tests that without
    running Python, each call of which would show in its cost, so `is_tracing` must be written in C.
    """

    guards: Sequence[Guard]
    busy_threads: set[int]
    is_tracing: Callable[[], bool]
    intercept: Callable[[object, Any, Any, Any, bool], bool]
    """Is offered the arguments of each other `launch`. True means that it has seen to the launch."""
    is_tracked: Callable[[Any], bool]
    tracked_field: Field | None
    """Where it is zero, `is_tracked` is false, and is not called."""
    before_write: Callable[[list[Any]], object]
    """Is told of the arrays that a kernel will write, unless the launch is ordinary and none of them is tracked."""


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """The way to read one type of array. It has one of `exchange_api`, `describe` and `export`."""

    exchange_api: object = None
    """The capsule of DLPack's C exchange API, which also tells the current stream."""
    describe: Callable[[Any], object] | None = None
    """As for `register_adapter`. A plain tuple of an `ArrayView`'s fields is quicker to make, and will do."""
    export: Callable[[Any, Callable[[], int]], tuple[object, bool]] | None = None
    """Gives a DLPack capsule, an `OnDefaultStream` or an `ArrayView`, and whether the array is immutable anyway.

    Its second argument gives the `stream` that `__dlpack__` takes for a device array.
    """
    current_stream: Callable[[int], object] | None = None
    mark_written: Callable[[list[Any]], object] | None = None
    """Called just before a kernel runs."""
    supervision: Supervision | None = None
    uses_gpu: Callable[[], bool] | None = None
    """Whether the library has started CUDA, so that its host arrays may be pinned and in a GPU's hands."""
    is_suspect: Callable[[Any], bool] | None = None
    """Spots an array that could be read, but wrongly."""
    suspect_field: Field | None = None
    """Where it is zero, `is_suspect` is false, and is not called."""
    is_conjugated: Callable[[Any], bool] = lambda array: False
    """Whether a complex array's elements are the conjugates of what `exchange_api` shows."""
    explain: Callable[[Any], None] = lambda array: None
    """Raises a better error, if it knows one, for an array that is suspect or could not be read."""


ROUTES: dict[type, object] = {}
"""What the warm path has made of each type that it has met."""

_FRAMEWORKS = {"cupy": "cupy", "jax": "jax", "jaxlib": "jax", "numba": "numba", "numpy": "numpy", "torch": "torch"}

_adapters: dict[type, Adapter] = {ArrayView: Adapter(describe=tuple)}
_stream_readers: dict[type, Callable[[Any], int]] = {}


def register_adapter(
    array_type: type,
    describe: Callable[[Any], object],
    *,
    current_stream: Callable[[int], object] | None = None,
    mark_written: Callable[[list[Any]], object] | None = None,
) -> None:
    """Lets kernels take instances of `array_type` and of its subclasses, in place of any way they did before.

    Args:
        array_type: The class.
        describe: Called on every launch. It returns an `ArrayView`, or another array that the instance wraps.
            That array's own library then does what the two functions below would, and they must be left out.
        current_stream: Gives the library's current stream on the GPU with that ordinal. A launch on any
            other stream is ordered against it, both ways.
        mark_written: Called on every launch with a list, perhaps empty, of the instances that the kernel writes.
    """
    if not isinstance(array_type, type) or not callable(describe):
        raise TypeError(f"register_adapter takes a class and a function, got {array_type!r} and {describe!r}")
    _adapters[array_type] = Adapter(describe=describe, current_stream=current_stream, mark_written=mark_written)
    ROUTES.clear()


def provide(array_type: type, adapter: Adapter) -> None:
    """For `cutile_adapters`, whose modules load late and must not displace a user's own adapter."""
    _adapters.setdefault(array_type, adapter)


def provide_stream(stream_type: type, handle_of: Callable[[Any], int]) -> None:
    """A quicker way to a stream's handle than `__cuda_stream__`."""
    _stream_readers[stream_type] = handle_of


def adapter_for(cls: type) -> Adapter | None:
    _load_frameworks(cls)
    return next((_adapters[base] for base in cls.__mro__ if base in _adapters), None)


def stream_reader(stream: object) -> Callable[[Any], int]:
    """The function that gives the handle of any stream of this one's type."""
    _load_frameworks(type(stream))
    for base in type(stream).__mro__:
        if base in _stream_readers:
            return _stream_readers[base]
    if hasattr(stream, "__cuda_stream__"):
        return _handle_by_protocol
    if isinstance(stream, bool) or not hasattr(stream, "__index__"):
        raise TypeError(
            f"A stream must be None, an int handle or an object with __cuda_stream__, got {type(stream).__name__}"
        )
    return operator.index


def _handle_by_protocol(stream: Any) -> int:
    match stream.__cuda_stream__():
        case (0, int(handle)):
            return handle
        case reply:
            raise TypeError(f"{type(stream).__name__}.__cuda_stream__() must return (0, handle), got {reply!r}")


def frameworks_of(cls: type) -> list[str]:
    """The names of the known frameworks that a class, or a base of it, comes from."""
    return [name for base in cls.__mro__ if (name := _FRAMEWORKS.get(base.__module__.partition(".")[0]))]


def _load_frameworks(cls: type) -> None:
    for name in frameworks_of(cls):
        with forks.importing:
            importlib.import_module(f"cutile_adapters.{name}")
