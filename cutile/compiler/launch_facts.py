"""What a launcher must know about an exported cubin, as JSON inside it. docs/exporting.md defines the format."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from cutile.base.dtypes import tfloat32, unsigned_of_width
from cutile.base.recipe import FromParameter, LaunchRecipe, TensorMapRecipe
from cutile.ir import Kernel

NAME = "cutile_launch_facts"
FORMAT_VERSION = 1


def define_launch_facts(entries: Sequence[tuple[Kernel, LaunchRecipe]]) -> str:
    """CUDA C++ that defines the facts as a global string."""
    facts = {NAME: FORMAT_VERSION, "entries": {recipe.symbol: _entry(kernel, recipe) for kernel, recipe in entries}}
    text = json.dumps(facts, separators=(",", ":"))
    return f'__device__ char {NAME}[] = R"json({text})json";\n'


def _entry(kernel: Kernel, recipe: LaunchRecipe) -> dict[str, Any]:
    return {
        "parameters": [
            {"argument": p.argument, "dtype": "pointer" if p.value.dtype.pointee else p.value.dtype.name}
            for p in kernel.parameters
        ],
        "threads": recipe.threads,
        "shared_bytes": recipe.shared_bytes,
        "tensor_maps": [_tensor_map(tensor_map) for tensor_map in recipe.tensor_maps],
        "persistent": recipe.persistent,
        "cluster_blocks": recipe.cluster_blocks,
    }


def _tensor_map(recipe: TensorMapRecipe) -> dict[str, Any]:
    dtype = tfloat32 if recipe.dtype is tfloat32 else unsigned_of_width(recipe.dtype.bitwidth)
    return {
        "dtype": dtype.name,
        "element_bytes": dtype.size_bytes,
        "address": _number(recipe.address),
        "extents": [_number(extent) for extent in recipe.extents],
        "strides": [_number(stride) for stride in recipe.strides],
        "box": recipe.box,
        "swizzle_bytes": recipe.swizzle_bytes,
    }


def _number(source: int | FromParameter) -> int | dict[str, int]:
    return source if isinstance(source, int) else {"parameter": source.position}
