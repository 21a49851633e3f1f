"""Which effects must wait for which. In Tile IR only tokens order them; position in the body does not.

Ops meet on channels. A channel holds the tokens of the ops that went through it last: an op waits for those
of some channels, and its own token then replaces, or joins, those of others. For each alias set:

- a load waits for the *last write*, and joins the *last accesses*;
- a store or an atomic waits for the *last accesses*, and replaces both.

Across the sets, a release waits for all *last accesses*, everything waits for the last acquire, and an access
that is not weak waits for the last such access. Prints and grid dependency controls write every set.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from cutile.base.dtypes import int32, int64
from cutile.base.enums import MemoryOrder
from cutile.ir import ArrayRef, Block, Effect, Kernel, Op, Value, ops
from cutile.ir.aliasing import Aliasing

Channel: TypeAlias = Hashable

_LAST_ACQUIRE, _LAST_ORDERED = "last acquire", "last ordered access"
_BARRIERS = ops.Print | ops.WaitForPreviousGrid | ops.LaunchNextGrid


@dataclass(frozen=True)
class Rule:
    waits: tuple[Channel, ...]
    replaces: tuple[Channel, ...] = ()
    joins: tuple[Channel, ...] = ()


class Ordering:
    def __init__(self, kernel: Kernel) -> None:
        self._aliasing = Aliasing(kernel)
        self._parameters = {parameter.value: parameter for parameter in kernel.parameters}
        # Even a kernel with no arrays needs a set, for its prints to write.
        self._all_sets = sorted({p.alias_set for p in kernel.parameters if p.alias_set is not None}) or [0]
        effects = [op for op in kernel.body.walk() if isinstance(op, ops.Access | _BARRIERS)]
        self.rules: dict[Op, Rule] = {op: self._rule(op) for op in effects}
        """For every op that takes a token."""
        self.snapshots: dict[Op, dict[Channel, tuple[Channel, ...]]] = {}
        """For a loop, new channels that keep what others held before it began."""
        for op in kernel.body.walk():
            if isinstance(op, ops.For):
                self._free_disjoint_stores(op)

        self._clock = 0
        self._spans: dict[Op, range] = {}
        self._last_wait: dict[Channel, int] = {}
        self._time(kernel.body)

    def carried_by(self, op: ops.If | ops.For | ops.Loop) -> list[Channel]:
        """The channels that change inside the op, and that something waits for afterwards or in a later iteration."""
        span = self._spans[op]
        horizon = span.stop if isinstance(op, ops.If) else span.start
        changed = dict.fromkeys(c for rule in self._rules_in(op) for c in rule.replaces + rule.joins)
        return [channel for channel in changed if self._last_wait.get(channel, 0) > horizon]

    def _rule(self, op: Op) -> Rule:
        if not isinstance(op, ops.Access):
            accesses = _last_accesses(self._all_sets)
            return Rule(waits=accesses, replaces=accesses + _last_writes(self._all_sets))
        sets = self._sets(op)
        ordered = () if op.order is MemoryOrder.WEAK else (_LAST_ORDERED,)
        waits, replaces = (_LAST_ACQUIRE, *ordered), (*ordered, _LAST_ACQUIRE) if op.acquires else ordered
        if Effect.WRITE not in op.effect:
            return Rule(waits + _last_writes(sets), replaces, joins=_last_accesses(sets))
        awaited = _last_accesses(self._all_sets if op.releases else sets)
        return Rule(waits + awaited, replaces + _last_accesses(sets) + _last_writes(sets))

    def _sets(self, access: ops.Access) -> list[int]:
        return sorted(self._aliasing.alias_sets(access)) or self._all_sets

    def _rules_in(self, op: Op) -> Iterator[Rule]:
        return (self.rules[inner] for block in op.blocks for inner in block.walk() if inner in self.rules)

    def _free_disjoint_stores(self, loop: ops.For) -> None:
        """A store that has its array to itself, and writes a new tile in each iteration, need not wait for itself."""
        users = Counter(c for rule in self._rules_in(loop) for c in {*rule.waits, *rule.replaces, *rule.joins})
        for op in _once_per_iteration(loop.body):
            if isinstance(op, ops.Store) and op.order is MemoryOrder.WEAK and self._moves_on(op, loop.counter):
                own = self.rules[op].replaces
                if all(users[channel] == 1 for channel in own):
                    self.snapshots.setdefault(loop, {})[op] = _last_accesses(self._sets(op))
                    self.rules[op] = Rule(waits=(_LAST_ACQUIRE, op), joins=own)

    def _moves_on(self, store: ops.Store, counter: Value) -> bool:
        axes = zip(store.index, store.steps, store.value.shape, strict=True)
        advances = any(_unwrapped(index) is counter and step >= extent for index, step, extent in axes)
        return advances and self._is_free_of_overlap(store.array)

    def _is_free_of_overlap(self, array: ArrayRef) -> bool:
        """Only an argument's own layout is known to be: `Array.from_foreign` can give any other to its pointer."""
        pointer = self._parameters.get(_unwrapped(array.pointer))
        if pointer is None or pointer.may_overlap_itself:
            return False
        sizes = [_unwrapped(size) for size in array.shape + array.strides if ops.constant_of(size) != 1]
        owners = {size in self._parameters and self._parameters[size].argument for size in sizes}
        unit_strides = sum(ops.constant_of(stride) == 1 for stride in array.strides)
        return owners <= {pointer.argument} and len(set(sizes)) == len(sizes) and unit_strides <= 1

    def _time(self, block: Block) -> list[Channel]:
        """Notes when each channel is last waited for: inside a loop, that is its end. Gives the block's waits."""
        waits: list[Channel] = []
        for op in block.ops:
            self._clock += 1
            start = self._clock
            own = [*self.rules[op].waits] if op in self.rules else []
            own += [channel for sources in self.snapshots.get(op, {}).values() for channel in sources]
            self._last_wait.update(dict.fromkeys(own, start))
            inner = [channel for child in op.blocks for channel in self._time(child)]
            if op.blocks:
                self._clock += 1
                self._spans[op] = range(start, self._clock)
            if isinstance(op, ops.For | ops.Loop):
                self._last_wait.update(dict.fromkeys(inner, self._clock))
            waits += own + inner
        return waits


def _last_writes(sets: list[int]) -> tuple[Channel, ...]:
    return tuple(("last write", alias_set) for alias_set in sets)


def _last_accesses(sets: list[int]) -> tuple[Channel, ...]:
    return tuple(("last accesses", alias_set) for alias_set in sets)


def _once_per_iteration(block: Block) -> Iterator[Op]:
    for op in block.ops:
        yield op
        if isinstance(op, ops.If):
            for branch in op.blocks:
                yield from _once_per_iteration(branch)


def _unwrapped(value: Value) -> Value:
    """The value before any promises and widening casts."""
    while isinstance(op := value.producer, ops.Assume | ops.Cast):
        if isinstance(op, ops.Cast) and (op.source.dtype, value.dtype) != (int32, int64):
            break
        value = op.source
    return value
