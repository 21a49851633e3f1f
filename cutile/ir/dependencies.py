"""What each op and value depends on, through operands and through control flow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from cutile.ir import ops
from cutile.ir.core import Block, Effect, Op, Value
from cutile.ir.traits import ControlFlow, LoopLike

Node = Op | Value


class Dependencies:
    """The dependencies inside one block. Those that pass through memory are not followed."""

    def __init__(self, block: Block) -> None:
        self.effects: list[Op] = []
        """The ops that matter even if nothing uses their results."""
        self._needs: dict[Node, list[Node]] = defaultdict(list)
        for op in block.walk():
            self._record(op)
            if op.effect not in (Effect.NONE, Effect.READ):
                self.effects.append(op)

    def needed_by(self, roots: Iterable[Node]) -> set[Node]:
        """The backward slice: the roots, and all that decides what they give or whether they run.

        A loop needs only those of its carried values that are needed.
        """
        needed: set[Node] = set()
        pending = list(roots)
        while pending:
            node = pending.pop()
            if node not in needed:
                needed.add(node)
                pending += self._needs.get(node, ())
        return needed

    def _record(self, op: Op) -> None:
        needs = self._needs
        for result in op.results:
            needs[result].append(op)
        for block in op.blocks:
            inside: list[Node] = [*block.arguments, *block.ops]
            for node in inside:
                needs[node].append(op)

        if isinstance(op, ControlFlow):
            needs[op] += op.steering
        if isinstance(op, ops.If):
            for result, *yielded in zip(op.results, op.then.yields, op.otherwise.yields, strict=True):
                needs[result] += yielded
        elif isinstance(op, LoopLike):
            for result, carried, *sources in zip(op.results, op.carried, op.initial, op.next_values, strict=True):
                needs[result].append(carried)
                needs[carried] += sources
        else:
            needs[op] += (*op.operands(), *(value for block in op.blocks for value in block.yields))
