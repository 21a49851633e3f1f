"""Loads a binary into a context, and prepares what its recipe asks of every launch."""

from __future__ import annotations

import functools
from typing import Any

from cuda.bindings import driver as cu

from cutile.base.dtypes import tfloat32
from cutile.base.errors import UnsupportedFeatureError
from cutile.base.recipe import LaunchRecipe, TensorMapRecipe
from cutile.runtime import driver
from cutile.runtime.driver import call
from cutile.runtime.native.warm import Context, Function, TensorMapEncoder

_PORTABLE_CLUSTER_BLOCKS = 8


@functools.cache
def load(cubin: bytes, recipe: LaunchRecipe, context: Context) -> Function:
    """Nothing is ever unloaded, since a captured graph may outlive its kernel object."""
    attributes = cu.CUfunction_attribute
    with driver.entered(context.handle):
        function = call(cu.cuModuleGetFunction, call(cu.cuModuleLoadData, cubin), recipe.symbol.encode())
        if recipe.shared_bytes:
            limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call(cu.cuFuncSetAttribute, function, limit, recipe.shared_bytes)
        if recipe.cluster_blocks > _PORTABLE_CLUSTER_BLOCKS:
            call(cu.cuFuncSetAttribute, function, attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        resident_blocks = _resident_blocks(function, recipe, context) if recipe.persistent else 0
    return Function(int(function), recipe, resident_blocks, map(_encoder, recipe.tensor_maps))


def _resident_blocks(function: Any, recipe: LaunchRecipe, context: Context) -> int:
    """How many blocks the GPU holds at once."""
    if recipe.cluster_blocks == 1:
        each = call(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor, function, recipe.threads, recipe.shared_bytes)
        blocks = each * driver.device_attribute(context.ordinal, "MULTIPROCESSOR_COUNT")
    else:
        config = cu.CUlaunchConfig()  # the cluster's size is in the binary
        config.gridDimX, config.gridDimY, config.gridDimZ = recipe.cluster_blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = recipe.threads, 1, 1
        config.sharedMemBytes = recipe.shared_bytes
        blocks = call(cu.cuOccupancyMaxActiveClusters, function, config) * recipe.cluster_blocks
    if not blocks:
        raise UnsupportedFeatureError(
            f"GPU {context.ordinal} has no room for {recipe.cluster_blocks} blocks of {recipe.threads} threads and "
            f"{recipe.shared_bytes} bytes of shared memory each. Use smaller tiles, or a lower num_ctas"
        )
    return int(blocks)


def _encoder(recipe: TensorMapRecipe) -> TensorMapEncoder:
    return TensorMapEncoder(recipe, *driver_codes(recipe))


def driver_codes(recipe: TensorMapRecipe) -> tuple[int, int]:
    """For the dtype and the swizzle."""
    name = "TFLOAT32" if recipe.dtype is tfloat32 else f"UINT{recipe.dtype.bitwidth}"
    dtype = getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}")
    swizzle_name = f"{recipe.swizzle_bytes}B" if recipe.swizzle_bytes else "NONE"
    swizzle = getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle_name}")
    return dtype.value, swizzle.value
