"""Turns scalar parameters into arrays, for values that only the device knows, such as those that JAX traces.

Assumes valid IR, and never declines. Each value is loaded once, when a block starts, and cast to the dtype that the
parameter had; an integer that does not fit fails an assertion. Nothing may write its memory during the launch.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from cutile.base.dtypes import DType, int32, integer_range, pointer_to, real_dtype, uint64
from cutile.ir import ArrayRef, Block, Builder, Fn, Kernel, Parameter, Value, ops
from cutile.ir.rewriting import substitute


def load_scalars_from_memory(kernel: Kernel, arrays: Mapping[str, Sequence[Parameter]]) -> None:
    """`arrays` has the parameters of the array that replaces each of these arguments.

    Such an array has no axes, or holds the two uint32 halves of a uint64, the high one first.
    """
    prologue = Builder(Block(), kernel.location)
    parameters, loaded = list[Parameter](), dict[Value, Value]()
    unused_set = 1 + max(parameter.alias_set or 0 for parameter in kernel.parameters)
    for scalar in kernel.parameters:
        if scalar.argument not in arrays:
            parameters.append(scalar)
            continue
        pointer, *axis = arrays[scalar.argument]
        is_first = all(each.argument != scalar.argument for each in parameters)  # a complex scalar is two parameters
        if is_first:
            parameters += dataclasses.replace(pointer, alias_set=unused_set + len(loaded)), *axis
        if (element := pointer.value.dtype.pointee) and element.is_complex:
            parts = prologue.bitcast(pointer.value, pointer_to(real_dtype(element)))
            value = _item(prologue, parts, 0 if is_first else 1)
        elif axis:
            high, low = (prologue.cast(_item(prologue, pointer.value, i), uint64) for i in range(2))
            value = prologue.apply(Fn.OR, prologue.apply(Fn.SHL, high, 32), low)
        else:
            load = ops.Load(array=ArrayRef(pointer.value, (), (), offsets_fit_int32=True), index=(), steps=())
            value = prologue.value(load, load.array.dtype)
            _assert_fits(prologue, value, scalar.value.dtype, scalar.argument)
        loaded[scalar.value] = prologue.cast(value, scalar.value.dtype)
    substitute(kernel.body, loaded)
    kernel.parameters, kernel.body.ops[:0] = tuple(parameters), prologue.block.ops


def _item(builder: Builder, pair: Value, position: int) -> Value:
    """One of two adjacent elements."""
    array = ArrayRef(pair, (builder.constant(2, int32),), (builder.constant(1, int32),), offsets_fit_int32=True)
    load = ops.Load(array=array, index=(builder.constant(position, int32),), steps=(1,))
    load.check_bounds = False
    return builder.reshape(builder.value(load, array.dtype, (1,)), ())


def _assert_fits(builder: Builder, value: Value, dtype: DType, argument: str) -> None:
    if not (value.dtype.is_integer and dtype.is_integer):
        return
    given, allowed = integer_range(value.dtype), integer_range(dtype)
    message = f"The traced argument '{argument}' does not fit in {dtype}; annotate it with a wider ct.Scalar type"
    if given.start < allowed.start:
        builder.add(ops.Assert(builder.apply(Fn.GE, value, allowed.start), message))
    if given.stop > allowed.stop:
        builder.add(ops.Assert(builder.apply(Fn.LT, value, allowed.stop), message))
