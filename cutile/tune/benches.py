"""The CPU or one GPU, as a place to time launches and to keep scratch memory."""

from __future__ import annotations

import abc
import contextlib
import ctypes
import functools
import platform
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from cutile.runtime import adapters, driver
from cutile.runtime.driver import call

ALIGNMENT_BYTES = 256
_LAST_DEFAULT_STREAM = 2

Bytes = np.ndarray[Any, np.dtype[np.uint8]]
Prepare = Callable[[object], Callable[[], None]]
"""Takes the stream, does what should not be timed, and returns what should."""


class Capturing(RuntimeError):
    """The stream is being captured into a graph, so nothing can run on it."""


class Bench(abc.ABC):
    """Its operations are ordered on `stream`. Its memory lasts until it is closed."""

    device: int | str
    """As for an `ArrayView`."""
    capability: tuple[int, int] | None = None
    stream: int | None = None

    @abc.abstractmethod
    def allocate(self, size_bytes: int) -> int: ...

    @abc.abstractmethod
    def copy(self, to: int, source: int, size_bytes: int) -> None:
        """Either address may be the host's."""

    @abc.abstractmethod
    def fill(self, address: int, byte: int, size_bytes: int) -> None: ...

    @abc.abstractmethod
    def wait(self) -> None:
        """For all streams: others may be making the arrays, or would disturb the times."""

    @abc.abstractmethod
    def time_us(self, prepare: Prepare, runs: int) -> list[float]: ...

    def read(self, address: int, size_bytes: int) -> Bytes:
        content = np.empty(size_bytes, np.uint8)
        self.copy(content.ctypes.data, address, size_bytes)
        self.wait()
        return content

    def write(self, address: int, content: Bytes) -> None:
        self.copy(address, content.ctypes.data, content.nbytes)
        self.wait()

    def write_repeated(self, address: int, pattern: Bytes, size_bytes: int) -> None:
        self.write(address, pattern[:size_bytes])
        done = pattern.nbytes
        while 0 < done < size_bytes:
            self.copy(address + done, address, min(done, size_bytes - done))
            done *= 2


@contextlib.contextmanager
def bench_for(ordinal: int | None, stream: object, *, flush_l2: bool = True) -> Iterator[Bench]:
    """An ordinal of None is the CPU."""
    with contextlib.ExitStack() as cleanup:
        yield _Cpu() if ordinal is None else _Gpu(ordinal, stream, flush_l2, cleanup)


@functools.cache
def device_name(ordinal: int | None) -> str:
    return f"CPU ({platform.machine()})" if ordinal is None else driver.device_name(ordinal)


class _Cpu(Bench):
    device = "cpu"

    def __init__(self) -> None:
        self._allocations: list[Bytes] = []

    def allocate(self, size_bytes: int) -> int:
        self._allocations.append(np.empty(size_bytes + ALIGNMENT_BYTES, np.uint8))
        address = self._allocations[-1].ctypes.data
        return address + -address % ALIGNMENT_BYTES

    def copy(self, to: int, source: int, size_bytes: int) -> None:
        ctypes.memmove(to, source, size_bytes)

    def fill(self, address: int, byte: int, size_bytes: int) -> None:
        ctypes.memset(address, byte, size_bytes)

    def wait(self) -> None:
        pass

    def time_us(self, prepare: Prepare, runs: int) -> list[float]:
        samples_us = []
        for _ in range(runs):
            launch = prepare(None)
            start_ns = time.perf_counter_ns()
            launch()
            samples_us.append((time.perf_counter_ns() - start_ns) / 1e3)
        return samples_us


class _Gpu(Bench):
    def __init__(self, ordinal: int, stream: object, flush_l2: bool, cleanup: contextlib.ExitStack) -> None:
        self.stream = 0 if stream is None else adapters.stream_reader(stream)(stream)
        context = driver.primary_context(ordinal)
        if self.stream > _LAST_DEFAULT_STREAM:
            context = driver.context_of_stream(self.stream)
        self.device, self.capability, self._cleanup = context.ordinal, context.capability, cleanup
        cleanup.enter_context(driver.entered(context.handle))
        if call(cu.cuStreamIsCapturing, self.stream):
            raise Capturing(
                "A kernel cannot be tuned, or checked on new shapes, during a graph capture; "
                "launch it once before the capture"
            )
        self.wait()
        self._events: list[Any] = []
        self._flush_bytes = 2 * driver.device_attribute(context.ordinal, "L2_CACHE_SIZE") * flush_l2
        self._flush_address = self.allocate(self._flush_bytes)

    def allocate(self, size_bytes: int) -> int:
        address = call(cu.cuMemAlloc, max(size_bytes, 1))
        self._cleanup.callback(cu.cuMemFree, address)
        self._cleanup.callback(cu.cuCtxSynchronize)
        return int(address)

    def copy(self, to: int, source: int, size_bytes: int) -> None:
        if size_bytes:
            call(cu.cuMemcpyAsync, to, source, size_bytes, self.stream)

    def fill(self, address: int, byte: int, size_bytes: int) -> None:
        if size_bytes:
            call(cu.cuMemsetD8Async, address, byte, size_bytes, self.stream)

    def wait(self) -> None:
        call(cu.cuCtxSynchronize)

    def time_us(self, prepare: Prepare, runs: int) -> list[float]:
        while len(self._events) < 2 * runs:
            self._events.append(call(cu.cuEventCreate, 0))
            self._cleanup.callback(cu.cuEventDestroy, self._events[-1])
        pairs = [self._events[2 * run : 2 * run + 2] for run in range(runs)]
        for start, end in pairs:
            launch = prepare(self.stream)
            self.fill(self._flush_address, 0, self._flush_bytes)  # it also keeps the GPU busy while the host launches
            call(cu.cuEventRecord, start, self.stream)
            launch()
            call(cu.cuEventRecord, end, self.stream)
        self.wait()
        return [_elapsed_us(start, end) for start, end in pairs]


def _elapsed_us(start: Any, end: Any) -> float:
    """`cuda.bindings` would ask for the version of this function that came with CUDA 12.8, which older drivers lack."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_float), ctypes.c_void_p, ctypes.c_void_p)
    milliseconds = ctypes.c_float()
    if status := prototype(driver.function_address("cuEventElapsedTime"))(milliseconds, int(start), int(end)):
        raise driver.error(status, "cuEventElapsedTime")
    return 1e3 * milliseconds.value
