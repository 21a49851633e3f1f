"""A stand-in for libcuda.so.1. Device memory is host memory that has been declared, and launches run at once.

    with emulated_gpus() as driver:
        with driver.memory(start, end, device=0): ct.launch(...)

Each `cu...` method is one driver function, and its annotations are its C signature. The clock counts launched
blocks, as one microsecond each, so a test of tuning knows the fastest configuration in advance.
"""

import collections
import contextlib
import ctypes
import functools
import inspect
import itertools
import math
import re
import threading
from ctypes import POINTER, c_char_p, c_float, c_int, c_uint, c_uint8, c_uint64
from dataclasses import dataclass
from unittest import mock

from cuda.bindings.driver import CUdevice_attribute, CUpointer_attribute, CUresult

from cutile.backends.cuda import nvrtc
from tests.emulator import build, launch, tensor_maps

IntOut = POINTER(c_int)
Words = POINTER(c_uint64)  # handles and addresses too
Uints = POINTER(c_uint)

MULTIPROCESSORS = 4
_CLUSTER_DIMENSION = 4
DRIVER_VERSION = 13000
DEFAULT_STREAMS = (0, 1, 2)
_KIB = 1024
_IMAGE_PREFIX = b"emulated\n"
_DYNAMIC_SHARED_LIMIT = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


@dataclass(frozen=True)
class Device:
    capability: tuple[int, int]
    shared_bytes: int  # the most for one block


DEVICES = (
    Device((9, 0), 227 * _KIB),
    Device((8, 0), 163 * _KIB),
    Device((7, 5), 64 * _KIB),
    Device((9, 0), 227 * _KIB),
    Device((8, 9), 99 * _KIB),
    Device((10, 0), 227 * _KIB),
    Device((12, 0), 99 * _KIB),
)


@dataclass(frozen=True, eq=False)
class Allocation:
    start: int
    end: int
    device: int = 0
    kind: str = "device"  # or "managed" or "pinned"


@dataclass
class Kernel:
    function: launch.Function
    device: int
    shared_limit: int = 48 * _KIB


@dataclass
class Stream:
    device: int
    captured: list | None = None  # while it is being captured, what a replay will call


@dataclass
class Event:
    device: int
    captured: list | None = None  # the capture that it was recorded in
    time_us: int = 0


class Refusal(Exception):
    """Ends a driver function with an error code."""

    def __init__(self, code, reason=""):
        super().__init__(reason)
        self.code = getattr(CUresult, f"CUDA_ERROR_{code}")


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_uint * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        *(("grid", c_uint * 3), ("block", c_uint * 3), ("shared_bytes", c_uint), ("stream", c_uint64)),
        *(("attributes", POINTER(LaunchAttribute)), ("attribute_count", c_uint)),
    )

    def cluster_blocks(self, function):
        """An attribute gives the cluster's size, or else the binary does."""
        sizes = [each.value[0] for each in self.attributes[: self.attribute_count] if each.id == _CLUSTER_DIMENSION]
        return sizes[0] if sizes else function.cluster_blocks


class _Contexts(threading.local):
    def __init__(self):
        self.stack = []


