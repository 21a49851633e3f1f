"""The few operations on whole arrays that `ct.grad` needs. They are kernels, since Numba's arrays have no others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cutile.autodiff.planning import plans
from cutile.autodiff.planning.forms import dtype_of
from cutile.base.dtypes import complex64, complex128, float32, float64, int32, int64, recognize_dtype
from cutile.base.enums import PaddingMode
from cutile.language import reductions, statistics
from cutile.language.annotations import Constant, ScalarFloat64
from cutile.language.atomics import atomic_add
from cutile.language.factories import arange
from cutile.language.grid import bid
from cutile.language.indexing import gather
from cutile.language.memory import load, store
from cutile.language.static import static_eval, static_iter
from cutile.portable import frameworks
from cutile.portable.call import Call, InputOutput, Output, call
from cutile.runtime.kernel import kernel

_TILE = 1024
_WIDE = (float64, complex64, complex128)


def _operand(x: Any, is_scalar: bool, like: Any) -> Any:
    dtype = like.dtype if like.dtype in _WIDE else float32
    return (x if is_scalar else load(x, bid(0), _TILE, padding_mode=PaddingMode.ZERO)).astype(dtype)


def _store_result(operator: str, a: Any, b: Any, out: Any) -> None:
    result = a + b if operator == "+" else a - b if operator == "-" else a * b if operator == "*" else a / b
    store(out, bid(0), result.astype(out.dtype))


@kernel
def _of_arrays(operator: Constant[str], x: Any, y: Any, out: Any) -> None:
    _store_result(operator, _operand(x, False, out), _operand(y, False, out), out)


@kernel
def _with_number(operator: Constant[str], x: Any, number: ScalarFloat64, out: Any, is_first: Constant[bool]) -> None:
    a, b = _operand(x, False, out), _operand(number, True, out)
    _store_result(operator, b if is_first else a, a if is_first else b, out)


@kernel
def _sum(x: Any, out: Any) -> None:
    atomic_add(out, 0, reductions.sum(_operand(x, False, out)))


@kernel
def _compare(x: Any, y: Any, differs: Any) -> None:
    flat = bid(0).astype(int64) * _TILE + arange(_TILE, dtype=int64)
    index: tuple[Any, ...] = ()
    for extent in static_iter(x.shape[::-1]):
        index, flat = (flat % extent, *index), flat // extent
    a, b = gather(x, index), gather(y, index)
    if static_eval(x.dtype.is_float and x.dtype.bitwidth < 16):
        a, b = a.astype(float32), b.astype(float32)
    if statistics.any((a != b) & ((a == a) | (b == b))):  # a NaN that stays one is no change
        store(differs, 0, 1)


@kernel
def _nothing(out: Any) -> None:
    pass


def _blocks(array: Any) -> int:
    return -(-math.prod(array.shape) // _TILE)


def _launch(grid: Any, kernel: Any, values: Sequence[Any], updated: frozenset[int]) -> list[Any]:
    return [call(grid, kernel, values)]


def combined(operator: str, operands: Sequence[Any], are_numbers: Sequence[bool]) -> Any:
    """The result has the dtype of the wider array."""
    arrays = [operand for operand, is_number in zip(operands, are_numbers, strict=True) if not is_number]
    if len({tuple(array.shape) for array in arrays}) > 1:
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise ValueError(f"Arrays that are being differentiated do not broadcast, and these have the shapes {shapes}")
    flat = [array.reshape(math.prod(array.shape)) for array in arrays]
    widest = max(map(dtype_of, flat), key=lambda dtype: (dtype.is_complex, dtype.is_float, dtype.bitwidth))
    out = Output(flat[0].shape, widest)
    if len(flat) == 2:
        return call(_blocks(out), _of_arrays, (operator, *flat, out)).reshape(arrays[0].shape)
    args = operator, flat[0], operands[are_numbers.index(True)], out, are_numbers[0]
    return call(_blocks(out), _with_number, args).reshape(arrays[0].shape)


def summed(array: Any) -> Any:
    """In at least float32."""
    total = Output(1, dtype_of(array) if dtype_of(array) in _WIDE else float32, fill=0)
    return call(_blocks(array), _sum, (array.reshape(math.prod(array.shape)), total)).reshape(())


def converted(array: Any, dtype: Any) -> Any:
    if (ours := recognize_dtype(dtype)) is None:
        raise TypeError(f"Expected a dtype, got {dtype!r}")
    return plans.converted(_launch, array, ours)


def copied(array: Any) -> Any:
    """NumPy and CuPy can copy their own, even of 4-bit elements."""
    return array.copy() if hasattr(type(array), "copy") else converted(array, array.dtype)


def differ(x: Any, y: Any) -> bool:
    """Whether two arrays of one shape and dtype differ in any element. It waits for the device."""
    return bool(_blocks(x) and item(call(_blocks(x), _compare, (x, y, Output(1, int32, fill=0)))))


def assign(target: Any, source: Any) -> None:
    def launch(grid: Any, kernel: Any, values: Sequence[Any], updated: frozenset[int]) -> list[Any]:
        return [call(grid, kernel, (source, InputOutput(target)))]

    plans.converted(launch, source, dtype_of(target))


def call_beside(call: Call, like: Any) -> Sequence[Any]:
    """Runs a call in the framework, and on the device, of `like`, which need not be among its arguments."""
    found = frameworks.of_arrays([like])
    assert found
    return found[0].call(call, like)


def filled(shape: Sequence[int], dtype: Any, number: float, like: Any) -> Any:
    return call_beside(Call.flat(1, _nothing, [Output(shape, dtype, float(number))]), like)[0]


def item(array: Any) -> float:
    return float((array.copy_to_host() if hasattr(array, "copy_to_host") else array).item())


def gpu_of(array: Any) -> int | None:
    """None for the CPU."""
    ordinal: int | None = _nothing.survey(None, (array,))[0]
    return ordinal
