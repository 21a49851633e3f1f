"""Launches hand-written CUDA in the current context, which may be the stand-in driver's."""

import ctypes
from dataclasses import dataclass

import numpy as np
from cuda.bindings import driver as cuda

from cutile.backends.cuda import nvrtc, prelude
from tests.device_arrays import DeviceArray, checked


@dataclass
class TensorMap:
    """An argument that becomes a tensor map. `box` is in the array's own axis order."""

    array: np.ndarray
    box: tuple[int, ...]
    swizzle_bytes: int = 0
    data_type: str = ""  # by default, unsigned integers of the array's width

    def encoded(self):
        like = self.array.like
        data_type = self.data_type or f"UINT{8 * like.itemsize}"
        swizzle = f"{self.swizzle_bytes}B" if self.swizzle_bytes else "NONE"
        return checked(
            cuda.cuTensorMapEncodeTiled(
                getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{data_type}"),
                like.ndim,
                self.array.address,
                [cuda.cuuint64_t(extent) for extent in like.shape[::-1]],
                [cuda.cuuint64_t(stride) for stride in like.strides[-2::-1] or [0]],
                [cuda.cuuint32_t(extent) for extent in self.box[::-1]],
                [cuda.cuuint32_t(1)] * like.ndim,
                cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
                getattr(cuda.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
                cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        )


@dataclass(frozen=True)
class RawKernel:
    """One kernel of a source that may use the prelude. It takes arrays as u64 and ints as i32."""

    code: str
    name: str = "kernel"
    threads: int = 32
    shared_bytes: int = 0

    def launch(self, capability, grid, arguments):
        gpu_name = "sm_{}{}".format(*capability) + ("a" if capability == (9, 0) else "")
        binary = nvrtc.compile_source(f"{prelude.definitions_used_by(self.code)}\n{self.code}", gpu_name)
        module = checked(cuda.cuModuleLoadData(binary.cubin))
        function = checked(cuda.cuModuleGetFunction(module, self.name.encode()))
        limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(cuda.cuFuncSetAttribute(function, limit, self.shared_bytes))
        values = [_parameter(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        shape = (*(*grid, 1, 1)[:3], self.threads, 1, 1)
        checked(cuda.cuLaunchKernel(function, *shape, self.shared_bytes, 0, ctypes.addressof(pointers), 0))
        checked(cuda.cuCtxSynchronize())
        checked(cuda.cuModuleUnload(module))


def _parameter(argument):
    if isinstance(argument, TensorMap):
        encoded = argument.encoded()
        return ctypes.create_string_buffer(ctypes.string_at(encoded.getPtr(), 128))
    return ctypes.c_uint64(argument.address) if isinstance(argument, DeviceArray) else ctypes.c_int32(argument)
