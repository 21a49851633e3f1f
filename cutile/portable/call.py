"""`ct.call`: a launch that makes its own outputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from cutile.base.dtypes import DType, float4_e2m1fn, float8_e5m3fnu, integer_range, recognize_dtype, tfloat32
from cutile.portable import frameworks, symbolic
from cutile.runtime import adapters, leaves
from cutile.runtime.native import warm
from cutile.tune.autotuned import Autotuned


@dataclass(frozen=True)
class Output:
    """Among the arguments of `call`, a new row-major array.

    Without a `fill` it starts as zeros if the kernel reads it, as an atomic does, and else uninitialised.
    `dtype` may be ours or any framework's.
    """

    shape: int | Sequence[int]
    dtype: Any
    fill: bool | int | float | None = None

    @staticmethod
    def like(array: Any, fill: bool | int | float | None = None) -> Output:
        """With the shape and dtype of `array`."""
        return Output(array.shape, array.dtype, fill)


@dataclass(frozen=True)
class InputOutput:
    """Among the arguments of `call`, an array that the kernel updates in place. The call returns its new value.

    JAX's arrays are immutable, so there only the returned array has the new value.
    """

    array: Any


class Call(NamedTuple):
    """A call with its arguments taken apart. Its results are its `Output`s and its updated arrays, in order."""

    grid: Any
    kernel: Any
    skeleton: leaves.Skeleton
    values: Sequence[Any]
    updated: frozenset[int] = frozenset()
    """The positions among `values` of the arrays that are written in place."""

    @staticmethod
    def of(grid: Any, kernel: Any, args: Sequence[Any], whole: tuple[type, ...] = ()) -> Call:
        require_kernel(kernel, args)
        values, skeleton = leaves.flatten_arguments(args, (Output, InputOutput, *whole))
        if InputOutput not in map(type, values):
            return Call(grid, kernel, skeleton, values)
        updated = frozenset(position for position, value in enumerate(values) if type(value) is InputOutput)
        values = [value.array if type(value) is InputOutput else value for value in values]
        if others := [values[position] for position in updated if not frameworks.of_arrays([values[position]])]:
            raise TypeError(f"InputOutput takes an array, got {type(others[0]).__name__}")
        return Call(grid, kernel, skeleton, values, updated)

    @staticmethod
    def flat(grid: Any, kernel: Any, values: Sequence[Any], updated: Sequence[int] | frozenset[int] = ()) -> Call:
        """Of arguments that do not nest."""
        return Call(grid, kernel, (tuple, (), (None,) * len(values)), values, frozenset(updated))

    @property
    def result_positions(self) -> list[int]:
        return [i for i, value in enumerate(self.values) if type(value) is Output or i in self.updated]

    def overlaps(self, kind: type, overlap: Callable[[Any, Any], bool]) -> tuple[tuple[int, int], ...]:
        """The positions of each array of this kind and of an updated one that overlaps it, but is another object."""
        arrays = {i: value for i, value in enumerate(self.values) if isinstance(value, kind)}
        pairs = ((i, j) for i in arrays for j in sorted(self.updated) if j in arrays)
        return tuple((i, j) for i, j in pairs if arrays[i] is not arrays[j] and overlap(arrays[i], arrays[j]))


updates: ContextVar[list[Any] | None] = ContextVar("updates", default=None)
"""While it holds a list, that gets each array that is passed as an `InputOutput`."""


def call(grid: Any, kernel: Any, args: Sequence[Any]) -> Any:
    """Launches `kernel` with a new array for each `Output` in `args`, and returns the only one, or a tuple of them.

    An `InputOutput` is returned in its turn too. The outputs belong to the framework of the other arrays: CuPy, JAX,
    Numba, NumPy or PyTorch. The launch is on that framework's current stream, and the framework can trace it and
    differentiate it.
    """
    if frameworks.dynamo_is_tracing():
        return frameworks.dynamo.call(grid, kernel, args)
    flat = Call.of(grid, kernel, args)
    if not (found := frameworks.of_arrays(flat.values)):
        raise TypeError(
            f"Kernel '{kernel.__name__}' was given no array of CuPy, JAX, Numba, NumPy or PyTorch, so ct.call cannot "
            "tell where to make its outputs. Make them yourself, and use ct.launch"
        )
    if flat.updated and (log := updates.get()) is not None:
        log += (flat.values[position] for position in flat.updated)
    framework, like = found
    results = framework.call(flat, like)
    return results[0] if len(results) == 1 else tuple(results)


def require_kernel(kernel: object, args: object) -> None:
    if not hasattr(kernel, "definition"):
        raise TypeError(f"The kernel must be decorated with @ct.kernel, got {kernel!r}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"The arguments must be a tuple or a list, got {type(args).__name__}; write (x,) for one")


def allocate_and_launch(
    stream: object, call: Call, allocate: Callable[[Output], Any], zero: Callable[[Any], object]
) -> list[Any]:
    """What `call` is for a framework whose arrays can be written."""
    arrays, results, unfilled = list(call.values), [], {}
    for position, value in enumerate(arrays):
        if type(value) is Output:
            arrays[position] = array = allocate(value)
            results.append(array)
            if value.fill is None:
                unfilled[id(array)] = array
        elif position in call.updated:
            results.append(value)
    grid, kernel, args = call.grid, call.kernel, leaves.rebuild_arguments(call.skeleton, arrays)
    if isinstance(kernel, Autotuned):  # its trial runs start from these outputs too, which may be locks or counters
        grid, kernel, args = kernel.choose(stream, grid, args, lambda: [zero(each) for each in unfilled.values()])
    warm.launch_directly(stream, grid, kernel, args, False, lambda each: id(each) in unfilled and zero(each))
    return results


def extents_of(output: Output) -> tuple[Any, ...]:
    extents: tuple[Any, ...] = tuple(output.shape) if isinstance(output.shape, tuple | list) else (output.shape,)
    for extent in extents:
        if type(extent) is not int and symbolic.is_symbolic(extent):
            continue
        if not hasattr(extent, "__index__"):
            raise TypeError(f"An output's shape must be an int or a sequence of ints, got {output.shape!r}")
        if extent < 0:
            raise ValueError(f"An output's shape cannot be negative, got {output.shape!r}")
    return extents


def dtype_of(output: Output) -> DType:
    dtype = _array_dtype(output.dtype)
    if dtype.is_integer and isinstance(fill := output.fill, int | float | np.number | np.ndarray):
        for number in np.ravel(fill).tolist() if isinstance(fill, np.generic | np.ndarray) else [fill]:
            if number % 1 or int(number) not in integer_range(dtype):  # the remainder of an infinity is NaN
                raise OverflowError(f"An output's fill, {number}, does not fit in {dtype}")
    return dtype


def dtype_name_of(output: Output) -> str:
    """The name on which NumPy, with `ml_dtypes`, and PyTorch agree."""
    return dtype_of(output).name.removesuffix("_")


def numpy_dtype_of(output: Output) -> np.dtype[Any]:
    import ml_dtypes

    name = dtype_name_of(output)
    return np.dtype(getattr(ml_dtypes, name, name))


@functools.lru_cache(typed=True)
def _array_dtype(given: Any) -> DType:
    dtype = recognize_dtype(given)
    if not isinstance(dtype, DType) or dtype.pointee or dtype in (tfloat32, float8_e5m3fnu, float4_e2m1fn):
        raise TypeError(f"An output needs a dtype that arrays can have, such as ct.float32, got {given!r}")
    return dtype


def _refuse_in_launch(argument: Output | InputOutput) -> NoReturn:
    raise TypeError("ct.launch makes and returns no outputs; use ct.call, or pass an array")


adapters.provide(Output, adapters.Adapter(describe=_refuse_in_launch))
adapters.provide(InputOutput, adapters.Adapter(describe=_refuse_in_launch))
