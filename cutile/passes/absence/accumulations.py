"""Finds the ops that accumulate across a loop's iterations.

An *accumulator* is a variable whose next value is its last, changed by a chain of *steps*: adding, subtracting,
multiplying by, or taking the maximum or minimum with some *term*. `total * fade + sum(p)` has two steps, and a matrix
product is a step for its `acc`. The chain may pass through branches, inner loops, casts and `where`.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cutile.ir import Block, Fn, LoopLike, Op, Value, ops
from cutile.ir.rewriting import control_flow_edges

_COMMUTING_STEPS = (Fn.ADD, Fn.MUL, Fn.MIN, Fn.MAX, Fn.MIN_NAN, Fn.MAX_NAN)


class Step(NamedTuple):
    """An op of an accumulator in a run-time loop."""

    accumulator: Value  # the operand
    loop_depth: int  # of the outermost loop that it accumulates across, from 1
    loop_streams: bool  # it loads, and has no matrix product


class Accumulations:
    def __init__(self, body: Block, unrolled: Sequence[Sequence[Value]]) -> None:
        """`unrolled` is as in `Kernel`."""
        self.steps: dict[Op, Step] = {}
        self.unrolled_steps: dict[Op, Value] = {}  # the accumulating operand of each
        self.unrolled_chains: list[tuple[Value, list[list[Op]]]] = []  # the first value, and each iteration's steps
        self._order: dict[Value, int] = {}
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        self._counter = itertools.count()
        for loop, depth in list(self._visit(body, 1)):
            kinds = set(map(type, loop.body.walk()))
            streams = kinds.isdisjoint((ops.Mma, ops.ScaledMma)) and not kinds.isdisjoint((ops.Load, ops.Gather))
            for carried, following in zip(loop.carried, loop.next_values, strict=True):
                for op, accumulator in self._chain(carried, following).items():
                    self.steps.setdefault(op, Step(accumulator, depth, streams))
        for history in filter(None, unrolled):
            iterations = [chain for pair in itertools.pairwise(history) if (chain := self._chain(*pair))]
            self.unrolled_chains.append((history[0], [list(chain) for chain in iterations]))
            for chain in iterations:
                self.unrolled_steps |= chain

    def _visit(self, block: Block, depth: int) -> Iterator[tuple[LoopLike, int]]:
        """Numbers the values and notes where each may accumulate from. Gives the loops, outer ones first."""
        self._order |= dict.fromkeys(block.arguments, next(self._counter))
        for op in block.ops:
            if isinstance(op, LoopLike):
                yield op, depth
            for inner in op.blocks:
                yield from self._visit(inner, depth + isinstance(op, LoopLike))
            self._order |= dict.fromkeys(op.results, next(self._counter))
            for source, target in control_flow_edges(op):
                self._sources[target].append(source)
            if sources := _accumulates_from(op):
                self._sources[op.result] += sources

    def _chain(self, old: Value, new: Value) -> dict[Op, Value]:
        """The steps from one value of a variable to its next, each with its accumulating operand."""
        if old.type.size == 1:
            return {}
        distances = self._distances(old, new)
        steps: dict[Op, Value] = {}
        pending, seen = [new], {old}
        while pending:
            if (value := pending.pop()) in seen or value not in distances:
                continue
            seen.add(value)
            sources = [source for source in self._sources[value] if source in distances]
            if (op := value.producer) and _is_step(op):  # in `x + x * y`, the accumulator is the nearer `x`
                steps[op] = min(sources, key=distances.__getitem__)
                sources = [steps[op]]
            pending += sources
        return steps

    def _distances(self, old: Value, new: Value) -> dict[Value, int]:
        """How many ops after `old` each value is, among those through which it can reach `new`."""
        users: dict[Value, list[Value]] = {new: []}
        for value in (queue := [new]):
            if self._order.get(value, -1) > self._order[old]:
                for source in self._sources[value]:
                    queue += [source] * (source not in users)
                    users.setdefault(source, []).append(value)
        distances = {old: 0}
        for value in (queue := [old]):
            for user in users.get(value, ()):
                queue += [user] * (user not in distances)
                distances.setdefault(user, distances[value] + 1)
        return distances


def _accumulates_from(op: Op) -> Sequence[Value]:
    match op:
        case ops.Elementwise(Fn.SUB, (left, _)):
            return [left]
        case ops.Elementwise(fn, inputs) if fn in _COMMUTING_STEPS or fn is Fn.SELECT:
            return inputs[-2:]
        case ops.Cast(source) | ops.Reshape(source):
            return [source]
        case ops.Mma(acc=acc) | ops.ScaledMma(acc=acc):
            return [acc]
    return []


def _is_step(op: Op) -> bool:
    return isinstance(op, ops.Mma | ops.ScaledMma) or (isinstance(op, ops.Elementwise) and op.fn is not Fn.SELECT)
