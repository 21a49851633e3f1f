"""Edges, which say which lanes of a tile are present, and the masks that are made of them."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from cutile.base import floats
from cutile.base.dtypes import DType, int32
from cutile.ir import Builder, Fn, Value, ops

Fill = bool | int | float | None
"""What all the lanes beyond an edge hold, if that is known."""


@dataclass(frozen=True)
class Edge:
    """One reason for which lanes may be absent. Broadcasting and permuting a tile only renumber these axes."""

    present: Value  # bools, with an axis for each of `axes`
    axes: tuple[int, ...]  # of the tile; `present` is the same along all others
    across: frozenset[int]  # the axes along which the array ended; once they are all reduced or picked from, it is gone
    depth: int  # of the innermost loop with which the array's edge moves through the tile; 0 for none

    @staticmethod
    def of_mask(build: Builder, mask: Value, across: Iterable[int], depth: int) -> Edge:
        """From bools of the tile's rank."""
        axes = tuple(axis for axis, extent in enumerate(mask.shape) if extent > 1)
        return Edge(build.reshape(mask, tuple(mask.shape[axis] for axis in axes)), axes, frozenset(across), depth)

    def mask(self, build: Builder, rank: int) -> Value:
        """`present` at the tile's rank."""
        ascending = build.permute(self.present, tuple(map(self.axes.index, sorted(self.axes))))
        extents = iter(ascending.shape)
        return build.reshape(ascending, tuple(next(extents) if axis in self.axes else 1 for axis in range(rank)))

    def meets(self, axis: int) -> bool:
        """Whether combining lanes along an axis needs this edge's mask."""
        return axis in self.axes or axis in self.across

    def renumbered(self, new_axis: Mapping[int, int]) -> Edge:
        axes = tuple(new_axis[axis] for axis in self.axes)
        return replace(self, axes=axes, across=frozenset(new_axis[axis] for axis in self.across))

    def unless(self, build: Builder, excused: Value) -> Edge:
        """With the lanes present where `excused` is true. It has the tile's rank."""
        mask = logical(build, Fn.OR, [self.mask(build, len(excused.shape)), excused])
        return Edge.of_mask(build, mask, self.across, self.depth)


Edges = dict[Edge, Fill]
"""A lane is present if it is so by all of a tile's edges."""


def mask_of(build: Builder, edges: Iterable[Edge], rank: int) -> Value:
    """Which lanes are present by all of at least one edge. Axes along which that is the same have extent 1."""
    return logical(build, Fn.AND, [edge.mask(build, rank) for edge in edges])


def logical(build: Builder, fn: Fn, masks: Collection[Value]) -> Value:
    """Joins masks of one rank, on the smallest shape that holds them all."""
    shape = tuple(map(max, zip(*(mask.shape for mask in masks), strict=True)))
    return functools.reduce(functools.partial(build.apply, fn), (build.broadcast(mask, shape) for mask in masks))


def reduced(build: Builder, fn: Fn, mask: Value, axis: int) -> Value:
    """With MIN, whether all lanes along an axis are true; with MAX, whether any is."""
    if mask.shape[axis] == 1:
        return mask
    return build.apply(Fn.NE, build.reduce(fn, build.cast(mask, int32), axis, int(fn is Fn.MIN)), 0)


def before_broadcast(tile: Value) -> Value:
    return tile.producer.source if isinstance(tile.producer, ops.Broadcast) else tile


def long_axes(tile: Value) -> frozenset[int]:
    return frozenset(axis for axis, extent in enumerate(tile.shape) if extent > 1)


def zero_bits(dtype: DType) -> Fill:
    """What default padding holds."""
    return floats.from_bits(0, dtype) if dtype.is_float else 0


def skips_nans(op: ops.Elementwise | None) -> bool:
    """Only NaN is neutral for such an op: an infinity would win where all else is NaN."""
    return op is not None and op.fn in (Fn.MIN, Fn.MAX) and op.result.dtype.is_float
