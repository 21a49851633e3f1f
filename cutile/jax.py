"""Kernels inside JAX: under `jit`, `scan`, `vmap` and `shard_map`, on the GPU and on the CPU."""

from __future__ import annotations

import importlib.util
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cutile.portable.call import Call, InputOutput, Output

__all__ = ["InputOutput", "OutputPlaceholder", "cutile_call"]

_MISSING = "cutile.jax needs JAX, which is not installed; run pip install 'cutile[jax]'"

if _HAS_JAX := importlib.util.find_spec("jax") is not None:
    from cutile_adapters.calls import jax as _adapter  # it registers XLA's handlers
else:
    logging.getLogger("cutile").warning(_MISSING)


@dataclass(frozen=True)
class OutputPlaceholder:
    """Among the arguments of `cutile_call`, an output that JAX allocates. It is a `ct.Output` with no fill."""

    shape: Sequence[int]
    dtype: Any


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
    call = Call.of(grid, kernel, args, whole=(OutputPlaceholder,))
    values = [Output(each.shape, each.dtype) if isinstance(each, OutputPlaceholder) else each for each in call.values]
    results = _adapter.call(call._replace(values=values))
    return results[0] if len(results) == 1 else tuple(results)
