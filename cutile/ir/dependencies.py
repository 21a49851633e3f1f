"""What each op and value depends on, through operands and through control flow."""

from __future__ import annotations

from collections.abc import Iterable

from cutile.ir import ops
from cutile.ir.core import Block, Effect, Op, Value
from cutile.ir.traits import ControlFlow, LoopLike

Node = Op | Value

_INVISIBLE = (Effect.NONE, Effect.READ)


class Dependencies:
    """The dependencies inside one block. Those that pass through memory are not followed."""

    def __init__(self, block: Block) -> None:
        self.effects: list[Op] = []
        """The ops that matter even if nothing uses their results."""
        self._needs: dict[Node, list[Node]] = {}
        self._visit(block, [])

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

    def _visit(self, block: Block, owner: list[Node]) -> None:
        needs = self._needs
        for op in block.ops:
            if op.effect not in _INVISIBLE:
                self.effects.append(op)
            for result in op.results:
                needs[result] = [op]
            needs[op] = [*owner, *(op.steering if isinstance(op, ControlFlow) else op.operands())]
            if op.blocks:
                self._visit_blocks(op)

    def _visit_blocks(self, op: Op) -> None:
        needs = self._needs
        for block in op.blocks:
            needs.update((argument, [op]) for argument in block.arguments)
            self._visit(block, [op])
        if isinstance(op, ops.If):
            for result, *yielded in zip(op.results, op.then.yields, op.otherwise.yields, strict=True):
                needs[result] += yielded
        elif isinstance(op, LoopLike):
            for result, carried, *sources in zip(op.results, op.carried, op.initial, op.next_values, strict=True):
                needs[result].append(carried)
                needs[carried] += sources
        else:
            needs[op] += (value for block in op.blocks for value in block.yields)
