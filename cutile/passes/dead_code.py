"""Removes what cannot affect a kernel's outcome.

Assumes valid IR; the block may use values from outside it, and its own yields are kept.
Guarantees that every op that remains has an effect or feeds one, and so does every loop-carried value
and branch result. Weak reads are not effects, and a loop with no effect is taken to end.
Declines to drop single results of other ops, such as one input of a reduction.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

from cutile.ir import ops
from cutile.ir.core import Block, Effect, Op, Value


def remove_dead_code(block: Block) -> None:
    needs: dict[Op | Value, list[Op | Value]] = defaultdict(list)
    pending: list[Op | Value] = [*block.yields]
    for op in block.walk():
        _record_needs(op, needs)
        if op.effect not in (Effect.NONE, Effect.READ):
            pending.append(op)

    live: set[Op | Value] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())
    _sweep(block, live)


def _record_needs(op: Op, needs: dict[Op | Value, list[Op | Value]]) -> None:
    """Notes, for the op and the values that it defines, what must stay if they do."""
    for result in op.results:
        needs[result].append(op)
    for block in op.blocks:
        for inner in block.ops:
            needs[inner].append(op)

    if isinstance(op, ops.If):
        needs[op].append(op.condition)
        for result, *yielded in zip(op.results, op.then.yields, op.otherwise.yields, strict=True):
            needs[result] += yielded
    elif isinstance(op, ops.For | ops.Loop):
        needs[op] += (op.start, op.stop, op.step) if isinstance(op, ops.For) else (op.again,)
        for result, carried, *sources in zip(op.results, op.carried, op.initial, op.next_values, strict=True):
            needs[result].append(carried)
            needs[carried] += sources
    else:
        needs[op] += (*op.operands(), *(value for block in op.blocks for value in block.yields))


def _sweep(block: Block, live: set[Op | Value]) -> None:
    block.ops = [op for op in block.ops if op in live]
    for op in block.ops:
        if isinstance(op, ops.If):
            _keep_slots(op, [result in live for result in op.results])
        elif isinstance(op, ops.For | ops.Loop):
            _keep_slots(op, [value in live for value in op.carried])
        for inner in op.blocks:
            _sweep(inner, live)


def _keep_slots(op: ops.If | ops.For | ops.Loop, kept: list[bool]) -> None:
    def pruned(values: Sequence[Value]) -> tuple[Value, ...]:
        """A loop's counter and its flag come before the slots."""
        return tuple(compress(values, [True] * (len(values) - len(kept)) + kept))

    op.results = pruned(op.results)
    for block in op.blocks:
        block.yields = pruned(block.yields)
    if not isinstance(op, ops.If):
        op.initial = pruned(op.initial)
        op.body.arguments = pruned(op.body.arguments)
