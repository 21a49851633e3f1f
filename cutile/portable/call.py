"""`ct.call`: a launch that makes its own outputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from cutile.base.dtypes import DType, float4_e2m1fn, float8_e5m3fnu, tfloat32
from cutile.portable import frameworks
from cutile.runtime import adapters, leaves, signatures
from cutile.runtime.native.warm import launch


@dataclass(frozen=True)
class Output:
    """Among the arguments of `call`, a new row-major array. Without a `fill` it starts uninitialised.

    `dtype` may be ours or any framework's.
    """

    shape: int | Sequence[int]
    dtype: Any
    fill: bool | int | float | None = None

    @staticmethod
    def like(array: Any, fill: bool | int | float | None = None) -> Output:
        """With the shape and dtype of `array`."""
        return Output(array.shape, array.dtype, fill)

    @property
    def _extents(self) -> tuple[int, ...]:
        extents: tuple[Any, ...] = tuple(self.shape) if isinstance(self.shape, tuple | list) else (self.shape,)
        for extent in extents:
            if not hasattr(extent, "__index__"):
                raise TypeError(f"An output's shape must be an int or a sequence of ints, got {self.shape!r}")
            if extent < 0:
                raise ValueError(f"An output's shape cannot be negative, got {self.shape!r}")
        return extents

    @property
    def _dtype_name(self) -> str:
        return _name_of_dtype(self.dtype)

    @property
    def _numpy_dtype(self) -> np.dtype[Any]:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self._dtype_name, self._dtype_name))


@functools.lru_cache(typed=True)
def _name_of_dtype(given: Any) -> str:
    """On which NumPy, with `ml_dtypes`, and PyTorch agree."""
    dtype = signatures.dtype_named_by(given)
    if not isinstance(dtype, DType) or dtype.pointee or dtype in (tfloat32, float8_e5m3fnu, float4_e2m1fn):
        raise TypeError(f"An output needs a dtype that arrays can have, such as ct.float32, got {given!r}")
    return dtype.name.removesuffix("_")


def _refuse_in_launch(output: Output) -> NoReturn:
    raise TypeError("ct.launch makes no outputs; use ct.call, or pass an array")


adapters.provide(Output, adapters.Adapter(describe=_refuse_in_launch))


def call(grid: Any, kernel: Any, args: Sequence[Any]) -> Any:
    """Launches `kernel` with a new array for each `Output` in `args`, and returns the only one, or a tuple of them.

    The outputs belong to the framework of the other arrays: CuPy, JAX, Numba, NumPy or PyTorch. The launch is on
    that framework's current stream, and `jax.jit` and `torch.compile` can trace it.
    """
    if frameworks.dynamo_is_tracing():
        import cutile_adapters.calls.torch_dynamo as torch_dynamo

        return torch_dynamo.call(grid, kernel, args)
    require_kernel(kernel, args)
    values, skeleton = leaves.flatten_arguments(args, whole=(Output,))
    if not (found := frameworks.of_arrays(values)):
        raise TypeError(
            f"Kernel '{kernel.__name__}' was given no array of CuPy, JAX, Numba, NumPy or PyTorch, so ct.call cannot "
            "tell where to make its outputs. Make them yourself, and use ct.launch"
        )
    framework, like = found
    outputs = framework.call(grid, kernel, skeleton, values, like)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def require_kernel(kernel: object, args: object) -> None:
    if not hasattr(kernel, "definition"):
        raise TypeError(f"The kernel must be decorated with @ct.kernel, got {kernel!r}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"The arguments must be a tuple or a list, got {type(args).__name__}; write (x,) for one")


def allocate_and_launch(
    stream: object,
    grid: Any,
    kernel: Any,
    skeleton: leaves.Skeleton,
    values: Sequence[Any],
    allocate: Callable[[Output], Any],
    launch: Callable[[Any, Any, Any, Sequence[Any]], None] = launch,
) -> list[Any]:
    """What `call` is for a framework whose arrays can be written."""
    arrays = [allocate(value) if type(value) is Output else value for value in values]
    launch(stream, grid, kernel, leaves.rebuild(skeleton, arrays))
    return [array for array, value in zip(arrays, values, strict=True) if array is not value]
