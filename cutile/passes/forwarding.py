"""Uses a value directly where a branch or a loop only passes it on.

Assumes valid IR. Guarantees that nothing uses a branch result that is one value on both sides, or a carried
value that every iteration leaves alone or sets back to its initial value; dead code removal then drops them.
Declines for carried values that only change places with one another.
"""

from __future__ import annotations

from cutile.ir import Block, Value, ops
from cutile.ir.rewriting import Substitution, substitute


def forward_unchanged_values(block: Block) -> None:
    sources: Substitution = {}

    def origin(value: Value) -> Value:
        passed = []
        while value in sources:
            passed.append(value)
            value = sources[value]
        sources.update(dict.fromkeys(passed, value))
        return value

    def visit(block: Block) -> None:
        for op in block.ops:
            for inner in op.blocks:
                visit(inner)
            if isinstance(op, ops.If):
                for result, first, second in zip(op.results, op.then.yields, op.otherwise.yields, strict=True):
                    if origin(first) is origin(second):
                        sources[result] = first
            elif isinstance(op, ops.For | ops.Loop):
                slots = zip(op.results, op.carried, op.initial, op.next_values, strict=True)
                for result, carried, initial, following in slots:
                    if origin(following) in (carried, origin(initial)):
                        sources[result] = sources[carried] = initial

    visit(block)
    if sources:
        substitute(block, {value: origin(value) for value in sources})
