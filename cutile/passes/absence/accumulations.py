"""Finds the ops that accumulate across a loop's iterations.

An *accumulator* is a variable whose next value is its last, changed by a chain of *steps*: adding, subtracting,
multiplying by, or taking the maximum or minimum with some *term*. `total * fade + sum(p)` has two steps, and a matrix
product is a step for its `acc`. The chain may pass through branches, inner loops, casts and `where`.

Any other elementwise way from a variable's last value to its next, such as `logaddexp(total, x)`, is an *update*. It
skips absent lanes too, but only by a select at its end.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cutile.ir import Block, Fn, LoopLike, Op, Pointwise, Value, View, ops
from cutile.passes.absence.flow import Flow

_COMMUTING_STEPS = (Fn.ADD, Fn.MUL, Fn.MIN, Fn.MAX, Fn.MIN_NAN, Fn.MAX_NAN)


class Step(NamedTuple):
    """An op of an accumulator in a run-time loop."""

    accumulator: Value  # the operand
    loop_depth: int  # of the outermost loop that it accumulates across, from 1
    loop_streams: bool  # it loads, and has no matrix product


class Update(NamedTuple):
    old: Value
    new: Value
    terms: list[Value]  # the other operands on the way
    loop_depth: int | None  # None for an unrolled loop


class Accumulations:
    def __init__(self, body: Block, unrolled: Sequence[Sequence[Value]]) -> None:
        """`unrolled` is as in `Kernel`."""
        self.steps: dict[Op, Step] = {}
        self.unrolled_steps: dict[Op, Value] = {}  # the accumulating operand of each
        self.peeled_steps: dict[Op, Value] = {}  # likewise, of last iterations that are written out after their loops
        self.unrolled_chains: list[tuple[Value, list[list[Op]]]] = []  # the first value, and each iteration's ops
        self.updates: dict[Op | None, list[Update]] = defaultdict(list)  # by the op that gives the new value
        self._accumulating, self._lanewise = Flow(body, _accumulates_from), Flow(body, _lanewise_operands)
        for loop, depth in _loops(body):
            self._add_loop(loop, depth)
        for history in filter(None, unrolled):
            self._add_unrolled(history)

    def _add_loop(self, loop: LoopLike, depth: int) -> None:
        kinds = set(map(type, loop.body.walk()))
        streams = kinds.isdisjoint((ops.Mma, ops.ScaledMma)) and not kinds.isdisjoint((ops.Load, ops.Gather))
        for carried, following, result in zip(loop.carried, loop.next_values, loop.results, strict=True):
            chain = self._chain(carried, following)
            for op, accumulator in chain.items():
                self.steps.setdefault(op, Step(accumulator, depth, streams))
            self._add_update(carried, following, chain, depth)
            self._add_peeled(result, chain)

    def _add_unrolled(self, history: Sequence[Value]) -> None:
        iterations, chain = [], dict[Op, Value]()
        for old, new in itertools.pairwise(history):
            chain = self._chain(old, new)
            self.unrolled_steps |= chain
            iterations.append([*chain, *self._add_update(old, new, chain, None)])
        self.unrolled_chains.append((history[0], list(filter(None, iterations))))
        self._add_peeled(history[-1], chain)

    def _chain(self, old: Value, new: Value) -> dict[Op, Value]:
        """The steps from one value of a variable to its next, each with its accumulating operand."""
        if old.type.size == 1:
            return {}
        distances = self._accumulating.between(old, new)
        steps: dict[Op, Value] = {}
        pending, seen = [new], {old}
        while pending:
            if (value := pending.pop()) in seen or value not in distances:
                continue
            seen.add(value)
            sources = [source for source in self._accumulating.sources[value] if source in distances]
            if (op := value.producer) and _is_step(op):  # in `x + x * y`, the accumulator is the nearer `x`
                steps[op] = min(sources, key=distances.__getitem__)
                sources = [steps[op]]
            pending += sources
        return steps

    def _add_update(self, old: Value, new: Value, chain: dict[Op, Value], depth: int | None) -> list[Op]:
        """If more than the chain changes the variable. Gives the op that ends the update."""
        if old.type != new.type or old.type.size == 1 or new.producer is None:
            return []
        way = self._lanewise.between(old, new)
        changes = [op for value in way if value is not old and isinstance(op := value.producer, Pointwise)]
        if all(op in chain or isinstance(op, ops.Cast) or chooses_whole_tiles(op) for op in changes):
            return []
        terms = [operand for op in changes for operand in op.operands() if operand not in way]
        self.updates[new.producer].append(Update(old, new, terms, depth))
        return [new.producer]

    def _add_peeled(self, total: Value, chain: dict[Op, Value]) -> None:
        """Follows a loop's result through the steps that are spelled as one of the loop's own."""
        for value in (queue := [total] * bool(chain)):
            for user in self._accumulating.users[value]:
                if (op := user.producer) and _is_step(op):
                    if not any(_is_same_step(op, value, *step) for step in chain.items()):
                        continue
                    self.peeled_steps[op] = value
                if self._accumulating.is_after(user, value) and user not in queue:
                    queue.append(user)


def chooses_whole_tiles(op: Op | None) -> bool:
    """Whether it is a `where` whose condition is a scalar, and so no more than a branch."""
    return isinstance(op, ops.Elementwise) and op.fn is Fn.SELECT and ops.unviewed(op.inputs[0]).type.size == 1


def _loops(block: Block, depth: int = 1) -> Iterator[tuple[LoopLike, int]]:
    """Outer ones first."""
    for op in block.ops:
        if isinstance(op, LoopLike):
            yield op, depth
        for inner in op.blocks:
            yield from _loops(inner, depth + isinstance(op, LoopLike))


def _is_same_step(op: Op, accumulator: Value, other: Op, other_accumulator: Value) -> bool:
    if not (isinstance(op, ops.Elementwise) and isinstance(other, ops.Elementwise) and op.fn is other.fn):
        return False
    arrays, functions = _ingredients(_term_of(op, accumulator))
    return bool(arrays) and (arrays, functions) == _ingredients(_term_of(other, other_accumulator))


def _term_of(step: ops.Elementwise, accumulator: Value) -> Value:
    return step.inputs[step.inputs[0] is accumulator]


def _ingredients(term: Value) -> tuple[set[Value], set[Fn]]:
    """The arrays that a tile is loaded from, and the functions that make it of them."""
    arrays, functions, pending, seen = set[Value](), set[Fn](), [term], {term}
    while pending:
        if isinstance(op := pending.pop().producer, ops.Access):
            arrays.add(op.array.pointer)
        elif isinstance(op, Pointwise | View | ops.Combine) and op.results[0].shape:
            functions |= {op.fn} if isinstance(op, ops.Elementwise) else set()
            pending += set(op.operands()) - seen
            seen.update(op.operands())
    return arrays, functions


def _lanewise_operands(op: Op) -> Sequence[Value]:
    keeps_shape = isinstance(op, ops.Bitcast) and op.source.shape == op.result.shape
    return tuple(op.operands()) if isinstance(op, Pointwise) or keeps_shape else ()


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
