"""Makes one launch of a kernel do the work of many, as `vmap` needs.

Assumes valid IR with no list parameters, and never declines. The batch multiplies one axis of the grid, and
every block sees the index and the grid that it would in a launch of its own.

A tile access straight to a parameter gains the batch's axis, so that a tensor map can still describe it.
Any other use of the parameter gets a pointer to the block's own example.

    load x[n : 1], index=(bid(0))   ->   load x[batch, n : stride, 1], index=(bid(2), bid(0))
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cutile.base.dtypes import int32, int64
from cutile.ir import ArrayRef, Builder, Fn, Kernel, Op, Value, ops
from cutile.ir.rewriting import rewrite_kernel


class BatchAxis(NamedTuple):
    """The leading axis that an array gains. The stride counts elements."""

    extent: Value
    stride: Value


def add_batch(
    kernel: Kernel, prologue: Builder, axes: Mapping[Value, BatchAxis], grid_axis: int, *, fills_grid_axis: bool
) -> None:
    """`axes` is by pointer parameter, and `prologue` defines its values.

    With `fills_grid_axis`, one example has a single block along that axis, which spares a division.
    """
    block_index = prologue.value(ops.BlockIndex(grid_axis), int32)
    if fills_grid_axis:
        example, own_index, own_extent = block_index, prologue.constant(0, int32), prologue.constant(1, int32)
    else:
        examples = prologue.cast(next(iter(axes.values())).extent, int32)
        own_extent = prologue.apply(Fn.FLOORDIV, prologue.value(ops.GridExtent(grid_axis), int32), examples)
        example, own_index = (prologue.apply(fn, block_index, own_extent) for fn in (Fn.FLOORDIV, Fn.MOD))
    bases = {_advanced(prologue, pointer, example, axis.stride): pointer for pointer, axis in axes.items()}

    def rule(builder: Builder, op: Op) -> Sequence[Value] | Value | None:
        if isinstance(op, ops.BlockIndex | ops.GridExtent) and op.axis == grid_axis:
            return own_index if isinstance(op, ops.BlockIndex) else own_extent
        if isinstance(op, ops.TileAccess) and (base := bases.get(op.array.pointer)):
            return _with_leading_axis(builder, op, base, example, axes[base])
        return None

    rewrite_kernel(kernel, rule, {base: own for own, base in bases.items()})
    kernel.body.ops[:0] = prologue.block.ops


def _advanced(builder: Builder, pointer: Value, example: Value, stride: Value) -> Value:
    offset = builder.apply(Fn.MUL, builder.cast(example, int64), builder.cast(stride, int64))
    return builder.value(ops.OffsetPointer(pointer, offset), pointer.dtype)


def _with_leading_axis(
    builder: Builder, op: ops.TileAccess, base: Value, example: Value, axis: BatchAxis
) -> Sequence[Value] | None:
    dtype = axis.stride.dtype
    if op.array.shape and op.array.shape[0].dtype is not dtype:
        return None
    wider = copy.copy(op)
    wider.array = ArrayRef(
        base,
        (axis.extent, *op.array.shape),
        (axis.stride, *op.array.strides),
        op.array.offsets_fit_int32,
        op.array.axes and (0, *(1 + each for each in op.array.axes)),
    )
    wider.index, wider.steps = (builder.cast(example, dtype), *op.index), (1, *op.steps)
    if isinstance(wider, ops.Store):
        wider.value = builder.reshape(wider.value, (1, *wider.value.shape))
        return builder.add(wider)
    return [builder.reshape(builder.value(wider, op.result.dtype, (1, *op.result.shape)), op.result.shape)]
