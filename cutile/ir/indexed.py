"""Spells an access to a tile as a gather or a scatter."""

from __future__ import annotations

import dataclasses

from cutile.base import floats
from cutile.base.dtypes import int64
from cutile.base.enums import SPECIAL_PADDING
from cutile.ir import ops
from cutile.ir.builder import Builder
from cutile.ir.functions import Fn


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
