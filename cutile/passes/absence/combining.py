"""Rules for reductions, scans, sorts and products: the ops in which absent lanes take no part."""

from __future__ import annotations

import math
from collections.abc import Collection

from cutile.base.dtypes import bool_, int32
from cutile.ir import Builder, Fn, Value, absence_ops, ops, with_extent
from cutile.passes.absence.edges import Edge, Edges, logical, long_axes, mask_of, reduced, skips_nans
from cutile.passes.absence.tracker import Tracker, by_kind, track


def _crossed(edges: Collection[Edge], axis: int) -> list[Edge]:
    return [edge for edge in edges if edge.meets(axis)]


def _after_reducing(build: Builder, edges: Collection[Edge], axis: int, rank: int) -> Edges:
    """A result is absent if all its lanes are, unless the edge lies across no other axis: then it is the identity."""
    result: Edges = {edge: None for edge in edges if not edge.meets(axis)}
    for (across, depth), alike in by_kind(_crossed(edges, axis)).items():
        if others := across - {axis}:
            has_lanes = reduced(build, Fn.MAX, mask_of(build, alike, rank), axis)
            result[Edge.of_mask(build, has_lanes, others, depth)] = None
    return result


@track.register
def _combine(op: ops.Combine, t: Tracker) -> None:
    """With several inputs, a lane is absent if it is so in any."""
    edges: Edges = {edge: None for tile in op.inputs for edge in t[tile]}
    crossed = _crossed(edges, op.axis)
    if skips_nans(op.sole_function) and any(op.axis in edge.across for edge in crossed):
        op.inputs, t.has_changed = (_with_nans(op, crossed, t),), True
    else:
        op.inputs = tuple(t.masked(x, crossed, identity) for x, identity in zip(op.inputs, op.identities, strict=True))
    t.keep(op)
    if isinstance(op, ops.Reduce):
        edges = _after_reducing(t.build, edges, op.axis, len(op.inputs[0].shape))
    for result in op.results:
        t[result] = edges


def _with_nans(op: ops.Combine, crossed: list[Edge], t: Tracker) -> Value:
    """The operand of an extremum, with NaN in its absent lanes. A row that has no others gets the identity."""
    build, (tile,), (identity,) = t.build, op.inputs, op.identities
    ends = [edge for edge in crossed if op.axis in edge.across]  # the others cut only rows that are past an edge
    tests = [_reaches_array(build, edge.present) if len(edge.across) == 1 else None for edge in ends]
    if all(tests):  # as for a loaded row, which then costs no second reduction
        has_lanes = logical(build, Fn.AND, list(filter(None, tests)))
    else:
        has_lanes = reduced(build, Fn.MAX, mask_of(build, ends, len(tile.shape)), op.axis)
    filler = build.apply(Fn.SELECT, has_lanes, build.constant(math.nan, tile.dtype, has_lanes.shape), identity)
    masked = build.apply(Fn.SELECT, t.present(tile, crossed), tile, build.broadcast(filler, tile.shape))
    masked.name = tile.name
    return masked


def _reaches_array(build: Builder, mask: Value) -> Value | None:
    """If the mask is made of those of loads, a scalar that says whether their tiles are not wholly outside."""
    if (mask := ops.unviewed(mask)).type.size == 1:
        return build.reshape(mask, ())
    match mask.producer:
        case ops.Elementwise(Fn.LT | Fn.GE as fn, (Value(producer=ops.Iota()), limit)):
            if (limit := ops.unviewed(limit)).type.size == 1:
                likeliest_lane = build.constant(0 if fn is Fn.LT else mask.type.size - 1, int32)
                return build.apply(fn, likeliest_lane, build.reshape(limit, ()))
        case ops.Elementwise(Fn.AND | Fn.OR as fn, (edge, other)) if first := _reaches_array(build, edge):
            if second := _reaches_array(build, other):
                return build.apply(fn, first, second)
            return first if fn is Fn.OR else None  # `other` only excuses more lanes
    return None


@track.register
def _product(op: ops.Mma | ops.ScaledMma, t: Tracker) -> None:
    rank, edges = len(op.acc.shape), dict.fromkeys(t[op.acc])

    def factor(tile: Value, depth_axis: int, filler: int = 0) -> Value:
        crossed = _crossed(t[tile], depth_axis)
        moving = t.moving_edges(op, [edge for edge in t[tile] if edge not in crossed])
        edges.update(_after_reducing(t.build, [edge for edge in t[tile] if edge not in moving], depth_axis, rank))
        skipped = t[tile] if op in t.accumulations.lone else crossed + moving
        # Any finite scale will do for a factor's zeros.
        return t.masked(tile, [e for e in skipped if not filler or t.needs_mask(tile, e)], filler)

    op.a, op.b = factor(op.a, rank - 1), factor(op.b, rank - 2)
    if isinstance(op, ops.ScaledMma):
        op.a_scale, op.b_scale = factor(op.a_scale, rank - 1, 1), factor(op.b_scale, rank - 2, 1)
    t.keep(op)
    t[op.result] = edges


@track.register
def _fill_absent(op: absence_ops.FillAbsent, t: Tracker) -> None:
    result = op.source
    if crossed := _crossed(t[op.like], op.axis):
        result = t.build.apply(Fn.SELECT, t.present(op.like, crossed), op.source, op.filler)
        t[result] = {edge: None for edge in t[op.source] if not edge.meets(op.axis)}
    t.replace(op.result, result)


@track.register
def _all_present(op: absence_ops.AllPresent, t: Tracker) -> None:
    crossed = _crossed(t[op.like], op.axis)
    present = t.present(op.like, crossed) if crossed else t.build.constant(True, bool_, op.source.shape)
    t.replace(op.result, t.build.apply(Fn.SELECT, present, op.source, op.filler))


@track.register
def _absent_last(op: absence_ops.AbsentLast, t: Tracker) -> None:
    build, edges = t.build, [*t[op.source], *(edge for edge in t[op.like] if not edge.meets(op.axis))]
    present = build.constant(True, bool_, op.source.shape)
    if crossed := _crossed(t[op.like], op.axis):
        mask = mask_of(build, crossed, len(op.like.shape))
        mask = build.broadcast(mask, with_extent(mask.shape, op.axis, op.like.shape[op.axis]))
        counts = build.reduce(Fn.ADD, build.cast(mask, int32), op.axis, 0)
        shape = with_extent(mask.shape, op.axis, op.source.shape[op.axis])
        present = build.apply(Fn.LT, build.iota(shape, op.axis), build.broadcast(counts, shape))
        across = {op.axis}.union(*(edge.across for edge in crossed)) & long_axes(op.source)
        edges.append(Edge.of_mask(build, present, across, max(edge.depth for edge in crossed)))
    result = build.apply(Fn.SELECT, build.broadcast(present, op.source.shape), op.source, op.filler)
    t[result] = dict.fromkeys(edges)
    t.replace(op.result, result)
