"""Exports a matrix product to a cubin, and then launches that with `cuda.bindings` alone.

Only `export` uses cutile, and it needs no GPU. `ExportedKernel` launches any exported cubin: copy it, or port it
to C. docs/exporting.md defines the launch facts that it reads.
"""

import ctypes
import io
import json
import math

import numpy as np
from cuda.bindings import driver as cu

import cutile as ct

TILE_M, TILE_N, TILE_K = 128, 128, 64


@ct.kernel
def matmul(a, b, c):
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((TILE_M, TILE_N), ct.float32)
    for k in range(ct.cdiv(a.shape[1], TILE_K)):
        left = ct.load(a, (i, k), (TILE_M, TILE_K))
        right = ct.load(b, (k, j), (TILE_K, TILE_N))
        total = ct.mma(left, right, total)
    ct.store(c, (i, j), total.astype(c.dtype))


def export(gpu_code):
    """A cubin for row-major float16 matrices that are aligned, not empty, and have rows of whole 16-byte vectors."""
    matrix = ct.compilation.ArrayConstraint(
        ct.float16,
        2,
        index_dtype=ct.int32,
        stride_lower_bound_incl=1,
        alias_groups=(),
        may_alias_internally=False,
        stride_constant=(None, 1),
        stride_divisible_by=(8, 1),
        shape_divisible_by=(1, 8),
        base_addr_divisible_by=16,
        non_empty=True,
    )
    convention = ct.compilation.CallingConvention.cutile_python_v1()
    signature = ct.compilation.KernelSignature([matrix] * 3, convention, symbol="matmul")
    file = io.BytesIO()
    ct.compilation.export_kernel(matmul, [signature], file, gpu_code=gpu_code, output_format="cubin")
    return file.getvalue()


def call(function, *arguments):
    status, *results = function(*arguments)
    if status:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def device_attribute(name):
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return call(cu.cuDeviceGetAttribute, attribute, call(cu.cuCtxGetDevice))


def launch_facts(cubin, symbol):
    start = cubin.find(b'{"cutile_launch_facts":')
    if start < 0:  # it came from tileiras, whose cubins record all that they need
        return {"threads": 1, "shared_bytes": 0, "tensor_maps": [], "persistent": False, "cluster_blocks": 1}
    facts, _ = json.JSONDecoder().raw_decode(cubin[start:].decode("latin-1"))
    if facts["cutile_launch_facts"] != 1:
        raise ValueError(f"Launch facts of version {facts['cutile_launch_facts']} are not supported")
    return facts["entries"][symbol]


class ExportedKernel:
    """One entry point of a cubin, loaded into the current context."""

    def __init__(self, cubin, symbol):
        self.facts = launch_facts(cubin, symbol)
        self.function = call(cu.cuModuleGetFunction, call(cu.cuModuleLoadData, cubin), symbol.encode())
        if self.facts["shared_bytes"]:
            self._set_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES", self.facts["shared_bytes"])

    def launch(self, stream, grid, parameters):
        """`grid` has three extents. `parameters` are the binary parameters, as ctypes scalars."""
        maps = [self._tensor_map(recipe, parameters) for recipe in self.facts["tensor_maps"]]
        addresses = [ctypes.addressof(parameter) for parameter in parameters] + [each.getPtr() for each in maps]
        if self.facts["persistent"]:
            logical_grid = [ctypes.c_int32(extent) for extent in grid]
            addresses += map(ctypes.addressof, logical_grid)
            cluster_blocks = self.facts["cluster_blocks"]
            clusters = min(-(-math.prod(grid) // cluster_blocks), self._resident_clusters())
            grid = (clusters * cluster_blocks, 1, 1)
        table = (ctypes.c_void_p * len(addresses))(*addresses)
        block, shared_bytes = (self.facts["threads"], 1, 1), self.facts["shared_bytes"]
        call(cu.cuLaunchKernel, self.function, *grid, *block, shared_bytes, stream, ctypes.addressof(table), 0)

    def _set_attribute(self, name, value):
        call(cu.cuFuncSetAttribute, self.function, getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"), value)

    def _resident_clusters(self):
        threads, shared_bytes = self.facts["threads"], self.facts["shared_bytes"]
        if self.facts["cluster_blocks"] == 1:
            blocks = call(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor, self.function, threads, shared_bytes)
            return blocks * device_attribute("MULTIPROCESSOR_COUNT")
        config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = self.facts["cluster_blocks"], 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
        config.sharedMemBytes = shared_bytes
        return call(cu.cuOccupancyMaxActiveClusters, self.function, config)

    @staticmethod
    def _tensor_map(recipe, parameters):
        def number(source):
            return parameters[source["parameter"]].value if isinstance(source, dict) else source

        swizzle = f"{recipe['swizzle_bytes']}B" if recipe["swizzle_bytes"] else "NONE"
        return call(
            cu.cuTensorMapEncodeTiled,
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{recipe['dtype'].upper()}"),
            len(recipe["box"]),
            number(recipe["address"]),
            [cu.cuuint64_t(number(extent)) for extent in recipe["extents"]],
            [cu.cuuint64_t(number(stride) * recipe["element_bytes"]) for stride in recipe["strides"]],
            [cu.cuuint32_t(extent) for extent in recipe["box"]],
            [cu.cuuint32_t(1) for _ in recipe["box"]],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )


def multiply(kernel, a, b):
    c = np.zeros((a.shape[0], b.shape[1]), np.float16)
    addresses, parameters = [call(cu.cuMemAlloc, matrix.nbytes) for matrix in (a, b, c)], []
    for matrix, address in zip((a, b, c), addresses, strict=True):
        call(cu.cuMemcpyHtoD, address, matrix.ctypes.data, matrix.nbytes)
        rows, columns = matrix.shape
        parameters += [ctypes.c_uint64(int(address)), *map(ctypes.c_int32, (rows, columns, columns, 1))]
    kernel.launch(0, (-(-c.shape[0] // TILE_M), -(-c.shape[1] // TILE_N), 1), parameters)
    call(cu.cuMemcpyDtoH, c.ctypes.data, addresses[-1], c.nbytes)
    for address in addresses:
        call(cu.cuMemFree, address)
    return c


def main():
    call(cu.cuInit, 0)
    call(cu.cuCtxPushCurrent, call(cu.cuDevicePrimaryCtxRetain, 0))
    cubin = export(f"sm_{device_attribute('COMPUTE_CAPABILITY_MAJOR')}{device_attribute('COMPUTE_CAPABILITY_MINOR')}")
    kernel = ExportedKernel(cubin, "matmul")

    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype(np.float16) for shape in ((300, 136), (136, 200)))
    np.testing.assert_array_equal(multiply(kernel, a, b), a.astype(np.float32) @ b.astype(np.float32))
    call(cu.cuCtxPopCurrent)
    print(f"The product is right. It took {len(kernel.facts['tensor_maps'])} tensor maps.")


if __name__ == "__main__":
    main()