class Driver:
    def __init__(self):
        self.allocations = set()
        self.calls = None  # set it to a list, to collect (function name, arguments)
        self.traffic = None  # set it to a list, to collect each launch's `Traffic`
        self.failure = None  # why the last call failed, which the error code alone cannot say
        self._time_us = 0
        self._objects = {}
        self._handles = itertools.count(0x10000, 16)
        self._contexts = _Contexts()
        self._primary_contexts = [next(self._handles) for _ in DEVICES]
        self._buffers = {}
        self._entry_points = {}

    @contextlib.contextmanager
    def memory(self, start, end, device=0, kind="device"):
        """Declares host bytes to be memory that kernels may touch."""
        allocation = Allocation(start, end, device, kind)
        self.allocations.add(allocation)
        try:
            yield
        finally:
            self.allocations.remove(allocation)

    @contextlib.contextmanager
    def capture(self, stream):
        """Gives a list that collects the stream's work instead of running it. Call each item to replay."""
        self._objects[stream].captured = work = []
        try:
            yield work
        finally:
            self._objects[stream].captured = None

    def new_stream(self, device=0):
        return self._new_handle(Stream(device))

    @contextlib.contextmanager
    def current_device(self, device):
        self._contexts.stack.append(self._primary_contexts[device])
        try:
            yield
        finally:
            self._contexts.stack.pop()

    def entry_point(self, name):
        """The address of a driver function, or 0."""
        if name not in self._entry_points and name.startswith("cu") and hasattr(self, name):
            method = getattr(self, name)
            types = [parameter.annotation for parameter in inspect.signature(method).parameters.values()]
            self._entry_points[name] = ctypes.CFUNCTYPE(c_int, *types)(functools.partial(self._call, name))
        return ctypes.cast(self._entry_points.get(name), ctypes.c_void_p).value or 0

    def _call(self, name, *arguments):
        if self.calls is not None:
            words = (each[0].stream if isinstance(each, POINTER(LaunchConfig)) else each for each in arguments)
            self.calls.append((name, tuple(each for each in words if isinstance(each, int))))
        try:
            return getattr(self, name)(*arguments) or 0
        except BaseException as error:  # nothing may escape into C
            self.failure = error
            return error.code if isinstance(error, Refusal) else CUresult.CUDA_ERROR_LAUNCH_FAILED

    def _new_handle(self, content):
        handle = next(self._handles)
        self._objects[handle] = content
        return handle

    def _object(self, handle, kind):
        if not isinstance(self._objects.get(handle), kind):
            raise Refusal("INVALID_HANDLE", f"{handle:#x} is no {kind.__name__}")
        return self._objects[handle]

    def _device(self):
        if not self._contexts.stack:
            raise Refusal("INVALID_CONTEXT", "no context is current")
        return self._primary_contexts.index(self._contexts.stack[-1])

    def _stream(self, handle):
        return Stream(self._device()) if handle in DEFAULT_STREAMS else self._object(handle, Stream)

    def _enqueue(self, stream, work):
        captured = self._stream(stream).captured
        work() if captured is None else captured.append(work)

    # The driver itself and its devices

    def cuGetProcAddress(self, name: c_char_p, function: Words, version: c_int, flags: c_uint64, status: IntOut):
        function[0] = self.entry_point(name.decode())
        if status:
            status[0] = not function[0]

    def cuInit(self, flags: c_uint):
        pass

    def cuDriverGetVersion(self, version: IntOut):
        version[0] = DRIVER_VERSION

    def cuGetErrorName(self, code: c_int, text: Words):
        text[0] = ctypes.addressof(_lasting_text(CUresult(code).name))

    def cuGetErrorString(self, code: c_int, text: Words):
        text[0] = ctypes.addressof(_lasting_text(str(self.failure)))

    def cuDeviceGetCount(self, count: IntOut):
        count[0] = len(DEVICES)

    def cuDeviceGet(self, device: IntOut, ordinal: c_int):
        if not 0 <= ordinal < len(DEVICES):
            raise Refusal("INVALID_DEVICE")
        device[0] = ordinal

    def cuDeviceGetName(self, name: c_uint64, length: c_int, device: c_int):
        text = "Emulated sm_{}{}".format(*DEVICES[device].capability).encode()[: length - 1] + b"\0"
        ctypes.memmove(name, text, len(text))

    def cuDeviceGetAttribute(self, value: IntOut, attribute: c_int, device: c_int):
        value[0] = {
            "COMPUTE_CAPABILITY_MAJOR": DEVICES[device].capability[0],
            "COMPUTE_CAPABILITY_MINOR": DEVICES[device].capability[1],
            "MULTIPROCESSOR_COUNT": MULTIPROCESSORS,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": DEVICES[device].shared_bytes,
            "L2_CACHE_SIZE": 64 * _KIB,
        }[CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    # Contexts

    def cuDevicePrimaryCtxRetain(self, context: Words, device: c_int):
        context[0] = self._primary_contexts[device]

    def cuDevicePrimaryCtxGetState(self, device: c_int, flags: Uints, is_active: IntOut):
        flags[0], is_active[0] = 0, True

    def cuCtxGetCurrent(self, context: Words):
        context[0] = self._contexts.stack[-1] if self._contexts.stack else 0

    def cuCtxSetCurrent(self, context: c_uint64):
        self._contexts.stack[-1:] = [context] if context else []

    def cuCtxPushCurrent(self, context: c_uint64):
        self._contexts.stack.append(context)

    def cuCtxPopCurrent(self, context: Words):
        self._device()
        popped = self._contexts.stack.pop()
        if context:
            context[0] = popped

    def cuCtxGetDevice(self, device: IntOut):
        device[0] = self._device()

    def cuCtxSynchronize(self):
        self._device()
        if any(isinstance(each, Stream) and each.captured is not None for each in self._objects.values()):
            raise Refusal("STREAM_CAPTURE_UNSUPPORTED")

    # Memory

    def cuMemAlloc(self, address: Words, size: c_uint64):
        buffer = ctypes.create_string_buffer(size + 256)
        start = address[0] = -(-ctypes.addressof(buffer) // 256) * 256
        self._buffers[start] = buffer, Allocation(start, start + size, self._device())
        self.allocations.add(self._buffers[start][1])

    def cuMemFree(self, address: c_uint64):
        self.allocations.remove(self._buffers.pop(address)[1])

    def cuMemcpyHtoD(self, to: c_uint64, source: c_uint64, size: c_uint64):
        ctypes.memmove(to, source, size)

    cuMemcpyDtoH = cuMemcpyHtoD

    def cuMemcpyHtoDAsync(self, to: c_uint64, source: c_uint64, size: c_uint64, stream: c_uint64):
        self._enqueue(stream, lambda: ctypes.memmove(to, source, size))

    cuMemcpyAsync = cuMemcpyHtoDAsync

    def cuMemsetD8Async(self, address: c_uint64, byte: c_uint8, size: c_uint64, stream: c_uint64):
        self._enqueue(stream, lambda: ctypes.memset(address, byte, size))

    def cuPointerGetAttributes(self, count: c_uint, attributes: IntOut, values: Words, address: c_uint64):
        found = next((each for each in self.allocations.copy() if each.start <= address < each.end), None)
        known = collections.defaultdict(int)
        if found:
            known.update(
                MEMORY_TYPE=1 if found.kind == "pinned" else 2,
                IS_MANAGED=found.kind == "managed",
                DEVICE_ORDINAL=found.device,
            )
        for attribute, value in zip(attributes[:count], values[:count], strict=True):
            name = CUpointer_attribute(attribute).name.removeprefix("CU_POINTER_ATTRIBUTE_")
            c_int.from_address(value).value = known[name]

    def cuTensorMapEncodeTiled(
        self, tensor_map: c_uint64, data_type: c_int, rank: c_uint, address: c_uint64, extents: Words,
        strides: Words, box: Uints, element_strides: Uints, interleave: c_int, swizzle: c_int,
        promotion: c_int, fill: c_int,
    ):  # fmt: skip
        shapes = extents[:rank], strides[: rank - 1], box[:rank], element_strides[:rank]
        try:
            encoded = tensor_maps.encode(data_type, address, *shapes, interleave, swizzle, fill)
        except ValueError as error:
            raise Refusal("INVALID_VALUE", f"a tensor map breaks the rule that {error}") from None
        ctypes.memmove(tensor_map, encoded, len(encoded))

    # Streams and events. Work is done by the time that it has been enqueued.

    def cuStreamCreate(self, stream: Words, flags: c_uint):
        stream[0] = self.new_stream(self._device())

    def cuStreamGetCtx(self, stream: c_uint64, context: Words):
        context[0] = self._primary_contexts[self._stream(stream).device]

    def cuStreamSynchronize(self, stream: c_uint64):
        if self._stream(stream).captured is not None:
            raise Refusal("STREAM_CAPTURE_UNSUPPORTED")

    def cuStreamIsCapturing(self, stream: c_uint64, status: IntOut):
        status[0] = self._stream(stream).captured is not None

    def cuThreadExchangeStreamCaptureMode(self, mode: IntOut):
        pass

    def cuEventCreate(self, event: Words, flags: c_uint):
        event[0] = self._new_handle(Event(self._device()))

    def cuEventDestroy(self, event: c_uint64):
        del self._objects[event]

    def cuEventRecord(self, event: c_uint64, stream: c_uint64):
        recorded, source = self._object(event, Event), self._stream(stream)
        if recorded.device != source.device:
            raise Refusal("INVALID_HANDLE", "the event and the stream belong to different devices")
        recorded.captured, recorded.time_us = source.captured, self._time_us

    def cuEventElapsedTime(self, milliseconds: POINTER(c_float), start: c_uint64, end: c_uint64):
        milliseconds[0] = (self._object(end, Event).time_us - self._object(start, Event).time_us) / 1000

    def cuEventQuery(self, event: c_uint64):
        if self._object(event, Event).captured is not None:
            raise Refusal("CAPTURED_EVENT")

    cuEventSynchronize = cuEventQuery

    def cuStreamWaitEvent(self, stream: c_uint64, event: c_uint64, flags: c_uint):
        if self._stream(stream).captured is not self._object(event, Event).captured:
            raise Refusal("STREAM_CAPTURE_ISOLATION")

    # Kernels

    def cuModuleLoadData(self, module: Words, image: c_char_p):
        if not image.startswith(_IMAGE_PREFIX):
            raise Refusal("INVALID_IMAGE", "the emulator runs only what its own compile_source gives")
        gpu_name, source = image.removeprefix(_IMAGE_PREFIX).decode().split("\n", 1)
        capability = DEVICES[self._device()].capability
        if gpu_name.rstrip("af") != "sm_{}{}".format(*capability):
            raise Refusal("NO_BINARY_FOR_GPU")
        module[0] = self._new_handle(launch.Module(source, capability))

    def cuModuleUnload(self, module: c_uint64):
        del self._objects[module]

    def cuModuleGetFunction(self, kernel: Words, module: c_uint64, name: c_char_p):
        if not (function := self._object(module, launch.Module).functions.get(name.decode())):
            raise Refusal("NOT_FOUND")
        kernel[0] = self._new_handle(Kernel(function, self._device()))

    def cuFuncSetAttribute(self, kernel: c_uint64, attribute: c_int, value: c_int):
        loaded = self._object(kernel, Kernel)
        if attribute == _DYNAMIC_SHARED_LIMIT:
            if value > DEVICES[loaded.device].shared_bytes:
                raise Refusal("INVALID_VALUE", f"the device lacks {value} bytes of shared memory")
            loaded.shared_limit = value

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(
        self, count: IntOut, kernel: c_uint64, threads: c_int, shared_bytes: c_uint64
    ):
        count[0] = shared_bytes <= self._object(kernel, Kernel).shared_limit

    def cuOccupancyMaxActiveClusters(self, count: IntOut, kernel: c_uint64, config: POINTER(LaunchConfig)):
        function = self._object(kernel, Kernel).function
        blocks_per_sm = 1 if function.cluster_blocks > 1 else 2
        count[0] = MULTIPROCESSORS * blocks_per_sm // config[0].cluster_blocks(function)

    def cuLaunchKernel(
        self, kernel: c_uint64, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: c_uint64, parameters: Words, extra: c_uint64,
    ):  # fmt: skip
        how = LaunchConfig((grid_x, grid_y, grid_z), (block_x, block_y, block_z), shared_bytes, stream)
        self.cuLaunchKernelEx([how], kernel, parameters, extra)

    def cuLaunchKernelEx(self, config: POINTER(LaunchConfig), kernel: c_uint64, parameters: Words, extra: c_uint64):
        how, loaded = config[0], self._object(kernel, Kernel)
        grid, block, shared_bytes, stream = tuple(how.grid), tuple(how.block), how.shared_bytes, how.stream
        function, cluster_blocks = loaded.function, how.cluster_blocks(loaded.function)
        if loaded.device != self._stream(stream).device or loaded.device != self._device():
            raise Refusal("INVALID_HANDLE", "the kernel, the stream and the current context are of different devices")
        if not (all(grid) and grid[0] < 2**31 and max(grid[1:]) < 2**16):
            raise Refusal("INVALID_VALUE", f"the grid {grid} is empty or too large")
        if not 0 < math.prod(block) <= function.most_threads or shared_bytes > loaded.shared_limit:
            raise Refusal("INVALID_VALUE", f"the kernel cannot have {block} threads and {shared_bytes} shared bytes")
        if grid[0] % cluster_blocks or cluster_blocks > (8 if DEVICES[loaded.device].capability >= (9, 0) else 1):
            raise Refusal("INVALID_CLUSTER_SIZE")
        values = [ctypes.string_at(parameters[i], size) for i, size in enumerate(function.parameter_sizes)]

        def run():
            reachable = (
                each for each in self.allocations.copy() if each.device == loaded.device or each.kind != "device"
            )
            spans = [(each.start, each.end) for each in reachable]
            traffic = function.launch(
                grid,
                block,
                shared_bytes,
                values,
                spans,
                cluster_blocks=cluster_blocks,
                count_traffic=self.traffic is not None,
            )
            if traffic:
                self.traffic.append(traffic)

        self._time_us += math.prod(_logical_grid(function, values) or grid)
        self._enqueue(stream, run)


def _logical_grid(function, values):
    """A persistent kernel's, so that the time of a launch counts the blocks that its caller asked for."""
    is_persistent = re.search(rf"\b{function.name}\(.*i32 grid_z\)", function.module.source)
    return [int.from_bytes(value, "little") for value in values[-3:]] if is_persistent else None


@functools.cache
def _lasting_text(text):
    return ctypes.create_string_buffer(text.encode())


@functools.cache
def _loaded_driver():
    """From here on, this process finds the stand-in when it opens libcuda.so.1."""
    driver = Driver()
    library = ctypes.CDLL(str(build.driver_library()))
    c_uint64.in_dll(library, "find_function").value = driver.entry_point("cuGetProcAddress")
    return driver


@contextlib.contextmanager
def emulated_gpus(*, with_nvrtc=False):
    """Loads the stand-in driver, and has `compile_source` give what it can run.

    With `with_nvrtc`, the real compiler must accept each source too. An error that the emulator caused is
    replaced by its cause, such as a `Fault`.
    """
    real_compile, real_options = nvrtc.compile_source, nvrtc.options

    def compile_source(source, gpu_name, **options):
        if with_nvrtc:
            with mock.patch.object(nvrtc, "options", real_options):
                real_compile(source, gpu_name, **options)
        return nvrtc.Binary(_IMAGE_PREFIX + f"{gpu_name}\n{source}\0".encode(), "", "", 0, 0, 0)

    def options(*arguments, **keywords):
        return [*real_options(*arguments, **keywords), "--emulated"]  # keeps the two kinds apart in the disk cache

    driver = _loaded_driver()
    driver.calls = driver.traffic = driver.failure = None
    with mock.patch.multiple(nvrtc, compile_source=compile_source, options=options):
        try:
            yield driver
        except Exception:
            if driver.failure and not isinstance(driver.failure, Refusal):
                raise driver.failure from None
            raise
