"""Makes one launch of a kernel do the work of many, as `jax.vmap` needs.

Assumes valid IR with no list parameters, and never declines. The batch multiplies one axis of the grid, and
every block sees the index and the grid that it would in a launch of its own.

A tile access straight to a parameter gains the batch's axes, so that a tensor map can still describe it.
Any other use of the parameter gets a pointer to the block's own example.
"""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence

from cutile.base.dtypes import int32, int64, integer_range
from cutile.ir import ArrayRef, Block, Builder, Fn, Kernel, Op, Value, ops
from cutile.ir.rewriting import rewrite

Strides = Mapping[int, int]
"""An array's stride, in elements, along each axis of the batch that it has."""


def add_batch(
    kernel: Kernel, batch: Sequence[int], grid_axis: int, grid_extent: int, strides_by_position: Mapping[int, Strides]
) -> None:
    """`grid_extent` is that of one example. The positions are those of pointers among the parameters."""
    prologue = Builder(Block(), kernel.location)
    block_index = prologue.value(ops.BlockIndex(grid_axis), int32)
    example = prologue.apply(Fn.FLOORDIV, block_index, grid_extent)
    indices = [
        prologue.apply(Fn.MOD, prologue.apply(Fn.FLOORDIV, example, math.prod(batch[axis + 1 :])), extent)
        for axis, extent in enumerate(batch)
    ]
    arrays = {
        _advanced(prologue, kernel.parameters[position].value, indices, strides): (position, strides)
        for position, strides in strides_by_position.items()
    }

    def rule(builder: Builder, op: Op) -> Sequence[Value] | Value | None:
        if isinstance(op, ops.BlockIndex) and op.axis == grid_axis:
            return builder.apply(Fn.MOD, block_index, grid_extent) if grid_extent > 1 else builder.constant(0, int32)
        if isinstance(op, ops.GridExtent) and op.axis == grid_axis:
            return builder.constant(grid_extent, int32)
        if isinstance(op, ops.TileAccess) and op.array.pointer in arrays:
            position, strides = arrays[op.array.pointer]
            axes = [(indices[axis], batch[axis], stride) for axis, stride in sorted(strides.items())]
            return _with_leading_axes(builder, op, kernel.parameters[position].value, axes)
        return None

    rewrite(kernel.body, rule, {kernel.parameters[position].value: own for own, (position, _) in arrays.items()})
    kernel.body.ops[:0] = prologue.block.ops
    parameters = list(kernel.parameters)
    for position, strides in strides_by_position.items():
        reach_elems = sum((batch[axis] - 1) * stride for axis, stride in strides.items())
        parameters[position] = dataclasses.replace(parameters[position], batch_elems=reach_elems)
    kernel.parameters = tuple(parameters)


def _advanced(builder: Builder, pointer: Value, indices: Sequence[Value], strides: Strides) -> Value:
    for axis, stride in strides.items():
        offset = builder.apply(Fn.MUL, builder.cast(indices[axis], int64), stride)
        pointer = builder.value(ops.OffsetPointer(pointer, offset), pointer.dtype)
    return pointer


def _with_leading_axes(
    builder: Builder, op: ops.TileAccess, base: Value, axes: Sequence[tuple[Value, int, int]]
) -> Sequence[Value] | None:
    """Each of `axes` is an index, an extent and a stride."""
    indices, extents, strides = zip(*axes, strict=True)
    dtype = op.array.shape[0].dtype if op.array.shape else int32
    if strides[0] not in integer_range(dtype):
        return None
    ones = (1,) * len(axes)
    wider = copy.copy(op)
    wider.array = ArrayRef(
        base,
        (*(builder.constant(extent, dtype) for extent in extents), *op.array.shape),
        (*(builder.constant(stride, dtype) for stride in strides), *op.array.strides),
        op.array.offsets_fit_int32 and extents[0] * strides[0] * op.array.dtype.size_bytes in integer_range(int32),
        op.array.axes and (*range(len(axes)), *(len(axes) + axis for axis in op.array.axes)),
    )
    wider.index = (*(builder.cast(index, dtype) for index in indices), *op.index)
    wider.steps = ones + op.steps
    if isinstance(wider, ops.Store):
        wider.value = builder.reshape(wider.value, ones + wider.value.shape)
        return builder.add(wider)
    return [builder.reshape(builder.value(wider, op.result.dtype, ones + op.result.shape), op.result.shape)]
