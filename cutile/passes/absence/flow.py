"""How values flow into one another: through branches and loops, and through the operands that a caller chooses."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

from cutile.ir import Block, Op, Value
from cutile.ir.rewriting import control_flow_edges


class Flow:
    def __init__(self, body: Block, flows_from: Callable[[Op], Sequence[Value]]) -> None:
        self.sources: dict[Value, list[Value]] = defaultdict(list)
        self.users: dict[Value, list[Value]] = defaultdict(list)
        self._flows_from = flows_from
        self._order: dict[Value, int] = {}
        self._counter = itertools.count()
        self._scope_ends: dict[Op, int] = {}
        self._visit(body)

    def _visit(self, block: Block) -> None:
        self._order |= dict.fromkeys(block.arguments, next(self._counter))
        for op in block.ops:
            for inner in op.blocks:
                self._visit(inner)
            self._order |= dict.fromkeys(op.results, next(self._counter))
            for source, target in (*control_flow_edges(op), *((x, op.result) for x in self._flows_from(op))):
                self.sources[target].append(source)
                self.users[source].append(target)
        self._scope_ends |= dict.fromkeys(block.ops, next(self._counter))

    def position(self, value: Value) -> int:
        """In the kernel's text. A parameter comes first."""
        return self._order.get(value, -1)

    def is_after(self, value: Value, other: Value) -> bool:
        return self.position(value) > self.position(other)

    def is_in_scope(self, result: Value, at: Value) -> bool:
        """Whether an op's result can be used where another value is defined."""
        assert result.producer
        return self.position(result) < self.position(at) < self._scope_ends[result.producer]

    def between(self, old: Value, new: Value) -> dict[Value, int]:
        """The values through which `old` reaches `new`, each with how many ops after `old` it is."""

        def sources_of(value: Value) -> Sequence[Value]:
            return self.sources[value] if self.is_after(value, old) else ()

        users: dict[Value, list[Value]] = defaultdict(list)  # only those on the way to `new`
        for value in _distances(new, sources_of):
            for source in sources_of(value):
                users[source].append(value)
        return _distances(old, users.__getitem__)


def _distances(start: Value, neighbours: Callable[[Value], Sequence[Value]]) -> dict[Value, int]:
    """By a breadth-first search, and in its order."""
    distances, queue = {start: 0}, [start]
    for value in queue:
        for neighbour in neighbours(value):
            if neighbour not in distances:
                distances[neighbour] = distances[value] + 1
                queue.append(neighbour)
    return distances
