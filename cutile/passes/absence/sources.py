"""Rules for loads and gathers, where edges arise."""

from __future__ import annotations

from cutile.base.dtypes import int32, int64, uint64
from cutile.base.enums import PaddingMode
from cutile.ir import Builder, Fn, Value, ops
from cutile.ir.indexed import clamped_index
from cutile.passes.absence.edges import Edge, Edges, before_broadcast, long_axes, zero_bits
from cutile.passes.absence.tracker import Tracker, track


@track.register
def _load(op: ops.Load, t: Tracker) -> None:
    t.keep(op)
    if op.padding is PaddingMode.UNDETERMINED and op.check_bounds:
        axes = (axis for axis in range(len(op.index)) if _may_overhang(op, axis, t))
        t[op.result] = {_edge_of_load(op, axis, t): zero_bits(op.array.dtype) for axis in axes}


def _may_overhang(op: ops.Load, axis: int, t: Tracker) -> bool:
    size, step, extent = op.result.shape[axis], op.steps[axis], op.array.shape[axis]
    index, length = ops.constant_of(op.index[axis]), ops.constant_of(extent)
    if index is not None and length is not None:
        return not 0 <= index * step <= length - size
    if op.may_start_outside:
        return True
    return bool(t.divisors.get(extent, length or 1) % size or (step % size and index != 0))


def _edge_of_load(op: ops.Load, axis: int, t: Tracker) -> Edge:
    size, index, extent = op.result.shape[axis], op.index[axis], op.array.shape[axis]
    key = t.twin_of(index), op.steps[axis], t.twin_of(extent), size, op.may_start_outside
    if key not in t.in_scope:
        build, shape = t.build, (size,) * (size > 1)
        start = build.apply(Fn.MUL, clamped_index(build, index, op.steps[axis]), op.steps[axis])
        lanes = build.reshape(build.iota((size,)), shape)
        present = build.apply(Fn.LT, lanes, _as_lane(build, build.apply(Fn.SUB, extent, start), lanes))
        if op.may_start_outside:
            is_reached = build.apply(Fn.GE, lanes, _as_lane(build, build.apply(Fn.NEG, start), lanes))
            present = build.apply(Fn.AND, present, is_reached)
        t.in_scope[key] = present
        t.note_twin(key, present)
    depth = max(t.depth_of(index), t.depth_of(extent))
    if size == 1:  # the whole tile is outside, or none of it
        return Edge(t.in_scope[key], (), long_axes(op.result), depth)
    return Edge(t.in_scope[key], (axis,), frozenset({axis}), depth)


def _as_lane(build: Builder, position: Value, lanes: Value) -> Value:
    """A scalar to compare with the int32 `lanes`."""
    if position.dtype is int64:
        position = build.cast(build.apply(Fn.MIN, build.apply(Fn.MAX, position, 0), lanes.type.size), int32)
    return build.broadcast(position, lanes.shape)


@track.register
def _gather(op: ops.Gather, t: Tracker) -> None:
    """An element is absent if its index or its mask is, or if it is outside the array and has no padding value."""
    t.keep(op)
    edges: Edges = {edge: None for index in op.indices for edge in t[index]}
    if op.padding is None and op.check_bounds:
        for index, extent in zip(op.indices, op.array.shape, strict=True):
            positions = t.build.cast(t.build.cast(before_broadcast(index), int64), uint64)
            inside = t.build.apply(Fn.LT, positions, t.build.broadcast(t.build.cast(extent, uint64), positions.shape))
            across, depth = long_axes(inside) or long_axes(op.result), max(t.depth_of(index), t.depth_of(extent))
            edges[Edge.of_mask(t.build, inside, across, depth)] = zero_bits(op.array.dtype)
    if op.mask and edges:
        inactive = t.build.apply(Fn.NOT, before_broadcast(op.mask))
        edges = {edge.unless(t.build, inactive): fill for edge, fill in edges.items() if edge not in t[op.mask]}
    t[op.result] = edges | dict.fromkeys(t[op.mask] if op.mask else ())
