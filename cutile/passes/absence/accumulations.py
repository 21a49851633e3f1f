"""Finds the ops that accumulate across a loop's iterations.

An *accumulator* is a variable whose next value is its last, changed by a chain of *steps*: adding, subtracting,
multiplying by, or taking the maximum or minimum with some *term*. `total * fade + sum(p)` has two steps, and a matrix
product is a step for its `acc`. The chain may pass through branches, inner loops, `where`, casts, reshapes,
transposes, functions of one operand and divisions. Where variables trade tiles, as in `a, b = b + t, a`, a chain
begins at the variable that hands its tile over.

Any other elementwise way from a variable's last value to its next, such as `where(x > best, x, best)`, is an *update*.
It skips absent lanes too, but only by a select at its end.

Steps of one accumulator whose terms are spelled alike are *repeats*, wherever they stand. They count as the iterations
of an unrolled loop do: an edge that they do not all have is one that moves.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from cutile.ir import Block, Fn, Iteration, LoopLike, Op, Pointwise, Value, ops
from cutile.ir.handovers import handovers
from cutile.passes.absence.flow import Flow
from cutile.passes.absence.spelling import spellings

_COMMUTING_STEPS = (Fn.ADD, Fn.MUL, Fn.MIN, Fn.MAX, Fn.MIN_NAN, Fn.MAX_NAN)


class Step(NamedTuple):
    """An op of an accumulator in a run-time loop."""

    accumulator: Value  # the operand
    loop_depth: int  # of the outermost loop that it accumulates across, from 1
    loop_streams: bool  # it loads, and has no matrix product


class Update(NamedTuple):
    old: Value
    chosen: Value  # what the first op reads: `old`, or the choice of branches that may reset it or swap it
    new: Value
    terms: list[Value]  # the other operands on the way
    loop_depth: int | None  # None for an unrolled loop
    end: Op  # the last op of the update in that loop


class _Run(NamedTuple):
    """One variable's way through one loop."""

    first: Value
    steps: dict[Op, Value]  # each with its accumulating operand
    last: list[Value]  # several, if the variable trades tiles with others


