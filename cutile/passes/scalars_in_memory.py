"""Turns scalar parameters into pointers, for values that only the device knows, such as those that JAX traces.

Assumes valid IR, and never declines. Each value is loaded once, when a block starts, and cast to the dtype that the
parameter had. Nothing may write its memory during the launch.
"""

from __future__ import annotations

from collections.abc import Mapping

from cutile.base.dtypes import DType, pointer_to
from cutile.ir import ArrayRef, Block, Builder, Kernel, Parameter, TileType, Value, ops
from cutile.ir.rewriting import substitute


def load_scalars_from_memory(kernel: Kernel, dtype_by_position: Mapping[int, DType]) -> None:
    prologue = Builder(Block(), kernel.location)
    parameters, loaded = list(kernel.parameters), {}
    for position, dtype in dtype_by_position.items():
        scalar = parameters[position]
        pointer = Value(TileType(pointer_to(dtype)), f"{scalar.argument}.address")
        unused_set = 1 + max(parameter.alias_set or 0 for parameter in parameters)
        parameters[position] = Parameter(pointer, scalar.argument, dtype.size_bytes, alias_set=unused_set)
        load = ops.Load(array=ArrayRef(pointer, (), (), offsets_fit_int32=True), index=(), steps=())
        loaded[scalar.value] = prologue.cast(prologue.value(load, dtype), scalar.value.dtype)
    substitute(kernel.body, loaded)
    kernel.parameters, kernel.body.ops[:0] = tuple(parameters), prologue.block.ops
