"""A kernel call, and its form: all that its derivatives' plans depend on, without the arrays themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cutile.base.dtypes import DType, float4_e2m1fn, recognize_dtype
from cutile.portable import symbolic
from cutile.portable.call import Output
from cutile.runtime import array_dtypes, leaves
from cutile.tune.candidates import Candidate


@dataclass(frozen=True)
class KernelCall:
    """A call whose *results* are its `Output`s and the arrays that it updates, in the order of `values`.

    Only the shapes, strides and dtypes of arrays are read, so they may be a framework's tracers.
    """

    grid: Any
    kernel: Any
    skeleton: leaves.Skeleton
    values: Sequence[Any]
    """The arguments' leaves. An updated array has its contents from before the call."""
    updated: frozenset[int] = frozenset()
    gpu: int | None = None
    """Where the derivatives will run, and so where those of an autotuned kernel are timed. None is the CPU."""
    overlaps: tuple[tuple[int, int], ...] = ()
    """The position of an array, and that of a different one that shares elements with it and is updated."""

    @property
    def results(self) -> list[int]:
        return [i for i, value in enumerate(self.values) if isinstance(value, Output) or i in self.updated]


class ArrayForm(NamedTuple):
    shape: tuple[Any, ...]
    dtype: DType
    strides_bytes: tuple[Any, ...] | None
    """None for row-major, which is all that an `Output` or a JAX array can be."""

    @staticmethod
    def of(array: Any) -> ArrayForm:
        shape = tuple(array.shape) if isinstance(array.shape, tuple | list) else (array.shape,)
        if recognize_dtype(array.dtype) is None and str(array.dtype) == "torch.float4_e2m1fn_x2":  # it counts pairs
            return ArrayForm((*shape[:-1], 2 * shape[-1]), float4_e2m1fn, None)
        dtype = dtype_of(array)
        if hasattr(array, "stride"):
            return ArrayForm(shape, dtype, tuple(stride * dtype.size_bytes for stride in array.stride()))
        if hasattr(array, "strides"):  # NumPy's or CuPy's, which give a 4-bit element a byte
            return ArrayForm(shape, array_dtypes.of_array(array.dtype), array.strides)
        return ArrayForm(shape, dtype, None)

    def example(self) -> tuple[list[int], list[int] | None]:
        """The shape and the strides, with numbers for symbols."""
        strides = None if self.strides_bytes is None else list(map(symbolic.example, self.strides_bytes))
        return list(map(symbolic.example, self.shape)), strides

    @property
    def is_row_major(self) -> bool:
        shape, strides = self.example()
        dense = [math.prod(shape[axis + 1 :]) * self.dtype.size_bytes for axis in range(len(shape))]
        return not strides or 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))


class ScalarForm(NamedTuple):
    value: Any
    text: str
    """It tells 1 from 1.0 and True, and 0.0 from -0.0."""


class Form(NamedTuple):
    kernel: Any
    grid: tuple[Any, ...]
    skeleton: leaves.Skeleton
    values: tuple[ArrayForm | ScalarForm, ...]
    results: tuple[int, ...]
    duplicates: tuple[tuple[int, int], ...]
    """The position of an array, and the first at which the same array is updated."""
    overlaps: tuple[tuple[int, int], ...]
    is_on_cpu: bool

    @staticmethod
    def of(call: KernelCall, candidate: Candidate) -> Form:
        grid, values = candidate.grid(call.grid), call.values
        return Form(
            call.kernel,
            (*grid, 1, 1)[:3] if isinstance(grid, tuple | list) else (grid, 1, 1),
            call.skeleton,
            tuple(ArrayForm.of(v) if is_array(v) or isinstance(v, Output) else ScalarForm(v, repr(v)) for v in values),
            tuple(call.results),
            _duplicates(call),
            call.overlaps,
            call.gpu is None,
        )

    @property
    def symbols(self) -> list[Any]:
        numbers = [*self.grid]
        for each in self.values:
            numbers += (*each.shape, *(each.strides_bytes or ())) if isinstance(each, ArrayForm) else (each.value,)
        return [number for number in numbers if type(number) is not int and symbolic.is_symbolic(number)]

    @property
    def is_symbolic(self) -> bool:
        """If so, it cannot be hashed."""
        return bool(self.symbols)

    def stand_ins(self) -> Sequence[Any]:
        """Arguments that the launcher can read."""

        def stand_in(position: int, form: ArrayForm | ScalarForm) -> Any:
            if isinstance(form, ScalarForm):
                return symbolic.example(form.value)
            shape, strides = form.example()
            return leaves.stand_in(position, shape, form.dtype, strides)

        args: Sequence[Any] = leaves.rebuild(self.skeleton, [stand_in(*each) for each in enumerate(self.values)])
        return args


def _duplicates(call: KernelCall) -> tuple[tuple[int, int], ...]:
    """JAX's arrays, which have no strides, are values: each update of one has a buffer of its own."""
    if not call.updated:
        return ()
    firsts = {id(call.values[i]): i for i in sorted(call.updated, reverse=True)}
    pairs = ((i, first) for i, value in enumerate(call.values) if (first := firsts.get(id(value), i)) != i)
    return tuple(
        (i, first)
        for i, first in pairs
        if i not in call.updated or ArrayForm.of(call.values[i]).strides_bytes is not None
    )


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic | float | Output)


def dtype_of(array: Any) -> DType:
    dtype = recognize_dtype(array.dtype)
    if dtype is None:
        raise TypeError(f"An array of {array.dtype} can have no derivative, and cannot be one")
    return dtype
