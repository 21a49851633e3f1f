"""Rules for branches and loops.

A mask that is made inside one is made again after it if it can be, since a GPU computes such masks from their lanes'
indices for nothing. Otherwise it leaves as one more result.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

from cutile.base.dtypes import bool_
from cutile.ir import Block, Builder, Fn, LoopLike, Op, TileType, Value, ops
from cutile.ir.dependencies import Dependencies
from cutile.ir.rewriting import recompute, values_inside
from cutile.passes.absence.accumulations import chooses_whole_tiles
from cutile.passes.absence.edges import Edge, Edges, mask_of
from cutile.passes.absence.tracker import Kind, Tracker, by_kind, track


def _outside_of(op: Op, build: Builder) -> Callable[[Value], Value | None]:
    """Gives a value of the op's blocks after the op, or None if only they can compute it."""
    inner_values = functools.cache(lambda: values_inside(op))
    return functools.cache(lambda value: recompute(build, value, inner_values().__contains__))


@track.register
def _branch(op: ops.If, t: Tracker) -> None:
    for block in op.blocks:
        t.visit(block)
    t.keep(op)
    build, outside = t.build, _outside_of(op, t.build)
    for result, *yielded in zip(op.results, op.then.yields, op.otherwise.yields, strict=True):
        edges: Edges = {}
        for side, block in enumerate(op.blocks):
            rivals = t[yielded[1 - side]]
            for edge, fill in t[yielded[side]].items():
                if edge in rivals:
                    edges[edge] = fill if fill == rivals[edge] else None
                elif present := outside(edge.present):
                    not_taken = op.condition if side else build.apply(Fn.NOT, op.condition)
                    present = build.apply(Fn.OR, present, build.broadcast(not_taken, present.shape))
                    edges[dataclasses.replace(edge, present=present)] = fill
                else:
                    edges[dataclasses.replace(edge, present=_yielded_by(op, block, edge.present))] = fill
        t[result] = edges


def _yielded_by(op: ops.If, block: Block, mask: Value) -> Value:
    for each in op.blocks:
        each.yields += (mask if each is block else Builder(each, op.location).constant(True, bool_, mask.shape),)
    op.define(*op.results, Value(mask.type))
    return op.results[-1]


@track.register
def _loop(op: LoopLike, t: Tracker) -> None:
    """Each kind of edge that a carried tile was found to have becomes one more carried value."""
    slots = [_Slot(op, number, t) for number in range(len(op.carried))]
    t.visit(op.body, of=op)
    t.keep(op)
    outside = _outside_of(op, t.build)
    for slot in slots:
        slot.close(outside)


class _Slot:
    """One carried value, and the masks that are carried with it."""

    def __init__(self, loop: LoopLike, number: int, t: Tracker) -> None:
        self._loop, self._number, self._t = loop, number, t
        self._kinds = t.findings.carried[t.numbers[loop], number]
        self._shape = loop.carried[number].shape
        self._initial = by_kind(t[loop.initial[number]])
        self._note(self._initial)
        self._carried: dict[Kind, Edge] = {}
        self._results: dict[Kind, Value] = {}
        for kind, axes in self._kinds.items():
            argument = Value(TileType(bool_, tuple(self._shape[axis] for axis in sorted(axes))))
            self._carried[kind] = Edge(argument, tuple(sorted(axes)), *kind)
            self._results[kind] = Value(argument.type)
            loop.initial += (self._merged(t.build, self._initial.get(kind, []), kind),)
            loop.body.arguments += (argument,)
        t[loop.carried[number]] = dict.fromkeys(self._carried.values())

    def close(self, outside: Callable[[Value], Value | None]) -> None:
        loop, t = self._loop, self._t
        following = by_kind(t[loop.next_values[self._number]])
        if any(depth > t.loop_depth for _, depth in following) and self._is_recurrent():
            # A lane that is past one iteration's edge still holds what other iterations gave it.
            following = {kind: edges for kind, edges in following.items() if kind[1] <= t.loop_depth}
        self._note(following)
        edges: list[Edge] = []
        for kind, carried in self._carried.items():
            known = [edge for edge in following.get(kind, []) if set(edge.axes) <= set(carried.axes)]
            loop.body.yields += (self._merged(Builder(loop.body, loop.location), known, kind),)
            loop.define(*loop.results, self._results[kind])
            edges += self._remade(known, kind, outside) or [dataclasses.replace(carried, present=self._results[kind])]
        t[loop.results[self._number]] = {dataclasses.replace(e, depth=min(e.depth, t.loop_depth)): None for e in edges}

    def _note(self, kinds: dict[Kind, list[Edge]]) -> None:
        for kind, edges in kinds.items():
            self._kinds.setdefault(kind, set()).update(axis for edge in edges for axis in edge.axes)

    def _merged(self, build: Builder, edges: list[Edge], kind: Kind) -> Value:
        """The edges as one mask, of the type that is carried."""
        carried = self._carried[kind]
        if not edges or edges == [carried]:
            return carried.present if edges else build.constant(True, bool_, carried.present.shape)
        shape = tuple(extent if axis in carried.axes else 1 for axis, extent in enumerate(self._shape))
        return build.reshape(build.broadcast(mask_of(build, edges, len(shape)), shape), carried.present.shape)

    def _is_recurrent(self) -> bool:
        """Whether the next value is computed from the last. One that is only kept or replaced is not."""
        following, carried = self._loop.next_values[self._number], self._loop.carried[self._number]
        return carried in Dependencies(self._loop.body).needed_by(_alternatives(following) - {carried})

    def _remade(self, following: list[Edge], kind: Kind, outside: Callable[[Value], Value | None]) -> list[Edge]:
        """The result's edges with no carried mask, if every iteration only adds the same ones. Else nothing."""
        build, loop, carried = self._t.build, self._loop, self._carried[kind]
        if carried not in following:
            return []
        edges = list(self._initial.get(kind, []))
        for edge in (edge for edge in following if edge != carried and edge not in edges):
            if not (present := outside(edge.present)):
                return []
            if isinstance(loop, ops.For):
                never_ran = build.apply(Fn.GE, loop.start, loop.stop)
                present = build.apply(Fn.OR, present, build.broadcast(never_ran, present.shape))
            edges.append(dataclasses.replace(edge, present=present))
        return edges


def _alternatives(tile: Value) -> set[Value]:
    """The tiles among which branches choose this one."""
    found, pending, seen = set(), [tile], {tile}
    while pending:
        choices = set[Value]()
        if isinstance(op := (value := pending.pop()).producer, ops.If):
            choices.update(block.yields[op.results.index(value)] for block in op.blocks)
        elif isinstance(op, ops.Elementwise) and chooses_whole_tiles(op):
            choices.update(op.inputs[1:])
        else:
            found.add(value)
        pending += choices - seen
        seen |= choices
    return found
