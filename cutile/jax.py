"""Kernels inside JAX: under `jit`, `scan`, `vmap` and `shard_map`, on the GPU and on the CPU."""

from __future__ import annotations

import importlib.util
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cutile.portable.call import Output, require_kernel
from cutile.runtime import leaves

__all__ = ["InputOutput", "OutputPlaceholder", "cutile_call"]

_MISSING = "cutile.jax needs JAX, which is not installed; run pip install 'cutile[jax]'"

if _HAS_JAX := importlib.util.find_spec("jax") is not None:
    from cutile_adapters.calls import jax as _adapter  # it registers XLA's handlers
else:
    logging.getLogger("cutile").warning(_MISSING)


@dataclass(frozen=True)
class OutputPlaceholder:
    """Among the arguments of `cutile_call`, an output that JAX allocates. It starts uninitialised."""

    shape: Sequence[int]
    dtype: Any


@dataclass(frozen=True)
class InputOutput:
    """Among the arguments of `cutile_call`, an array that the kernel updates. The call returns its new value."""

    array: Any


def cutile_call(grid: Any, kernel: Any, args: Sequence[Any]) -> Any:
    """Runs `kernel` as a JAX operation, traced or not. Returns the only output, or a tuple of them in order.

    Args:
        grid: As for `ct.launch`. It cannot depend on traced values.
        kernel: A function decorated with `@ct.kernel`, and perhaps `@ct.autotune`.
        args: Arrays, which the kernel may only read; `OutputPlaceholder` and `InputOutput` for those that it writes;
            Python numbers and constants, which are static; traced scalars; and tuples and dataclasses of those.
    """
    if not _HAS_JAX:
        raise ModuleNotFoundError(_MISSING, name="jax")
    require_kernel(kernel, args)
    values, skeleton = leaves.flatten_arguments(args, whole=(InputOutput, Output, OutputPlaceholder))
    updated = {number for number, value in enumerate(values) if isinstance(value, InputOutput)}
    values = [value.array if number in updated else value for number, value in enumerate(values)]
    values = [Output(value.shape, value.dtype) if isinstance(value, OutputPlaceholder) else value for value in values]
    outputs = _adapter.call(grid, kernel, skeleton, values, updated=updated)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
