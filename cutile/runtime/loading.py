"""Loads a binary into a context, and prepares what its recipe asks of every launch."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from cuda.bindings import driver as cu

from cutile.base.dtypes import tfloat32
from cutile.base.errors import TileUnsupportedFeatureError
from cutile.base.recipe import LaunchRecipe, TensorMapRecipe
from cutile.runtime import driver
from cutile.runtime.driver import call
from cutile.runtime.native.warm import Context, Function, TensorMapEncoder

_MAX_GRID_BLOCKS = 2**31 - 1
_BUSY_BLOCKS_PER_SM = 8  # more would keep memory no busier, and take time to start


@functools.cache
def load(cubin: bytes, recipe: LaunchRecipe, context: Context) -> Function:
    """Nothing is ever unloaded, since a captured graph may outlive its kernel object."""
    with driver.entered(context.handle):
        module = call(cu.cuModuleLoadData, cubin)
        if not recipe.small_grid_symbol:
            return _function(module, recipe.symbol, recipe, context)
        function = _function(module, recipe.symbol, dataclasses.replace(recipe, max_spread=1), context)
        other = _function(module, recipe.small_grid_symbol, recipe, context)
        function.prefer(other, _resident_blocks(cu.CUfunction(other.handle), recipe, context) * recipe.packed_blocks)
        return function


def _function(module: Any, symbol: str, recipe: LaunchRecipe, context: Context) -> Function:
    function = call(cu.cuModuleGetFunction, module, symbol.encode())
    if recipe.shared_bytes:
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call(cu.cuFuncSetAttribute, function, limit, recipe.shared_bytes)
    # Packed blocks gain nothing by staying resident, and the hardware balances them better than their loop does.
    if recipe.packed_blocks > 1:
        most_blocks = _MAX_GRID_BLOCKS
    else:
        most_blocks = _resident_blocks(function, recipe, context) if recipe.persistent else 0
    most_clusters = {size: _most_clusters(function, recipe, context, size) for size in range(2, recipe.max_spread + 1)}
    return Function(int(function), recipe, most_blocks, most_clusters, map(_encoder, recipe.tensor_maps))


def _resident_blocks(function: Any, recipe: LaunchRecipe, context: Context) -> int:
    """How many thread blocks the GPU holds at once."""
    if recipe.cluster_blocks == 1:
        each = call(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor, function, recipe.threads, recipe.shared_bytes)
        blocks = each * driver.device_attribute(context.ordinal, "MULTIPROCESSOR_COUNT")
    else:
        # The binary has the cluster's size, so no attribute need give it.
        config = _config(recipe.cluster_blocks, recipe.threads, recipe.shared_bytes)
        blocks = call(cu.cuOccupancyMaxActiveClusters, function, config) * recipe.cluster_blocks
    if not blocks:
        raise TileUnsupportedFeatureError(
            f"GPU {context.ordinal} has no room for {recipe.cluster_blocks} blocks of {recipe.threads} threads and "
            f"{recipe.shared_bytes} bytes of shared memory each. Use smaller tiles"
        )
    return int(blocks)


def _most_clusters(function: Any, recipe: LaunchRecipe, context: Context, size: int) -> int:
    """The largest grid whose blocks are spread over clusters of this size: all of them must run at once."""
    config = _config(size, recipe.threads, recipe.shared_bytes)
    attribute = cu.CUlaunchAttribute()
    attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = size, 1, 1
    config.attrs, config.numAttrs = [attribute], 1
    enough_blocks = _BUSY_BLOCKS_PER_SM * driver.device_attribute(context.ordinal, "MULTIPROCESSOR_COUNT")
    return min(int(call(cu.cuOccupancyMaxActiveClusters, function, config)), enough_blocks // size)


def _config(blocks: int, threads: int, shared_bytes: int) -> Any:
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes = shared_bytes
    return config


def _encoder(recipe: TensorMapRecipe) -> TensorMapEncoder:
    return TensorMapEncoder(recipe, *driver_codes(recipe))


def driver_codes(recipe: TensorMapRecipe) -> tuple[int, int]:
    """For the dtype and the swizzle."""
    name = "TFLOAT32" if recipe.dtype is tfloat32 else f"UINT{recipe.dtype.bitwidth}"
    dtype = getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}")
    swizzle_name = f"{recipe.swizzle_bytes}B" if recipe.swizzle_bytes else "NONE"
    swizzle = getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle_name}")
    return dtype.value, swizzle.value
