"""Rules for elementwise ops, among them the steps of accumulators."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cutile.base.dtypes import bool_
from cutile.ir import Fn, Value, ops
from cutile.ir.folding import fold_cast, fold_elementwise, identity_of
from cutile.passes.absence.edges import Edge, Edges, Fill, before_broadcast, logical, skips_nans
from cutile.passes.absence.tracker import Tracker, track


@track.register
def _cast(op: ops.Cast, t: Tracker) -> None:
    t.keep(op)
    t[op.result] = {edge: None if fill is None else fold_cast(op, fill) for edge, fill in t[op.source].items()}


@track.register
def _elementwise(op: ops.Elementwise, t: Tracker) -> None:
    step = t.accumulations.steps.get(op)
    if accumulator := step.accumulator if step else t.accumulations.unrolled_steps.get(op):
        _accumulate(op, t.current(accumulator), t)
        return
    t.keep(op)
    if op.fn is Fn.SELECT:
        t[op.result] = _edges_of_select(op, t)
    elif op.fn in (Fn.AND, Fn.OR) and op.result.dtype is bool_:
        left, right = op.inputs
        t[op.result] = _unless_settled(op.fn, left, right, t) | _unless_settled(op.fn, right, left, t)
    else:
        t[op.result] = {edge: _fill_of(op, edge, t) for operand in op.inputs for edge in t[operand]}


def _fill_of(op: ops.Elementwise, edge: Edge, t: Tracker) -> Fill:
    fills = [fill for x in op.inputs if (fill := t[x].get(edge, ops.constant_of(x))) is not None]
    return fold_elementwise(op, fills) if len(fills) == len(op.inputs) else None


def _edges_of_select(op: ops.Elementwise, t: Tracker) -> Edges:
    """A lane is absent if its condition is, or the operand that it picks."""
    condition, chosen, other = op.inputs
    edges: Edges = dict.fromkeys(t[condition])
    for own, rival in ((chosen, other), (other, chosen)):
        for edge, fill in t[own].items():
            if edge in t[condition] or edge in t[rival]:
                edges[edge] = fill if fill == t[rival].get(edge, ops.constant_of(rival)) else None
            else:
                test = before_broadcast(condition)
                edges[edge.unless(t.build, t.build.apply(Fn.NOT, test) if own is chosen else test)] = fill
    return edges


def _unless_settled(fn: Fn, own: Value, rival: Value, t: Tracker) -> Edges:
    """`False & x` and `True | x` are present whatever `x` is, so a kernel's own bounds mask has no absent lanes."""
    if not (unshared := [edge for edge in t[own] if edge not in t[rival]]):
        return dict.fromkeys(t[own])
    test, build = before_broadcast(rival), t.build
    present = [edge.mask(build, len(rival.shape)) for edge in t[rival]]
    settles = logical(build, Fn.AND, [test if fn is Fn.OR else build.apply(Fn.NOT, test), *present])
    return {edge.unless(build, settles) if edge in unshared else edge: None for edge in t[own]}


def _accumulate(op: ops.Elementwise, accumulator: Value, t: Tracker) -> None:
    """Beyond the term's edges the accumulator keeps its value. Those that stay put become its own edges too."""
    position = int(op.inputs[0] is accumulator)
    term, step = op.inputs[position], t.accumulations.steps.get(op)
    moving = t.moving_edges(op, t[term])
    identity = math.nan if skips_nans(op) else identity_of(op.fn, term.dtype)
    if op in t.accumulations.continuing:
        accumulator = _filled(accumulator, moving, identity, t)
        op.inputs = (accumulator, term) if position else (term, accumulator)
    edges: Edges = dict.fromkeys([*t[accumulator], *(edge for edge in t[term] if edge not in moving)])
    # Lanes that are absent in every iteration mostly lie outside the output too, so loops that compute do not pay.
    skips_all = (step and step.loop_streams) or op in t.accumulations.lone
    skipped: Sequence[Edge] = t.needed(term, t[term] if skips_all else moving, identity)
    if skipped and _may_fuse(op, term):
        t.keep(op)
        result = t.build.apply(Fn.SELECT, t.present(term, skipped), op.result, accumulator)
        t.replace(op.result, result)
        t[result] = edges
    else:
        op.inputs = (*op.inputs[:position], t.masked(term, skipped, identity), *op.inputs[position + 1 :])
        t.keep(op)
        t[op.result] = edges


def _filled(accumulator: Value, moving: list[Edge], identity: int | float, t: Tracker) -> Value:
    """An accumulator that starts as a ragged term has lanes that the other terms fill."""
    axes = {edge.across for edge in moving}
    if not (edges := [edge for edge in t[accumulator] if edge.across in axes]):
        return accumulator
    t.has_changed = True
    filled = t.build.apply(Fn.SELECT, t.present(accumulator, edges), accumulator, identity)
    t[filled] = {edge: None for edge in t[accumulator] if edge not in edges}
    return filled


def _may_fuse(op: ops.Elementwise, term: Value) -> bool:
    """Whether the term may become part of a multiply-add, which a mask between the two would prevent."""
    return op.fn in (Fn.ADD, Fn.SUB) and isinstance(term.producer, ops.Elementwise) and term.producer.fn is Fn.MUL
