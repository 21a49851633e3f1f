"""Rules for reductions, scans, sorts and products: the ops in which absent lanes take no part."""

from __future__ import annotations

from collections.abc import Collection

from cutile.base.dtypes import bool_, int32
from cutile.ir import Builder, Fn, Value, absence_ops, ops, with_extent
from cutile.passes.absence.edges import Edge, Edges, long_axes, mask_of, reduced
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
    op.inputs = tuple(
        t.masked(tile, crossed, identity) for tile, identity in zip(op.inputs, op.identities, strict=True)
    )
    t.keep(op)
    if isinstance(op, ops.Reduce):
        edges = _after_reducing(t.build, edges, op.axis, len(op.inputs[0].shape))
    for result in op.results:
        t[result] = edges


@track.register
def _product(op: ops.Mma | ops.ScaledMma, t: Tracker) -> None:
    rank, edges = len(op.acc.shape), dict.fromkeys(t[op.acc])

    def factor(tile: Value, depth_axis: int, filler: int = 0) -> Value:
        crossed = _crossed(t[tile], depth_axis)
        moving = t.moving_edges(op, [edge for edge in t[tile] if edge not in crossed])
        edges.update(_after_reducing(t.build, [edge for edge in t[tile] if edge not in moving], depth_axis, rank))
        # Any finite scale will do for a factor's zeros.
        return t.masked(tile, [e for e in crossed + moving if not filler or t.needs_mask(tile, e)], filler)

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
