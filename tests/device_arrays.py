"""Presents NumPy arrays as a GPU's arrays, with the same shapes, strides, alignment and overlaps."""

import contextlib
import copy
import ctypes
import dataclasses

import numpy as np
from cuda.bindings import driver as cuda

from tests.emulator.launch import merged_spans

_CUDA_DEVICE, _READ_ONLY, _SUBBYTE_PADDED = 2, 1, 4
_CODES_BY_KIND = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_CODES_BY_NAME = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12, "float8_e8m0fnu": 14, "float4_e2m1fn": 17}
_CODES_BY_NAME |= {"int4": 0, "uint4": 1}
_CAPSULE_NAME = b"dltensor_versioned"
_ALIGNMENT = 256  # of cuMemAlloc

_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class DeviceArray:
    """An array that is laid out like `like`, but lies at `address` on a GPU. It speaks DLPack."""

    def __init__(self, like, address, device=0):
        self.like, self.shape, self.address, self.device = like, like.shape, address, device
        self._layout = np.array([like.shape, [stride // like.itemsize for stride in like.strides]], np.int64)
        is_nibble = like.dtype.name in ("float4_e2m1fn", "int4", "uint4")
        self._tensor = ManagedTensor(
            version=(1, 1),
            flags=_READ_ONLY * (not like.flags.writeable) | _SUBBYTE_PADDED * is_nibble,
            data=address,
            device=(_CUDA_DEVICE, device),
            ndim=like.ndim,
            code=_CODES_BY_NAME.get(like.dtype.name, _CODES_BY_KIND.get(like.dtype.kind)),
            bits=4 if is_nibble else 8 * like.itemsize,
            lanes=1,
            shape=self._layout[0].ctypes.data,
            strides=self._layout[1].ctypes.data,
        )

    def with_fields(self, **fields):
        """Changes what its capsules hold."""
        for name, value in fields.items():
            setattr(self._tensor, name, value)
        return self

    def __dlpack_device__(self):
        return tuple(self._tensor.device)

    def __dlpack__(self, **_):
        return _new_capsule(ctypes.addressof(self._tensor), _CAPSULE_NAME, None)


def map_arrays(value, convert):
    """`value` with each NumPy array converted, at any depth of lists, tuples and dataclasses."""
    if isinstance(value, np.ndarray):
        return convert(value)
    if type(value) in (list, tuple):
        return type(value)(map_arrays(item, convert) for item in value)
    if hasattr(value, "__dlpack__"):
        raise TypeError(f"executors take NumPy arrays, and would leave a {type(value).__name__} on the host")
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and arrays_in(_fields(value).values()):
        changed = copy.copy(value)
        for name, item in _fields(value).items():
            object.__setattr__(changed, name, map_arrays(item, convert))
        return changed
    return value


def _fields(instance):
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def arrays_in(values):
    found = []
    map_arrays(tuple(values), found.append)
    return found


def span_of(array):
    return np.lib.array_utils.byte_bounds(array) if array.size else (0, 0)


def checked(result):
    """The values that a function of `cuda.bindings.driver` gave after its status."""
    status, *values = result
    if status:
        raise RuntimeError(f"{status.name}: {cuda.cuGetErrorString(status)[1].decode()}")
    return values[0] if values else None


@contextlib.contextmanager
def in_place(driver, device, arguments):
    """Gives the arguments as arrays of an emulated GPU, which may touch only the bytes that each view spans."""
    with contextlib.ExitStack() as stack:
        for array in arrays_in(arguments):
            stack.enter_context(driver.memory(*span_of(array), device))
        yield map_arrays(arguments, lambda array: DeviceArray(array, array.ctypes.data, device))


@contextlib.contextmanager
def copied(device, arguments):
    """Gives copies in the current context, and copies back. Each view takes along all of the array that it views."""
    arrays = arrays_in(arguments)
    writable = merged_spans(span_of(_owner(array)) for array in arrays if _owner(array).flags.writeable)
    spans = merged_spans(span_of(each) for array in arrays for each in (array, _owner(array)))
    with contextlib.ExitStack() as stack:
        shifts = {}
        for start, end in spans:
            allocation = checked(cuda.cuMemAlloc(end - start + _ALIGNMENT))
            stack.callback(cuda.cuMemFree, allocation)
            shifts[start, end] = int(allocation) + start % _ALIGNMENT - start
            checked(cuda.cuMemcpyHtoD(start + shifts[start, end], start, end - start))

        def on_device(address):
            return next((address + shift for (start, end), shift in shifts.items() if start <= address < end), 0)

        yield map_arrays(arguments, lambda array: DeviceArray(array, on_device(array.ctypes.data), device))
        checked(cuda.cuCtxSynchronize())
        for start, end in merged_spans([*writable, *(span_of(array) for array in arrays if array.flags.writeable)]):
            checked(cuda.cuMemcpyDtoH(start, on_device(start), end - start))


def _owner(array):
    """The array that `array` is a view of. `as_strided` puts a plain object in between."""
    owner = base = array
    while (base := getattr(base, "base", None)) is not None:
        owner = base if isinstance(base, np.ndarray) else owner
    return owner
