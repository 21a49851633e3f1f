"""Removes what cannot affect a kernel's outcome.

Assumes valid IR; the block may use values from outside it, and its own yields are kept.
Guarantees that every op that remains has an effect or feeds one, and so does every loop-carried value
and branch result. Weak reads are not effects, and a loop with no effect is taken to end.
Declines to drop single results of other ops, such as one input of a reduction.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from cutile.ir import LoopLike, ops
from cutile.ir.core import Block, Value
from cutile.ir.dependencies import Dependencies, Node


def remove_dead_code(block: Block) -> None:
    dependencies = Dependencies(block)
    _sweep(block, dependencies.needed_by([*dependencies.effects, *block.yields]))


def _sweep(block: Block, live: set[Node]) -> None:
    block.ops = [op for op in block.ops if op in live]
    for op in block.ops:
        if isinstance(op, ops.If):
            _keep_slots(op, [result in live for result in op.results])
        elif isinstance(op, LoopLike):
            _keep_slots(op, [value in live for value in op.carried])
        for inner in op.blocks:
            _sweep(inner, live)


def _keep_slots(op: ops.If | LoopLike, kept: list[bool]) -> None:
    def pruned(values: Sequence[Value]) -> tuple[Value, ...]:
        """A loop's counter and its flag come before the slots."""
        return tuple(compress(values, [True] * (len(values) - len(kept)) + kept))

    op.results = pruned(op.results)
    for block in op.blocks:
        block.yields = pruned(block.yields)
    if not isinstance(op, ops.If):
        op.initial = pruned(op.initial)
        op.body.arguments = pruned(op.body.arguments)
