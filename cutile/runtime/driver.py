"""The CUDA driver, for all that happens once: starting it, contexts, and the text of its errors."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver as cu

from cutile.runtime.native.warm import Context

_OLDEST_VERSION = 12000  # the first with tensor maps; the warm path declares this version's signatures

_ADVICE = {
    "CUDA_ERROR_INVALID_HANDLE": "Check that the stream is alive, and on the same GPU as the arrays.",
    "CUDA_ERROR_INVALID_IMAGE": "The driver may be older than the compiler; run `python -m cutile doctor`.",
    "CUDA_ERROR_ILLEGAL_ADDRESS": "An earlier kernel went out of bounds; the context cannot be used again.",
}


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """Calls a function of `cuda.bindings`, and returns its first result if it has any."""
    status, *results = function(*arguments)
    if status:
        raise error(status, function.__name__)
    return results[0] if results else None


def error(status: int, function_name: str) -> RuntimeError:
    code = cu.CUresult(status)
    text = (cu.cuGetErrorString(code)[1] or b"").decode()
    return RuntimeError(f"{function_name} failed with {code.name} ({text}). {_ADVICE.get(code.name, '')}".rstrip())


@functools.cache
def start() -> int:
    """Starts the driver, and returns its CUDA version in the form 13010 for 13.1."""
    try:
        call(cu.cuInit, 0)
    except RuntimeError as cause:  # a missing library is one too
        raise RuntimeError(
            f"The arrays are on a GPU, but NVIDIA's driver did not start: {cause}. "
            "Install it, or pass host arrays to run on the CPU; `python -m cutile doctor` says what is there"
        ) from cause
    version = int(call(cu.cuDriverGetVersion))
    if version < _OLDEST_VERSION:
        raise RuntimeError(f"NVIDIA's driver is for CUDA {version // 1000}, but cutile needs 12 or later; update it")
    return version


def has_gpu() -> bool:
    try:
        return device_count() > 0
    except RuntimeError:
        return False


def device_count() -> int:
    start()
    return int(call(cu.cuDeviceGetCount))


def function_address(name: str) -> int:
    start()
    return int(call(cu.cuGetProcAddress, name.encode(), _OLDEST_VERSION, 0))


def device_attribute(ordinal: int, name: str) -> int:
    start()
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call(cu.cuDeviceGetAttribute, attribute, call(cu.cuDeviceGet, ordinal)))


def device_name(ordinal: int) -> str:
    return str(call(cu.cuDeviceGetName, 256, call(cu.cuDeviceGet, ordinal)).partition(b"\0")[0].decode())


def capability(ordinal: int) -> tuple[int, int]:
    return device_attribute(ordinal, "COMPUTE_CAPABILITY_MAJOR"), device_attribute(ordinal, "COMPUTE_CAPABILITY_MINOR")


@functools.cache
def primary_context(ordinal: int) -> Context:
    """The one that the frameworks use. It is retained for the life of the process."""
    if not 0 <= ordinal < device_count():
        raise ValueError(f"There is no GPU {ordinal}: the driver sees {device_count()}")
    return context_with_handle(int(call(cu.cuDevicePrimaryCtxRetain, call(cu.cuDeviceGet, ordinal))))


def active_contexts() -> list[Context]:
    """The current context, and the primary one of each GPU that is in use. No other is made."""
    devices = {ordinal: call(cu.cuDeviceGet, ordinal) for ordinal in range(device_count())}
    active = [primary_context(ordinal) for ordinal, each in devices.items() if cu.cuDevicePrimaryCtxGetState(each)[2]]
    current = int(call(cu.cuCtxGetCurrent))
    return list(dict.fromkeys([*active, *([context_with_handle(current)] if current else [])]))


def synchronize(stream: int) -> None:
    call(cu.cuStreamSynchronize, stream)


def context_of_stream(stream: int) -> Context:
    return context_with_handle(int(call(cu.cuStreamGetCtx, stream)))


@functools.cache
def context_with_handle(handle: int) -> Context:
    with entered(handle):
        ordinal = int(call(cu.cuCtxGetDevice))
        return Context(handle, ordinal, capability(ordinal), new_event())


def new_event() -> int:
    return int(call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))


@contextlib.contextmanager
def entered(context_handle: int) -> Iterator[None]:
    """Makes a context current, and allows this thread the calls that a graph capture elsewhere would forbid."""
    call(cu.cuCtxPushCurrent, context_handle)
    try:
        mode = call(cu.cuThreadExchangeStreamCaptureMode, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            yield
        finally:
            call(cu.cuThreadExchangeStreamCaptureMode, mode)
    finally:
        call(cu.cuCtxPopCurrent)