class Accumulations:
    def __init__(self, body: Block, unrolled: Sequence[Sequence[Iteration]]) -> None:
        """`unrolled` is as in `Kernel`."""
        self.steps: dict[Op, Step] = {}
        self.unrolled_steps: dict[Op, Value] = {}  # the accumulating operand of each
        self.unrolled_chains: list[tuple[bool, list[list[Op]]]] = []  # whether it starts afresh; iterations' ops
        self.repeats: list[list[Op]] = []
        self.continuing: set[Op] = set()  # steps whose accumulator starts as their term, at another position
        self.updates: dict[Op | None, list[Update]] = defaultdict(list)  # by the op that gives the new value
        self._within_updates: set[Op] = set()  # an edge that reaches these says where to keep the variable's last value
        self._updates_through: dict[Op, list[Update]] = defaultdict(list)  # in each loop around the op
        self._handing_over: list[Update] = []  # those whose tile may come from another variable
        self._accumulating, self._lanewise = Flow(body, _accumulates_from), Flow(body, _lanewise_operands)
        self._spellings = spellings(body)
        # Unrolled loops go first: where one ends a run-time loop's update, its own update is the inner one.
        runs = [self._add_unrolled(history) for history in unrolled if history]
        runs += (run for loop, depth in _loops(body) for run in self._add_loop(loop, depth))
        for inner in self._handing_over:  # an outer loop could restore only its own variables, not the tiles' places
            updates, outers = self.updates[inner.end], self._updates_through[inner.end]
            after = updates.index(inner) + 1
            updates[after:after] = (inner._replace(loop_depth=x.loop_depth, end=x.end) for x in outers if x != inner)
        known = self.unrolled_steps | {op: step.accumulator for op, step in self.steps.items()}
        for run in runs:
            self._add_repeats(run, known)

    @functools.cached_property
    def lone(self) -> frozenset[Op]:
        """The ops of loops that were unrolled to one iteration, where no edge is seen to move."""
        return frozenset(op for _, iterations in self.unrolled_chains if len(iterations) == 1 for op in iterations[0])

    def _add_loop(self, loop: LoopLike, depth: int) -> list[_Run]:
        runs = []
        kinds = set(map(type, loop.body.walk()))
        streams = kinds.isdisjoint((ops.Mma, ops.ScaledMma)) and not kinds.isdisjoint((ops.Load, ops.Gather))
        handed = handovers([dict(enumerate(loop.carried)), dict(enumerate(loop.next_values))])
        for slot, following in (*enumerate(loop.next_values), *((each.giver, each.tile) for each in handed)):
            carried = loop.carried[slot]
            chain = self._chain(carried, following)
            for op, accumulator in chain.items():
                self.steps.setdefault(op, Step(accumulator, depth, streams))
            updates = self._add_update(Iteration(carried, carried, following), chain, depth)
            self._handing_over += updates if any(each.tile is following for each in handed) else ()
            runs.append(_Run(loop.initial[slot], chain, [loop.results[slot]]))
        return runs

    def _add_unrolled(self, history: Sequence[Iteration]) -> _Run:
        iterations, steps, later_steps = [], dict[Op, Value](), None
        entries = {each.entry for each in history}
        last = [*dict.fromkeys(each.new for each in history if each.new not in entries)]
        for each in reversed(history):
            chain = self._chain(each.entry, each.new)
            if each.entry is not each.old and later_steps is not None:
                # What became of a scalar start is out of sight. Only later iterations show `(1 - x) + t` as an update.
                chain = {op: x for op, x in chain.items() if _kind_of(op) in later_steps}
            updates = self._add_update(each, chain, None)
            if updates and each.entry is each.old:
                later_steps = set(map(_kind_of, chain))
            self._handing_over += updates if len(last) > 1 else ()
            iterations.append([*chain, *(update.end for update in updates)])
            steps = chain | steps
        starts_afresh = history[0].entry is not history[0].old or ops.constant_of(history[0].old) is not None
        self.unrolled_chains.append((starts_afresh, list(filter(None, iterations))))
        self.unrolled_steps |= steps
        return _Run(history[0].entry, steps, last)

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

    def _add_update(self, iteration: Iteration, chain: dict[Op, Value], depth: int | None) -> list[Update]:
        """If more than the chain changes the variable. Each branch has its own."""
        old, entry, new = iteration
        if old.type != new.type or old.type.size == 1 or not new.producer or not self._lanewise.is_after(new, entry):
            return []
        if isinstance(new.producer, ops.If):
            arms = (Iteration(old, entry, each) for each in self._lanewise.sources[new])
            return [update for arm in arms for update in self._add_update(arm, chain, depth)]
        way = self._lanewise.between(entry, new)
        changes = [op for value in way if value is not entry and isinstance(op := value.producer, Pointwise)]
        others = [op for op in changes if not (op in chain or len(op.operands()) == 1 or chooses_whole_tiles(op))]
        if not others:
            return []
        earliest = min((op.result for op in others), key=self._lanewise.position)
        self._within_updates.update(op for op in changes if self._lanewise.is_after(op.result, earliest))
        terms = [operand for op in changes for operand in op.operands() if operand not in way]
        chosen = self._after_choices(old, way, new) if entry is old else old
        self.updates[new.producer].append(update := Update(old, chosen, new, terms, depth, new.producer))
        self._handing_over += [update] if chosen is not old else []
        for op in changes:
            self._updates_through[op].append(update)
        return [update]

    def _after_choices(self, old: Value, way: Collection[Value], new: Value) -> Value:
        """The last tile that the whole way to `new` passes through, with nothing but branches before it."""
        chosen = value = old
        while len(users := {user for user in self._lanewise.users[value] if user in way}) == 1:
            if not (isinstance(op := (value := users.pop()).producer, ops.If) or chooses_whole_tiles(op)):
                break
            chosen = value if self._lanewise.is_in_scope(value, new) else chosen
        return chosen

    def _add_repeats(self, run: _Run, known: dict[Op, Value]) -> None:
        """Among the steps of a loop, and those that follow from its result. `known` has the steps of all loops."""
        first, steps, last = run
        alike: dict[Hashable, list[Op]] = defaultdict(list)
        for op, accumulator in steps.items():
            if isinstance(op, ops.Elementwise) and (term := self._spellings.get(_term_of(op, accumulator))):
                alike[op.fn, term].append(op)
                if self._spellings.get(first) in (term, term | {op.fn}) and op not in self._within_updates:
                    self.continuing.add(op)
        queue, accumulators = ([*last], set(known.values())) if alike else ([], set())
        for value in queue:
            for user in self._accumulating.users[value]:
                if user in queue or not self._accumulating.is_after(user, value):
                    continue
                if (later := user.producer) and _is_step(later):
                    only_reads = value in accumulators and known.get(later) is not value  # another op is its step
                    if only_reads or not isinstance(later, ops.Elementwise):
                        continue
                    if not (repeats := alike.get((later.fn, self._spellings.get(_term_of(later, value))))):
                        continue
                    repeats.append(later)
                    self.unrolled_steps.setdefault(later, value)
                queue.append(user)
        self.repeats += (repeats for repeats in alike.values() if len(repeats) > 1)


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


def _kind_of(step: Op) -> object:
    return step.fn if isinstance(step, ops.Elementwise) else type(step)


def _term_of(step: ops.Elementwise, accumulator: Value) -> Value:
    return step.inputs[step.inputs[0] is accumulator]


def _lanewise_operands(op: Op) -> Sequence[Value]:
    keeps_shape = isinstance(op, ops.Bitcast) and op.source.shape == op.result.shape
    return tuple(op.operands()) if isinstance(op, Pointwise) or keeps_shape else ()


def _accumulates_from(op: Op) -> Sequence[Value]:
    match op:
        case ops.Elementwise(Fn.SUB | Fn.DIV, (first, _)) | ops.Elementwise(_, (first,)):
            return [first]
        case ops.Elementwise(fn, inputs) if fn in _COMMUTING_STEPS or fn is Fn.SELECT:
            return inputs[-2:]
        case ops.Cast(source) | ops.Reshape(source) | ops.Permute(source):
            return [source]
        case ops.Mma(acc=acc) | ops.ScaledMma(acc=acc):
            return [acc]
    return []


def _is_step(op: Op) -> bool:
    is_arithmetic = isinstance(op, ops.Elementwise) and op.fn in (*_COMMUTING_STEPS, Fn.SUB)
    return is_arithmetic or isinstance(op, ops.Mma | ops.ScaledMma)
