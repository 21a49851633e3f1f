"""Turns a tile's index into those of its elements, as for a gather or a scatter."""

from __future__ import annotations

import dataclasses

from cutile.base import floats
from cutile.base.dtypes import int32, int64
from cutile.base.enums import SPECIAL_PADDING
from cutile.ir import ops
from cutile.ir.builder import Builder
from cutile.ir.core import Value
from cutile.ir.functions import Fn

FAR_ELEMS = 1 << 62
"""No array reaches this far, and sums of such a position with an extent or a lane do not overflow."""


def clamped_index(builder: Builder, index: Value, step: int) -> Value:
    """Of an int64 index that lies far outside an array, one that still does when it is multiplied by `step`."""
    is_wide = index.dtype is int64
    if isinstance(cast := index.producer, ops.Cast):
        is_wide = cast.of_index or (is_wide and cast.source.dtype is not int32)
    if not is_wide or step == 1:
        return index
    most = FAR_ELEMS if index.dtype is int64 else 2**31 - 1
    return builder.apply(Fn.MIN, builder.apply(Fn.MAX, index, -(most // step)), -(-most // step))


def by_indices(builder: Builder, op: ops.Load | ops.Store) -> ops.Gather | ops.Scatter:
    """The same access, which is in no block yet."""
    shape, dtype = ops.tile_of(op).shape, op.array.dtype
    indices = []
    for axis, (index, step) in enumerate(zip(op.index, op.steps, strict=True)):
        start = builder.broadcast(builder.apply(Fn.MUL, builder.cast(index, int64), step), shape)
        indices.append(builder.apply(Fn.ADD, start, builder.cast(builder.iota(shape, axis), int64)))
    shared = {field.name: getattr(op, field.name) for field in dataclasses.fields(ops.Access)}
    if isinstance(op, ops.Store):
        return ops.Scatter(indices=tuple(indices), value=op.value, **shared)
    special = SPECIAL_PADDING.get(op.padding)
    padding = None if special is None else builder.constant(floats.round_to(special, dtype), dtype, shape)
    return ops.Gather(indices=tuple(indices), padding=padding, **shared)
