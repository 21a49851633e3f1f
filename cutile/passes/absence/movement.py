"""Rules for the ops that move lanes. An edge moves with them, and where it must, its mask goes through the same op."""

from __future__ import annotations

import dataclasses
import math

from cutile.base.dtypes import bool_
from cutile.ir import Builder, Fn, Shape, ops, with_extent
from cutile.ir.shapes import reshape_groups
from cutile.passes.absence.edges import Edge, Edges, before_broadcast, long_axes, reduced, zero_bits
from cutile.passes.absence.tracker import Tracker, track


@track.register
def _broadcast(op: ops.Broadcast, t: Tracker) -> None:
    t.keep(op)
    t[op.result] = t[op.source]


@track.register
def _permute(op: ops.Permute, t: Tracker) -> None:
    t.keep(op)
    new_axis = {old: new for new, old in enumerate(op.axes)}
    t[op.result] = {edge.renumbered(new_axis): fill for edge, fill in t[op.source].items()}


@track.register
def _reshape(op: ops.Reshape, t: Tracker) -> None:
    t.keep(op)
    old, new = op.source.shape, op.result.shape
    t[op.result] = {_reshaped(t.build, edge, old, new): fill for edge, fill in t[op.source].items()}


def _reshaped(build: Builder, edge: Edge, old: Shape, new: Shape) -> Edge:
    """A group is a run of old axes, and the run of new ones that holds the same elements."""
    touched = [group for group in reshape_groups(old, new) if set(group[0]) & {*edge.axes, *edge.across}]
    if all(len(sources) == len(targets) == 1 for sources, targets in touched):
        return edge.renumbered({sources[0]: targets[0] for sources, targets in touched})
    varying = [group for group in touched if set(group[0]) & set(edge.axes)]
    before, after = (
        tuple(extent if any(axis in group[side] for group in varying) else 1 for axis, extent in enumerate(shape))
        for side, shape in enumerate((old, new))
    )
    mask = build.reshape(build.broadcast(edge.mask(build, len(old)), before), after)
    across = (axis for sources, targets in touched if edge.across.intersection(sources) for axis in targets)
    return Edge.of_mask(build, mask, across, edge.depth)


@track.register
def _bitcast(op: ops.Bitcast, t: Tracker) -> None:
    t.keep(op)
    old, new, build = op.source.type.size, op.result.type.size, t.build
    # An edge may cut a wide lane, unless the bytes come from lanes that are at least as wide.
    packing = op.source.producer
    may_cut_lanes = new < min(old, packing.source.type.size if isinstance(packing, ops.Bitcast) else old)
    edges: Edges = {}
    for edge, fill in t[op.source].items():
        if old != new:  # a wide lane is present if all its bytes are
            rows = build.reshape(build.broadcast(edge.mask(build, 1), (old,)), (min(old, new), max(old // new, 1)))
            mask = build.broadcast(reduced(build, Fn.MIN, rows, 1), (min(old, new), max(new // old, 1)))
            edge = Edge.of_mask(build, build.reshape(mask, (new,)), edge.across & long_axes(op.result), edge.depth)
        has_zero_bits = fill == 0 and math.copysign(1, fill) > 0
        edges[edge] = zero_bits(op.result.dtype) if has_zero_bits and not may_cut_lanes else None
    t[op.result] = edges


@track.register
def _extract(op: ops.Extract, t: Tracker) -> None:
    t.keep(op)
    build, edges = t.build, Edges()
    for edge, fill in t[op.source].items():
        across = edge.across & long_axes(op.result)
        if all(op.result.shape[axis] == op.source.shape[axis] for axis in edge.axes):
            edges[dataclasses.replace(edge, across=across)] = fill
        elif across:
            index, shape = tuple(op.index[i] for i in edge.axes), tuple(op.result.shape[i] for i in edge.axes)
            mask = dataclasses.replace(edge, present=build.value(ops.Extract(edge.present, index), bool_, shape))
            depth = max(edge.depth, *map(t.depth_of, index))
            edges[Edge.of_mask(build, mask.mask(build, len(op.index)), across, depth)] = fill
    t[op.result] = edges


@track.register
def _take(op: ops.Take, t: Tracker) -> None:
    t.keep(op)
    build, edges = t.build, dict.fromkeys(t[op.indices])
    for edge, fill in t[op.source].items():
        edge = dataclasses.replace(edge, across=edge.across & long_axes(op.result))
        if op.axis in edge.axes:
            indices, mask = before_broadcast(op.indices), edge.mask(build, len(op.source.shape))
            others = tuple(map(max, indices.shape, mask.shape))
            mask, indices = (
                build.broadcast(x, with_extent(others, op.axis, x.shape[op.axis])) for x in (mask, indices)
            )
            depth = max(edge.depth, t.depth_of(op.indices))
            edge = Edge.of_mask(build, build.take(mask, indices, op.axis), edge.across, depth)
        edges.setdefault(edge, fill)
    t[op.result] = edges


@track.register
def _concat(op: ops.Concat, t: Tracker) -> None:
    t.keep(op)
    edges: Edges = {}
    for is_first, own, other in ((True, op.first, op.second), (False, op.second, op.first)):
        for edge, fill in t[own].items():
            if edge in t[other] and op.axis not in edge.axes:
                edges[edge] = fill if fill == t[other][edge] else None
                continue
            mask = edge.mask(t.build, len(own.shape))
            mask = t.build.broadcast(mask, with_extent(mask.shape, op.axis, own.shape[op.axis]))
            rest = t.build.constant(True, bool_, with_extent(mask.shape, op.axis, other.shape[op.axis]))
            halves = (mask, rest) if is_first else (rest, mask)
            edges[Edge.of_mask(t.build, t.build.concat(*halves, op.axis), edge.across, edge.depth)] = fill
    t[op.result] = edges
